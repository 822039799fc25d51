"""Collect and run the tests of one experiment in the given order, and report what happens.

`plugin.children.experiment` registers the `ExperimentRunner` in the child pytest. The instructions
and the events are defined in `process.experiment_events`. "The test" is the one under
investigation.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from itertools import zip_longest
from os import F_OK, access, getpid
from pathlib import Path
from time import sleep
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt, FailureKind, is_same_test
from pytest_quarantine.core.matching import Target
from pytest_quarantine.plugin import fingerprints, reports, retry_plugins
from pytest_quarantine.plugin.children import instruments, shared_state
from pytest_quarantine.plugin.children.disturbances import Disturbances
from pytest_quarantine.plugin.children.supervised import CHILD_OPTIONS, override_options
from pytest_quarantine.plugin.compat import running
from pytest_quarantine.plugin.compat.options import set_ini
from pytest_quarantine.plugin.reports import path_of
from pytest_quarantine.plugin.run_config import IMPOSED_SETTINGS
from pytest_quarantine.plugin.running.reset import SavedItemState
from pytest_quarantine.plugin.wiring import SESSION
from pytest_quarantine.process import events, experiment_events
from pytest_quarantine.process.experiment_events import (
    ExperimentInstructions,
    Use,
    UseKind,
    argument_to_collect,
)

# An experiment must see each test's own outcome, so our plugin applies no rule and writes no file.
_SETTINGS = {
    "enabled": False,
    "survive_crashes": False,
    "repro": False,
    "probe": 0,
    "stress": 0,
    **dict.fromkeys(("record", "repro_file", "changed_since", "baseline", "max_muted")),
}
# The project's options must not leave tests out or stop the run early.
_OPTIONS = {
    **CHILD_OPTIONS,
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "collectonly"), False),
    **dict.fromkeys(("setuponly", "setupplan"), False),
    "maxfail": 0,
    "continue_on_collection_errors": True,
    "basetemp": None,
}
# These are added when nobody watches. pytest's own traceback style can cost more than the test.
_UNATTENDED_OPTIONS = {
    "tbstyle": "native",
    "verbose": -2,
    "no_summary": True,
    "usepdb": False,
    "trace": False,
}
_LINES_OF_SOURCE = 60
_EXCLUSIVE_USES = (UseKind.BINDS_PORT, UseKind.CHANGES_FILE)
_MAX_USES = 20_000
_POLL_SECONDS = 0.002


class ExperimentRunner:
    """The plugin that takes over pytest's choice of tests and its test loop."""

    def __init__(
        self,
        config: pytest.Config,
        folder: Path,
        instructions: ExperimentInstructions,
        disturbances: Disturbances,
    ) -> None:
        self._config = config
        self._folder = folder
        self._instructions = instructions
        self._disturbances = disturbances
        self._journal = events.JournalWriter(folder)
        config.add_cleanup(self._journal.close)
        self._pid = getpid()
        # These include the items that a plugin later deselects.
        self._items_by_id: dict[str, pytest.Item] = {}
        self._test: pytest.Item | None = None
        # If the recorded case has another id here, the parent knows two items by these ids.
        self._exchanged_ids: dict[pytest.Item, str] = {}
        self._must_confirm_case = False
        # These are the reports of the item that ran last.
        self._reports: list[pytest.TestReport] = []
        self._running: pytest.Item | None = None
        self._sent_uses: set[tuple[pytest.Item, Use]] = set()
        self._ignores_effects = False
        self._last_event_was_effect = False
        self._override_configuration()
        self._choose_files()
        other_retry_plugins = retry_plugins.active_retry_plugins(config)
        self._has_retry_plugin = bool(other_retry_plugins)
        for plugin in other_retry_plugins.values():
            config.pluginmanager.unregister(plugin)

    def _override_configuration(self) -> None:
        config = self._config
        config.stash[IMPOSED_SETTINGS] = (_SETTINGS, True)
        override_options(config, _OPTIONS)
        if not self._instructions.is_shown:
            override_options(config, {**_UNATTENDED_OPTIONS, "basetemp": str(self._folder / "tmp")})
        set_ini(config, "cache_dir", str(self._folder / "cache"))

    def _choose_files(self) -> None:
        """Replace the paths that pytest will collect by those of the experiment."""
        config = self._config
        suite = config.args if self._instructions.whole_suite else []
        suite_paths = [(config.invocation_params.dir / path).resolve() for path in suite]
        extra_files = []
        for file in self._instructions.files:
            argument = argument_to_collect(config.rootpath, file)
            if not any(map(Path(argument).resolve().is_relative_to, suite_paths)):
                extra_files.append(argument)
        config.args = [*suite, *dict.fromkeys(extra_files)]

    def _send(self, name: str, *values: Any) -> None:
        self._last_event_was_effect = name == experiment_events.EFFECT
        # If a test forks, the copy may run on into our hooks. Only the original process reports.
        if getpid() == self._pid:
            # Side effects can still happen while Python exits, after the journal has been closed.
            with contextlib.suppress(ValueError):
                self._journal.write([name, *values])

    def _send_effect(self, new_path: str | None) -> None:
        # The parent needs every new path. An effect without a path adds nothing to a previous one.
        is_redundant = not new_path and self._last_event_was_effect
        if not (self._ignores_effects or is_redundant):
            self._send(experiment_events.EFFECT, new_path)

    def _note_use(self, use: Use) -> None:
        item = self._running
        # Of the other tests, the parent needs to know only what they could take from the test.
        if item is None or not (item is self._test or use.kind in _EXCLUSIVE_USES):
            return
        if (item, use) not in self._sent_uses and len(self._sent_uses) < _MAX_USES:
            self._sent_uses.add((item, use))
            self._send(experiment_events.USED, *use)
        if use.name and self._instructions.pauses_at_resources:
            self._disturbances.pause_after_this_call(use.kind is UseKind.BINDS_PORT)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        invocation = self._config.stash[SESSION].invocation
        options = [[option.flag, *option.values] for option in invocation.given]
        # `experiments.run` added these two options. They are not the user's.
        options.remove(["-p", experiment_events.PLUGIN])
        options.remove(["--rootdir", str(self._config.rootpath)])
        self._send(experiment_events.READY, options, invocation.variables, self._has_retry_plugin)
        if self._instructions.pauses_at_resources or not self._instructions.is_shown:
            instruments.SideEffectWatcher(str(self._folder), self._send_effect, self._note_use)
        return (yield)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        ignored = (self._config.rootpath / file for file in self._instructions.ignored)
        return True if collection_path in ignored else None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._send(experiment_events.IMPORTING, path_of(collector))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        prefixes = (f"{report.nodeid}::", f"{report.nodeid}/")
        holds_the_test = f"{self._instructions.test}::".startswith(prefixes)
        if holds_the_test and not report.passed:
            lines = [line for line in report.longreprtext.splitlines() if line.strip()]
            reason = lines[-1].removeprefix("E ").strip()
            self._send(experiment_events.UNCOLLECTED, report.failed, reason)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items_by_id.setdefault(item.nodeid, item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        # Other plugins have finished reordering by now, so this is where we impose our order.
        instructions, items = self._instructions, self._items_by_id
        items.update({item.nodeid: item for item in session.items})
        if instructions.fingerprint:
            self._find_recorded_case()
        self._test = items.get(instructions.test)
        wanted = instructions.before
        if instructions.whole_suite:
            selected = {self._exchanged_ids.get(item, item.nodeid) for item in session.items}
            wanted = [test for test in items if test in selected and test != instructions.test]
        found = [test for test in wanted if test in items]
        same_file = None
        if self._test is None:
            path = Target.from_id(instructions.test).path
            same_file = [test for test in items if test.startswith(path)]
        tags = sorted(self._config.stash[SESSION].process_info.tags)
        self._send(experiment_events.COLLECTED, found, same_file, tags)
        if self._test is None or (instructions.needs_all and len(found) < len(wanted)):
            session.items.clear()
        else:
            session.items[:] = [items[test] for test in found] + [self._test] * instructions.times
        return (yield)

    def _find_recorded_case(self) -> None:
        """Put the case that has the recorded parameters under the test's id, if it is here."""
        test, items = self._instructions.test, self._items_by_id
        found = fingerprints.find_same_test(items.values(), test, self._instructions.fingerprint)
        self._must_confirm_case = found is None or found.nodeid != test
        self._send(
            experiment_events.IDENTIFIED,
            found.nodeid if found else test,
            not self._must_confirm_case,
        )
        if found and found.nodeid != test:
            del items[found.nodeid]
            if displaced := items.get(test):
                items[found.nodeid], self._exchanged_ids[displaced] = displaced, found.nodeid
            items[test], self._exchanged_ids[found] = found, test

    def _confirm_case(self, item: pytest.Item) -> None:
        """Compare the test's parameters with the record's again, now that the test has run.

        The recorded fingerprint may have been taken at the failure, after the test had changed its
        parameters. Before the test runs here, it then fits no case, or even the wrong one.
        """
        self._must_confirm_case = False
        test = self._instructions.test
        cases = [each for each in self._items_by_id.values() if fingerprints.is_case_of(each, test)]
        now = fingerprints.fingerprints_of(cases).get(item.nodeid, "")
        is_confirmed = is_same_test(self._instructions.fingerprint, now)
        self._send(experiment_events.IDENTIFIED, item.nodeid, is_confirmed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        instructions, items = self._instructions, session.items
        # An item that runs again is first reset to the state that it had before its first run.
        saved_states: dict[pytest.Item, SavedItemState] = {}
        runs, total_seconds = 0, 0.0
        with contextlib.ExitStack() as cleanup:
            for item, next_item in self._with_next_items(items):
                if item in saved_states:
                    saved_states[item].restore()
                else:
                    saved_states[item] = SavedItemState(item)
                if item is not self._test:
                    self._run_item(item, next_item)
                    continue
                if runs == 0:
                    self._start_instruments(cleanup)
                self._disturbances.start_run()
                self._run_item(item, next_item)
                attempt = self._report_attempt(item)
                if self._must_confirm_case:
                    self._confirm_case(item)
                runs += 1
                total_seconds += attempt.duration
                limit = instructions.seconds
                is_out_of_time = runs > 1 and limit is not None and total_seconds > limit
                if is_out_of_time or (attempt.failures and instructions.stops_at_failure):
                    break
        return True

    def _with_next_items(
        self, items: list[pytest.Item]
    ) -> Iterator[tuple[pytest.Item, pytest.Item | None]]:
        """Yield each item that is to run, together with the one that will run after it."""
        if not self._instructions.is_neighbour:
            yield from zip_longest(items, items[1:])
            return
        while items and not self._has_file(experiment_events.STOP_FILE):
            yield items[0], items[0]

    def _has_file(self, name: str) -> bool:
        return access(f"{self._folder}/{name}", F_OK)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def _start_instruments(self, cleanup: contextlib.ExitStack) -> None:
        """Wait for the neighbour, start the CPU load and send the global variables, if asked to."""
        if self._instructions.waits_for_neighbour:
            while not self._has_file(experiment_events.START_FILE):
                sleep(_POLL_SECONDS)
        if self._instructions.load:
            # The processes that make the load are ours, and no side effect of the project.
            self._ignores_effects = True
            cleanup.enter_context(instruments.busy_cores())
            self._ignores_effects = False
        if self._instructions.watch:
            state = shared_state.describe_state(str(self._config.rootpath))
            self._send(experiment_events.STATE, state)

    def _run_item(self, item: pytest.Item, next_item: pytest.Item | None) -> None:
        self._send(experiment_events.STARTED, self._exchanged_ids.get(item, item.nodeid))
        self._reports.clear()
        self._running = item
        with contextlib.ExitStack() as stack:
            if next_item is item:
                # pytest keeps every fixture that the next item needs. For a repeat that would
                # include the function-scoped ones, so we tear those down ourselves.
                own_teardown = running.replaced_teardown(
                    item, lambda: running.tear_down_to(item, item.parent)
                )
                stack.enter_context(own_teardown)
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        self._running = None
        # pytest counts failed subtests by the test's id, and the count would fail the next repeat.
        running.swap_failed_subtests(item, 0)

    def _report_attempt(self, item: pytest.Item) -> Attempt:
        """Send the outcome of the test's latest run to the parent, and return it."""
        counted = self._reports
        if not self._instructions.counts_wider_teardown:
            counted = [r for r in counted if not reports.attempt_of([r]).has(FailureKind.FINAL)]
        attempt = reports.attempt_of(counted or self._reports)
        text = f"{_source_of(item)} {attempt.traceback}" if self._instructions.watch else ""
        error = attempt.error or ""
        statement = attempt.failures[0].statement if attempt.failures else ""
        times = (attempt.started, attempt.duration)
        self._send(experiment_events.RAN, attempt.outcome.value, error, statement, *times, text)
        return attempt


def _source_of(item: pytest.Item) -> str:
    """Return a fixed number of source lines from the start of a test, or "" if that fails."""
    _path, first_line, _name = item.location
    start = first_line or 0
    try:
        lines = item.path.read_text("utf-8", "replace").split("\n")
    except Exception:  # The file may be gone, or a fixture may have mocked what reads it.
        return ""
    return "\n".join(lines[start : start + _LINES_OF_SOURCE])
