"""Write what the terminal shows: the header, the words "flaky" and "muted", and our summary.

docs/output.md shows examples of all three.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pytest

from pytest_quarantine.core import messages
from pytest_quarantine.core.attempts import Outcome
from pytest_quarantine.core.rules import Rule, origin
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin import reports
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.reporting.exit_code import ExitCodeAdjuster
from pytest_quarantine.plugin.reporting.next_steps import INDENT, NextSteps
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.plugin.repro import ReproBuilder

T = TypeVar("T")

# Without `-v`, the summary shows this many entries of each kind.
_MAX_ENTRIES = 10
_MAX_ERROR_TYPES = 3
# The summary lists the tests that have these verdicts, in this order.
_LABELS = {
    Verdict.FLAKY: "FLAKY",
    Verdict.MUTED: "MUTED",
    Verdict.UNEXPECTED_SUCCESS: "XPASS",
    Verdict.FAILED: "FAILED",
}
_RED_LABELS = ("FAILED", "XPASS", "error:")
_PAST_TENSE = {Mode.PROBE: "Probed", Mode.STRESS: "Stressed", Mode.PROVE: "Re-enabled"}


class _SummaryLine(NamedTuple):
    text: str
    # A label such as "FLAKY" or "warning:" is printed in colour before the text.
    label: str = ""


def printable(text: str) -> str:
    """Escape the characters that the console cannot show. pytest would escape line breaks too."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


class Header:
    """The plugin that names the run's sources, modes and tags at the top of the output."""

    def __init__(self, active_rules: ActiveRules, faults: Faults) -> None:
        self._rules = active_rules
        self._run_config = active_rules.run_config
        self._process_info = active_rules.process_info
        self._faults = faults

    def pytest_report_header(self) -> list[str]:
        settings = self._run_config.settings
        with self._faults.guard(Job.SUMMARY):
            lines = [f"quarantine: {part}" for part in self._parts()]
            if lines or settings.platforms or settings.platform_env:
                return [*lines, f"quarantine tags: {', '.join(sorted(self._process_info.tags))}"]
        return []

    def _parts(self) -> list[str]:
        settings = self._run_config.settings
        parts = [one_line(source) for source in self._run_config.sources]
        if settings.enabled and settings.reruns:
            parts.append(f"up to {plural(settings.reruns, 'rerun')} for any failing test")
        if issues := ", ".join(self._claimed_issues_with_rules()):
            parts.append(one_line(f"re-enabling the tests of {issues}"))
        if settings.probing:
            parts.append(f"probing quarantined tests, {plural(settings.probe, 'run')} each")
        if settings.stress_runs:
            since = f" changed since {settings.changed_since}" if settings.changed_since else ""
            runs = plural(settings.stress_runs, "run")
            parts.append(one_line(f"stressing tests{since}, {runs} each"))
        return parts

    def _claimed_issues_with_rules(self) -> Iterator[str]:
        """Yield each claimed issue that has a rule. Most fixes have nothing to do with a rule."""
        claims = self._run_config.claims
        issues = {rule.issue for rule in self._rules.reenabled(self._rules.index)}
        if claims:
            for reference in dict.fromkeys(claims.references):
                if any(map(claims._replace(references=(reference,)).cover, issues)):
                    yield str(reference)


