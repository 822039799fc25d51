"""On GitHub Actions, annotate flaky and muted tests, and add a summary to the step's page.

A flaky or muted test leaves the job green, so nobody would open the log to find it. Annotations are
lines of a special form on the terminal. The summary is Markdown that we append to a file that the
runner names.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_quarantine.core import markdown, messages
from pytest_quarantine.core.attempts import tracebacks_of
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import clip, encodable, is_web_address, one_line
from pytest_quarantine.core.verdicts import Result, Verdict
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.plugin.repro import ReproBuilder
from pytest_quarantine.system.files import relative

# The runner sets these three limits. The first is for each level of annotation in one step.
_MAX_ANNOTATIONS = 10
_MAX_MESSAGE_LENGTH = 4096
_MAX_SUMMARY_BYTES = 1 << 20

_MAX_TESTS_IN_SUMMARY = 200
_MAX_TRACEBACK_LENGTH = 3000
# The summary lists the tests that have these verdicts, in this order.
_WORDS = {
    Verdict.FAILED: "failed",
    Verdict.UNEXPECTED_SUCCESS: "unexpected success",
    Verdict.FLAKY: "flaky",
    Verdict.MUTED: "muted",
    Verdict.PREEXISTING: "preexisting",
}
_VERDICTS_BY_LEVEL = {
    "error": (Verdict.FAILED, Verdict.UNEXPECTED_SUCCESS),
    "warning": (Verdict.FLAKY, Verdict.MUTED, Verdict.PREEXISTING),
}


class _LocatedResult(NamedTuple):
    result: Result
    # The path starts at the workspace, and the line is counted from 0.
    path: str
    line: int | None


class GitHubActionsReporter:
    """The plugin that writes the annotations and the step's summary when the run ends."""

    def __init__(
        self,
        config: pytest.Config,
        environ: Mapping[str, str],
        results: ResultCollector,
        repro: ReproBuilder,
        warnings: list[str],
        faults: Faults,
    ) -> None:
        self._config = config
        self._repro = repro
        self._warnings = warnings
        self._guard = faults.guard(Job.GITHUB)
        self._workspace = Path(environ.get("GITHUB_WORKSPACE") or config.invocation_params.dir)
        self._summary_path = environ.get("GITHUB_STEP_SUMMARY")
        self._entries: dict[Verdict, list[_LocatedResult]] = {verdict: [] for verdict in _WORDS}
        results.subscribe(self._guard, self._add)

    def _add(self, result: Result, logged: list[Any]) -> None:
        if result.verdict in _WORDS:
            path, line = file_of(result.test), None
            if logged and isinstance(logged[-1], pytest.TestReport):
                path, line, _ = logged[-1].location
            shown = relative(self._config.rootpath / path, self._workspace)
            self._entries[result.verdict].append(_LocatedResult(result, shown, line))

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._config.option.no_summary:
            with self._guard:
                for line in self._annotations():
                    _write_as_utf8(terminalreporter, line)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if self._summary_path and any(self._entries.values()):
            with self._guard:
                self._append_summary(self._config.invocation_params.dir / self._summary_path)

    def _annotations(self) -> Iterator[str]:
        for level, verdicts in _VERDICTS_BY_LEVEL.items():
            entries = [entry for verdict in verdicts for entry in self._entries[verdict]]
            # An ordinary failure is easy to find. We annotate one only to say whose fault it is.
            entries = [
                e for e in entries if e.result.baseline or e.result.verdict != Verdict.FAILED
            ]
            # If not all of them fit, we keep the last annotation to say how many are left out.
            shown = entries if len(entries) <= _MAX_ANNOTATIONS else entries[: _MAX_ANNOTATIONS - 1]
            yield from (self._annotation(level, entry) for entry in shown)
            if more := len(entries) - len(shown):
                yield f"::{level} title=pytest-quarantine::And {more:,} more; -v lists them."

    def _annotation(self, level: str, entry: _LocatedResult) -> str:
        result, path, line = entry
        title = f"{_WORDS[result.verdict].capitalize()}: {result.test}"
        values = {"file": path, "line": None if line is None else line + 1, "title": title}
        properties = ",".join(
            f"{name}={_escaped(one_line(str(value), 250), also=':,')}"
            for name, value in values.items()
            if value
        )
        about, error, command = messages.describe(result, self._repro.for_replay)
        message = "\n".join(filter(None, (about, error)))[: _MAX_MESSAGE_LENGTH // 2]
        # We leave out a command that is too long, because a cut one would run something else.
        if 0 < len(command) < _MAX_MESSAGE_LENGTH // 2:
            message += f"\n{command}"
        return f"::{level} {properties}::{_escaped(message)}"

    def _append_summary(self, path: Path) -> None:
        try:
            with path.open("ab") as file:
                # The runner drops a summary that is over the limit, with all that others wrote in
                # it.
                free_bytes = _MAX_SUMMARY_BYTES - file.tell() - 1000
                if free_bytes > 0:
                    # We leave half of the space for any further pytest runs in this step.
                    file.write(self._summary(free_bytes // 2))
        except OSError as error:
            self._warnings.append(f"the step's summary could not be written: {error.strerror}")

    def _summary(self, max_bytes: int) -> bytes:
        results = [entry.result for entries in self._entries.values() for entry in entries]
        counts = Counter(_WORDS[result.verdict] for result in results)
        totals = ", ".join(f"{count:,} {word}" for word, count in counts.items())
        sections: list[bytes] = []
        for result in results[:_MAX_TESTS_IN_SUMMARY]:
            section = ("\n\n".join(self._paragraphs_about(result)) + "\n\n").encode()
            max_bytes -= len(section)
            if max_bytes < 0:
                break
            sections.append(section)
        if more := len(results) - len(sections):
            sections.append(
                f"And {more:,} more: `pytest-quarantine report` shows them all.\n".encode()
            )
        return f"\n\n### pytest-quarantine: {totals}\n\n".encode() + b"".join(sections)

    def _paragraphs_about(self, result: Result) -> Iterator[str]:
        about, error, command = messages.describe(result, self._repro.for_replay)
        test = markdown.code(one_line(result.test, 2000))
        heading = [f"**{_WORDS[result.verdict].capitalize()}** {test}"]
        if about:
            heading.append(markdown.code(about))
        if result.rule and result.rule.issue and is_web_address(result.rule.issue):
            heading.append(markdown.link("issue", result.rule.issue))
        yield " · ".join(heading)
        if error:
            yield markdown.fenced(error)
        if command:
            yield markdown.fenced(command, "sh")
        if traceback := tracebacks_of(result.attempts):
            yield markdown.folded_traceback(clip(traceback, _MAX_TRACEBACK_LENGTH))


def _write_as_utf8(terminalreporter: Any, line: str) -> None:
    """Print a line in UTF-8, which the runner expects. On Windows, Python uses a code page."""
    if line.isascii() or not hasattr(sys.stdout, "buffer"):
        terminalreporter.write_line(line)
    else:
        terminalreporter.write_line("")
        terminalreporter.flush()
        sys.stdout.buffer.write(f"{encodable(line)}\n".encode())
        sys.stdout.buffer.flush()


def _escaped(text: str, also: str = "") -> str:
    """Percent-encode what would end an annotation's message, and the characters in `also`."""
    for character in f"%\r\n{also}":
        text = text.replace(character, f"%{ord(character):02X}")
    return text
