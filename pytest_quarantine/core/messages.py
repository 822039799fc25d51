"""Write the messages that tell users what rules and retries did to their tests.

The terminal summary, the JUnit file and the GitHub annotations all take their wording from here, so
that they agree. Any text that comes from a list or a test goes through `one_line`, which makes the
text safe to print.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import ceil

from pytest_quarantine.core import error_patterns
from pytest_quarantine.core.attempts import (
    UNKNOWN_FINGERPRINT,
    Failure,
    FailureKind,
    Outcome,
    distinct_failures,
)
from pytest_quarantine.core.rules import Rule, origin
from pytest_quarantine.core.statistics import rate_ruled_out
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Mode, Result, Verdict


def about(rule: Rule) -> str:
    """Return a rule's reason, issue, owner and expiry date, such as "#412, @storage".

    If the rule has none of these fields, return the place where the rule is written.
    """
    until = f"until {rule.expires}" if rule.expires else None
    parts = [one_line(part, 300) for part in (rule.reason, rule.issue, rule.owner, until) if part]
    return ", ".join(parts) or one_line(str(origin(rule)))


def headline(error: str) -> str:
    """Return the first line of an error, shortened and made safe to print."""
    return one_line(error.strip().partition("\n")[0], 300)


def skip_reason(rule: Rule) -> str:
    """Return the reason that pytest shows for a test that this rule skips."""
    return f"quarantined: {about(rule)}"


def shielded_reason(verdict: Verdict, rule: Rule, error: str) -> str:
    """Return the reason that pytest shows for a failure that a `mute` or `xfail` rule tolerates."""
    status = "muted" if verdict is Verdict.MUTED else "expected to fail"
    return f"{status} ({about(rule)}): {headline(error)}"


def why_tolerated(result: Result) -> str:
    """Return the reason that pytest shows if a test's failure does not count, and otherwise ""."""
    error = result.attempts[result.shown].error
    if error and result.verdict is Verdict.PREEXISTING:
        return f"preexisting: it {result.baseline}: {headline(error)}"
    return shielded_reason(result.verdict, result.rule, error) if error and result.rule else ""


def unexpected_success(result: Result, rule: Rule) -> str:
    """Return the failure message for a test that passed although an `xfail` rule covers it."""
    test = one_line(result.test, 2000)
    return (
        f"unexpected success: {test} passed, but is {_expected_to_fail(rule)}.\n"
        f"{_unexpected_success_advice(result)}"
    )


def tally(result: Result) -> str:
    """Return the count for a stressed or probed test, such as "failed 2 of 50 runs"."""
    runs = [attempt for attempt in result.attempts if attempt.outcome is not Outcome.SKIPPED]
    if failed := sum(bool(attempt.failures) for attempt in runs):
        return f"failed {failed} of {plural(len(runs), 'run')}"
    return f"passed {len(runs)} of {plural(len(runs), 'run')}"


def ruled_out(passes: int) -> str:
    """Return a phrase that says which failure rates this many passes in a row make unlikely."""
    # We round up to a tenth of a percent, so that the message never claims too much.
    percent = ceil(rate_ruled_out(passes) * 1000) / 10
    return f"rules out a failure rate above {percent:g}% (95% confidence)"


def expiry(rule: Rule) -> str:
    """Return the notice that a rule has expired and no longer applies to its test."""
    place = one_line(str(origin(rule)))
    return f"{place} expired on {rule.expires}, so {one_line(rule.test)} counts again"


