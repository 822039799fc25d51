"""Every use of the private parts of pytest and pluggy, each with what it stands in for."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace, TracebackType
from typing import TYPE_CHECKING, Any

import pytest
from _pytest import runner
from _pytest._code.code import ReprExceptionInfo, ReprTracebackNative
from _pytest.config import ConftestImportFailure
from _pytest.fixtures import FixtureDef

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

    from pytest_quarantine.core.shell import Option

Node = pytest.Item | pytest.Collector

# Options and collection.


def known_options(config: pytest.Config) -> dict[str, Option]:
    """Return what the parser knows about each flag."""
    from pytest_quarantine.core.shell import Option

    parser: Any = config._parser
    groups = {
        flag: group.name
        for group in parser._groups
        for option in group.options
        for flag in option.names()
    }
    optparser = getattr(parser, "optparser", None) or parser._getparser()
    return {
        flag: Option(action.dest, groups.get(flag, ""), 1 if action.nargs is None else action.nargs)
        for flag, action in optparser._option_string_actions.items()
    }


def has_ini(config: pytest.Config, key: str) -> bool:
    return key in config._parser._inidict


def set_ini(config: pytest.Config, key: str, value: object) -> None:
    config._inicache[key] = value


def cache_path(cache: pytest.Cache, name: str) -> Path:
    """Return what `cache.mkdir(name)` would, without making it."""
    return cache._cachedir / "d" / name


def collection_error(report: pytest.CollectReport) -> BaseException | None:
    call = getattr(report, "call", None)
    return call.excinfo.value if call and call.excinfo else None


def forget_collection_error(report: pytest.CollectReport) -> None:
    """Keep `pytest_exception_interact` from firing for an error that a rule has shielded."""
    vars(report).pop("call", None)


def broken_conftest(error: BaseException | None) -> Any:
    """Return the path of the conftest that this error is about, or None."""
    return error.path if isinstance(error, ConftestImportFailure) else None


def forgive_arguments(session: pytest.Session, is_excused: Callable[[str], bool]) -> None:
    """Withdraw "not found" for arguments that point into what a rule kept from being collected."""
    session._notfound[:] = [entry for entry in session._notfound if not is_excused(entry[0])]


# Running a test.


def hook_without(item: pytest.Item, ihook: Any, name: str, plugins: Sequence[object]) -> Any:
    """Return one of an item's hooks, less these plugins."""
    other_conftests = vars(ihook).get("remove_mods", ())
    return item.config.pluginmanager.subset_hook_caller(name, [*other_conftests, *plugins])


class Gate:
    """Keeps reports from being logged. Subtests and other plugins log their own, so they are
    stopped in the hook itself, which pluggy has no public way to do."""

    def __init__(self, config: pytest.Config) -> None:
        # Returns True for a report that it has taken.
        self.take: Callable[[pytest.TestReport], bool] | None = None
        hook: Any = config.hook.pytest_runtest_logreport
        log = hook._hookexec

        def guarded(name: str, hooks: Any, given: dict[str, Any], first: bool) -> Any:
            is_taken = self.take is not None and self.take(given["report"])
            return [] if is_taken else log(name, hooks, given, first)

        hook._hookexec = guarded


def is_interactive(call: pytest.CallInfo[None], report: pytest.TestReport) -> bool:
    return runner.check_interactive_exception(call, report)


def show_item(item: pytest.Item) -> None:
    """Print the test's line for --setup-show."""
    show: Any = runner.show_test_item
    show(item, **({"add_space": True} if "add_space" in inspect.signature(show).parameters else {}))


def open_request(item: Any) -> None:
    """Give an attempt its own fixture request."""
    if not getattr(item, "_request", True):
        item._initrequest()


def close_request(item: Any) -> None:
    """Let go of the fixtures' values."""
    if hasattr(item, "_request"):
        item._request = False
        item.funcargs = None


def unreported_errors(item: pytest.Item) -> list[pytest.ExceptionInfo[BaseException]]:
    """Return the live queue of a TestCase's errors. Each report takes just one from it."""
    return getattr(item, "_excinfo", None) or []


