"""The data that a parent pytest exchanges with a child that runs tests for it.

The parent, in `plugin.crashes`, writes `ChildInstructions`. The child, in
`plugin.children.supervised`, answers with the events below and with the progress events of
`process.crashes`. Everything travels as JSON, so reports and warnings are converted here.
"""

from __future__ import annotations

import builtins
import warnings
from typing import Any, NamedTuple

import pytest

from pytest_quarantine.plugin.compat import child_processes

# A collector has finished. The value is its packed report.
COLLECT_REPORT = "collect-report"
# Collection is over. The values are the ids of the tests to run, and how many were deselected.
COLLECTED = "collected"
# The child of a fresh retry has cases of the test's function, but none with its fingerprint.
OTHER_CASES = "other-cases"
# A test has finished. The values are its id and all its packed reports.
REPORTS = "reports"
# pytest has recorded a warning. The values are the packed warning, the stage and the test's id.
WARNING = "warning"
# Ctrl-C, `pytest.exit` or a plugin has stopped the session. The values are the name of the
# exception's class, its message, and the exit code that it asks for, if any.
STOPPED = "stopped"
# The session has ended. The values are its exit code and its `shouldfail`.
FINISHED = "finished"


class ChildInstructions(NamedTuple):
    """What a supervised child, or the child of a fresh retry, is to do."""

    # The parent was started with these. They are passed on unchanged, because only pytest's parser
    # can tell an option's value from a path. `tests` and `options` make the changes that we need.
    pytest_args: list[str]
    plugin_names: list[str]
    argv: list[str]
    # This is the parent's packed `RunConfig`, so that the child does not read the lists again.
    run_config: str
    # The child runs the tests with these ids, in this order. None means all that it collects.
    tests: list[str] | None
    # For a fresh retry, this is the only file to collect. It is None for a supervised child.
    only_file: str | None
    # For a fresh retry, this is the fingerprint that the test has in the parent.
    fingerprint: str
    # These values replace attributes of the child's `config.option`.
    options: dict[str, Any]
    retries_left: int
    # This holds the fields of an `AttemptsBeforeCrash`.
    earlier_attempts: dict[str, Any]
    # If the parent is an xdist worker, this is its `workerinput`.
    worker_input: dict[str, Any] | None


def pack_report(config: pytest.Config, report: Any) -> dict[str, Any]:
    """Return a test report or a collect report as plain data."""
    if type(report) is pytest.TestReport and report.passed:
        # Nearly all reports are of this kind, so we save the cost of the hook call for them.
        return child_processes.report_fields(report)
    data: dict[str, Any] = config.hook.pytest_report_to_serializable(config=config, report=report)
    return data


def unpack_report(config: pytest.Config, data: dict[str, Any]) -> Any:
    """Rebuild the report that `pack_report` was given. This changes `data`."""
    # JSON has turned tuples into lists, but pytest expects a skip's `longrepr` to be a tuple.
    for key in ("longrepr", "location"):
        if isinstance(data.get(key), list):
            data[key] = tuple(data[key])
    for key in ("sections", "user_properties"):
        if data.get(key):
            data[key] = [tuple(pair) for pair in data[key]]
    if "$report_type" not in data and "_report_type" not in data:
        return pytest.TestReport(**data)
    subtest_labels = data.get("_subtest.context", {}).get("kwargs")
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if subtest_labels:
        # The labels are already the reprs of their values, and pytest has just taken the repr
        # again.
        object.__setattr__(report.context, "kwargs", subtest_labels)
    return report


def pack_warning(warning: warnings.WarningMessage) -> list[Any]:
    category = warning.category
    names = [category.__module__, category.__name__]
    return [str(warning.message), *names, warning.filename, warning.lineno]


def unpack_warning(data: list[Any]) -> warnings.WarningMessage:
    """Rebuild the warning that `pack_warning` was given.

    A category that is not built in is replaced by a new class of the same name. We do not import
    the real class, because its module could be the one that crashes.
    """
    text, module, name, filename, line = data
    category: Any = getattr(builtins, name, None) if module == "builtins" else None
    if category is None:
        category = type(name, (Warning,), {"__module__": module})
    return warnings.WarningMessage(category(text), category, filename, line)
