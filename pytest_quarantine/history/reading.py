"""Read a run record back. One that was cut off gives what it holds."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_quarantine.core.attempts import Attempt, Failure, Kind, Outcome, Text, whole
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.history import records


@dataclass(frozen=True, slots=True)
class Entry:
    """One test in one run."""

    test: str
    verdict: Verdict
    attempts: tuple[Attempt, ...]
    # Of the worker that ran it.
    tags: frozenset[str]
    # Where each rule that applied to it was written.
    rule_sources: tuple[str, ...]


def read(path: Path, name: str) -> list[Entry]:
    try:
        data = path.read_bytes()
        lines = data.decode(json.detect_encoding(data), "replace").split("\n")
    except OSError as error:
        raise InputError(f"{name}: it cannot be read: {error.strerror}") from None
    entries: list[Entry] = []
    tags: dict[str | None, frozenset[str]] = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                _add(json.loads(line), entries, tags, name)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
            if not tags:
                break
            # Only the last line can have been cut off by a kill.
            if number < len(lines):
                raise InputError(f"{name}, line {number}: it is damaged") from None
    if not tags:
        raise InputError(f"{name}: it is not a run record; make one with --quarantine-record=DIR")
    return entries


def _add(
    line: Any, entries: list[Entry], tags: dict[str | None, frozenset[str]], name: str
) -> None:
    if not tags:
        if line["format"] != records.FORMAT:
            raise ValueError
        if line["version"] != records.VERSION:
            raise InputError(
                f"{name}: its format version is {line['version']!r}, and this release reads only "
                f"{records.VERSION}; upgrade pytest-quarantine"
            )
    if line["kind"] in ("run", "worker"):
        tags[line.get("worker")] = frozenset(map(str, line["tags"]))
    elif line["kind"] == "test":
        own = tags.get(line["worker"], tags[None])
        attempts = tuple(map(_attempt, line["attempts"]))
        sources = tuple(str(rule["source"]) for rule in line.get("rules", ()))
        entries.append(Entry(str(line["test"]), Verdict(line["verdict"]), attempts, own, sources))


def _attempt(data: Any) -> Attempt:
    failures = tuple(map(_failure, data.get("failures", ())))
    return Attempt(Outcome(data["outcome"]), float(data["duration"]), failures)


def _failure(data: Any) -> Failure:
    error, statement = str(data["error"]), str(data.get("statement", ""))
    first = (Text(error), Text(whole(statement))) if statement else (Text(error),)
    others = ((Text(str(each)),) for each in data.get("other_errors", ()))
    return Failure(
        str(data["phase"]),
        error,
        kind=Kind(data["kind"]),
        statement=statement,
        leaves=(first, *others),
    )