def report_sections(item: pytest.Item) -> list[tuple[str, str, str]]:
    return item._report_sections


def held_instance(item: pytest.Item) -> Any:
    """Return the instance of the test's class, if pytest has made one."""
    return vars(item).get("_instance")


def held_function(item: pytest.Item) -> Any:
    return vars(item).get("_obj")


def renew_instance(item: Any, old: Any, keep_identity: bool) -> None:
    """Give the next attempt a new instance of its class, or `old` in a new one's state."""
    if keep_identity:
        fresh = item._getinstance()
        if hasattr(old, "__dict__"):
            vars(old).clear()
            vars(old).update(vars(fresh))
        if held_instance(item) is None:
            item._obj = None
        item._instance = old
    else:
        vars(item).pop("_instance", None)
        item._obj = None


def swap_failed_subtests(item: pytest.Item, count: int) -> int:
    """Set and return the count by which pytest 9 fails the parent of failed subtests."""
    if pytest.version_tuple[0] == 8:
        return 0
    from _pytest.subtests import failed_subtests_key

    counts: Any = item.config.stash.get(failed_subtests_key, {})
    key = getattr(item, "id", item.nodeid)
    before: int = counts.pop(key, 0)
    if count:
        counts[key] = count
    return before


@contextlib.contextmanager
def plain_traceback(item: pytest.Item, text: str, start: Any, made: list[Any]) -> Iterator[None]:
    """Have a report get this text in place of pytest's traceback from `start`. `made` gets it."""

    def plain(excinfo: pytest.ExceptionInfo[BaseException], style: object = None) -> Any:
        own = copy.copy(excinfo)
        own._excinfo, own._traceback = (excinfo.type, excinfo.value, start), None
        crash = own._getreprcrash() or excinfo._getreprcrash()
        made.append(ReprExceptionInfo(ReprTracebackNative([text]), crash))
        return made[-1]

    vars(item)["_repr_failure_py"] = plain
    try:
        yield
    finally:
        del vars(item)["_repr_failure_py"]


