"""Build the lines of a run record, whose format docs/records.md defines.

A record has a `run` line, then `worker` and `test` lines, and an `end` line. Each `..._line`
function returns one line of JSON with its newline. The plugin writes the lines to the file.
"""

from __future__ import annotations

from collections.abc import Mapping

# Lines are built during the run, while a test or a session fixture may have mocked `json.dumps` or
# the `datetime` module's classes. Importing by name keeps the real ones for us.
from datetime import datetime, timezone
from json import dumps
from json.encoder import encode_basestring_ascii as _json_string
from typing import Any

from pytest_quarantine.core import rules
from pytest_quarantine.core.attempts import Attempt, Failure
from pytest_quarantine.core.text import clip
from pytest_quarantine.core.verdicts import Mode, Result

FORMAT = "pytest-quarantine-record"
VERSION = 1
# The record of the last run that had a failure or a flake has this name in pytest's cache.
LAST_RUN = "last-run.jsonl"
# A JUnit file holds the id of its run's record in this property. The history uses the id to count
# the two files as one run.
JUNIT_PROPERTY = "quarantine-record"
# This property holds the same path as the key `rootdir` of a record.
JUNIT_ROOTDIR_PROPERTY = "quarantine-rootdir"
# A failure gets this id if no test is to blame for it.
SESSION_ID = "pytest-session"

_FAILURE_FIELDS = ("phase", "kind", "error", "statement", "subtest", "traceback", "fingerprint")
_MAX_ERROR_LENGTH = 2000


def timestamp(moment: datetime) -> str:
    """Format a time in UTC, for example `2027-01-04T17:40:00Z`."""
    return moment.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def run_line(fields: Mapping[str, Any]) -> str:
    """Return the first line of a record, which names the format and describes the run."""
    return _json_line({"kind": "run", "format": FORMAT, "version": VERSION, **fields})


def worker_line(name: str, fields: Mapping[str, Any]) -> str:
    """Return the line that describes a worker. It goes before that worker's first test."""
    return _json_line({"kind": "worker", "worker": name, **fields})


def test_line(result: Result, rule_id: str = "") -> str:
    """Return the line for one test, with its verdict and all of its attempts."""
    fields: dict[str, Any] = {
        "kind": "test",
        "test": result.test,
        "verdict": result.verdict.value,
        "worker": result.worker,
        "attempts": [_attempt_fields(attempt) for attempt in result.attempts],
    }
    if result.mode is not Mode.RETRY:
        fields["mode"] = result.mode.value
    if result.rules:
        fields["rules"] = [rules.to_shown(rule) for rule in result.rules]
    if result.repro:
        fields["repro"] = result.repro
    if result.baseline:
        fields["baseline"] = result.baseline
    if result.position is not None:
        fields["position"] = result.position
    if rule_id:
        fields["rule_id"] = rule_id
    return _json_line(fields)


def passed_line(test: str, duration: float, worker: str) -> str:
    """Return the line for a test that has no rule and passed its first attempt.

    This is a faster `test_line` for the most common result. `reading._PLAIN_PASS` matches this
    exact text, so a change to the spacing or the order of keys would slow the reader down.
    """
    return (
        f'{{"kind": "test", "test": {_json_string(test)}, "verdict": "passed", '
        f'"worker": {_json_string(worker)}, '
        f'"attempts": [{{"outcome": "passed", "duration": {duration:.6f}}}]}}\n'
    )


def end_line(exit_code: int, moment: datetime, stopped: str = "") -> str:
    """Return the last line of a record. A record without this line is of a run that was cut off.

    `stopped` is pytest's reason, if it stopped the run early.
    """
    fields = {"kind": "end", "exit": exit_code, "finished": timestamp(moment)}
    return _json_line({**fields, "stopped": stopped} if stopped else fields)


def _json_line(fields: Mapping[str, Any]) -> str:
    return dumps(fields) + "\n"


def _attempt_fields(attempt: Attempt) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "outcome": attempt.outcome.value,
        "duration": round(attempt.duration, 6),
    }
    if attempt.fresh:
        fields["fresh"] = True
    if attempt.failures:
        if attempt.started:
            moment = datetime.fromtimestamp(attempt.started, timezone.utc)
            fields["started"] = f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"
        fields["error"] = attempt.error
        fields["failures"] = [_failure_fields(failure) for failure in attempt.failures]
    return fields


def _failure_fields(failure: Failure) -> dict[str, Any]:
    """Return the fields of a failure that are not empty."""
    fields: dict[str, Any] = {
        name: str(value) for name in _FAILURE_FIELDS if (value := getattr(failure, name))
    }
    for name in ("signatures", "packages", "raised_by"):
        if value := getattr(failure, name):
            fields[name] = value
    # An exception group has several leaves. The field `error` describes only the first one.
    other_errors = [clip(error.text, _MAX_ERROR_LENGTH) for error, *_ in failure.leaves[1:]]
    if other_errors:
        fields["other_errors"] = list(dict.fromkeys(other_errors))
    return fields
