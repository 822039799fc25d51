"""The files that a run leaves: its record, the last bad run's record, and its repro commands.

These are side jobs. When one fails, it warns and the run goes on.
"""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.results import Result
from pytest_quarantine.core.text import one_line
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.history import provenance, records
from pytest_quarantine.plugin import compat
from pytest_quarantine.plugin.repro import Repro
from pytest_quarantine.plugin.results import Results
from pytest_quarantine.plugin.rulebook import Rulebook
from pytest_quarantine.plugin.snapshot import cache_folder
from pytest_quarantine.sources.locations import relative

_NOTEWORTHY = (Verdict.FAILED, Verdict.UNEXPECTED_SUCCESS, Verdict.MUTED, Verdict.FLAKY)


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc)


class _Output:
    """A text file that gives up, with one warning, at its first error."""

    def __init__(self, path: Path, warnings: list[str]) -> None:
        self._path = path
        self._warnings = warnings
        self._file: TextIO | None = None
        self._guard(self._open)

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("w", encoding="utf-8", newline="\n", buffering=1)

    def _guard(self, work: Callable[[], object]) -> None:
        try:
            work()
        except OSError as error:
            self._warnings.append(f"{self._path} could not be written: {error.strerror}")
            file, self._file = self._file, None
            if file is not None:
                with contextlib.suppress(OSError):
                    file.close()

    def write(self, lines: str) -> None:
        """Write whole lines at once, so that a killed run leaves a readable file."""
        if file := self._file:
            self._guard(lambda: file.write(lines))

    def close(self) -> bool:
        """Return whether all was written."""
        if file := self._file:
            self._guard(file.close)
        return self._file is not None


class Recorder:
    """Makes the lines of this run's record."""

    def __init__(
        self, config: pytest.Config, rulebook: Rulebook, repro: Repro, results: Results
    ) -> None:
        self.config = config
        self._rulebook = rulebook
        self._repro = repro
        self._workers = results.workers
        self._started = _now()
        self._environ = dict(os.environ)
        self.id = f"{self._started:%Y%m%dT%H%M%SZ}-{os.urandom(6).hex()}"
        self._facts: dict[str, Any] | None = None

    def first_line(self) -> str:
        config, rulebook = self.config, self._rulebook
        if self._facts is None:
            self._facts = {
                "id": self.id,
                "started": records.timestamp(self._started),
                **provenance.find(self._environ, config.rootpath)._asdict(),
                **rulebook.facts(with_packages=True),
                "list_digest": rulebook.snapshot.digest,
                "reruns": rulebook.settings.reruns if rulebook.settings.enabled else 0,
                "folder": relative(config.invocation_params.dir, config.rootpath),
                "options": [word for argument in self._repro.kept for word in argument.words()],
                "variables": self._repro.variables,
            }
        return records.run_line(self._facts)

    def lines(self, result: Result, introduced: set[str]) -> str:
        """Return a result's line, after its worker's if that is not yet among `introduced`."""
        line = records.test_line(result)
        if result.worker in introduced or result.worker not in self._workers:
            return line
        # Every worker collects the same files.
        facts = self._workers[result.worker].items()
        kept = {name: value for name, value in facts if name != "files" or not introduced}
        introduced.add(result.worker)
        return records.worker_line(result.worker, kept) + line


class Record:
    """`--quarantine-record`: written as the run goes."""

    def __init__(
        self, folder: str, recorder: Recorder, results: Results, warnings: list[str]
    ) -> None:
        self._recorder = recorder
        self._introduced: set[str] = set()
        self._output = _Output(Path(folder, f"run-{recorder.id}.jsonl"), warnings)
        self._output.write(recorder.first_line())
        if getattr(recorder.config.option, "xmlpath", None):
            compat.add_suite_property(recorder.config, records.JUNIT_PROPERTY, recorder.id)
        results.listeners.append(self._add)

    def _add(self, result: Result, _: object) -> None:
        self._output.write(self._recorder.lines(result, self._introduced))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._output.write(records.end_line(int(session.exitstatus), _now()))
        self._output.close()


class LastRun:
    """Keeps the record of the last run that had a failure or a flake in pytest's cache."""

    def __init__(self, recorder: Recorder, results: Results) -> None:
        self._recorder = recorder
        self._results: list[Result] = []
        results.listeners.append(lambda result, _: self._results.append(result))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not any(result.verdict in _NOTEWORTHY for result in self._results):
            return
        if (folder := cache_folder(session.config)) is None:
            return
        draft = folder / f"{self._recorder.id}.tmp"
        # pytest itself warns of a cache that cannot be written.
        output = _Output(draft, [])
        output.write(self._recorder.first_line())
        introduced: set[str] = set()
        output.write("".join(self._recorder.lines(each, introduced) for each in self._results))
        output.write(records.end_line(int(session.exitstatus), _now()))
        with contextlib.suppress(OSError):
            if output.close():
                draft.replace(folder / records.LAST_RUN)
            draft.unlink(missing_ok=True)


class ReproFile:
    def __init__(self, path: str, results: Results, warnings: list[str]) -> None:
        self._output = _Output(Path(path), warnings)
        results.listeners.append(self._add)

    def _add(self, result: Result, _: object) -> None:
        if result.repro and result.verdict in _NOTEWORTHY:
            error = f": {messages.headline(result.failure.error)}" if result.failure else ""
            comment = f"# {result.verdict} {one_line(result.test, 2000)}{error}"
            self._output.write(f"{comment}\n{result.repro}\n")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._output.close()
