"""The private names of pytest and its plugins that each of our features needs.

Any release of pytest may rename one of these. A feature calls `require` with its table before it
touches them, and so learns of the change at once, with a message that says which name is missing.
Without the check, the change would show as a crash in the middle of a test, or not at all.

Each key of a table is `module` or `module:Class`, and its value lists attributes of that owner.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import pytest

from pytest_quarantine.plugin.faults import MissingNameError

Names = Mapping[str, str]

# A repro command and a record need to know which words of the command line are options.
OPTIONS: Names = {
    "pytest:Config": "_parser",
    "pytest:Parser": "_groups",
}
# A rule that takes a whole file must also excuse an argument that names a test in that file.
FILE_RULES: Names = {"pytest:Session": "_notfound"}
# Retries, mutes and expected failures need to run a test in place of pytest.
RUNNING: Names = {
    "pluggy:HookCaller": "_hookexec",
    "pytest:Session": "_setupstate",
    "pytest:Item": "_report_sections _repr_failure_py",
    "pytest:Function": "_request _initrequest _instance _getinstance _obj",
    "pytest:FixtureDef": "cached_result finish",
    "pytest:ExceptionInfo": "_excinfo _traceback _getreprcrash",
    "_pytest._code.code": "ReprExceptionInfo ReprTracebackNative",
    "_pytest.capture:CaptureManager": "item_capture",
    "_pytest.main:FSHookProxy": "remove_mods",
    "_pytest.runner": "check_interactive_exception show_test_item",
    "_pytest.runner:SetupState": "stack teardown_exact",
    "_pytest.unittest:TestCaseFunction": "_excinfo",
    # pytest has had subtests built in since version 9.
    **({} if pytest.version_tuple[0] == 8 else {"_pytest.subtests": "failed_subtests_key"}),
}
# A process that may die must keep its output in files, and send its reports to its parent.
CHILD_PROCESSES: Names = {
    "pytest:TestReport": "_to_json",
    "_pytest._io:TerminalWriter": "_file",
    "_pytest.capture:CaptureManager": "_global_capturing",
    "_pytest.capture:FDCaptureBase": "tmpfile",
    "_pytest.faulthandler": "fault_handler_stderr_fd_key",
    "_pytest.terminal:TerminalReporter": "_numcollected _show_progress_info report_collect",
}
# A process that may die must send a test's errors to its parent before pytest reports them.
UNREPORTED_ERRORS: Names = {
    "pytest:Session": "_setupstate",
    "pytest:Function": "_request",
    "pytest:FixtureDef": "_finalizers",
    "pytest:FixtureRequest": "_fixture_defs",
    "_pytest.runner:SetupState": "stack",
    "_pytest.unittest:TestCaseFunction": "_addexcinfo _excinfo",
}
# With Python 3.10, that job also needs these names.
UNITTEST_OUTCOME: Names = {"unittest:TestCase": "_callSetUp _outcome"}
# The test of a dead xdist worker must be given to another worker.
XDIST_CRASHES: Names = {
    "xdist.dsession:DSession": "_failed_nodes_count triggershutdown",
    "xdist.scheduler:EachScheduling": "_removed2pending _started node2collection",
    "xdist.workermanage:WorkerController": "sendcommand",
    "execnet.gateway_base:BaseGateway": "_io",
}
# Earlier attempts and repro commands are added to the JUnit file that pytest writes.
JUNIT: Names = {
    "_pytest.junitxml": "xml_key bin_xml_escape",
    "_pytest.junitxml:LogXML": (
        "node_reporter open_reports cnt_double_fail_tests add_global_property"
    ),
    "_pytest.junitxml:_NodeReporter": "nodes add_property to_xml",
}


def require(*tables: Names) -> None:
    """Raise `MissingNameError` if any name in these tables is missing."""
    missing = [
        f"{owner.replace(':', '.')}.{name}"
        for table in tables
        for owner, names in table.items()
        for name in _missing_from(owner, names.split())
    ]
    if missing:
        raise MissingNameError(
            f"pytest-quarantine needs the private name {', '.join(missing)}, which is missing; "
            "upgrade pytest-quarantine, or pin an older release of that package"
        )


def _missing_from(owner_name: str, names: list[str]) -> list[str]:
    module_name, _, class_name = owner_name.partition(":")
    try:
        module = import_module(module_name)
        owner: Any = getattr(module, class_name) if class_name else module
    except (ImportError, AttributeError):
        return names
    absent = [name for name in names if not hasattr(owner, name)]
    used = _names_in_methods(owner) if absent and class_name else set()
    return [name for name in absent if name not in used]


def _names_in_methods(cls: type) -> set[str]:
    """Return the names that the methods and properties of a class mention.

    An instance attribute such as `self._request` is not on the class, and we have no instance yet.
    """
    names: set[str] = set()
    for base in cls.__mro__[:-1]:
        for member in vars(base).values():
            function = member.fget if isinstance(member, property) else member
            if code := getattr(function, "__code__", None):
                names.update(code.co_names)
    return names
