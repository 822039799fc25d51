"""One pytest session in one process: what is read at its start, and who keeps it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.plugin import run_config
from pytest_quarantine.plugin.parent_link import CHILD_LINK, ParentLink, RetryBudget
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.planning.collection import CollectionRules
from pytest_quarantine.plugin.planning.plans import Plans
from pytest_quarantine.plugin.reporting.exit_code import ExitCodeAdjuster
from pytest_quarantine.plugin.reporting.record_files import LastBadRunWriter, ReproFileWriter
from pytest_quarantine.plugin.reporting.results import CrashReporter, ResultCollector
from pytest_quarantine.plugin.reporting.terminal import Summary
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.repro import ReproBuilder
from pytest_quarantine.plugin.run_config import IMPOSED_SETTINGS, ProcessInfo
from pytest_quarantine.plugin.running.observer import Observer
from pytest_quarantine.plugin.running.reset import SavedItemState
from pytest_quarantine.plugin.running.retries import RetryDecider, RetryLoop, SharedParts
from pytest_quarantine.process import crashes
from pytest_quarantine.records import writing

if TYPE_CHECKING:
    from pytest_quarantine.plugin.crashes.spawn import Spawner
    from pytest_quarantine.plugin.reporting.record_files import RecordWriter, RunLines
    from pytest_quarantine.plugin.running.driver import Driver


class PluginSession:
    def __init__(self, session: pytest.Session) -> None:
        self.pytests = session
        config = self.config = session.config
        # None in the process that answers for the run.
        self.link = _link_of(config)
        if self.link is None:
            self.snapshot = run_config.read_run_config(config)
        else:
            self.snapshot = run_config.unpack(self.link.packed, config)
        # The hooks whose rules are in the snapshot.
        self.asked = set(map(id, config.hook.pytest_quarantine_rules.get_hookimpls()))
        self.facts = ProcessInfo(config, self.snapshot.settings)
        self.runs_tests = not (config.option.collectonly or config.getoption("setuponly", False))
        self.is_testing = False
        self.driver: Driver | None = None
        self.record: RecordWriter | None = None
        run = self._start_run()
        self._start_reporting()
        run.start_recording()

    @functools.cached_property
    def recorder(self) -> RunLines:
        from pytest_quarantine.plugin.reporting.record_files import RunLines

        return RunLines(self.config, self.snapshot, self.facts)

    def _start_reporting(self) -> None:
        if self.link is not None:
            return
        settings = self.snapshot.settings
        if self.snapshot.sources or settings.given:
            from pytest_quarantine.plugin.reporting.terminal import Header

            self.register(Header(self.snapshot, self.facts))
        if settings.record and self.runs_tests:
            from pytest_quarantine.plugin.reporting.record_files import RecordWriter

            self.record = RecordWriter(
                self.config, settings.record, self.recorder, self.snapshot.warnings
            )
            self.register(self.record)

    def _start_run(self) -> Run:

        if self.link is None and not self.is_testing:
            self.snapshot.find_claims(self.config)
        run = self.keeper = Run(self)
        return run

    def start_driving(self) -> None:
        if self.driver is None and self.runs_tests:
            from pytest_quarantine.plugin.running.driver import Driver

            self.driver = Driver(self)
            self.register(self.driver.fixtures, self.driver)

    def register(self, *features: object) -> None:
        for feature in features:
            name = f"quarantine-{type(feature).__name__.lower()}"
            if not self.config.pluginmanager.has_plugin(name):
                self.config.pluginmanager.register(feature, name)


def _link_of(config: pytest.Config) -> ParentLink | None:
    if "quarantine" in getattr(config, "workerinput", ()):
        from pytest_quarantine.plugin.crashes.xdist_workers import WorkerLink

        return WorkerLink(config)
    return config.stash.get(CHILD_LINK, None)


class Lifecycle:
    # Not at configure time: `--help` must not fetch, and conftests may still change settings.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        try:
            session.config.stash[SESSION] = PluginSession(session)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if current := session.config.stash.get(SESSION, None):
            current.keeper.start_testing()
            current.is_testing = True


# FORMER MODULE: Every feature that a run may need once there is something to decide.


# With these, tests do not run or a person is at the keyboard, so they stay in this process.
_UNSUPERVISED = ("collectonly", "setuponly", "setupshow", "usepdb", "trace", "showfixtures")


class Run:
    def __init__(self, session: PluginSession) -> None:
        self._session = session
        config = self._config = session.config
        snapshot = self._snapshot = session.snapshot
        link = self._link = session.link or ParentLink()
        self.rulebook = ActiveRules(config, snapshot, session.facts, session.asked)
        self.plans = Plans(config, self.rulebook, link.alone)
        self._repro = ReproBuilder(config, snapshot.settings, session.recorder.invocation)
        self.observer = Observer(self.rulebook, self.plans, self._repro)
        self.collection = CollectionRules(self.rulebook, self._repro, self.plans, link)
        self._spawner: Spawner | None = None
        session.register(self.collection)
        if session.link is None:
            # pytest-rerunfailures' own limit also binds the tests that we take over from it.
            limits = (
                snapshot.settings.max_reruns,
                getattr(config.option, "max_suite_reruns", None),
            )
            link.budget = RetryBudget(min(n for n in limits if n is not None), snapshot.warnings)
            self.results = self._start_reporting()
            self._oversee(link.budget)
        elif (
            link.drives_all
            or snapshot.rules
            or self.plans.any_intervenes
            or CHILD_LINK in config.stash
        ):
            self._start_witnessing()

    def _start_reporting(self) -> ResultCollector:
        session, config, snapshot = self._session, self._config, self._snapshot
        settings, environ = snapshot.settings, session.facts.environ
        results = ResultCollector(config, self.rulebook, self._repro, session.recorder.workers)
        exits = ExitCodeAdjuster(config, settings, results)
        session.register(results, exits, Summary(config, self.rulebook, results, exits))
        if session.runs_tests:
            session.register(LastBadRunWriter(session.recorder, results))
        if settings.repro_file and not config.option.collectonly:
            session.register(ReproFileWriter(settings.repro_file, results, snapshot.warnings))
        if getattr(config.option, "xmlpath", None):
            from pytest_quarantine.plugin.reporting.junit import JUnitReporter

            session.register(JUnitReporter(config, results))
        if environ.get("GITHUB_ACTIONS") == "true" and IMPOSED_SETTINGS not in config.stash:
            from pytest_quarantine.plugin.reporting.github_actions import GitHubActionsReporter

            session.register(GitHubActionsReporter(config, results, environ, snapshot.warnings))
        return results

    def start_recording(self) -> None:
        if record := self._session.record:
            self.results.pass_listeners.append(record.add_pass)
            self.results.listeners.append(
                lambda result, _: record.add(writing.test_line(result), result.worker)
            )

    def _oversee(self, budget: RetryBudget) -> None:
        """Look after the processes that run the tests, if this is not to be the one."""
        config, snapshot = self._config, self._snapshot
        survives = snapshot.settings.outlives_crashes
        if config.pluginmanager.has_plugin("dsession"):
            from pytest_quarantine.plugin.crashes.xdist_workers import WorkerSupervisor

            casualties = CrashReporter(config, self.results)
            packed = run_config.pack(snapshot)
            self._session.register(WorkerSupervisor(config, packed, budget, casualties, survives))
        elif survives and not any(config.getoption(name, False) for name in _UNSUPERVISED):
            from pytest_quarantine.plugin.crashes.spawn import Spawner
            from pytest_quarantine.plugin.crashes.supervisor import Supervisor

            if not all(isinstance(each, str) for each in config.invocation_params.plugins or ()):
                snapshot.warnings.append(
                    "plugin objects given to pytest.main() see the reports, "
                    "but are not in the child process that runs the tests"
                )
            spawner = Spawner(config, run_config.pack(snapshot))
            casualties = CrashReporter(config, self.results)
            self._session.register(Supervisor(self._session.pytests, spawner, budget, casualties))

    def _start_witnessing(self) -> None:
        from pytest_quarantine.plugin.parent_link import ProgressSender

        if self.observer.witness is None:
            saves = self._snapshot.settings.outlives_crashes
            self.observer.witness = ProgressSender(self._config, self._link, saves)
            self._session.register(self.observer.witness)

    def assign(self, items: list[pytest.Item]) -> None:
        self.plans.assign(items)

    def start_testing(self) -> None:
        """Register what watches and runs tests. Coming last, its wrappers are the outermost."""
        link = self._link
        if not self._session.is_testing:
            self.plans.review(self._session.pytests.items)
        self._session.register(self.observer)
        if self.plans.any_intervenes or link.drives_all or link.earlier.tests:
            if self._session.link is not None and self._session.runs_tests:
                self._start_witnessing()
            self._session.start_driving()

    # For the driver.

    def takes(self, item: pytest.Item) -> bool:
        return self.plans.of(item).intervenes or self._link.drives_all or self._has_past(item)

    def _has_past(self, item: pytest.Item) -> bool:
        earlier = self._link.earlier.tests
        return bool(earlier) and plain_id(item.nodeid, self._config) in earlier

    def begin(self, item: pytest.Item) -> bool:
        """Return whether a pass at the first attempt would need no trial."""
        if self._session.link is not None:
            self._link.tell(crashes.STARTED, plain_id(item.nodeid, self._config), item.location)
        return self.plans.is_routine(item) and not self._has_past(item)

    def notice(self, report: pytest.TestReport) -> None:
        """The observer has seen it already."""

    def trial(
        self, item: pytest.Item, nextitem: pytest.Item | None, bookmark: SavedItemState | None
    ) -> RetryLoop:
        assert self._session.driver is not None
        referee = RetryDecider(
            item, *self.plans.for_trial(item), self._link, self.plans.wishes.peers
        )
        bench = SharedParts(self.observer, self._session.driver.fixtures, self._link, self._alone)
        return RetryLoop(item, nextitem, referee, bench, bookmark)

    def _alone(self, item: pytest.Item) -> list[pytest.TestReport]:
        from pytest_quarantine.plugin.crashes.spawn import Spawner, attempt_in_new_process

        self._spawner = self._spawner or Spawner(
            self._config, run_config.pack(self._snapshot.bare())
        )
        return attempt_in_new_process(item, self._spawner)


# On the config.

SESSION: pytest.StashKey[PluginSession] = pytest.StashKey()
