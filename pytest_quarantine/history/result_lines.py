"""A test's result as a line of the run record."""

from __future__ import annotations

from typing import Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.attempts import Attempt, Failure
from pytest_quarantine.core.results import Result
from pytest_quarantine.core.text import clip
from pytest_quarantine.core.verdicts import Mode
from pytest_quarantine.history import records


def test_line(result: Result) -> str:
    line: dict[str, Any] = {
        "kind": "test",
        "test": result.test,
        "verdict": result.verdict.value,
        "worker": result.worker,
        "attempts": [_attempt(attempt) for attempt in result.attempts],
    }
    if result.mode is not Mode.RETRY:
        line["mode"] = result.mode.value
    if result.rules:
        line["rules"] = [rules.to_shown(rule) for rule in result.rules]
    if result.repro:
        line["repro"] = result.repro
    return records.line(line)


def _attempt(attempt: Attempt) -> dict[str, Any]:
    data: dict[str, Any] = {
        "outcome": attempt.outcome.value,
        "duration": round(attempt.duration, 6),
    }
    if attempt.fresh:
        data["fresh"] = True
    if attempt.failures:
        data["error"] = attempt.error
        data["failures"] = [_failure(failure) for failure in attempt.failures]
    return data


def _failure(failure: Failure) -> dict[str, Any]:
    names = ("phase", "kind", "error", "statement", "subtest", "traceback")
    data: dict[str, Any] = {name: str(value) for name in names if (value := getattr(failure, name))}
    if others := failure.leaves[1:]:
        data["other_errors"] = list(dict.fromkeys(clip(leaf[0].text, 2000) for leaf in others))
    return data