def full_traceback(item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
    """Return what pytest would have put in this call's report."""
    assert call.excinfo is not None
    if call.when == "call":
        return item.repr_failure(call.excinfo)
    return item._repr_failure_py(call.excinfo, style=item.config.getoption("tbstyle", "auto"))


# Tearing down.


def tear_down_to(item: pytest.Item, keep: Node | None) -> None:
    """Tear down all that `keep` does not need. It may be a collector."""
    state: Any = item.session._setupstate
    type(state).teardown_exact(state, keep)


def is_torn_down_to(item: pytest.Item, keep: Node | None) -> bool:
    stack = list(item.session._setupstate.stack)
    return stack == (keep.listchain() if keep else [])[: len(stack)]


@contextlib.contextmanager
def replaced_teardown(item: pytest.Item, tear_down: Callable[[], None]) -> Iterator[None]:
    """Have pytest's teardown hook call `tear_down`. The hook itself cannot be called twice."""
    state: Any = item.session._setupstate
    state.teardown_exact = lambda nextitem: tear_down()
    try:
        yield
    finally:
        del state.teardown_exact


@contextlib.contextmanager
def capturing_teardown(item: pytest.Item) -> Iterator[None]:
    manager: Any = item.config.pluginmanager.get_plugin("capturemanager")
    with manager.item_capture("teardown", item) if manager else contextlib.nullcontext():
        yield


def broken_collector(item: pytest.Item) -> Any:
    """Return the outermost collector whose setup failed, an error that pytest would replay."""
    stack = item.session._setupstate.stack
    return next((node for node, (_, error) in stack.items() if error and node is not item), None)


def cached_error(fixturedef: FixtureDef[Any]) -> BaseException | None:
    """Return the error that pytest would replay in place of running a fixture again."""
    error: Any = fixturedef.cached_result and fixturedef.cached_result[2]
    found: BaseException | None = error[0] if isinstance(error, tuple) else error
    return found


def finishes_wider_fixture(entries: Sequence[TracebackType]) -> bool:
    """Say whether a traceback goes through the teardown of a fixture wider than a test."""
    finish = FixtureDef.finish.__code__
    frames = [entry.tb_frame for entry in entries if entry.tb_frame.f_code is finish]
    return any(frame.f_locals["self"].scope != "function" for frame in frames)


# Child processes.


def report_fields(report: pytest.TestReport) -> dict[str, Any]:
    """Return the arguments that make a report again, if it has no traceback."""
    return report._to_json()


def base_temp(config: pytest.Config) -> Path | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def capture_into(config: pytest.Config, stdout: Path, stderr: Path) -> None:
    """Have pytest capture into files with names, which outlive the process."""
    manager: Any = config.pluginmanager.get_plugin("capturemanager")
    capturing = getattr(manager, "_global_capturing", None)
    if capturing is None or config.option.capture != "fd":
        return
    for capture, path in ((capturing.out, stdout), (capturing.err, stderr)):
        with path.open("w+b") as file:
            os.dup2(file.fileno(), capture.tmpfile.fileno(), inheritable=False)


def print_into(config: pytest.Config, path: Path) -> None:
    """Send what pytest would show on its terminal to a file."""
    if config.pluginmanager.has_plugin("terminalreporter"):
        file = path.open("a", encoding="utf-8", errors="replace")
        writer: Any = config.get_terminal_writer()
        shown, writer._file, writer.hasmarkup = writer._file, file, False
        # Nobody waits for its dots. pytest-timeout flushes the writer itself.
        terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
        terminal.flush = lambda: None
        terminal.showfspath = terminal._show_progress_info = False
        config.add_cleanup(file.close)
        config.add_cleanup(lambda: setattr(writer, "_file", shown))


def dump_fatal_timeouts_into(config: pytest.Config, descriptor: int) -> None:
    from _pytest.faulthandler import fault_handler_stderr_fd_key as key

    name = "faulthandler_exit_on_timeout"
    if has_ini(config, name) and config.getini(name) and key in config.stash:
        os.dup2(descriptor, config.stash[key], inheritable=False)


def announce_collection(config: pytest.Config, selected: int, deselected: int) -> None:
    """Print "collected N items" for tests that only a child process has collected."""
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    if hasattr(terminal, "report_collect"):
        terminal._numcollected = selected + deselected
        if deselected:
            terminal.stats["deselected"] = [SimpleNamespace(nodeid="")] * deselected
        terminal.report_collect(True)


# JUnit.


class JUnitCase:
    """The <testcase> that pytest is building for a report."""

    def __init__(self, config: pytest.Config, report: Any) -> None:
        from _pytest.junitxml import xml_key

        self._xml: Any = config.stash[xml_key]
        self._case: Any = self._xml.node_reporter(report)
        self.elements: list[Element] = self._case.nodes

    def add_property(self, name: str, value: str) -> None:
        self._case.add_property(name, value)

    def built(self) -> Element:
        """Return the element that will be written, for last changes."""
        element: Element = self._case.to_xml()
        self._case.to_xml = lambda: element
        return element

    def keep_open(self, reports: Sequence[pytest.TestReport]) -> None:
        """Keep a teardown error after a failed call from starting a second <testcase>."""
        still_open = [r for r in self._xml.open_reports if all(r is not mine for mine in reports)]
        # Newer releases see by themselves that the two elements are one test.
        counts_itself = "node_reporters" in self._xml.pytest_runtest_logreport.__code__.co_names
        if len(still_open) < len(self._xml.open_reports) and reports[-1].failed:
            self._xml.cnt_double_fail_tests += not counts_itself
        self._xml.open_reports[:] = still_open


def add_suite_property(config: pytest.Config, name: str, value: str) -> None:
    from _pytest.junitxml import xml_key

    if xml := config.stash.get(xml_key, None):
        xml.add_global_property(name, value)


def xml_text(text: str) -> str:
    from _pytest.junitxml import bin_xml_escape

    return bin_xml_escape(text)
