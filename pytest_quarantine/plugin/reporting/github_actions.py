"""On GitHub Actions: annotations, and a summary of the step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.attempts import tracebacks_of
from pytest_quarantine.core.markdown import code, fenced, folded_traceback, link
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import clip, is_web_address, one_line
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.plugin.reporting.terminal import printable
from pytest_quarantine.system.files import relative

# The runner's limits: annotations of one kind in a step, and the size of a message and a summary.
_MOST_ANNOTATIONS, _LONGEST_MESSAGE, _SUMMARY_BYTES = 10, 4096, 1 << 20
_MOST_IN_SUMMARY = 200
_LONGEST_TRACEBACK = 3000
# In the order of the summary.
_WORDS = {
    Verdict.FAILED: "failed",
    Verdict.UNEXPECTED_SUCCESS: "unexpected success",
    Verdict.FLAKY: "flaky",
    Verdict.MUTED: "muted",
}
_LEVELS = {"error": (Verdict.UNEXPECTED_SUCCESS,), "warning": (Verdict.FLAKY, Verdict.MUTED)}


class _LocatedResult(NamedTuple):
    result: Result
    path: str
    line: int | None


def _escaped(text: str, is_property: bool = False) -> str:
    for character in "%\r\n" + ":," * is_property:
        text = text.replace(character, f"%{ord(character):02X}")
    return text


class GitHubActionsReporter:
    def __init__(
        self,
        config: pytest.Config,
        results: ResultCollector,
        environ: Mapping[str, str],
        warnings: list[str],
    ) -> None:
        self._config = config
        self._warnings = warnings
        self._replay = results.replay_for
        self._workspace = Path(environ.get("GITHUB_WORKSPACE") or config.invocation_params.dir)
        self._summary = environ.get("GITHUB_STEP_SUMMARY")
        self._entries: dict[Verdict, list[_LocatedResult]] = {verdict: [] for verdict in _WORDS}
        results.listeners.append(self._add)

    def _add(self, result: Result, logged: list[Any]) -> None:
        if result.verdict in _WORDS:
            path, line = file_of(result.test), None
            if logged and isinstance(logged[-1], pytest.TestReport):
                path, line, _ = logged[-1].location
            shown = relative(self._config.rootpath / path, self._workspace)
            self._entries[result.verdict].append(_LocatedResult(result, shown, line))

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in () if self._config.option.no_summary else self._annotations():
            terminalreporter.write_line(printable(line))

    def _annotations(self) -> Iterator[str]:
        for level, verdicts in _LEVELS.items():
            entries = [each for verdict in verdicts for each in self._entries[verdict]]
            room = _MOST_ANNOTATIONS - (len(entries) > _MOST_ANNOTATIONS)
            for result, path, line in entries[:room]:
                title = f"{_WORDS[result.verdict].capitalize()}: {result.test}"
                given = {"file": path, "line": None if line is None else line + 1, "title": title}
                known = ((key, one_line(str(value), 250)) for key, value in given.items() if value)
                properties = ",".join(f"{key}={_escaped(value, True)}" for key, value in known)
                about, error, command = messages.describe(result, self._replay)
                text = "\n".join(filter(None, (about, error)))[: _LONGEST_MESSAGE // 2]
                # A command that has been cut would run something else.
                text += f"\n{command}" * (0 < len(command) < _LONGEST_MESSAGE // 2)
                yield f"::{level} {properties}::{_escaped(text)}"
            if more := len(entries[room:]):
                yield f"::{level} title=pytest-quarantine::And {more:,} more; -v lists them."

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if not (self._summary and any(self._entries.values())):
            return
        try:
            with (self._config.invocation_params.dir / self._summary).open("ab") as file:
                # Over the limit, the runner would drop all of it, also what others have written.
                file.write(self._markdown(_SUMMARY_BYTES - file.tell() - 1000))
        except OSError as error:
            self._warnings.append(f"the step's summary could not be written: {error.strerror}")

    def _markdown(self, room: int) -> bytes:
        results = [each.result for listed in self._entries.values() for each in listed]
        counts = Counter(_WORDS[result.verdict] for result in results)
        totals = ", ".join(f"{count:,} {word}" for word, count in counts.items())
        parts = [f"\n\n### pytest-quarantine: {totals}\n\n".encode()]
        # Half is left for the other pytest runs of this step.
        left = room // 2
        for result in results[:_MOST_IN_SUMMARY]:
            part = ("\n\n".join(self._about(result)) + "\n\n").encode()
            if (left := left - len(part)) < 0:
                break
            parts.append(part)
        if more := len(results) + 1 - len(parts):
            parts.append(
                f"And {more:,} more: `pytest-quarantine report` shows them all.\n".encode()
            )
        return b"".join(parts) if room > 0 else b""

    def _about(self, result: Result) -> Iterator[str]:
        about, error, command = messages.describe(result, self._replay)
        issue = (result.rule and result.rule.issue) or ""
        extras = [code(about)] * bool(about) + [link("issue", issue)] * is_web_address(issue)
        word = _WORDS[result.verdict]
        yield " · ".join([f"**{word.capitalize()}** {code(one_line(result.test, 2000))}", *extras])
        if error:
            yield fenced(error)
        if command:
            yield fenced(command, "sh")
        if traceback := tracebacks_of(result.attempts):
            yield folded_traceback(clip(traceback, _LONGEST_TRACEBACK))
