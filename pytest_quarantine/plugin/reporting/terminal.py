"""Our section of the terminal's summary."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.rules import Rule, origin
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.reporting.exit_code import ExitCodeAdjuster
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.plugin.run_config import ProcessInfo, RunConfig

T = TypeVar("T")
# A label, which may be empty, and a text.
Line = tuple[str, str]

INDENT = " " * 7
# How many entries of each kind are shown without -v.
_MOST = 10


def write(terminal: Any, lines: Sequence[Line]) -> None:
    if lines:
        terminal.write_sep("=", "quarantine")
    for label, text in lines:
        if label:
            is_red = label in ("FAILED", "XPASS", "error:")
            terminal.write(f"{label:<6} ", red=is_red, yellow=not is_red)
        terminal.write(f"{printable(text)}\n")


def cut(config: pytest.Config, entries: Sequence[T]) -> tuple[Sequence[T], list[Line]]:
    """Return the entries to show, and a line for the rest."""
    if len(entries) <= _MOST or config.option.verbose > 0:
        return entries, []
    more = f"{INDENT}and {len(entries) - _MOST:,} more (-v lists them all)"
    return entries[:_MOST], [("", more)]


def labelled(config: pytest.Config, label: str, texts: Sequence[str]) -> Iterator[Line]:
    # A source that is down matters more than the entries that another one lost.
    shown, rest = cut(config, sorted(texts, key=lambda text: text.endswith("ignored)")))
    yield from ((label, one_line(text, 1000)) for text in shown)
    yield from rest


def printable(text: str) -> str:
    """Spell out what the console cannot show. pytest would escape the line breaks too."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


# FORMER MODULE: The lines at the top of a run: its sources, its modes and its tags.


class Header:
    def __init__(self, snapshot: RunConfig, facts: ProcessInfo) -> None:
        self._snapshot = snapshot
        self._facts = facts

    def pytest_report_header(self) -> list[str]:
        snapshot, settings = self._snapshot, self._snapshot.settings
        parts = [one_line(source) for source in snapshot.sources]
        if settings.enabled and settings.reruns:
            parts.append(f"up to {plural(settings.reruns, 'rerun')} for any failing test")
        if snapshot.claims and snapshot.claims.references and (parts or settings.reenable):
            issues = ", ".join(map(str, snapshot.claims.references))
            parts.append(one_line(f"re-enabling the tests of {issues}"))
        if settings.probing:
            parts.append(f"probing quarantined tests, {plural(settings.probe, 'run')} each")
        if settings.stress_runs:
            which = (
                f"tests changed since {settings.changed_since}"
                if settings.changed_since
                else "tests"
            )
            parts.append(one_line(f"stressing {which}, {plural(settings.stress_runs, 'run')} each"))
        if not parts and not (settings.platforms or settings.platform_env):
            return []
        tags = ", ".join(sorted(self._facts.tags))
        return [*(f"quarantine: {part}" for part in parts), f"quarantine tags: {tags}"]


# FORMER MODULE: What the terminal shows: the words "flaky" and "muted", and the summary.


_KINDS = 3
_DONE = {Mode.PROBE: "Probed", Mode.STRESS: "Stressed", Mode.PROVE: "Re-enabled"}
_LABELS = {
    Verdict.FLAKY: "FLAKY",
    Verdict.MUTED: "MUTED",
    Verdict.UNEXPECTED_SUCCESS: "XPASS",
    Verdict.FAILED: "FAILED",
}


