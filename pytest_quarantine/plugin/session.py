"""Put a run together: read its settings and rules, and register the features that it needs."""

from __future__ import annotations

import os

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.plugin import snapshot as snapshots
from pytest_quarantine.plugin.collection import Collection
from pytest_quarantine.plugin.exits import Exits
from pytest_quarantine.plugin.link import CHILD, Budget, Link
from pytest_quarantine.plugin.observer import Observer
from pytest_quarantine.plugin.plans import Plans
from pytest_quarantine.plugin.recording import LastRun, Record, Recorder, ReproFile
from pytest_quarantine.plugin.repro import Repro
from pytest_quarantine.plugin.results import Results
from pytest_quarantine.plugin.rulebook import Rulebook
from pytest_quarantine.plugin.summary import Summary

# With these, tests do not run or a person is at the keyboard, so they stay in this process.
_UNSUPERVISED = ("collectonly", "setuponly", "setupshow", "usepdb", "trace", "showfixtures")


class Run:
    """The features of one pytest session, in one process."""

    def __init__(self, session: pytest.Session) -> None:
        config = self._config = session.config
        self._link = link = _link_of(config)
        self._is_controller = link.packed is None
        snapshot = self._snapshot = (
            snapshots.Snapshot.unpack(link.packed, config)
            if link.packed
            else snapshots.take(config)
        )
        self.rulebook = Rulebook(config, snapshot)
        self.plans = Plans(config, self.rulebook, link.alone)
        self._repro = Repro(config, snapshot.settings)
        self._observer = Observer(self.rulebook, self.plans, self._repro)
        self._register(Collection(self.rulebook, self._repro, self.plans, link))
        if self._is_controller:
            # pytest-rerunfailures' own limit also binds the tests that we take over from it.
            limits = (
                snapshot.settings.max_reruns,
                getattr(config.option, "max_suite_reruns", None),
            )
            link.budget = Budget(min(n for n in limits if n is not None), snapshot.warnings)
            self._oversee(session, link.budget, self._start_reporting())
        elif (
            link.drives_all or snapshot.rules or self.plans.any_intervenes or CHILD in config.stash
        ):
            self._start_witnessing()

    def _start_reporting(self) -> Results:
        config, snapshot = self._config, self._snapshot
        settings = snapshot.settings
        results = Results(config, self.rulebook, self._repro)
        exits = Exits(config, settings, results)
        self._register(results, exits, Summary(config, self.rulebook, results, exits))
        if not (config.option.collectonly or config.getoption("setuponly", False)):
            recorder = Recorder(config, self.rulebook, self._repro, results)
            self._register(LastRun(recorder, results))
            if settings.record:
                self._register(Record(settings.record, recorder, results, snapshot.warnings))
        if settings.repro_file and not config.option.collectonly:
            self._register(ReproFile(settings.repro_file, results, snapshot.warnings))
        if getattr(config.option, "xmlpath", None):
            from pytest_quarantine.plugin.junit import JUnit

            self._register(JUnit(config, results))
        if os.environ.get("GITHUB_ACTIONS") == "true" and snapshots.SURVEY not in config.stash:
            from pytest_quarantine.plugin.actions import Actions

            self._register(Actions(config, results, snapshot.warnings))
        return results

    def _oversee(self, session: pytest.Session, budget: Budget, results: Results) -> None:
        """Look after the processes that run the tests, if this is not to be the one."""
        config, snapshot = self._config, self._snapshot
        survives = snapshot.settings.outlives_crashes
        if config.pluginmanager.has_plugin("dsession"):
            from pytest_quarantine.plugin.casualties import Casualties
            from pytest_quarantine.plugin.workers import Workers

            casualties = Casualties(config, results)
            self._register(Workers(config, snapshot.packed, budget, casualties, survives))
        elif survives and not any(config.getoption(name, False) for name in _UNSUPERVISED):
            from pytest_quarantine.plugin.casualties import Casualties
            from pytest_quarantine.plugin.spawning import Spawner
            from pytest_quarantine.plugin.supervisor import Supervisor

            if not all(isinstance(each, str) for each in config.invocation_params.plugins or ()):
                snapshot.warnings.append(
                    "plugin objects given to pytest.main() see the reports, "
                    "but are not in the child process that runs the tests"
                )
            spawner = Spawner(config, snapshot.packed)
            self._register(Supervisor(session, spawner, budget, Casualties(config, results)))

    def _start_witnessing(self) -> None:
        from pytest_quarantine.plugin.witness import Witness

        if self._observer.witness is None:
            saves = self._snapshot.settings.outlives_crashes
            self._observer.witness = Witness(self._config, self._link, saves)
            self._register(self._observer.witness)

    def start_testing(self) -> None:
        """Register what watches and runs tests. Coming last, its wrappers are the outermost."""
        config, link = self._config, self._link
        self._register(self._observer)
        needed = self.plans.any_intervenes or link.drives_all or link.earlier.tests
        if needed and not config.getoption("setuponly", False):
            from pytest_quarantine.plugin.driver import Driver

            if not self._is_controller:
                self._start_witnessing()
            self._register(Driver(config, self._snapshot, self.plans, self._observer, link))

    def _register(self, *features: object) -> None:
        for feature in features:
            name = f"quarantine-{type(feature).__name__.lower()}"
            if not self._config.pluginmanager.has_plugin(name):
                self._config.pluginmanager.register(feature, name)


def _link_of(config: pytest.Config) -> Link:
    if "quarantine" in getattr(config, "workerinput", ()):
        from pytest_quarantine.plugin.workers import WorkerLink

        return WorkerLink(config)
    return config.stash.get(CHILD, None) or Link()


RUN = pytest.StashKey[Run]()


class Lifecycle:
    # Not at configure time: `--help` must not fetch, and conftests may still change settings.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        try:
            session.config.stash[RUN] = Run(session)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if run := session.config.stash.get(RUN, None):
            run.start_testing()
