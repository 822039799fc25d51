"""A file that a run leaves as a side job. When writing it fails, it warns and the run goes on."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.text import one_line
from pytest_quarantine.core.verdicts import Result
from pytest_quarantine.plugin.compat import pytest_internals
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.plugin.repro import Invocation
from pytest_quarantine.plugin.run_config import ProcessInfo, RunConfig, cache_folder
from pytest_quarantine.records import writing
from pytest_quarantine.system import environment
from pytest_quarantine.system.environment import Provenance
from pytest_quarantine.system.files import relative, replace_file, repository_root


class OutputFile:
    """Gives up, with one warning, at its first error."""

    def __init__(self, path: Path, warnings: list[str]) -> None:
        self._path = path
        self._warnings = warnings
        self._file: TextIO | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("w", encoding="utf-8", newline="\n", buffering=1)
        except OSError as error:
            self._give_up(error)

    def write(self, lines: str) -> None:
        """Write whole lines at once, so that a killed run leaves a readable file."""
        try:
            if self._file is not None:
                self._file.write(lines)
        except OSError as error:
            self._give_up(error)

    def close(self) -> None:
        try:
            if self._file is not None:
                self._file.close()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._warnings.append(f"{self._path} could not be written: {error.strerror}")
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()


# FORMER MODULE: The record of this run.


class RunLines:
    """Makes the lines that are about the run, and not about a test."""

    def __init__(self, config: pytest.Config, snapshot: RunConfig, facts: ProcessInfo) -> None:
        self._config = config
        self._snapshot = snapshot
        self._facts = facts
        self.invocation = Invocation(config, snapshot.settings, facts.environ)
        self.id = f"{facts.started:%Y%m%dT%H%M%SZ}-{os.urandom(6).hex()}"
        # Tags, and perhaps packages, by worker.
        self.workers: dict[str, dict[str, Any]] = {}

    @functools.cached_property
    def provenance(self) -> Provenance:
        return environment.find_provenance(self._facts.environ, self._config.rootpath)

    @functools.cached_property
    def first_line(self) -> str:
        config, settings = self._config, self._snapshot.settings
        return writing.run_line(
            {
                "id": self.id,
                "started": writing.timestamp(self._facts.started),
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
        return writing.worker_line(worker, kept)

    @staticmethod
    def last_line(session: pytest.Session) -> str:
        now = datetime.datetime.now(datetime.timezone.utc)
        return writing.end_line(int(session.exitstatus), now)


class RecordWriter:
    """`--quarantine-record`: written as the run goes."""

    def __init__(
        self, config: pytest.Config, folder: str, recorder: RunLines, warnings: list[str]
    ) -> None:
        self._recorder = recorder
        self._introduced: set[str] = set()
        self._output = OutputFile(Path(folder, f"run-{recorder.id}.jsonl"), warnings)
        self._output.write(recorder.first_line)
        if not recorder.provenance.commit and (repository_root(config.rootpath) / ".git").exists():
            warnings.append(
                "the record names no commit, so the history can make little of it; "
                "`git rev-parse HEAD` says why"
            )
        if getattr(config.option, "xmlpath", None):
            pytest_internals.add_suite_property(config, writing.JUNIT_PROPERTY, recorder.id)

    def add(self, line: str, worker: str) -> None:
        if worker not in self._introduced:
            line = self._recorder.introduction(worker, self._introduced) + line
        self._output.write(line)

    def add_pass(self, test: str, duration: float, worker: str) -> None:
        self.add(writing.passed_line(test, duration, worker), worker)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._output.write(self._recorder.last_line(session))
        self._output.close()


# FORMER MODULE: Keep the record of the last run that had a failure or a flake in pytest's cache.


class LastBadRunWriter:
    def __init__(self, recorder: RunLines, results: ResultCollector) -> None:
        self._recorder = recorder
        self._tests: list[Result | tuple[str, float, str]] = []
        self._is_noteworthy = False
        results.listeners.append(self._add)
        results.pass_listeners.append(self._add_pass)

    def _add(self, result: Result, _: object) -> None:
        self._tests.append(result)
        self._is_noteworthy |= result.verdict.is_noteworthy

    def _add_pass(self, test: str, duration: float, worker: str) -> None:
        self._tests.append((test, duration, worker))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_noteworthy and (folder := cache_folder(session.config)):
            # pytest itself warns of a cache that cannot be written.
            with contextlib.suppress(OSError):
                replace_file(folder / writing.LAST_RUN, "".join(self._lines(session)).encode())

    def _lines(self, session: pytest.Session) -> Iterator[str]:
        yield self._recorder.first_line
        introduced: set[str] = set()
        for each in self._tests:
            if isinstance(each, Result):
                yield self._recorder.introduction(each.worker, introduced)
                yield writing.test_line(each)
            else:
                yield self._recorder.introduction(each[2], introduced)
                yield writing.passed_line(*each)
        yield self._recorder.last_line(session)


# FORMER MODULE: `repro_file`: the commands of a run, one a line.


class ReproFileWriter:
    def __init__(self, path: str, results: ResultCollector, warnings: list[str]) -> None:
        self._output = OutputFile(Path(path), warnings)
        results.listeners.append(self._add)

    def _add(self, result: Result, _: object) -> None:
        if result.repro and result.verdict.is_noteworthy:
            error = f": {messages.headline(result.failure.error)}" if result.failure else ""
            comment = f"# {result.verdict} {one_line(result.test, 2000)}{error}"
            self._output.write(f"{comment}\n{result.repro}\n")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._output.close()