class Summary:
    def __init__(
        self,
        config: pytest.Config,
        rulebook: ActiveRules,
        results: ResultCollector,
        exits: ExitCodeAdjuster,
    ) -> None:
        self._config = config
        self._rulebook = rulebook
        self._exits = exits
        self._replay = results.replay_for
        # The stressed or probed tests that ran.
        self._repeated: list[Result] = []
        self._listed: dict[Verdict, list[Result]] = {verdict: [] for verdict in _LABELS}
        self._counts: Counter[str] = Counter()
        self._expired: dict[tuple[Rule, object], None] = {}
        results.listeners.append(self._add)

    def _add(self, result: Result, logged: list[Any]) -> None:
        ran = result.verdict is not Verdict.SKIPPED
        if result.mode is Mode.PROVE or (result.mode is not Mode.RETRY and ran):
            self._repeated.append(result)
        if result.verdict in _LABELS:
            self._listed[result.verdict].append(result)
        elif result.rule:
            whole = isinstance(logged[0], pytest.CollectReport)
            self._counts[f"{result.verdict} {'paths' if whole else 'tests'}"] += 1
            if whole and result.failure:
                # Nothing else would say that a file's tests did not run.
                self._listed.setdefault(result.verdict, []).append(result)
        for rule in result.expired:
            self._expired[rule, origin(rule)] = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: reports.Report) -> tuple[str, str, Any] | None:
        status = vars(report).get(reports.STATUS)
        return (status, status[0], (status.upper(), {"yellow": True})) if status else None

    @pytest.hookimpl(trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # The terminal asks nobody how to count a collector, and would call this one skipped.
        data = reports.noted(report, reports.RESULT)
        terminal: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        stats = getattr(terminal, "stats", {})
        if data and data["verdict"] == Verdict.MUTED and report in stats.get("skipped", ()):
            stats["skipped"].remove(report)
            stats.setdefault("muted", []).append(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = list(self._warnings())
        if not self._config.option.no_summary:
            lines = [*self._entries(), *self._repeats(), *self._totals(), *lines]
        write(terminalreporter, lines)

    def _entries(self) -> Iterator[tuple[str, str]]:
        option = self._config.option
        # pytest prints a failure with its command, unless these options hide that part.
        printed = option.tbstyle not in ("no", "line") and option.showcapture == "all"
        for verdict, results in self._listed.items():
            if verdict.fails_run and (printed or not self._rulebook.settings.repro):
                results = [result for result in results if result.mode is not Mode.RETRY]
            shown, rest = cut(self._config, results)
            for result in shown:
                first, *more = self._lines(result)
                yield _LABELS.get(verdict, "XFAIL"), first
                yield from (("", INDENT + line) for line in more if line)
            yield from rest
            # Among hundreds, one error of another kind is the one to hear of.
            errors = (result.failure.error for result in results[len(shown) :] if result.failure)
            kinds = Counter(error.partition(":")[0].partition("\n")[0] for error in errors)
            if kinds:
                common = [f"{n:,} {one_line(kind, 40)}" for kind, n in kinds.most_common(_KINDS)]
                yield "", f"{INDENT}of them: {', '.join(common)}{', ...' * (len(kinds) > _KINDS)}"

    def _lines(self, result: Result) -> list[str]:
        """Return the test and its rule, its error, and its command, which is never cut."""
        about, error, command = messages.describe(result, self._replay)
        test = one_line(result.test, 2000)
        room = max(self._config.get_terminal_writer().fullwidth - len(INDENT), 40)
        # As in pytest's own summary: a CI's log has no edge.
        is_whole = self._config.option.verbose > 0 or "CI" in os.environ
        if result.failure and result.verdict is not Verdict.UNEXPECTED_SUCCESS and not is_whole:
            error = one_line(error, room)
        heads = [f"{test}  {about}".rstrip()]
        return [*(heads if len(heads[0]) <= room else [test, about]), error, command]

    def _repeats(self) -> Iterator[tuple[str, str]]:
        settings = self._rulebook.settings
        asked = {Mode.PROBE: settings.probing, Mode.STRESS: settings.stress_runs, Mode.PROVE: False}
        for mode, is_asked in asked.items():
            if results := [result for result in self._repeated if result.mode is mode]:
                yield from self._tally(
                    mode, results, mode is not Mode.STRESS or bool(settings.changed_since)
                )
            elif is_asked and not self._config.option.collectonly:
                yield "", f"There was nothing to {mode}."
        is_due = settings.reenable or self._rulebook.claimed(self._rulebook.index)
        if is_due and settings.enabled and not any(r.mode is Mode.PROVE for r in self._repeated):
            yield "warning:", "no re-enabled test ran here, so no claimed fix is proved"

    def _tally(self, mode: Mode, results: list[Result], by_name: bool) -> Iterator[tuple[str, str]]:
        steady = [r for r in results if all(each.outcome == "passed" for each in r.attempts)]
        steady = [result for result in steady if result.verdict is Verdict.PASSED]
        if by_name:
            shown, rest = cut(self._config, steady)
            yield from (("PASSED", f"{one_line(r.test, 2000)}  {messages.tally(r)}") for r in shown)
            yield from rest
        line = f"{_DONE[mode]} {plural(len(results), 'test')}: {len(steady):,} passed every time."
        yield "", line
        if steady:
            fewest = min(len(result.attempts) for result in steady)
            yield "", f"Passing {plural(fewest, 'run')} {messages.ruled_out(fewest)}."
        if mode is Mode.PROVE:
            for result in results:
                if result not in steady and not result.verdict.fails_run:
                    yield (
                        "warning:",
                        f"{one_line(result.test)} did not pass, so its fix is not proved",
                    )

    def _totals(self) -> Iterator[tuple[str, str]]:
        counts = self._counts
        skipped = [plural(counts["skipped tests"], "test")] if counts["skipped tests"] else []
        if paths := counts["skipped paths"]:
            skipped.append("1 file or folder" if paths == 1 else f"{paths:,} files or folders")
        if skipped:
            yield "", f"Rules skipped {' and '.join(skipped)} (-rs gives the reasons)."
        if expected := counts["xfailed tests"]:
            yield "", f"{plural(expected, 'test')} failed as expected (-rx lists them)."

    def _warnings(self) -> Iterator[tuple[str, str]]:
        if flaky := self._exits.flaky:
            yield "error:", f"{plural(flaky, 'flaky test')} failed the run, as fail_on_flaky is set"
        expired = [messages.expiry(rule) for rule, _ in self._expired]
        yield from labelled(self._config, "expired:", expired)
        yield from labelled(self._config, "warning:", self._rulebook.snapshot.warnings)
