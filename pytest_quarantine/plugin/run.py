"""Every feature that a run may need once there is something to decide."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_quarantine.history import result_lines
from pytest_quarantine.plugin import packing
from pytest_quarantine.plugin.collection import Collection
from pytest_quarantine.plugin.exits import Exits
from pytest_quarantine.plugin.keys import CHILD, SURVEY
from pytest_quarantine.plugin.last_run import LastRun
from pytest_quarantine.plugin.link import Budget, Link
from pytest_quarantine.plugin.nodes import plain_id
from pytest_quarantine.plugin.observer import Observer
from pytest_quarantine.plugin.plans import Plans
from pytest_quarantine.plugin.referee import Referee
from pytest_quarantine.plugin.repro import Repro
from pytest_quarantine.plugin.repro_file import ReproFile
from pytest_quarantine.plugin.results import Results
from pytest_quarantine.plugin.rewind import Bookmark
from pytest_quarantine.plugin.rulebook import Rulebook
from pytest_quarantine.plugin.summary import Summary
from pytest_quarantine.plugin.trial import Bench, Trial
from pytest_quarantine.process import watch

if TYPE_CHECKING:
    from pytest_quarantine.plugin.session import Session
    from pytest_quarantine.plugin.spawning import Spawner

# With these, tests do not run or a person is at the keyboard, so they stay in this process.
_UNSUPERVISED = ("collectonly", "setuponly", "setupshow", "usepdb", "trace", "showfixtures")


class Run:
    def __init__(self, session: Session) -> None:
        self._session = session
        config = self._config = session.config
        snapshot = self._snapshot = session.snapshot
        link = self._link = session.link or Link()
        self.rulebook = Rulebook(config, snapshot, session.facts, session.asked)
        self.plans = Plans(config, self.rulebook, link.alone)
        self._repro = Repro(config, snapshot.settings, session.recorder.invocation)
        self.observer = Observer(self.rulebook, self.plans, self._repro)
        self.collection = Collection(self.rulebook, self._repro, self.plans, link)
        self._spawner: Spawner | None = None
        session.register(self.collection)
        if session.link is None:
            # pytest-rerunfailures' own limit also binds the tests that we take over from it.
            limits = (
                snapshot.settings.max_reruns,
                getattr(config.option, "max_suite_reruns", None),
            )
            link.budget = Budget(min(n for n in limits if n is not None), snapshot.warnings)
            self.results = self._start_reporting()
            self._oversee(link.budget)
        elif (
            link.drives_all or snapshot.rules or self.plans.any_intervenes or CHILD in config.stash
        ):
            self._start_witnessing()

    def _start_reporting(self) -> Results:
        session, config, snapshot = self._session, self._config, self._snapshot
        settings, environ = snapshot.settings, session.facts.environ
        results = Results(config, self.rulebook, self._repro, session.recorder.workers)
        exits = Exits(config, settings, results)
        session.register(results, exits, Summary(config, self.rulebook, results, exits))
        if session.runs_tests:
            session.register(LastRun(session.recorder, results))
        if settings.repro_file and not config.option.collectonly:
            session.register(ReproFile(settings.repro_file, results, snapshot.warnings))
        if getattr(config.option, "xmlpath", None):
            from pytest_quarantine.plugin.junit import JUnit

            session.register(JUnit(config, results))
        if environ.get("GITHUB_ACTIONS") == "true" and SURVEY not in config.stash:
            from pytest_quarantine.plugin.actions import Actions

            session.register(Actions(config, results, environ, snapshot.warnings))
        return results

    def start_recording(self) -> None:
        if record := self._session.record:
            self.results.pass_listeners.append(record.add_pass)
            self.results.listeners.append(
                lambda result, _: record.add(result_lines.test_line(result), result.worker)
            )

    def _oversee(self, budget: Budget) -> None:
        """Look after the processes that run the tests, if this is not to be the one."""
        config, snapshot = self._config, self._snapshot
        survives = snapshot.settings.outlives_crashes
        if config.pluginmanager.has_plugin("dsession"):
            from pytest_quarantine.plugin.casualties import Casualties
            from pytest_quarantine.plugin.workers import Workers

            casualties = Casualties(config, self.results)
            packed = packing.pack(snapshot)
            self._session.register(Workers(config, packed, budget, casualties, survives))
        elif survives and not any(config.getoption(name, False) for name in _UNSUPERVISED):
            from pytest_quarantine.plugin.casualties import Casualties
            from pytest_quarantine.plugin.spawning import Spawner
            from pytest_quarantine.plugin.supervisor import Supervisor

            if not all(isinstance(each, str) for each in config.invocation_params.plugins or ()):
                snapshot.warnings.append(
                    "plugin objects given to pytest.main() see the reports, "
                    "but are not in the child process that runs the tests"
                )
            spawner = Spawner(config, packing.pack(snapshot))
            casualties = Casualties(config, self.results)
            self._session.register(Supervisor(self._session.pytests, spawner, budget, casualties))

    def _start_witnessing(self) -> None:
        from pytest_quarantine.plugin.witness import Witness

        if self.observer.witness is None:
            saves = self._snapshot.settings.outlives_crashes
            self.observer.witness = Witness(self._config, self._link, saves)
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
            self._link.tell(watch.STARTED, plain_id(item.nodeid, self._config), item.location)
        return self.plans.is_routine(item) and not self._has_past(item)

    def notice(self, report: pytest.TestReport) -> None:
        """The observer has seen it already."""

    def trial(
        self, item: pytest.Item, nextitem: pytest.Item | None, bookmark: Bookmark | None
    ) -> Trial:
        assert self._session.driver is not None
        referee = Referee(item, *self.plans.for_trial(item), self._link, self.plans.wishes.peers)
        bench = Bench(self.observer, self._session.driver.fixtures, self._link, self._alone)
        return Trial(item, nextitem, referee, bench, bookmark)

    def _alone(self, item: pytest.Item) -> list[pytest.TestReport]:
        from pytest_quarantine.plugin.fresh import attempt_alone
        from pytest_quarantine.plugin.spawning import Spawner

        self._spawner = self._spawner or Spawner(self._config, packing.pack(self._snapshot.bare()))
        return attempt_alone(item, self._spawner)
