"""Run tests on the base or on the change for the baseline check, and report how each has ended.

The child runs pytest with the parent's arguments. It keeps the order that pytest chooses on its own
side, so that a target runs after the tests that come before it there, and it stops after the last
target. It leaves no report, record, cache entry or coverage data in the project.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from pytest_quarantine.core.attempts import Attempt, Outcome, is_same_test
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin import fingerprints, reports, retry_plugins, run_config
from pytest_quarantine.plugin.baseline import protocol
from pytest_quarantine.plugin.baseline.protocol import TrialEvent, TrialInstructions
from pytest_quarantine.plugin.children import failure_details, main_plugin
from pytest_quarantine.plugin.children.supervised import CHILD_OPTIONS, ChildLink, override_options
from pytest_quarantine.plugin.compat import failures, xdist_and_coverage
from pytest_quarantine.plugin.compat.options import set_ini
from pytest_quarantine.plugin.parent_link import CHILD_LINK
from pytest_quarantine.process import events, inherited_state

# A failed report carries the text of `failure_details` in this note.
_DETAILS = "quarantine_details"
_ASSERTION_VERBOSITY, _SHORTENS_NOTHING = "verbosity_assertions", "2"
_OPTIONS = {
    **CHILD_OPTIONS,
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "usepdb", "trace"), False),
    "allure_report_dir": None,
    "log_file": os.devnull,
    "maxfail": 0,
    "continue_on_collection_errors": True,
    # Nobody reads the output, and pytest's own traceback style can cost more than the test.
    "tbstyle": "native",
    "no_summary": True,
}


def main() -> None:
    folder, data = events.take_instructions()
    instructions = TrialInstructions(**data)
    sys.argv[:] = instructions.argv
    try:
        inherited_state.restore(instructions.process_state)
    except (OSError, ValueError) as error:
        sys.exit(
            f"error: the tests have lowered a limit or the priority of pytest for good: {error}"
        )
    with contextlib.closing(events.JournalWriter(folder)) as journal:
        link = ChildLink(folder, journal, instructions.run_config, instructions.earlier_attempts)
        link.alone = link.drives_all = True
        plugins = [*instructions.plugin_names, main_plugin, TrialRunner(folder, link, instructions)]
        sys.exit(pytest.main(instructions.pytest_args, plugins=plugins))


class TrialRunner:
    """The plugin that finds the targets, runs the tests up to the last one, and reports them."""

    def __init__(self, folder: Path, link: ChildLink, instructions: TrialInstructions) -> None:
        self._folder = folder
        self._link = link
        self._instructions = instructions
        # These include the items that a plugin later deselects.
        self._items: dict[str, pytest.Item] = {}
        self._deselected: set[str] = set()
        self._uncollected: list[str] = []
        # This maps the id that a target has here to its positions in the instructions.
        self._positions: dict[str, list[int]] = {}
        self._reports: list[pytest.TestReport] = []
        # Unless all files run, only these files and folders are collected.
        self._wanted_paths: set[Path] | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, object, object]:
        xdist_and_coverage.measure_no_coverage(early_config)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        config.stash[CHILD_LINK] = self._link
        basetemp = {"basetemp": str(self._folder / "tmp")}
        override_options(config, _OPTIONS | basetemp | self._instructions.options)
        set_ini(config, "cache_dir", str(self._folder / "cache"))
        set_ini(config, _ASSERTION_VERBOSITY, _SHORTENS_NOTHING)
        for plugin in retry_plugins.active_retry_plugins(config).values():
            config.pluginmanager.unregister(plugin)
        if not self._instructions.runs_all_files:
            files = [config.rootpath / file_of(test) for test, _, _ in self._instructions.targets]
            self._wanted_paths = {path for file in files for path in (file, *file.parents)}
        config.args = [each for each in config.args if self._is_worth_collecting(each, config)]
        return (yield)

    def _is_worth_collecting(self, argument: str, config: pytest.Config) -> bool:
        """Say whether an argument exists on this side, and may lead to a test that is to run."""
        path = Path(os.path.normpath(config.invocation_params.dir / file_of(argument)))
        if not path.exists():
            return bool(config.option.pyargs)
        return self._wanted_paths is None or path in self._wanted_paths

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._instructions.is_base:
            self._link.packed = run_config.with_own_rules(self._link.packed, session.config)
        for position, (test, _, is_collector) in enumerate(self._instructions.targets):
            if is_collector:
                self._positions.setdefault(test, []).append(position)
        return (yield)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        is_wanted = self._wanted_paths is None or collection_path in self._wanted_paths
        return None if is_wanted else True

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            # An argument may name a test that only the other side has.
            failures.forgive_arguments(collector, lambda argument: True)
        elif report.passed:
            self._send_trial(collector.nodeid, Attempt(Outcome.PASSED), None)
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._uncollected.append(report.nodeid)
            result = _result_on(report)
            attempt = result.attempts[0] if result else Attempt(Outcome.SKIPPED)
            self._send_trial(result.test if result else report.nodeid, attempt, result)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.setdefault(item.nodeid, item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        self._items.update({item.nodeid: item for item in session.items})
        for positions in self._positions.values():
            for position in positions:
                self._link.tell(protocol.ABSENT, position, protocol.LACKING)
        self._positions = {}
        for position, test in self._find_targets():
            self._positions.setdefault(test, []).append(position)
        # A plugin that splits the suite into shards may have left a target out. It runs last.
        self._deselected = self._positions.keys() - {item.nodeid for item in session.items}
        items = [*session.items, *(self._items[test] for test in sorted(self._deselected))]
        done = set(self._instructions.done)
        items = [item for item in items if item.nodeid not in done]
        while items and items[-1].nodeid not in self._positions:
            items.pop()
        session.items[:] = items
        return (yield)

    def _find_targets(self) -> Iterator[tuple[int, str]]:
        """Yield each test's position and the id that it has here, or tell the parent why not."""
        cases_by_function: dict[str, list[pytest.Item]] = {}
        for test, item in self._items.items():
            cases_by_function.setdefault(_function_of(test), []).append(item)
        taken: dict[str, dict[str, str]] = {}
        for position, (test, fingerprint, is_collector) in enumerate(self._instructions.targets):
            if is_collector:
                continue
            function = _function_of(test)
            if function not in taken:
                taken[function] = fingerprints.fingerprints_of(cases_by_function.get(function, ()))
            here = taken[function]
            # Another case may have moved into this id, while the target has a new one.
            candidates = [test, *here] if test in self._items else here
            same = (each for each in candidates if is_same_test(fingerprint, here.get(each, "")))
            if found := next(same, None):
                yield position, found
            else:
                self._link.tell(protocol.ABSENT, position, self._why_absent(test))

    def _why_absent(self, test: str) -> str:
        if test in self._items:
            return protocol.OTHER_PARAMETERS
        if test.startswith(
            tuple(f"{id_}{end}" for id_ in self._uncollected for end in ("::", "/"))
        ):
            return protocol.NOT_COLLECTED
        return protocol.LACKING

    @pytest.hookimpl(wrapper=True)
    def pytest_assertrepr_compare(
        self, config: pytest.Config, op: str, left: object, right: object
    ) -> Generator[None, list[list[str]], list[list[str]]]:
        """Show both values whole, and not as a diff.

        A full diff can take minutes, and its layout depends on the length of the checkout's path.
        """
        set_ini(config, _ASSERTION_VERBOSITY, "0")
        try:
            explanations = yield
        finally:
            set_ini(config, _ASSERTION_VERBOSITY, _SHORTENS_NOTHING)
        text = f"{failure_details.whole_repr(left)} {op} {failure_details.whole_repr(right)}"
        # Of an object without a `repr`, the project's own hook may have more to say.
        return explanations if explanations and " object at 0x" in text else [[text]]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo and item.nodeid in self._positions:
            reports.note(report, _DETAILS, failure_details.describe(call.excinfo, item.path))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._positions:
            result = _result_on(self._reports[-1])
            attempt = result.attempts[0] if result else reports.attempt_of(self._reports)
            self._send_trial(nodeid, attempt, result)
        self._reports.clear()
        self._link.tell(protocol.DONE, nodeid)

    def _send_trial(self, test: str, attempt: Attempt, result: Result | None) -> None:
        noted = {
            (str(report.when), reports.subtest_of(report)): reports.noted(report, _DETAILS) or ""
            for report in self._reports
        }
        trial = TrialEvent(
            attempt.to_data(),
            [noted.get((failure.phase, failure.subtest), "") for failure in attempt.failures],
            is_tolerated=bool(result and result.verdict in (Verdict.MUTED, Verdict.XFAILED)),
            is_deselected=test in self._deselected,
        )
        for position in self._positions.pop(test, ()):
            self._link.tell(protocol.TRIAL, position, *trial)


def _result_on(report: reports.Report) -> Result | None:
    data = reports.noted(report, reports.RESULT)
    return Result.from_data(data, "main") if data else None


def _function_of(test: str) -> str:
    """Return a test's id without its parameters. The path of its file may have a bracket too."""
    path, separator, names = test.partition("::")
    return path + separator + names.partition("[")[0]
