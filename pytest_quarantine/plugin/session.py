"""One pytest session in one process: what is read at its start, and who keeps it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.plugin import snapshot
from pytest_quarantine.plugin.facts import Facts
from pytest_quarantine.plugin.keys import CHILD, SESSION

if TYPE_CHECKING:
    from pytest_quarantine.plugin.driver import Driver
    from pytest_quarantine.plugin.link import Link
    from pytest_quarantine.plugin.recording import Record, Recorder
    from pytest_quarantine.plugin.run import Run


class Session:
    def __init__(self, session: pytest.Session) -> None:
        self.pytests = session
        config = self.config = session.config
        # None in the process that answers for the run.
        self.link = _link_of(config)
        if self.link is None:
            self.snapshot = snapshot.take(config)
        else:
            from pytest_quarantine.plugin import packing

            self.snapshot = packing.unpack(self.link.packed, config)
        # The hooks whose rules are in the snapshot.
        self.asked = set(map(id, config.hook.pytest_quarantine_rules.get_hookimpls()))
        self.facts = Facts(config, self.snapshot.settings)
        self.runs_tests = not (config.option.collectonly or config.getoption("setuponly", False))
        self.is_testing = False
        self.driver: Driver | None = None
        self.record: Record | None = None
        run = self._start_run()
        self._start_reporting()
        run.start_recording()

    @functools.cached_property
    def recorder(self) -> Recorder:
        from pytest_quarantine.plugin.recording import Recorder

        return Recorder(self.config, self.snapshot, self.facts)

    def _start_reporting(self) -> None:
        if self.link is not None:
            return
        settings = self.snapshot.settings
        if self.snapshot.sources or settings.given:
            from pytest_quarantine.plugin.header import Header

            self.register(Header(self.snapshot, self.facts))
        if settings.record and self.runs_tests:
            from pytest_quarantine.plugin.recording import Record

            self.record = Record(
                self.config, settings.record, self.recorder, self.snapshot.warnings
            )
            self.register(self.record)

    def _start_run(self) -> Run:
        from pytest_quarantine.plugin.run import Run

        if self.link is None and not self.is_testing:
            self.snapshot.find_claims(self.config)
        run = self.keeper = Run(self)
        return run

    def start_driving(self) -> None:
        if self.driver is None and self.runs_tests:
            from pytest_quarantine.plugin.driver import Driver

            self.driver = Driver(self)
            self.register(self.driver.fixtures, self.driver)

    def register(self, *features: object) -> None:
        for feature in features:
            name = f"quarantine-{type(feature).__name__.lower()}"
            if not self.config.pluginmanager.has_plugin(name):
                self.config.pluginmanager.register(feature, name)


def _link_of(config: pytest.Config) -> Link | None:
    if "quarantine" in getattr(config, "workerinput", ()):
        from pytest_quarantine.plugin.workers import WorkerLink

        return WorkerLink(config)
    return config.stash.get(CHILD, None)


class Lifecycle:
    # Not at configure time: `--help` must not fetch, and conftests may still change settings.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        try:
            session.config.stash[SESSION] = Session(session)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if current := session.config.stash.get(SESSION, None):
            current.keeper.start_testing()
            current.is_testing = True