def describe(result: Result, replay: Callable[[str], str]) -> tuple[str, str, str]:
    """Return the three lines of a test's entry in a summary. Any of them may be empty.

    The first line says what happened, such as "passed on attempt 2 of 3". The second gives the
    error, or advice if there is no error. The third is a command that reproduces the failure.

    `replay` takes a test id and returns the `pytest-quarantine replay` command for that test.
    """
    rule, failure, command = result.rule, result.failure, result.repro
    notes = [about(rule)] if rule else []
    detail = headline(failure.error) if failure else ""
    if result.verdict is Verdict.UNEXPECTED_SUCCESS and rule:
        notes = [f"passed, but is {_expected_to_fail(rule)}"]
        detail = _unexpected_success_advice(result)
    elif result.verdict is Verdict.FLAKY:
        first, last = result.attempts[0], result.attempts[-1]
        ending = "passed" if last.outcome == Outcome.PASSED else "failed as expected"
        note = f"{ending} on attempt {len(result.attempts)} of {result.allowed}"
        if last.fresh:
            note += ", but only alone in a new process"
            # The usual command runs the test alone, where it passes. A replay runs earlier tests.
            if command:
                command = replay(result.test)
        notes.insert(0, note)
        if first.outcome == Outcome.PASSED and last.outcome != Outcome.PASSED:
            detail = "It passed unexpectedly at first."
    elif result.mode is not Mode.RETRY:
        notes.insert(0, tally(result))
    elif failure and failure.phase == "collect":
        notes.insert(0, "could not be collected")
    if result.baseline:
        notes.append(result.baseline)
    if other_types := _other_exception_types(result, detail):
        notes.append(f"also {one_line(', '.join(other_types), 100)}")
    return ", ".join(notes), detail, command


def why_not_shielded(result: Result) -> Iterator[str]:
    """Yield the reasons why a failure counts although a rule names the test.

    The rule may have expired or may cover a different error, or no rule may hide such a failure.
    """
    yield from map(expiry, result.expired)
    if result.why_not_retried:
        yield result.why_not_retried
    attempt = result.attempts[result.shown]
    if result.rules and attempt.has(FailureKind.FINAL):
        yield (
            "No rule or retry hides an error in a shared fixture's teardown, a request to stop "
            "the run, or an error that could not be examined."
        )
        return
    for rule in result.rules:
        if rule.error and not all(failure.matches(rule.error) for failure in attempt.failures):
            place, error = one_line(str(origin(rule))), one_line(rule.error)
            if error_patterns.differs_only_in_values(rule.error, attempt.failures):
                yield f"{place} covers this failure only with other values:"
                yield from (f"  {line}" for line in both_errors(rule, attempt.failures))
                yield "`pytest-quarantine add --last-failed` will widen the rule to cover both."
            else:
                yield f'{place} covers only "{error}"; this is a different failure'


def both_errors(rule: Rule, failures: Sequence[Failure]) -> list[str]:
    """Return two lines that set a rule's exact pattern beside the failures that it has missed."""
    missed = [failure for failure in failures if not failure.matches(rule.error or "")]
    known, seen = rule.error or "", error_patterns.error_pattern(missed) or ""
    return [
        f"the rule: {one_line(error_patterns.shown(known), 1000)}",
        f"this run: {one_line(error_patterns.shown(seen), 1000)}",
    ]


def not_the_same_test(fingerprint: str) -> str:
    """Return why a test with this fingerprint was not retried in another process."""
    if fingerprint == UNKNOWN_FINGERPRINT:
        return (
            "It was not retried in another process, because its id and parameters do not tell it "
            "apart from the other cases. Give each case an id of its own, in words."
        )
    return (
        "It was not retried in another process, because it has other parameters there, and so is "
        "not the same test. Give its cases the same values and order in every process."
    )


def _expected_to_fail(rule: Rule) -> str:
    if not rule.platforms:
        return "expected to fail"
    return f"expected to fail on {' or '.join(rule.platforms)}"


def _unexpected_success_advice(result: Result) -> str:
    """Return advice to remove the test's `xfail` rules, unless another attempt failed."""
    if failed := sum(bool(attempt.failures) for attempt in result.attempts):
        return f"It also failed, in {failed} of {len(result.attempts)} runs, so it is not fixed."
    rules = [rule for rule in result.rules if rule.action == Action.XFAIL]
    places = dict.fromkeys(one_line(origin(rule).as_target(), 2000) for rule in rules)
    return f"If you fixed it, remove {' and '.join(places)}"


def _other_exception_types(result: Result, shown_error: str) -> list[str]:
    """Return the types of exception that the test raised, except the type of `shown_error`."""
    failures = distinct_failures(result.attempts)
    names = dict.fromkeys(failure.error.partition(":")[0] for failure in failures)
    return [name for name in names if not shown_error.startswith(headline(name))]
