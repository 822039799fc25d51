"""Put a run together: read its settings and rules, and register the features that it needs."""

from __future__ import annotations

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.plugin import snapshot as snapshots
from pytest_quarantine.plugin.collection import Collection
from pytest_quarantine.plugin.observer import Observer
from pytest_quarantine.plugin.plans import Plans
from pytest_quarantine.plugin.recording import LastRun, Record, Recorder, ReproFile
from pytest_quarantine.plugin.repro import Repro
from pytest_quarantine.plugin.results import Results
from pytest_quarantine.plugin.rulebook import Rulebook
from pytest_quarantine.plugin.summary import Summary


class Run:
    """The features of one pytest session, in one process."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        received = snapshots.received(config)
        self.snapshot = received or snapshots.take(config)
        self.rulebook = Rulebook(config, self.snapshot)
        self.plans = Plans(config, self.rulebook)
        self.repro = Repro(config, self.snapshot.settings)
        self._register(Collection(self.rulebook, self.repro, self.plans))
        if received is None:
            self._start_reporting()

    def _start_reporting(self) -> None:
        config, snapshot = self._config, self.snapshot
        settings = snapshot.settings
        results = Results(config, self.rulebook, self.repro)
        summary = Summary(config, self.rulebook, results)
        features: list[object] = [snapshots.Sender(snapshot), results, summary]
        if not (config.option.collectonly or config.getoption("setuponly", False)):
            recorder = Recorder(config, self.rulebook, self.repro, results)
            features.append(LastRun(recorder, results))
            if settings.record:
                features.append(Record(settings.record, recorder, results, snapshot.warnings))
        if settings.repro_file:
            features.append(ReproFile(settings.repro_file, results, snapshot.warnings))
        if getattr(config.option, "xmlpath", None):
            from pytest_quarantine.plugin.junit import JUnit

            features.append(JUnit(config, results))
        self._register(*features)

    def start_testing(self) -> None:
        """Register what watches and runs tests. Coming last, its wrappers are the outermost."""
        observer = Observer(self.rulebook, self.plans, self.repro)
        self._register(observer)
        if self.plans.any_intervenes and not self._config.getoption("setuponly", False):
            from pytest_quarantine.plugin.driver import Driver

            self._register(Driver(self._config, self.plans, observer))

    def _register(self, *features: object) -> None:
        for feature in features:
            name = f"quarantine-{type(feature).__name__.lower()}"
            if not self._config.pluginmanager.has_plugin(name):
                self._config.pluginmanager.register(feature, name)


RUN = pytest.StashKey[Run]()


class Lifecycle:
    # Not at configure time: `--help` must not fetch, and conftests may still change settings.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        try:
            session.config.stash[RUN] = Run(session.config)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if run := session.config.stash.get(RUN, None):
            run.start_testing()
