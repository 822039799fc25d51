"""Keep the record of the last run that had a failure or a flake in pytest's cache."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pytest

from pytest_quarantine.core.results import Result
from pytest_quarantine.history import records, result_lines
from pytest_quarantine.plugin.recording import Recorder
from pytest_quarantine.plugin.results import Results
from pytest_quarantine.plugin.snapshot import cache_folder
from pytest_quarantine.sources.files import replace_file


class LastRun:
    def __init__(self, recorder: Recorder, results: Results) -> None:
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
                replace_file(folder / records.LAST_RUN, "".join(self._lines(session)).encode())

    def _lines(self, session: pytest.Session) -> Iterator[str]:
        yield self._recorder.first_line
        introduced: set[str] = set()
        for each in self._tests:
            if isinstance(each, Result):
                yield self._recorder.introduction(each.worker, introduced)
                yield result_lines.test_line(each)
            else:
                yield self._recorder.introduction(each[2], introduced)
                yield records.passed_line(*each)
        yield self._recorder.last_line(session)
