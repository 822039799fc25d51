"""Read a JUnit XML file into a `Record`, so that the history can use runs that left no record.

JUnit has no standard way to show a retry. We read the forms that pytest, its retry plugins, Maven
Surefire and cargo-nextest write. `records.inputs` calls `parse` for each XML file that it finds.
"""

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
from pytest_quarantine.records.junit_ids import JUnitIdResolver
from pytest_quarantine.records.reading import (
    AppliedRule,
    Record,
    RecordedTest,
    RecordedWorker,
    Tags,
)
from pytest_quarantine.system.environment import Provenance

_FAILURE_ELEMENTS = ("failure", "error")
# Each of these elements is one more failed attempt of its testcase. PyTorch writes `rerun`.
_RETRY_ELEMENTS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError", "rerun")
# pytest wraps the error of a fixture in this message.
_FIXTURE_MESSAGE = re.compile(r'failed on (setup|teardown) with "(.*)"', re.DOTALL)
# Our plugin writes a muted failure as a `skipped` element with this message.
_MUTED_MESSAGE = re.compile(r"muted \(.*?\): (.*)", re.DOTALL)
# Our plugin reports a crash in the first of these forms, and xdist in the second.
_CRASH_MESSAGE = re.compile(r"Crash: |worker '\w+' crashed")
# In pytest's tracebacks, the lines that show the exception start with an E.
_EXCEPTION_LINE = re.compile(r"^E {3,}(\S.*)", re.MULTILINE)
_TYPE_NAME = re.compile(r"[\w.$]+")
# This matches `json.decoder.` in `json.decoder.JSONDecodeError: Expecting value`.
_MODULE_PREFIX = re.compile(r"^[a-z_][\w.]*\.(?=[A-Z]\w*(:|$))")


class NotJUnitError(InputError):
    """The file is valid XML but not JUnit. A coverage report is the usual example."""


class JUnitOrigin(NamedTuple):
    """The commit, branch and platform of a run. JUnit files lack them, so the user gives them."""

    commit: str | None
    branch: str | None
    tags: Tags


def parse(
    data: bytes, name: str, origin: JUnitOrigin, ids: JUnitIdResolver, modified: float
) -> Record:
    """Parse the content of a JUnit file, or raise InputError. Messages call the file `name`.

    `modified` is the file's modification time. It becomes the run's start time if the XML has none.
    """
    root = _parse_xml(data, name)
    if root.tag not in ("testsuites", "testsuite"):
        raise NotJUnitError(f"{name}: it is XML, but not JUnit: its root is <{root.tag}>")
    started = _start_time(root)
    # The run's id is a hash of the file. Two runs can write the same bytes if the file has no
    # timestamp, so in that case the commit and the tags go into the hash too.
    salt = "" if started else repr((origin.commit, sorted(origin.tags)))
    run_id = hashlib.sha256(data + salt.encode(errors="replace")).hexdigest()
    # If the run also wrote a record, we use the record's id, so that the two files count once.
    record_property = root.find(f"testsuite/properties/property[@name='{writing.JUNIT_PROPERTY}']")
    if record_property is not None:
        run_id = record_property.get("value", run_id)
    return Record(
        run_id,
        started or modified,
        Provenance(commit=origin.commit, branch=origin.branch),
        {None: RecordedWorker(origin.tags, {})},
        list(_read_tests(root, origin.tags, ids)),
        is_complete=True,
        is_junit=True,
    )


