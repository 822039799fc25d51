"""Read JUnit XML, as pytest, its retry plugins, Surefire and nextest write it."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import parse_time
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.records import reading, writing
from pytest_quarantine.records.junit_ids import Ids
from pytest_quarantine.records.reading import Applied, Record, RecordedTest, Tags, Worker
from pytest_quarantine.system.environment import Provenance

_FAILED = ("failure", "error")
# The last is PyTorch's.
_RETRIED = ("flakyFailure", "flakyError", "rerunFailure", "rerunError", "rerun")
_IN_FIXTURE = re.compile(r'failed on (setup|teardown) with "(.*)"', re.DOTALL)
_MUTED = re.compile(r"muted \(.*?\): (.*)", re.DOTALL)
_CRASHED = re.compile(r"Crash: |worker '\w+' crashed")


class ForeignError(InputError):
    """It is XML, but about something else."""


class JUnitOrigin(NamedTuple):
    """What a JUnit file does not say."""

    commit: str | None
    branch: str | None
    tags: Tags


def parse(data: bytes, name: str, told: JUnitOrigin, ids: Ids, modified: float) -> Record:
    root = _tree(data, name)
    if root.tag not in ("testsuites", "testsuite"):
        raise ForeignError(f"{name}: it is XML, but not JUnit: its root is <{root.tag}>")
    started = _started(root)
    # Without a time, two runs may well leave the same bytes.
    salt = "" if started else repr((told.commit, sorted(told.tags)))
    own = root.find(f"testsuite/properties/property[@name='{writing.JUNIT_PROPERTY}']")
    digest = hashlib.sha256(data + salt.encode(errors="replace")).hexdigest()
    return Record(
        digest if own is None else own.get("value", digest),
        started or modified,
        Provenance(commit=told.commit, branch=told.branch),
        {None: Worker(told.tags, {})},
        list(_entries(root, told.tags, ids)),
        is_whole=True,
        is_junit=True,
    )


def _tree(data: bytes, name: str) -> Element:
    def refuse(*_: object) -> None:
        raise InputError(f"{name}, line {parser.CurrentLineNumber}: XML entities are not accepted")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(data.lstrip(b" \t\r\n"), True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{name}: it is not valid XML, or is cut short: {error}") from None
    return builder.close()


def _started(root: Element) -> float | None:
    for element in (root, *root.iter("testsuite")):
        try:
            return max(parse_time(element.get("timestamp", "")), 0) or None
        except (ValueError, OverflowError):
            continue
    return None


def _entries(root: Element, tags: Tags, ids: Ids) -> Iterator[RecordedTest]:
    # pytest always writes the outer element, and Surefire never.
    may_be_pytest = root.tag == "testsuites"
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    last: dict[str, Element] = {}
    for suite in root.iter("testsuite") if root.find("testcase") is None else root.iter():
        cases = suite.findall("testcase")
        by_test: dict[str, list[Element]] = defaultdict(list)
        for case in cases:
            if named := case.get("name"):
                holder = case.get("classname", suite.get("name", ""))
                by_test[ids.of(holder, named, case.get("file", ""), may_be_pytest)].append(case)
        # pytest-rerunfailures writes each failed attempt like a pass, and does not count it.
        hides_attempts = may_be_pytest and suite.get("tests") != str(len(cases))
        for test, same in by_test.items():
            attempts[test] += _attempts(same, hides_attempts)
            last[test] = same[-1]
    for test, made in attempts.items():
        yield _entry(test, tuple(made), last[test], tags)


def _attempts(cases: list[Element], hides_attempts: bool) -> list[Attempt]:
    made: list[Attempt] = []
    for case in cases:
        took = _time(case)
        failures = tuple(_failure(each) for each in case if each.tag in _FAILED)
        skipped = case.find("skipped")
        if skipped is not None and _MUTED.match(skipped.get("message", "")):
            failures = (_failure(skipped),)
        made += (
            Attempt(Outcome.FAILED, _time(each) or took, (_failure(each),))
            for each in case
            if each.tag in _RETRIED
        )
        if failures and failures[0].phase == "teardown" and made and made[-1].failures:
            # pytest gives a second testcase to a teardown that fails after a failed call.
            earlier = made.pop()
            made.append(Attempt(Outcome.FAILED, earlier.duration, earlier.failures + failures))
        elif failures:
            made.append(Attempt(Outcome.FAILED, took, failures))
        elif skipped is not None:
            made.append(Attempt(Outcome.SKIPPED, took))
        elif hides_attempts and case is not cases[-1]:
            made.append(Attempt(Outcome.FAILED, took))
        else:
            made.append(Attempt(Outcome.PASSED, took))
    return made


def _entry(test: str, attempts: tuple[Attempt, ...], last: Element, tags: Tags) -> RecordedTest:
    outcomes = {attempt.outcome for attempt in attempts}
    skipped = last.find("skipped")
    reason = "" if skipped is None else skipped.get("message", "")
    applied: tuple[Applied, ...] = ()
    if _MUTED.match(reason):
        verdict, applied = Verdict.MUTED, (Applied(test, "mute", ""),)
    elif Outcome.FAILED in outcomes:
        verdict = Verdict.FLAKY if attempts[-1].outcome is Outcome.PASSED else Verdict.FAILED
    else:
        verdict = Verdict.PASSED if Outcome.PASSED in outcomes else Verdict.SKIPPED
    if reason.startswith("quarantined: "):
        applied = (Applied(test, "skip", ""),)
    repro = last.find("properties/property[@name='repro']")
    command = "" if repro is None else repro.get("value", "")
    return RecordedTest(test, verdict, attempts, tags, applied, repro=command)


def _time(element: Element) -> float:
    try:
        return reading.seconds(element.get("time", "").replace(",", ""))
    except ValueError:
        return 0.0


def _failure(element: Element) -> Failure:
    trace = (element.findtext("stackTrace") or element.text or "").strip()
    message, phase = element.get("message", "").strip(), "call"
    raised = re.findall(r"^E {3,}(\S.*)", trace, re.MULTILINE)
    if wrapped := _IN_FIXTURE.fullmatch(message):
        phase, message = wrapped.groups()
    elif muted := _MUTED.match(message):
        message = muted[1]
    elif message == "collection failure":
        phase, message = "collect", raised[-1] if raised else message
    named = element.get("type", "")
    if message.startswith("assert "):
        message = f"AssertionError: {message}"
    elif re.fullmatch(r"[\w.$]+", named) and element.tag != "skipped" and named not in message:
        message = f"{named}: {message}" if message else ""
    # pytest writes the type with its module, and rules match it without.
    error = re.sub(r"^[a-z_][\w.]*\.(?=[A-Z]\w*(:|$))", "", message or trace.partition("\n")[0])
    kind = FailureKind.CRASH if _CRASHED.match(error) else FailureKind.ORDINARY
    if error.startswith("[XPASS(strict)]") or error.lower().startswith("unexpected success"):
        kind = FailureKind.PASSED_UNEXPECTEDLY
    return Failure(phase, error or named, trace, kind)
