"""Which tests `diagnose` and `replay` are about, and in what setting they failed."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_quarantine.core import errors
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.experiments.context import ExperimentContext
from pytest_quarantine.project import loading
from pytest_quarantine.project.loading import Project
from pytest_quarantine.records.reading import Record, RecordedTest

_RUN_NOTHING = ("--co", "--collect-only", "--collectonly", "--setup-only", "--setup-plan")
_ABOUT_THE_ROOTDIR = ("-c", "--config-file", "--rootdir", "-o", "--override-ini")


def offer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("test", nargs="?", metavar="TEST", help="default: what failed last")
    parser.add_argument(
        "--record",
        metavar="PATH",
        help="a run record, or a folder of them (default: that of the last bad run here)",
    )


def look_around(given: argparse.Namespace) -> Project:
    """Learn the rootdir and the cache, and import nothing of the project's."""
    words: Sequence[str] = given.pytest_args
    if idle := [word for word in words if word in _RUN_NOTHING]:
        raise errors.UsageError(f"with {idle[0]}, pytest would not run the test")
    kept = []
    for before, word in zip(["", *words], words, strict=False):
        is_path = not word.startswith("-") and os.path.exists(word.partition("::")[0])  # noqa: PTH110
        if is_path or before in _ABOUT_THE_ROOTDIR or word.partition("=")[0] in _ABOUT_THE_ROOTDIR:
            kept.append(word)
    file = (given.test or "").partition("::")[0]
    if not kept and "[" not in file and os.path.isfile(file):  # noqa: PTH113 (never raises)
        kept.append(file)
    return loading.load_project(kept, [], imports=False, enabled=False)


def chosen_record(given: argparse.Namespace, here: Project) -> Record:
    """Of several, return the latest in which the test (any, if none is named) failed or flaked."""
    records = here.records(given.record)
    if len(records) == 1:
        return records[0]
    finder = _finder(here.from_rootdir(given.test)) if given.test else None

    def rank(record: Record) -> tuple[bool, bool, float]:
        own = (e for e in failures(record) if not finder or finder.select(Target.from_id(e.test)))
        verdicts = {entry.verdict for entry in own}
        return Verdict.FAILED in verdicts, bool(verdicts), record.started

    return max(records, key=rank)


def record_of(given: argparse.Namespace, here: Project) -> Record | None:
    if given.record or not given.test:
        return chosen_record(given, here)
    # With a test named, the last run is only a help.
    with contextlib.suppress(InputError):
        return chosen_record(given, here)
    return None


def failures(record: Record) -> list[RecordedTest]:
    """Return those that failed the run first."""
    found = [
        entry
        for entry in record.entries
        if "::" in entry.test and entry.verdict in (Verdict.FAILED, Verdict.FLAKY, Verdict.MUTED)
    ]
    return sorted(
        {entry.test: entry for entry in found}.values(),
        key=lambda entry: entry.verdict is not Verdict.FAILED,
    )


def settings(
    given: argparse.Namespace, here: Project, record: Record | None
) -> list[ExperimentContext]:
    if given.test:
        test = _resolved(given, here, record)
        entries = [*failures(record), *record.entries] if record else []
        entry = next((each for each in entries if each.test == test), None)
        if given.record and entry is None:
            raise InputError(f"{given.record}: that run did not have {test}")
        chosen = [(test, entry)]
    else:
        assert record is not None
        chosen = [(entry.test, entry) for entry in failures(record)]
        if not chosen:
            bad = [entry for entry in record.entries if entry.verdict.fails_run and entry.repro]
            hint = f", but {bad[0].test} did: {bad[0].repro}" if bad else "; name one"
            raise InputError(f"no single test failed in that run{hint}")
    found = []
    for test, entry in chosen:
        found.append(ExperimentContext(test, here.rootdir, Path.cwd(), given.pytest_args))
        if record and entry:
            found[-1].take(record, entry)
    return found


def _finder(asked: str) -> RuleIndex:
    loading.selector_of(asked)
    return RuleIndex([Rule(asked)])


def _resolved(given: argparse.Namespace, here: Project, record: Record | None) -> str:
    asked = here.from_rootdir(given.test)
    path = Target.from_id(asked).path
    is_id = "::" in asked and os.path.isfile(here.rootdir / path)  # noqa: PTH113 (never raises)
    if is_id and (record is None or any(entry.test == asked for entry in record.entries)):
        return asked
    finder = _finder(asked)
    failed = [entry.test for entry in failures(record)] if record else []
    tests = [test for test in failed if finder.select(Target.from_id(test))]
    if not tests and is_id:
        return asked
    if not tests:
        collected = loading.load_project(given.pytest_args, [], collect=True, enabled=False).tests
        tests = [each.target.id for each in collected if finder.select(each.target, each.aliases)]
    if not tests:
        raise InputError(f"no collected test is named {asked}")
    if len(tests) > 1:
        some = ", ".join(tests[:3]) + ", ..." * (len(tests) > 3)
        raise errors.UsageError(f"{asked} names {len(tests):,} tests; give one of {some}")
    return tests[0]


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Take a cancelled job for Ctrl-C, so that no process is left."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
