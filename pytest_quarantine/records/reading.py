"""Read a run record into a `Record`.

The history is filled from records, and commands such as `replay` and `expect` read them directly.
A record whose run was killed is not an error: we return the lines that were written. Damage
anywhere but in the last line is an error, because skipping a line could hide a failure.
"""

from __future__ import annotations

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
from pytest_quarantine.core.text import parse_exact_time, parse_time
from pytest_quarantine.core.verdicts import Mode, Verdict
from pytest_quarantine.records import writing
from pytest_quarantine.records.rootdirs import parse_rootdir
from pytest_quarantine.system.environment import Provenance
from pytest_quarantine.system.local_settings import LocalSettings

Tags = frozenset[str]

# This matches the output of `writing.passed_line`, and captures the test and the worker. Nearly
# every line of a record has this form. A pass that is written in any other way is parsed as JSON.
_PLAIN_PASS = re.compile(
    r'\{"kind": "test", "test": "([^"]*)", "verdict": "passed", "worker": "([^"]*)", '
    r'"attempts": \[\{"outcome": "passed", "duration": [0-9.e-]+\}\]\}(?=\r?\n)'
)
# Parsing raises one of these for a line that is not JSON, lacks a key or has a wrong value.
_BAD_LINE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)


class AppliedRule(NamedTuple):
    """A rule that applied to a test in a recorded run."""

    # This is the rule's selector, which may name a file or a pattern instead of one test.
    test: str
    action: str
    # The source says where the rule was written, such as "quarantine.toml, rule 3".
    source: str
    # The bot looks after a managed rule.
    managed: bool = False
    # The rule has a `rerun_delay`, so it waits before each retry.
    has_delay: bool = False


class RecordedTest(NamedTuple):
    """The result of one test in one run."""

    test: str
    verdict: Verdict
    attempts: tuple[Attempt, ...]
    # These are the tags of the worker that ran the test.
    tags: Tags
    rules: tuple[AppliedRule, ...] = ()
    mode: Mode = Mode.RETRY
    repro: str = ""
    worker: str = "main"
    # A new rule names the test by this id. It is empty if `test` will do.
    rule_id: str = ""
    # If the test was recorded late, this many tests of its worker ran before it.
    position: int | None = None


class RecordedWorker(NamedTuple):
    """The environment of one process of a run. An xdist worker may be on another machine."""

    tags: Tags
    packages: Mapping[str, str]
    hash_seed: str | None = None
    settings: LocalSettings = LocalSettings()


@dataclass
class Record:
    """One run, read from a run record or from a JUnit file."""

    id: str
    # The start time is in seconds since 1970.
    started: float
    provenance: Provenance
    # The keys are the workers' names. The key None stands for the controller, and is always there.
    workers: dict[str | None, RecordedWorker]
    entries: list[RecordedTest] = field(default_factory=list)
    # With `parse(quickly=True)`, the ids of plain passes go here instead of into `entries`. They
    # are grouped by worker, except that workers with equal tags may share one group.
    plain_passes: dict[str, list[str]] = field(default_factory=dict)
    # Two runs that had the same rules have the same digest.
    list_digest: str = ""
    reruns: int = 0
    # Test ids start at pytest's rootdir. This is its path from the top of the repository, such as
    # "packages/api" or ".". It is None outside a repository, and in a record of release 3.0.0.
    rootdir: str | None = None
    # pytest was started in this folder, which is relative to the rootdir.
    folder: str = "."
    # A repro command needs these command-line options and environment variables.
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    # pytest collected these files, in this order.
    files: tuple[str, ...] = ()
    # This is false if the record has no `end` line, as when its run was killed.
    is_complete: bool = False
    # pytest's exit code is not known for a JUnit file, or for a record that was cut off.
    exit_code: int | None = None
    # This is the reason that the run stopped early, as with `-x` or Ctrl-C. Otherwise it is empty.
    stopped: str = ""
    is_junit: bool = False

    def worker(self, name: str) -> RecordedWorker:
        """Return a worker's environment, or the controller's if the record has no line for it."""
        return self.workers.get(name) or self.workers[None]


class _UnsupportedVersionError(InputError):
    """The file is a run record, but this release cannot read its version of the format."""


