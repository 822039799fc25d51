import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core.attempts import Attempt, Failure, Kind, Outcome
from pytest_quarantine.core.verdicts import Plan, Step


def failed(*errors, kind=Kind.ORDINARY):
    return Attempt(Outcome.FAILED, failures=tuple(Failure("call", e, kind=kind) for e in errors))


ATTEMPTS = {
    "P": Attempt(Outcome.PASSED),
    "S": Attempt(Outcome.SKIPPED, gave_up=("",)),
    "X": Attempt(Outcome.XFAILED),
    "x": Attempt(Outcome.XFAILED, gave_up=("",)),
    "A": failed("A: a"),
    "B": failed("B: b"),
    "2": failed("A: a", "B: b"),
    "W": failed("A: a", kind=Kind.FINAL),
    "U": failed("[XPASS(strict)]", kind=Kind.PASSED_UNEXPECTEDLY),
}


def play(rules, reruns, script):
    """Rules are `action` or `action:error`. Return the verdict and how many attempts it took."""
    pairs = (each.partition(":") for each in rules.split())
    plan = Plan(tuple(Rule("t", a, error=e or None) for a, _, e in pairs), reruns=reruns)
    attempts = [ATTEMPTS[script[0]]]
    while plan.next_step(attempts) is not Step.DONE:
        attempts.append(ATTEMPTS[script[min(len(attempts), len(script) - 1)]])
    return plan.conclude(attempts).verdict, len(attempts)


@pytest.mark.parametrize(
    ("rules", "reruns", "script", "verdict", "attempts"),
    [
        ("", 0, "A", "failed", 1),
        ("", 2, "P", "passed", 1),
        ("", 2, "S", "skipped", 1),
        ("", 2, "X", "xfailed", 1),
        ("", 2, "AP", "flaky", 2),
        ("", 2, "A", "failed", 3),
        ("", 2, "AS", "failed", 3),
        ("", 2, "ASP", "flaky", 3),
        ("", 2, "AX", "flaky", 2),
        ("", 2, "Ax", "failed", 3),
        ("", 2, "WP", "failed", 1),
        ("", 2, "AWP", "failed", 2),
        ("mute", 2, "A", "muted", 1),
        ("mute", 2, "P", "passed", 1),
        ("mute", 2, "W", "failed", 1),
        ("mute:A", 0, "B", "failed", 1),
        ("mute:A", 0, "2", "failed", 1),
        ("mute:A mute:B", 0, "B", "muted", 1),
        ("mute:A mute:B", 0, "2", "failed", 1),
        ("mute:A", 2, "BA", "failed", 3),
        ("mute:A", 2, "BAP", "flaky", 3),
        ("xfail mute", 0, "A", "muted", 1),
        ("xfail mute", 0, "P", "passed", 1),
        ("xfail mute:B", 0, "A", "xfailed", 1),
        ("xfail", 2, "A", "xfailed", 1),
        ("xfail", 0, "P", "unexpected-success", 1),
        ("xfail", 0, "S", "skipped", 1),
        ("xfail", 0, "U", "failed", 1),
        ("xfail", 2, "P", "unexpected-success", 3),
        ("xfail", 2, "PA", "flaky", 2),
        ("xfail", 2, "PS", "unexpected-success", 3),
        ("xfail:A", 0, "P", "unexpected-success", 1),
        ("xfail:A", 0, "B", "failed", 1),
        ("xfail:A", 1, "BP", "failed", 2),
        ("xfail rerun", 0, "PPA", "flaky", 3),
        ("xfail rerun:A", 0, "PA", "unexpected-success", 1),
        ("rerun", 0, "A", "failed", 3),
        ("rerun", 4, "A", "failed", 5),
        ("rerun:A", 0, "BP", "failed", 1),
        ("rerun:A", 0, "ABP", "failed", 2),
        ("rerun:A", 1, "BP", "flaky", 2),
        ("rerun:A", 0, "BAP", "failed", 1),
        ("rerun:A", 1, "BAP", "flaky", 3),
    ],
)
def test_verdict(rules, reruns, script, verdict, attempts):
    assert play(rules, reruns, script) == (verdict, attempts)
