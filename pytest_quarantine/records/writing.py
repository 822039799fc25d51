"""The run record: JSON Lines, written as the run goes. docs/records.md describes it."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.attempts import Attempt, Failure
from pytest_quarantine.core.text import clip
from pytest_quarantine.core.verdicts import Mode, Result

FORMAT = "pytest-quarantine-record"
VERSION = 1
# In our folder of pytest's cache.
LAST_RUN = "last-run.jsonl"
# A JUnit file names the record of its run, so that the two are not counted as two runs.
JUNIT_PROPERTY = "quarantine-record"


def timestamp(moment: datetime.datetime) -> str:
    return moment.astimezone(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def run_line(facts: Mapping[str, Any]) -> str:
    return json_line({"kind": "run", "format": FORMAT, "version": VERSION, **facts})


def worker_line(name: str, facts: Mapping[str, Any]) -> str:
    return json_line({"kind": "worker", "worker": name, **facts})


def passed_line(test: str, duration: float, worker: str) -> str:
    """Return what `result_lines.test_line` would for a pass at the first try under no rule."""
    return (
        f'{{"kind": "test", "test": {_quoted(test)}, "verdict": "passed", '
        f'"worker": {_quoted(worker)}, '
        f'"attempts": [{{"outcome": "passed", "duration": {duration:.6f}}}]}}\n'
    )


def end_line(exit_code: int, moment: datetime.datetime) -> str:
    return json_line({"kind": "end", "exit": exit_code, "finished": timestamp(moment)})


def json_line(data: Mapping[str, Any]) -> str:
    return json.dumps(data) + "\n"


# FORMER MODULE: A test's result as a line of the run record.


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
    return json_line(line)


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