def find_records(path: Path) -> list[Path]:
    """Return the records below a folder, oldest first. Any other path is returned as it is."""
    if not path.is_dir():
        return [path]
    # A record's name holds the time at which its run started.
    return sorted(path.rglob("*.jsonl"), key=lambda file: file.name)


def read(path: Path, name: str) -> Record:
    """Read a record from a file, or raise InputError. Messages call the file `name`."""
    try:
        return parse(path.read_bytes(), name)
    except OSError as error:
        raise InputError(f"{name}: it cannot be read: {error.strerror}") from None


def parse(data: bytes, name: str, quickly: bool = False) -> Record:
    """Parse the content of a record, or raise InputError. Messages call the file `name`.

    A plain pass is a test that had no rule and passed its first attempt. With `quickly`, plain
    passes are found by a regular expression and put in `Record.plain_passes`. That is much faster
    than parsing their JSON, but it loses their durations and their order among the other tests.
    """
    text = data.decode(json.detect_encoding(data), "replace")
    if not quickly:
        return _parse_lines(text, name)

    # `split` returns the text between the matches, and the two groups of each match. The pattern
    # leaves each newline in place, so messages still have the right line numbers.
    pieces = _PLAIN_PASS.split(text)
    other_lines, tests, workers = pieces[::3], pieces[1::3], pieces[2::3]
    record = _parse_lines("".join(other_lines), name)
    if "\\" in "".join(tests):
        # Some ids have JSON escapes. Decoding them all as one array is quicker than one by one.
        try:
            tests = json.loads('["' + '","'.join(tests) + '"]')
        except ValueError:
            return _parse_lines(text, name)
    _add_passes(record, tests, workers)
    return record


def parse_seconds(value: Any) -> float:
    """Convert a duration to a float. A negative, infinite or NaN duration becomes 0."""
    seconds = float(value)
    return seconds if math.isfinite(seconds) and seconds > 0 else 0.0


def parse_failure(fields: Any) -> Failure:
    """Build a `Failure` from one item of an attempt's `failures`, ready for rules to match."""
    error, statement = str(fields["error"]), str(fields.get("statement", ""))
    first_leaf: tuple[ErrorText, ...] = (ErrorText(error),)
    if statement:
        first_leaf += (ErrorText(mark_statement_end(statement)),)
    other_leaves = [(ErrorText(str(other)),) for other in fields.get("other_errors", ())]
    return Failure(
        str(fields["phase"]),
        error,
        str(fields.get("traceback", "")),
        FailureKind(fields["kind"]),
        statement,
        str(fields.get("subtest", "")),
        leaves=(first_leaf, *other_leaves),
        fingerprint=str(fields.get("fingerprint", "")),
        signatures=tuple(map(str, fields.get("signatures", ()))),
        packages=tuple(map(str, fields.get("packages", ()))),
        raised_by=str(fields.get("raised_by", "")),
    )


def _parse_lines(text: str, name: str) -> Record:
    """Parse each line as JSON. The first line starts the record, and the others add to it."""
    lines = text.split("\n")
    record = None
    for number, line in enumerate(lines, 1):
        if not line or line.isspace():
            continue
        try:
            if record is None:
                record = _parse_run_line(json.loads(line), name)
            else:
                _add_line(record, json.loads(line))
        except _UnsupportedVersionError:
            raise
        except _BAD_LINE_ERRORS as error:
            if record is None and f'"{writing.FORMAT}"' not in line:
                break
            # Killing a run can cut off only the last line, and a line that is cut off is not JSON.
            is_last = not any(map(str.strip, lines[number:]))
            if record is None or not is_last or _is_json(line):
                damage = _describe_damage(error)
                raise InputError(f"{name}, line {number}: it is damaged: {damage}") from None
    if record is None:
        reason = "" if text.strip() else ", because it is empty"
        raise InputError(
            f"{name}: it is not a run record{reason}; make one with --quarantine-record=DIR"
        )
    return record