def _parse_xml(data: bytes, name: str) -> Element:
    """Return the root element of an XML document, and refuse one that declares entities.

    Entities can make a small file expand to a huge one. ElementTree's own parser has no way to
    refuse them, so we connect expat to the tree builder ourselves.
    """

    def refuse_entity(*_: object) -> None:
        raise InputError(f"{name}, line {parser.CurrentLineNumber}: XML entities are not accepted")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(data.lstrip(b" \t\r\n"), True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{name}: it is not valid XML, or is cut short: {error}") from None
    return builder.close()


def _start_time(root: Element) -> float | None:
    """Return the first valid `timestamp` in the file, or None if it is missing or before 1970."""
    for element in (root, *root.iter("testsuite")):
        try:
            started = parse_time(element.get("timestamp", ""))
        except (ValueError, OverflowError):
            continue
        return started if started > 0 else None
    return None


def _read_tests(root: Element, tags: Tags, ids: JUnitIdResolver) -> Iterator[RecordedTest]:
    """Yield one result for each test id, merging the testcases that have the same id."""
    # pytest always writes an outer `testsuites` element, and Surefire never does.
    may_be_pytest = root.tag == "testsuites"
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    last_case: dict[str, Element] = {}
    # If the root has testcases of its own, we treat every element as a possible suite.
    suites = root.iter("testsuite") if root.find("testcase") is None else root.iter()
    for suite in suites:
        cases = suite.findall("testcase")
        cases_by_test: dict[str, list[Element]] = defaultdict(list)
        for case in cases:
            if name := case.get("name"):
                classname = case.get("classname", suite.get("name", ""))
                test = ids.resolve(classname, name, case.get("file", ""), may_be_pytest)
                cases_by_test[test].append(case)
        # pytest-rerunfailures writes each retried attempt as a testcase that looks like a pass. It
        # leaves those out of the suite's `tests` count, which is how we notice them.
        hides_attempts = may_be_pytest and suite.get("tests") != str(len(cases))
        for test, its_cases in cases_by_test.items():
            attempts[test] += _read_attempts(its_cases, hides_attempts)
            last_case[test] = its_cases[-1]
    for test, its_attempts in attempts.items():
        yield _recorded_test(test, tuple(its_attempts), last_case[test], tags)


def _read_attempts(cases: list[Element], hides_attempts: bool) -> list[Attempt]:
    """Return the attempts that one test's testcases show.

    With `hides_attempts`, a testcase that looks like a pass is a failure unless it is the last.
    """
    attempts: list[Attempt] = []
    for case in cases:
        duration = _duration(case)
        failures = tuple(_read_failure(child) for child in case if child.tag in _FAILURE_ELEMENTS)
        skipped = case.find("skipped")
        if skipped is not None and _MUTED_MESSAGE.match(skipped.get("message", "")):
            failures = (_read_failure(skipped),)
        attempts += (
            Attempt(Outcome.FAILED, _duration(child) or duration, (_read_failure(child),))
            for child in case
            if child.tag in _RETRY_ELEMENTS
        )
        if failures and failures[0].phase == "teardown" and attempts and attempts[-1].failures:
            # If the call and the teardown of one attempt both fail, pytest writes two testcases.
            call = attempts.pop()
            attempts.append(Attempt(Outcome.FAILED, call.duration, call.failures + failures))
        elif failures:
            attempts.append(Attempt(Outcome.FAILED, duration, failures))
        elif skipped is not None:
            attempts.append(Attempt(Outcome.SKIPPED, duration))
        elif hides_attempts and case is not cases[-1]:
            attempts.append(Attempt(Outcome.FAILED, duration))
        else:
            attempts.append(Attempt(Outcome.PASSED, duration))
    return attempts


def _recorded_test(
    test: str, attempts: tuple[Attempt, ...], last_case: Element, tags: Tags
) -> RecordedTest:
    """Work out a test's verdict from its attempts, and its rule from our plugin's skip message."""
    outcomes = {attempt.outcome for attempt in attempts}
    skipped = last_case.find("skipped")
    skip_message = "" if skipped is None else skipped.get("message", "")
    rules: tuple[AppliedRule, ...] = ()
    if _MUTED_MESSAGE.match(skip_message):
        verdict, rules = Verdict.MUTED, (AppliedRule(test, "mute", ""),)
    elif Outcome.FAILED in outcomes:
        verdict = Verdict.FLAKY if attempts[-1].outcome is Outcome.PASSED else Verdict.FAILED
    else:
        verdict = Verdict.PASSED if Outcome.PASSED in outcomes else Verdict.SKIPPED
    if skip_message.startswith("quarantined: "):
        rules = (AppliedRule(test, "skip", ""),)
    repro_property = last_case.find("properties/property[@name='repro']")
    repro = "" if repro_property is None else repro_property.get("value", "")
    return RecordedTest(test, verdict, attempts, tags, rules, repro=repro)


def _duration(element: Element) -> float:
    """Return an element's `time` in seconds, or 0 if it has no valid one."""
    try:
        # A long time may be written with a comma for thousands, as in "1,024.5".
        return reading.parse_seconds(element.get("time", "").replace(",", ""))
    except ValueError:
        return 0.0


def _read_failure(element: Element) -> Failure:
    """Build a `Failure` from an element such as `failure`, `error` or `flakyFailure`.

    The error gets the form `Type: message` that it has in a live run. A rule that is made from the
    error will then match the same failure when the test runs again.
    """
    traceback = (element.findtext("stackTrace") or element.text or "").strip()
    phase, message = _phase_and_message(element.get("message", "").strip(), traceback)
    type_name = element.get("type", "")
    # The `type` of a `skipped` element, such as `pytest.skip`, is not the test's exception.
    names_exception = element.tag != "skipped" and _TYPE_NAME.fullmatch(type_name)
    if message.startswith("assert "):
        message = f"AssertionError: {message}"
    elif message and names_exception and type_name not in message:
        message = f"{type_name}: {message}"
    # pytest writes the exception's type with its module, but rules match the type without it.
    error = _MODULE_PREFIX.sub("", message or traceback.partition("\n")[0])
    return Failure(phase, error or type_name, traceback, _failure_kind(error))


def _phase_and_message(message: str, traceback: str) -> tuple[str, str]:
    """Return the phase that failed, and the message without the words that pytest or we added."""
    if in_fixture := _FIXTURE_MESSAGE.fullmatch(message):
        phase, error = in_fixture.groups()
        return phase, error
    if muted := _MUTED_MESSAGE.match(message):
        return "call", muted[1]
    if message == "collection failure":
        exception_lines = _EXCEPTION_LINE.findall(traceback)
        return "collect", exception_lines[-1] if exception_lines else message
    return "call", message


def _failure_kind(error: str) -> FailureKind:
    if error.startswith("[XPASS(strict)]") or error.lower().startswith("unexpected success"):
        return FailureKind.PASSED_UNEXPECTEDLY
    return FailureKind.CRASH if _CRASH_MESSAGE.match(error) else FailureKind.ORDINARY
