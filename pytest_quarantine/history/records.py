"""The run record: JSON Lines, written as the run goes. docs/records.md describes it."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

FORMAT = "pytest-quarantine-record"
VERSION = 1
# In our folder of pytest's cache.
LAST_RUN = "last-run.jsonl"
# A JUnit file names the record of its run, so that the two are not counted as two runs.
JUNIT_PROPERTY = "quarantine-record"


def timestamp(moment: datetime.datetime) -> str:
    return moment.astimezone(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def run_line(facts: Mapping[str, Any]) -> str:
    return line({"kind": "run", "format": FORMAT, "version": VERSION, **facts})


def worker_line(name: str, facts: Mapping[str, Any]) -> str:
    return line({"kind": "worker", "worker": name, **facts})


def passed_line(test: str, duration: float, worker: str) -> str:
    """Return what `result_lines.test_line` would for a pass at the first try under no rule."""
    return (
        f'{{"kind": "test", "test": {_quoted(test)}, "verdict": "passed", '
        f'"worker": {_quoted(worker)}, '
        f'"attempts": [{{"outcome": "passed", "duration": {duration:.6f}}}]}}\n'
    )


def end_line(exit_code: int, moment: datetime.datetime) -> str:
    return line({"kind": "end", "exit": exit_code, "finished": timestamp(moment)})


def line(data: Mapping[str, Any]) -> str:
    return json.dumps(data) + "\n"
