"""Read a run record back. One that was cut off gives what it holds."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.attempts import (
    Attempt,
    ErrorText,
    Failure,
    FailureKind,
    Outcome,
    mark_statement_end,
)
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import parse_time
from pytest_quarantine.core.verdicts import Mode, Verdict
from pytest_quarantine.records import writing
from pytest_quarantine.system.environment import Provenance

Tags = frozenset[str]

# Nearly every line of a record, as we write it. Any other spelling is read as JSON.
_PLAIN_PASS = re.compile(
    r'\{"kind": "test", "test": "([^"]*)", "verdict": "passed", "worker": "([^"]*)", '
    r'"attempts": \[\{"outcome": "passed", "duration": [0-9.e-]+\}\]\}(?=\r?\n)'
)


class Applied(NamedTuple):
    """A rule that applied to a test."""

    test: str
    action: str
    # Where it was written.
    source: str
    managed: bool = False


class RecordedTest(NamedTuple):
    """One test in one run."""

    test: str
    verdict: Verdict
    attempts: tuple[Attempt, ...]
    # Of the worker that ran it.
    tags: Tags
    rules: tuple[Applied, ...] = ()
    mode: Mode = Mode.RETRY
    repro: str = ""
    worker: str = "main"


class Worker(NamedTuple):
    tags: Tags
    packages: Mapping[str, str]
    hash_seed: str | None = None


@dataclass
class Record:
    """One run, from a run record or a JUnit file."""

    id: str
    # In seconds since 1970.
    started: float
    provenance: Provenance
    # By name; None is the controller.
    workers: dict[str | None, Worker]
    entries: list[RecordedTest] = field(default_factory=list)
    # If it was read quickly: the tests that simply passed, by worker. They have no entry.
    passes: dict[str, list[str]] = field(default_factory=dict)
    list_digest: str = ""
    reruns: int = 0
    # The start-up folder from the rootdir, and what a repro command keeps.
    folder: str = "."
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    # All that were collected, in order.
    files: tuple[str, ...] = ()
    is_whole: bool = False
    is_junit: bool = False

    def worker(self, name: str) -> Worker:
        return self.workers.get(name) or self.workers[None]


def files_in(path: Path) -> list[Path]:
    """Return the records below a folder, oldest first, or else the path itself."""
    return sorted(path.rglob("*.jsonl"), key=lambda each: each.name) if path.is_dir() else [path]


def read(path: Path, name: str) -> Record:
    try:
        return parse(path.read_bytes(), name)
    except OSError as error:
        raise InputError(f"{name}: it cannot be read: {error.strerror}") from None


def parse(data: bytes, name: str, quickly: bool = False) -> Record:
    text = data.decode(json.detect_encoding(data), "replace")
    pieces = _PLAIN_PASS.split(text) if quickly else [text]
    lines = "".join(pieces[::3]).split("\n")
    record = None
    for number, line in enumerate(lines, 1):
        try:
            if not line or line.isspace():
                continue
            if record is None:
                record = _start(json.loads(line), name)
            else:
                _add(json.loads(line), record)
        except _VersionError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError, OverflowError):
            if record is None:
                break
            # Only the last line can have been cut off by a kill.
            if any(map(str.strip, lines[number:])) or _is_json(line):
                raise InputError(f"{name}, line {number}: it is damaged") from None
    if record is None:
        raise InputError(f"{name}: it is not a run record; make one with --quarantine-record=DIR")
    tests, workers = pieces[1::3], pieces[2::3]
    if "\\" in "".join(tests):
        try:
            tests = json.loads('["' + '","'.join(tests) + '"]')
        except ValueError:
            return parse(data, name)
    names = workers[:1] if len(record.workers) < 2 else set(workers)
    if len({record.worker(each).tags for each in names}) == 1:
        record.passes[workers[0]] = tests
    else:
        for test, worker in zip(tests, workers, strict=True):
            record.passes.setdefault(worker, []).append(test)
    return record


def _is_json(line: str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(line)
        return True
    return False


class _VersionError(InputError):
    pass


def _start(line: Any, name: str) -> Record:
    if line["format"] != writing.FORMAT:
        raise ValueError
    if str(line["version"]) != str(writing.VERSION):
        raise _VersionError(
            f"{name}: its format version is {line['version']!r}, and this release reads only "
            f"{writing.VERSION}; upgrade pytest-quarantine"
        )
    told = (line.get(key) for key in Provenance._fields)
    return Record(
        str(line["id"]),
        parse_time(line["started"]),
        Provenance(*(None if each is None else str(each) for each in told)),
        {None: _worker(line, {})},
        list_digest=str(line.get("list_digest") or ""),
        reruns=int(line.get("reruns") or 0),
        folder=str(line.get("folder") or "."),
        options=tuple(map(str, line.get("options") or ())),
        variables=_texts(line.get("variables") or {}),
    )


def _texts(table: Any) -> dict[str, str]:
    return {str(name): str(value) for name, value in table.items()}


def _worker(line: Any, packages: Mapping[str, str]) -> Worker:
    seed = line.get("hash_seed")
    return Worker(
        frozenset(map(conditions.parse_tag, line["tags"])),
        _texts(line.get("packages") or packages),
        None if seed is None else str(seed),
    )


def _add(line: Any, record: Record) -> None:
    if line["kind"] == "test":
        worker = str(line["worker"])
        applied = (
            Applied(
                str(rule["test"]),
                str(rule.get("action")),
                str(rule["source"]),
                rule.get("managed") is True,
            )
            for rule in line.get("rules", ())
        )
        entry = RecordedTest(
            str(line["test"]),
            Verdict(line["verdict"]),
            tuple(map(_attempt, line["attempts"])),
            record.worker(worker).tags,
            tuple(applied),
            Mode(line.get("mode", "retry")),
            str(line.get("repro", "")),
            worker,
        )
        record.entries.append(entry)
    elif line["kind"] == "worker":
        record.workers[str(line["worker"])] = _worker(line, record.workers[None].packages)
        record.files = record.files or tuple(map(str, line.get("files", ())))
    elif line["kind"] == "end":
        record.is_whole = True
    elif line["kind"] == "run" or "verdict" in line:
        # Joined files would mix two commits, and a misspelt kind would lose a result.
        raise ValueError


def seconds(value: Any) -> float:
    number = float(value)
    return number if math.isfinite(number) and number > 0 else 0.0


def _attempt(data: Any) -> Attempt:
    failures = tuple(map(failure, data.get("failures", ())))
    outcome = Outcome(data["outcome"])
    return Attempt(outcome, seconds(data["duration"]), failures, fresh=bool(data.get("fresh")))


def failure(data: Any) -> Failure:
    error, statement = str(data["error"]), str(data.get("statement", ""))
    first = (
        (ErrorText(error), ErrorText(mark_statement_end(statement)))
        if statement
        else (ErrorText(error),)
    )
    others = ((ErrorText(str(each)),) for each in data.get("other_errors", ()))
    return Failure(
        str(data["phase"]),
        error,
        str(data.get("traceback", "")),
        FailureKind(data["kind"]),
        statement,
        leaves=(first, *others),
    )
