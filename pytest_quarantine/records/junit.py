"""Read a JUnit XML file into a `Record`, so that the history can use runs that left no record.

JUnit has no standard way to show a retry. We read the forms that pytest, its retry plugins, Maven
Surefire and cargo-nextest write. `records.inputs` calls `parse` for each XML file that it finds.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import parse_time
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.records import reading, writing
from pytest_quarantine.records.junit_doctests import doctest_error
from pytest_quarantine.records.junit_ids import JUnitIdResolver
from pytest_quarantine.records.junit_rootdirs import RootdirFinder
from pytest_quarantine.records.reading import (
    AppliedRule,
    Record,
    RecordedTest,
    RecordedWorker,
    Tags,
)
from pytest_quarantine.records.rootdirs import parse_rootdir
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
    # This is the rootdir's path in the repository. It is used only for a file that names none.
    rootdir: str | None = None


class Checkout:
    """The files around `folder`, from which we recover a JUnit file's rootdir and test ids.

    `known_tests` returns the test ids that the history has.
    """

    def __init__(self, folder: Path, known_tests: Callable[[], Iterable[str]]) -> None:
        self.rootdirs = RootdirFinder(folder)
        self.ids_in: Callable[[str | None], JUnitIdResolver] = functools.cache(
            lambda rootdir: JUnitIdResolver(self.rootdirs.folder_of(rootdir), known_tests)
        )


def parse(
    data: bytes, name: str, origin: JUnitOrigin, checkout: Checkout, modified: float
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
    run_id = _suite_property(root, writing.JUNIT_PROPERTY) or run_id
    rootdir = _rootdir(root, name, origin, checkout)
    return Record(
        run_id,
        started or modified,
        Provenance(commit=origin.commit, branch=origin.branch),
        {None: RecordedWorker(origin.tags, {})},
        list(_read_tests(root, origin.tags, checkout.ids_in(rootdir))),
        rootdir=rootdir,
        is_complete=True,
        stopped=_why_stopped(root),
        is_junit=True,
    )


def _why_stopped(root: Element) -> str:
    """Return a reason if the file shows that pytest was stopped in the middle of a test."""
    if any(set(case.attrib) == {"time"} for case in root.iter("testcase")):
        return "its JUnit file has a test that did not finish"
    return ""


def _suite_property(root: Element, name: str) -> str | None:
    element = root.find(f"testsuite/properties/property[@name='{name}']")
    return None if element is None else element.get("value")


def _rootdir(root: Element, name: str, origin: JUnitOrigin, checkout: Checkout) -> str | None:
    """Return the rootdir that the file names, or that the user gave, or that has its test files."""
    if written := _suite_property(root, writing.JUNIT_ROOTDIR_PROPERTY):
        try:
            return parse_rootdir(written)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if origin.rootdir or root.tag != "testsuites":
        return origin.rootdir
    classnames = {case.get("classname") or case.get("name", "") for case in root.iter("testcase")}
    return checkout.rootdirs.find(classnames, name)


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
    """Yield one result for each test id."""
    # pytest always writes an outer `testsuites` element, and Surefire never does.
    may_be_pytest = root.tag == "testsuites"
    executions: dict[str, list[_Execution]] = defaultdict(list)
    # If the root has testcases of its own, we treat every element as a possible suite.
    suites = root.iter("testsuite") if root.find("testcase") is None else root.iter()
    for suite in suites:
        cases_by_test: dict[str, list[Element]] = defaultdict(list)
        for case in suite.iterfind("testcase"):
            if name := case.get("name"):
                classname = case.get("classname", suite.get("name", ""))
                test = ids.resolve(classname, name, case.get("file", ""), may_be_pytest)
                cases_by_test[test].append(case)
        retried = _silently_retried(suite, cases_by_test) if may_be_pytest else set()
        for test, cases in cases_by_test.items():
            executions[test] += _read_executions(cases, test in retried)
    for test, its_executions in executions.items():
        # An id has several executions if tests share a name, or if one test ran on several workers.
        # A pass of one is no retry of another, so it must not make a failure look like a flake.
        failed = [each for each in its_executions if each.has_failed]
        counted = failed or its_executions
        attempts = tuple(attempt for execution in counted for attempt in execution.attempts)
        yield _recorded_test(test, attempts, counted[-1].last_case, tags)


class _Execution(NamedTuple):
    """The attempts of one test, from its first attempt to its verdict."""

    attempts: list[Attempt]
    last_case: Element

    @property
    def has_failed(self) -> bool:
        return self.attempts[-1].outcome is Outcome.FAILED


def _silently_retried(suite: Element, cases_by_test: Mapping[str, list[Element]]) -> set[str]:
    """Return the tests of a suite that pytest-rerunfailures has retried.

    That plugin writes each retried attempt as a testcase that looks like a pass. But an id is also
    repeated if two tests share it, or if a test is run twice on purpose.
    """
    counts = {
        test: len(cases) - sum(map(_is_teardown_of, cases[1:], cases))
        for test, cases in cases_by_test.items()
    }
    repeated = {test for test, count in counts.items() if count > 1}
    if not (repeated and re.fullmatch(r"[0-9]{1,18}", suite.get("tests", ""))):
        return set()
    declared = int(suite.attrib["tests"])
    # pytest makes the ids in a Python file unique. A plugin that collects other files may not.
    in_python = {test for test in repeated if file_of(test).endswith(".py")}
    # Retried attempts are left out of the suite's `tests` count, so a count that is too low shows
    # that there were retries.
    if (uncounted := sum(counts.values()) - declared) > 0:
        are_all_in_python = sum(counts[test] - 1 for test in in_python) >= uncounted
        return in_python if are_all_in_python else repeated
    # Subtests are counted and have no testcase, so they can make up the difference. We then ask
    # whether an option such as `--dist each` or `--keep-duplicates` explains the repetitions. Such
    # an option repeats all tests of the suite, or of a file, equally often.
    fewest = min(counts.values())
    if declared % fewest:
        return in_python
    counts_by_file = defaultdict(list)
    for test, count in counts.items():
        counts_by_file[file_of(test)].append(count)
    usual = {file: min(its) if len(its) > 1 else fewest for file, its in counts_by_file.items()}
    return {test for test in in_python if counts[test] > usual[file_of(test)]}


def _read_executions(cases: list[Element], has_retries: bool) -> list[_Execution]:
    """Return the executions that the testcases with one id show.

    Each testcase is an execution of its own, unless pytest-rerunfailures has retried the test.
    """
    executions: list[_Execution] = []
    for case, previous in zip(cases, [None, *cases], strict=False):
        attempts = _read_attempts(case)
        if previous is not None and _is_teardown_of(case, previous):
            earlier = executions.pop().attempts
            failures = earlier[-1].failures + attempts[-1].failures
            attempts = [*earlier[:-1], Attempt(Outcome.FAILED, earlier[-1].duration, failures)]
        elif executions and has_retries and _may_be_retried(executions[-1].attempts[-1]):
            *earlier, last = executions.pop().attempts
            attempts = [*earlier, Attempt(Outcome.FAILED, last.duration, last.failures), *attempts]
        executions.append(_Execution(attempts, case))
    return executions


def _may_be_retried(attempt: Attempt) -> bool:
    """Say whether pytest-rerunfailures could have written an attempt that it went on to retry.

    Such an attempt looks like a pass, unless it was one of its subtests that failed.
    """
    return attempt.outcome is Outcome.PASSED or "subtest" in attempt.traceback.lower()


def _is_teardown_of(case: Element, previous: Element) -> bool:
    """Say whether two testcases are one attempt, in which both the call and the teardown failed."""
    error = case.find("error")
    is_teardown = error is not None and error.get("message", "").startswith("failed on teardown")
    return is_teardown and case.find("failure") is None and previous.find("failure") is not None


def _read_attempts(case: Element) -> list[Attempt]:
    """Return the attempts that one testcase shows."""
    duration = _duration(case)
    attempts = [
        Attempt(Outcome.FAILED, _duration(child) or duration, (_read_failure(child),))
        for child in case
        if child.tag in _RETRY_ELEMENTS
    ]
    failures = tuple(_read_failure(child) for child in case if child.tag in _FAILURE_ELEMENTS)
    skipped = case.find("skipped")
    if skipped is not None and _MUTED_MESSAGE.match(skipped.get("message", "")):
        failures = (_read_failure(skipped),)
    if failures:
        return [*attempts, Attempt(Outcome.FAILED, duration, failures)]
    return [*attempts, Attempt(Outcome.PASSED if skipped is None else Outcome.SKIPPED, duration)]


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
    elif skipped is not None and skipped.get("type") == "pytest.xfail":
        verdict = Verdict.XFAILED
    else:
        verdict = Verdict.PASSED if Outcome.PASSED in outcomes else Verdict.SKIPPED
    if skip_message.startswith("quarantined: "):
        rules = (AppliedRule(test, "skip", ""),)
    repro_property = last_case.find("properties/property[@name='repro']")
    repro = "" if repro_property is None else repro_property.get("value", "")
    return RecordedTest(test, verdict, attempts, tags, rules, repro=repro)


def _duration(element: Element) -> float:
    """Return an element's `time` in seconds, or 0 if it has no valid one.

    Some tools follow the machine's locale, and write "0,25", "1,024.5" or "1.024,5". A comma is the
    decimal mark if it is the only comma and no dot follows it.
    """
    text = "".join(element.get("time", "").split())
    whole, comma, fraction = text.partition(",")
    if comma and fraction.isdigit():
        text = f"{whole.replace('.', '')}.{fraction}"
    try:
        return reading.parse_seconds(text.replace(",", ""))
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
    if doctest := doctest_error(traceback):
        message = doctest
    elif message.startswith("assert "):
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
