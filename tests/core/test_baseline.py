"""The decision rule of the baseline check, and its comparison of errors."""

import random
import re
from functools import cache

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.baseline import (
    MAX_RUNS,
    Finding,
    Side,
    Tally,
    may_be_checked,
    next_step,
)
from pytest_quarantine.core.same_error import ErrorComparison
from pytest_quarantine.core.verdicts import Mode, Result, Verdict

from support import ROOT


def chance_of(finding, on_base, on_change, is_muted):
    """Return the exact chance of a finding, for a test that fails at these rates with one error."""

    @cache
    def chance(change, base):
        step = next_step(change, base, is_muted=is_muted)
        if isinstance(step, Finding):
            return float(step is finding)
        tally, rate = (base, on_base) if step is Side.BASE else (change, on_change)
        assert tally.runs < MAX_RUNS
        failed = tally._replace(same_error=tally.same_error + 1)
        passed = tally._replace(passed=tally.passed + 1)
        if step is Side.BASE:
            return rate * chance(change, failed) + (1 - rate) * chance(change, passed)
        return rate * chance(failed, base) + (1 - rate) * chance(passed, base)

    return chance(Tally(), Tally())


def test_the_error_rates_in_the_docs_are_those_of_the_rule():
    text = (ROOT / "docs/baseline.md").read_text("utf-8")
    rows = re.findall(r"^\| (\d+)% \| (\d+)% \| ([\d.]+)% \| ([\d.]+)% \|", text, re.MULTILINE)
    assert len(rows) > 10
    for on_base, on_change, *stated in rows:
        rates = int(on_base) / 100, int(on_change) / 100
        computed = (
            chance_of(Finding.PREEXISTING, *rates, is_muted=False),
            chance_of(Finding.BROKEN_BY_CHANGE, *rates, is_muted=True),
        )
        assert [f"{100 * chance:.2f}" for chance in computed] == stated, rates


@pytest.mark.parametrize("rate", [step / 20 for step in range(1, 20)])
def test_a_muted_flake_that_has_not_changed_is_hardly_ever_blamed(rate):
    assert chance_of(Finding.BROKEN_BY_CHANGE, rate, rate, is_muted=True) < 0.001


def judge(original, on_base, on_change):
    """Run the check on functions that return an error's text, or None, for the number of a run."""
    errors = ErrorComparison([Attempt(Outcome.FAILED, failures=(Failure("call", original),))])
    while True:
        change, base = errors.tally(Side.CHANGE), errors.tally(Side.BASE)
        step = next_step(change, base, is_muted=False, has_new_error=errors.has_new_error())
        if isinstance(step, Finding):
            return step
        text = on_base(base.runs) if step is Side.BASE else on_change(change.runs)
        texts = [text] if text else []
        errors.add(step, [Failure("call", text) for text in texts], texts)


def cycle(script):
    """Each digit is an error with that value, `K` is an error of another type, and `.` a pass."""
    texts = {".": None, "K": "KeyError: 'a'"}
    return lambda run: texts.get(step := script[run % len(script)], f"OSError: status 50{step}")


@pytest.mark.parametrize(
    ("on_base", "on_change", "finding"),
    [
        ("1", "1", Finding.PREEXISTING),
        ("1", ".", Finding.PREEXISTING),
        ("1..", "..1", Finding.PREEXISTING),
        ("1.2.", ".2.1", Finding.PREEXISTING),
        ("12", "12", Finding.PREEXISTING),
        ("111K", "1", Finding.PREEXISTING),
        ("1KKKK", "1", Finding.OTHER_ERROR),
        ("1K", "K1", Finding.PREEXISTING),
        (".", "1", Finding.PASSES_ON_BASE),
        (".", ".", Finding.PASSES_ON_BASE),
        ("1" + "." * 19, "1" + "." * 19, Finding.PASSES_ON_BASE),
        ("11111.", "1", Finding.PASSES_ON_BASE),
        (".111111111", "1", Finding.PASSES_ON_BASE),
        ("1....", "1111.", Finding.PASSES_ON_BASE),
        ("2", "1", Finding.OTHER_ERROR),
        ("2", ".", Finding.OTHER_ERROR),
        ("23", "1", Finding.OTHER_ERROR),
        ("211111", "1", Finding.OTHER_ERROR),
        ("K", "1", Finding.OTHER_ERROR),
        ("1", "K", Finding.OTHER_ERROR),
        ("1..", "1.K...", Finding.OTHER_ERROR),
        ("1..", "1..2..", Finding.OTHER_ERROR),
    ],
)
def test_findings(on_base, on_change, finding):
    assert judge("OSError: status 501", cycle(on_base), cycle(on_change)) is finding


@pytest.mark.parametrize("seed", range(30))
def test_noise_never_counts_and_never_hides_a_changed_value(seed):
    rng = random.Random(seed)
    values = [str(rng.randrange(4)) for _ in range(rng.randrange(2, 12))]
    noisy, changed = rng.sample(range(len(values)), 2)

    def message(words):
        def text(_run):
            with_noise = [*words[:noisy], str(rng.randrange(10**9)), *words[noisy + 1 :]]
            return f"ValueError: got [{', '.join(with_noise)}]"

        return text

    others = [*values[:changed], str(int(values[changed]) + 1), *values[changed + 1 :]]
    assert judge(message(values)(0), message(values), message(values)) is Finding.PREEXISTING
    assert judge(message(others)(0), message(values), message(others)) is Finding.OTHER_ERROR


@pytest.mark.parametrize(
    "texts",
    [
        ["at 2027-01-04T12:00:59", *(f"at 2027-01-04T12:01:{n:02}" for n in range(50))],
        ["cookie ab.7cd", *(f"cookie ab{n}.cd{n}" for n in range(50))],
    ],
)
def test_noise_that_looks_different_in_the_first_run_does_not_count(texts):
    remaining = (f"OSError: {text}" for text in texts)
    finding = judge(f"OSError: {texts[-1]}", lambda _: next(remaining), lambda _: next(remaining))
    assert finding is Finding.PREEXISTING


def test_an_error_in_a_retry_must_be_on_the_base_too():
    first, second = Failure("call", "OSError: a"), Failure("call", "KeyError: b")
    errors = ErrorComparison([Attempt(Outcome.FAILED, failures=(f,)) for f in (first, second)])
    for side in Side:
        errors.add(side, [first], [first.error])
    assert errors.has_new_error()


@pytest.mark.parametrize(
    ("fields", "kind", "expected"),
    [
        ({}, FailureKind.ORDINARY, True),
        ({"verdict": Verdict.MUTED}, FailureKind.CRASH, True),
        ({"verdict": Verdict.FLAKY}, FailureKind.ORDINARY, False),
        ({"mode": Mode.STRESS}, FailureKind.ORDINARY, False),
        ({"mode": Mode.PROVE}, FailureKind.ORDINARY, False),
        ({"rules": (Rule("test_a", action="xfail"),)}, FailureKind.ORDINARY, False),
        ({}, FailureKind.FINAL, False),
        ({}, FailureKind.PASSED_UNEXPECTEDLY, False),
    ],
)
def test_which_results_may_be_checked(fields, kind, expected):
    attempts = (Attempt(Outcome.FAILED, failures=(Failure("call", "OSError", kind=kind),)),)
    result = Result(**{"test": "test_a", "verdict": Verdict.FAILED, "attempts": attempts, **fields})
    assert may_be_checked(result) is expected
