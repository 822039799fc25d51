"""The record of this run."""

from __future__ import annotations

import datetime
import functools
import os
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.history import provenance, records
from pytest_quarantine.history.provenance import Provenance
from pytest_quarantine.plugin import compat
from pytest_quarantine.plugin.facts import Facts
from pytest_quarantine.plugin.invocation import Invocation
from pytest_quarantine.plugin.output import Output
from pytest_quarantine.plugin.snapshot import Snapshot
from pytest_quarantine.sources.paths import relative, top_of


class Recorder:
    """Makes the lines that are about the run, and not about a test."""

    def __init__(self, config: pytest.Config, snapshot: Snapshot, facts: Facts) -> None:
        self._config = config
        self._snapshot = snapshot
        self._facts = facts
        self.invocation = Invocation(config, snapshot.settings, facts.environ)
        self.id = f"{facts.started:%Y%m%dT%H%M%SZ}-{os.urandom(6).hex()}"
        # Tags, and perhaps packages, by worker.
        self.workers: dict[str, dict[str, Any]] = {}

    @functools.cached_property
    def provenance(self) -> Provenance:
        return provenance.find(self._facts.environ, self._config.rootpath)

    @functools.cached_property
    def first_line(self) -> str:
        config, settings = self._config, self._snapshot.settings
        return records.run_line(
            {
                "id": self.id,
                "started": records.timestamp(self._facts.started),
                **self.provenance._asdict(),
                **self._facts.for_record(with_packages=True),
                "list_digest": self._snapshot.digest,
                "reruns": settings.reruns if settings.enabled else 0,
                "folder": relative(config.invocation_params.dir, config.rootpath),
                "options": [word for argument in self.invocation.kept for word in argument.words()],
                "variables": self.invocation.variables,
            }
        )

    def introduction(self, worker: str, introduced: set[str]) -> str:
        """Return the worker's line, if it is not yet among `introduced`."""
        if worker in introduced or worker not in self.workers:
            return ""
        # Every worker collects the same files.
        facts = self.workers[worker].items()
        kept = {name: value for name, value in facts if name != "files" or not introduced}
        introduced.add(worker)
        return records.worker_line(worker, kept)

    @staticmethod
    def last_line(session: pytest.Session) -> str:
        now = datetime.datetime.now(datetime.timezone.utc)
        return records.end_line(int(session.exitstatus), now)


class Record:
    """`--quarantine-record`: written as the run goes."""

    def __init__(
        self, config: pytest.Config, folder: str, recorder: Recorder, warnings: list[str]
    ) -> None:
        self._recorder = recorder
        self._introduced: set[str] = set()
        self._output = Output(Path(folder, f"run-{recorder.id}.jsonl"), warnings)
        self._output.write(recorder.first_line)
        if not recorder.provenance.commit and (top_of(config.rootpath) / ".git").exists():
            warnings.append(
                "the record names no commit, so the history can make little of it; "
                "`git rev-parse HEAD` says why"
            )
        if getattr(config.option, "xmlpath", None):
            compat.add_suite_property(config, records.JUNIT_PROPERTY, recorder.id)

    def add(self, line: str, worker: str) -> None:
        if worker not in self._introduced:
            line = self._recorder.introduction(worker, self._introduced) + line
        self._output.write(line)

    def add_pass(self, test: str, duration: float, worker: str) -> None:
        self.add(records.passed_line(test, duration, worker), worker)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._output.write(self._recorder.last_line(session))
        self._output.close()