def _describe_damage(error: Exception) -> str:
    """Say what is wrong with a line, given the error that parsing the line raised."""
    if isinstance(error, json.JSONDecodeError):
        return "it is not one JSON object"
    if isinstance(error, KeyError):
        return f"the key {error} is missing"
    if isinstance(error, ValueError):
        return str(error)
    return "a value has the wrong type or size"


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _add_passes(record: Record, tests: list[str], workers: list[str]) -> None:
    """Fill in `record.plain_passes` from two parallel lists: the tests, and the worker of each."""
    if not tests:
        return
    # The history only tells workers apart by their tags. If all have the same tags, as they usually
    # do, we put every pass under the first worker and save a loop over the tests.
    has_only_controller = len(record.workers) == 1
    if has_only_controller or len({record.worker(name).tags for name in set(workers)}) == 1:
        record.plain_passes[workers[0]] = tests
    else:
        for test, worker in zip(tests, workers, strict=True):
            record.plain_passes.setdefault(worker, []).append(test)


def _parse_run_line(line: Any, name: str) -> Record:
    """Return a record that has the fields of its first line, and no tests yet."""
    if line["format"] != writing.FORMAT:
        raise ValueError("its format is not that of a run record")
    if str(line["version"]) != str(writing.VERSION):
        raise _UnsupportedVersionError(
            f"{name}: its format version is {line['version']!r}, and this release reads only "
            f"{writing.VERSION}; upgrade pytest-quarantine"
        )
    return Record(
        str(line["id"]),
        parse_time(line["started"]),
        Provenance(*(_optional_string(line.get(key)) for key in Provenance._fields)),
        {None: _parse_worker(line, default_packages={})},
        list_digest=str(line.get("list_digest") or ""),
        reruns=int(line.get("reruns") or 0),
        rootdir=parse_rootdir(line["rootdir"]) if line.get("rootdir") else None,
        folder=str(line.get("folder") or "."),
        options=tuple(map(str, line.get("options") or ())),
        variables=_string_mapping(line.get("variables") or {}),
    )


def _add_line(record: Record, line: Any) -> None:
    """Add a line other than the first to a record. A line of an unknown kind is ignored."""
    kind = line["kind"]
    if kind == "test":
        record.entries.append(_parse_test(line, record))
    elif kind == "worker":
        record.workers[str(line["worker"])] = _parse_worker(line, record.workers[None].packages)
        record.files = record.files or tuple(map(str, line.get("files", ())))
    elif kind == "end":
        record.is_complete = True
        # No system's exit codes have more than 32 bits.
        record.exit_code = None if line.get("exit") is None else int(line["exit"]) % 2**32
        record.stopped = str(line.get("stopped") or "")
    elif kind == "run":
        # Reading on would mix the results of two commits.
        raise ValueError("a second run starts here; keep each record in a file of its own")
    elif "verdict" in line:
        # This is a test's result, which we must not drop silently.
        raise ValueError(f"a test's result has the unknown kind {kind!r}")


def _parse_worker(line: Any, default_packages: Mapping[str, str]) -> RecordedWorker:
    return RecordedWorker(
        frozenset(map(conditions.parse_tag, line["tags"])),
        _string_mapping(line.get("packages") or default_packages),
        _optional_string(line.get("hash_seed")),
        LocalSettings(
            str(line.get("zone") or ""),
            str(line.get("locale") or ""),
            str(line.get("encoding") or ""),
            int(line.get("width") or 0),
        ),
    )


def _parse_test(line: Any, record: Record) -> RecordedTest:
    worker = str(line["worker"])
    return RecordedTest(
        str(line["test"]),
        Verdict(line["verdict"]),
        tuple(map(_parse_attempt, line["attempts"])),
        record.worker(worker).tags,
        tuple(map(_parse_rule, line.get("rules", ()))),
        Mode(line.get("mode", "retry")),
        str(line.get("repro", "")),
        worker,
        str(line.get("rule_id", "")),
        int(line["position"]) if "position" in line else None,
    )


def _parse_rule(fields: Any) -> AppliedRule:
    return AppliedRule(
        str(fields["test"]),
        str(fields.get("action")),
        str(fields["source"]),
        fields.get("managed") is True,
        bool(fields.get("rerun_delay")),
    )


def _parse_attempt(fields: Any) -> Attempt:
    return Attempt(
        Outcome(fields["outcome"]),
        parse_seconds(fields["duration"]),
        tuple(map(parse_failure, fields.get("failures", ()))),
        fresh=bool(fields.get("fresh")),
        started=parse_exact_time(fields["started"]) if fields.get("started") else 0.0,
    )


def _optional_string(value: Any) -> str | None:
    return None if value is None else str(value)


def _string_mapping(table: Any) -> dict[str, str]:
    return {str(name): str(value) for name, value in table.items()}
