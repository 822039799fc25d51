"""The words for what rules did. All that comes from a list or a test is made safe to print here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from pytest_quarantine.core.attempts import FailureKind, Outcome, distinct_failures
from pytest_quarantine.core.rules import Rule, origin
from pytest_quarantine.core.statistics import rate_ruled_out
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Mode, Result, Verdict


def about(rule: Rule) -> str:
    """Return what is shown wherever a rule acts: why, which issue, whose, until when."""
    until = f"until {rule.expires}" if rule.expires else None
    parts = [one_line(part, 300) for part in (rule.reason, rule.issue, rule.owner, until) if part]
    return ", ".join(parts) or one_line(str(origin(rule)))


def headline(error: str) -> str:
    """Return the first line of an error."""
    return one_line(error.strip().partition("\n")[0], 300)


def skip_reason(rule: Rule) -> str:
    return f"quarantined: {about(rule)}"


def shielded_reason(verdict: Verdict, rule: Rule, error: str) -> str:
    word = "muted" if verdict is Verdict.MUTED else "expected to fail"
    return f"{word} ({about(rule)}): {headline(error)}"


def expected_where(rule: Rule) -> str:
    return f"expected to fail on {' or '.join(rule.platforms)}".removesuffix(" on ")


def what_to_remove(result: Result) -> str:
    if failed := sum(bool(attempt.failures) for attempt in result.attempts):
        return f"It also failed, in {failed} of {len(result.attempts)} runs, so it is not fixed."
    rules = [rule for rule in result.rules if rule.action == Action.XFAIL]
    targets = dict.fromkeys(one_line(origin(rule).as_target(), 2000) for rule in rules)
    return f"If you fixed it, remove {' and '.join(targets)}"


def unexpected_success(result: Result, rule: Rule) -> str:
    test = one_line(result.test, 2000)
    return (
        f"unexpected success: {test} passed, but is {expected_where(rule)}.\n"
        f"{what_to_remove(result)}"
    )


def tally(result: Result) -> str:
    """Return how the runs of a stressed or probed test went."""
    runs = [attempt for attempt in result.attempts if attempt.outcome is not Outcome.SKIPPED]
    if failed := sum(bool(attempt.failures) for attempt in runs):
        return f"failed {failed} of {plural(len(runs), 'run')}"
    return f"passed {len(runs)} of {plural(len(runs), 'run')}"


def ruled_out(passes: int) -> str:
    rate = math.ceil(rate_ruled_out(passes) * 1000) / 10
    return f"rules out a failure rate above {rate:g}% (95% confidence)"


def expiry(rule: Rule) -> str:
    where = one_line(str(origin(rule)))
    return f"{where} expired on {rule.expires}, so {one_line(rule.test)} counts again"


def describe(result: Result, replay: Callable[[str], str]) -> tuple[str, str, str]:
    """Return a line on what became of a test, its error, and the command that shows it."""
    rule, failure, command = result.rule, result.failure, result.repro
    notes = [about(rule)] if rule else []
    detail = headline(failure.error) if failure else ""
    if result.verdict is Verdict.UNEXPECTED_SUCCESS and rule:
        notes = [f"passed, but is {expected_where(rule)}"]
        detail = what_to_remove(result)
    elif result.verdict is Verdict.FLAKY:
        outcome = "passed" if result.attempts[-1].outcome == "passed" else "failed as expected"
        notes.insert(0, f"{outcome} on attempt {len(result.attempts)} of {result.allowed}")
        if result.attempts[-1].fresh:
            notes[0] += ", but only alone in a new process"
            command = command and replay(result.test)
        if result.attempts[0].outcome == "passed" and result.attempts[-1].outcome != "passed":
            detail = "It passed unexpectedly at first."
    elif result.mode is not Mode.RETRY:
        notes.insert(0, tally(result))
    elif failure and failure.phase == "collect":
        notes.insert(0, "could not be collected")
    others = (each.error.partition(":")[0] for each in distinct_failures(result.attempts))
    if also := [kind for kind in dict.fromkeys(others) if not detail.startswith(headline(kind))]:
        notes.append(f"also {one_line(', '.join(also), 100)}")
    return ", ".join(notes), detail, command


def why_not_shielded(result: Result) -> Iterator[str]:
    """Explain a failure to someone who knows that the test is quarantined."""
    yield from map(expiry, result.expired)
    attempt = result.attempts[result.shown]
    if result.rules and attempt.has(FailureKind.FINAL):
        yield "No rule or retry covers a wider fixture's teardown, or an attempt to stop the run."
        return
    for rule in result.rules:
        if rule.error and not all(failure.matches(rule.error) for failure in attempt.failures):
            where, error = one_line(str(origin(rule))), one_line(rule.error)
            yield f'{where} covers only "{error}"; this is a different failure'