class StatusWords:
    """The plugin that makes the terminal count a test as "flaky" or "muted"."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: reports.Report) -> tuple[str, str, Any] | None:
        status = report.__dict__.get(reports.STATUS)
        return (status, status[0], (status.upper(), {"yellow": True})) if status else None


class Summary:
    """The plugin that writes the section "quarantine" at the end of the run."""

    def __init__(
        self,
        config: pytest.Config,
        active_rules: ActiveRules,
        results: ResultCollector,
        exit_code: ExitCodeAdjuster,
        repro: ReproBuilder,
        faults: Faults,
    ) -> None:
        self._config = config
        self._rules = active_rules
        self._exit_code = exit_code
        self._repro = repro
        self._guard = faults.guard(Job.SUMMARY)
        self._listed: dict[Verdict, list[Result]] = {verdict: [] for verdict in _LABELS}
        # These are the tests that were probed, stressed or re-enabled.
        self._repeated: list[Result] = []
        # These count the tests, and the files or folders, that a rule has skipped or xfailed.
        self._test_counts: Counter[Verdict] = Counter()
        self._path_counts: Counter[Verdict] = Counter()
        # The key includes the rule's origin, because equal rules may be written in two places.
        self._expired: dict[tuple[Rule, object], None] = {}
        self._next_steps = NextSteps(config, active_rules, results, faults)
        results.subscribe(self._guard, self._add)

    def _add(self, result: Result, logged: list[Any]) -> None:
        has_run = result.verdict is not Verdict.SKIPPED
        if result.mode is Mode.PROVE or (result.mode is not Mode.RETRY and has_run):
            self._repeated.append(result)
        if result.verdict in _LABELS:
            self._listed[result.verdict].append(result)
        elif result.rule and isinstance(logged[0], pytest.CollectReport):
            self._path_counts[result.verdict] += 1
            if result.failure:
                # A file has failed to import as expected. Nothing else says that it ran no tests.
                self._listed.setdefault(result.verdict, []).append(result)
        elif result.rule:
            self._test_counts[result.verdict] += 1
        for rule in result.expired:
            self._expired[rule, origin(rule)] = None
        run_config = self._rules.run_config
        if run_config.claim_warnings and any(rule.issue for rule in result.rules):
            run_config.warnings += run_config.claim_warnings
            run_config.claim_warnings.clear()

    @pytest.hookimpl(trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # The terminal has no hook for how to count a collector, and would call a muted one skipped.
        data = reports.noted(report, reports.RESULT)
        if data and data["verdict"] in (Verdict.MUTED, Verdict.PREEXISTING):
            stats = getattr(self._config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
            if report in stats.get("skipped", ()):
                stats["skipped"].remove(report)
                stats.setdefault(data["verdict"], []).append(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._listed[Verdict.FAILED]:
            self._write(terminalreporter)

    # A red run must end with what to do, and pytest's own list of failures may be long. As the
    # outermost wrapper, this writes after that list.
    @pytest.hookimpl(specname="pytest_terminal_summary", wrapper=True, tryfirst=True)
    def pytest_summary_of_red_run(self, terminalreporter: Any) -> Generator[None, object, object]:
        answers = yield
        if self._listed[Verdict.FAILED]:
            self._write(terminalreporter)
        return answers

    def _write(self, terminalreporter: Any) -> None:
        lines: list[_SummaryLine] = []
        next_steps: list[_SummaryLine] = []
        if not self._config.option.no_summary:
            with self._guard:
                lines += [*self._entries(), *self._repeats(), *self._totals()]
                with_groups = not self._lists_each_failure()
                next_steps += map(_SummaryLine, self._next_steps.lines(with_groups))
        # The warnings are built separately, because they must also tell of a fault in the above.
        with self._guard:
            lines += [*self._warnings(), *next_steps]
            if lines:
                terminalreporter.write_sep("=", "quarantine")
            for text, label in lines:
                if label:
                    is_red = label in _RED_LABELS
                    terminalreporter.write(f"{label:<6} ", red=is_red, yellow=not is_red)
                terminalreporter.write(f"{printable(text)}\n")

    def _entries(self) -> Iterator[_SummaryLine]:
        """Yield a few lines on each flaky or muted test, and on failures that need them."""
        for verdict, results in self._listed.items():
            is_listed = (
                self._lists_each_failure() if verdict is Verdict.FAILED else self._hides_commands()
            )
            if verdict.fails_run and not is_listed:
                results = [result for result in results if result.mode is not Mode.RETRY]
            shown, and_more = self._shorten(results)
            for result in shown:
                first, *others = self._lines_about(result)
                yield _SummaryLine(first, _LABELS.get(verdict, "XFAIL"))
                yield from (_SummaryLine(INDENT + line) for line in others if line)
            yield from and_more
            yield from _count_error_types(results[len(shown) :])

    def _hides_commands(self) -> bool:
        """Say whether the options keep pytest from printing each failure's repro command."""
        option = self._config.option
        is_hidden = option.tbstyle in ("no", "line") or option.showcapture != "all"
        return is_hidden and self._rules.settings.repro

    def _lists_each_failure(self) -> bool:
        """Say whether each failed test gets an entry. If not, they are grouped by their errors."""
        is_one = len(self._listed[Verdict.FAILED]) == 1
        return self._hides_commands() and (is_one or self._config.option.verbose > 0)

    def _lines_about(self, result: Result) -> list[str]:
        """Return the test with what happened to it, its error, and its whole repro command."""
        about, error, command = messages.describe(result, self._repro.for_replay)
        test = one_line(result.test, 2000)
        width = max(self._config.get_terminal_writer().fullwidth - len(INDENT), 40)
        # Like pytest's own summary, we do not cut an error to the terminal's width in a CI log.
        shows_whole_error = self._config.option.verbose > 0 or "CI" in os.environ
        is_error = result.failure and result.verdict is not Verdict.UNEXPECTED_SUCCESS
        if is_error and not shows_whole_error:
            error = one_line(error, width)
        heading = f"{test}  {about}".rstrip()
        return [*([heading] if len(heading) <= width else [test, about]), error, command]

    def _repeats(self) -> Iterator[_SummaryLine]:
        """Yield the lines on the tests that were probed, stressed or re-enabled."""
        settings = self._rules.settings
        asked = {Mode.PROBE: settings.probing, Mode.STRESS: settings.stress_runs, Mode.PROVE: False}
        for mode, was_asked_for in asked.items():
            if results := [result for result in self._repeated if result.mode is mode]:
                yield from self._tally(mode, results)
            elif was_asked_for and not self._config.option.collectonly:
                yield _SummaryLine(f"There was nothing to {mode}.")
        has_claim = settings.reenable or self._rules.reenabled(self._rules.index)
        has_proof = any(result.mode is Mode.PROVE for result in self._repeated)
        if has_claim and settings.enabled and not has_proof:
            yield _SummaryLine(
                "no re-enabled test ran here, so no claimed fix is proved", "warning:"
            )

    def _tally(self, mode: Mode, results: list[Result]) -> Iterator[_SummaryLine]:
        steady = list(filter(_passed_every_time, results))
        # If the whole suite was stressed, a list of the tests that passed would be too long.
        if mode is not Mode.STRESS or self._rules.settings.changed_since:
            shown, and_more = self._shorten(steady)
            for result in shown:
                text = f"{one_line(result.test, 2000)}  {messages.tally(result)}"
                yield _SummaryLine(text, "PASSED")
            yield from and_more
        tests = plural(len(results), "test")
        yield _SummaryLine(f"{_PAST_TENSE[mode]} {tests}: {len(steady):,} passed every time.")
        if steady:
            fewest = min(len(result.attempts) for result in steady)
            yield _SummaryLine(f"Passing {plural(fewest, 'run')} {messages.ruled_out(fewest)}.")
        for result in results if mode is Mode.PROVE else ():
            if not (_passed_every_time(result) or result.verdict.fails_run):
                text = f"{one_line(result.test)} did not pass, so its fix is not proved"
                yield _SummaryLine(text, "warning:")

    def _totals(self) -> Iterator[_SummaryLine]:
        skipped = []
        if tests := self._test_counts[Verdict.SKIPPED]:
            skipped.append(plural(tests, "test"))
        if paths := self._path_counts[Verdict.SKIPPED]:
            skipped.append("1 file or folder" if paths == 1 else f"{paths:,} files or folders")
        if skipped:
            yield _SummaryLine(f"Rules skipped {' and '.join(skipped)} (-rs gives the reasons).")
        if expected := self._test_counts[Verdict.XFAILED]:
            yield _SummaryLine(f"{plural(expected, 'test')} failed as expected (-rx lists them).")

    def _warnings(self) -> Iterator[_SummaryLine]:
        if flaky := self._exit_code.failing_flaky_tests:
            text = f"{plural(flaky, 'flaky test')} failed the run, as fail_on_flaky is set"
            yield _SummaryLine(text, "error:")
        yield from self._about_the_number_muted()
        yield from self._labelled("expired:", [messages.expiry(rule) for rule, _ in self._expired])
        # The list may be cut short. Warnings of single ignored entries go last, so that they cannot
        # crowd out one that matters more, such as a source that is down.
        warnings = sorted(self._rules.run_config.warnings, key=lambda w: w.endswith("ignored)"))
        yield from self._labelled("warning:", warnings)

    def _about_the_number_muted(self) -> Iterator[_SummaryLine]:
        muted, ran = self._exit_code.muted_tests, self._exit_code.tests_that_ran
        cap = self._rules.settings.max_muted
        count = f"{muted:,} of the {plural(ran, 'test')} that ran {'was' if muted == 1 else 'were'}"
        if self._exit_code.has_muted_too_many:
            text = f"{count} muted, which fails the run, as max_muted is {cap}"
            yield _SummaryLine(text, "error:")
        elif cap is None and muted > max(ran / 2, 1):
            yield _SummaryLine(
                f"most of this run was muted: {muted:,} of {ran:,} tests", "warning:"
            )
            yield _SummaryLine(f"{INDENT}It proves little. Set max_muted to make such a run fail.")

    def _labelled(self, label: str, texts: Sequence[str]) -> Iterator[_SummaryLine]:
        shown, and_more = self._shorten(texts)
        yield from (_SummaryLine(one_line(text, 1000), label) for text in shown)
        yield from and_more

    def _shorten(self, entries: Sequence[T]) -> tuple[Sequence[T], list[_SummaryLine]]:
        """Return the entries to show, and a line that counts the others if there are any."""
        if len(entries) <= _MAX_ENTRIES or self._config.option.verbose > 0:
            return entries, []
        and_more = f"{INDENT}and {len(entries) - _MAX_ENTRIES:,} more (-v lists them all)"
        return entries[:_MAX_ENTRIES], [_SummaryLine(and_more)]


def _passed_every_time(result: Result) -> bool:
    all_passed = all(attempt.outcome is Outcome.PASSED for attempt in result.attempts)
    return all_passed and result.verdict is Verdict.PASSED


def _count_error_types(unlisted: Sequence[Result]) -> Iterator[_SummaryLine]:
    """Count the errors of the tests that are not listed, so that an unusual one is not missed."""
    errors = (result.failure.error for result in unlisted if result.failure)
    types = Counter(error.partition(":")[0].partition("\n")[0] for error in errors)
    if types:
        common = [f"{n:,} {one_line(name, 40)}" for name, n in types.most_common(_MAX_ERROR_TYPES)]
        more = ", ..." if len(types) > _MAX_ERROR_TYPES else ""
        yield _SummaryLine(f"{INDENT}of them: {', '.join(common)}{more}")
