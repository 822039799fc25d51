"""`repro_file`: the commands of a run, one a line."""

from __future__ import annotations

from pathlib import Path

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.results import Result
from pytest_quarantine.core.text import one_line
from pytest_quarantine.plugin.output import Output
from pytest_quarantine.plugin.results import Results


class ReproFile:
    def __init__(self, path: str, results: Results, warnings: list[str]) -> None:
        self._output = Output(Path(path), warnings)
        results.listeners.append(self._add)

    def _add(self, result: Result, _: object) -> None:
        if result.repro and result.verdict.is_noteworthy:
            error = f": {messages.headline(result.failure.error)}" if result.failure else ""
            comment = f"# {result.verdict} {one_line(result.test, 2000)}{error}"
            self._output.write(f"{comment}\n{result.repro}\n")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._output.close()
