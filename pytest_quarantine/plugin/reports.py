"""Store our data on pytest's reports, and read an attempt back from them.

The process that runs a test knows things that the process that reports it does not, such as the
exception behind a failure. It stores these as notes: attributes on the report that hold plain data,
which xdist and our own child processes send along unchanged. This module also spells test ids and
paths in the way that rules and records do.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from os.path import exists
from re import findall
from sys import modules
from typing import Any

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import clip, encodable
from pytest_quarantine.system.files import relative

Report = pytest.TestReport | pytest.CollectReport

# These are the names of the notes.
# A failed report carries the failures behind it.
FAILURES = "quarantine_failures"
# A failed report carries the id by which a rule should name the test, if pytest's id will not do.
RULE_ID = "quarantine_rule_id"
# This is true if the test called `pytest.xfail()`. Unlike the xfail marker, that call stops the
# test before it has shown anything, so it cannot clear an earlier failure.
GAVE_UP = "quarantine_gave_up"
# The report that the terminal counts for a muted, flaky or preexisting test carries that word.
STATUS = "quarantine_status"
# If pytest itself ran a test that has rules, its setup report carries those rules.
RULES = "quarantine_rules"
# If we ran the test, its last report carries its `Result`.
RESULT = "quarantine_result"
# Each report of a test carries this if the baseline check may still change the test's verdict.
TO_BE_CHECKED = "quarantine_to_be_checked"
# The first report of a worker or child carries the tags and packages of that process.
WORKER = "quarantine_worker"
# A worker or child puts the faults that it has caught on the next report that it logs.
FAULTS = "quarantine_faults"

REPRO_TITLE = "repro"
_MAX_TRACEBACK_LENGTH = 30_000
# This is the year 3000 in seconds since 1970. Windows cannot format a much later time.
_LATEST_START = 32_503_680_000


def plain_id(nodeid: str, config: pytest.Config) -> str:
    """Return a node id without the `@group` that xdist's `--dist=loadgroup` may have added."""
    if "@" not in nodeid:
        return nodeid
    option = config.option
    if getattr(option, "loadgroup", False) or getattr(option, "dist", "") == "loadgroup":
        at = nodeid.find("@", max(nodeid.rfind("]"), nodeid.rfind("::"), 0))
        if at > 0 and _xdist_appends_groups():
            return nodeid[:at]
    return nodeid


def _xdist_appends_groups() -> bool:
    """Say whether xdist is older than 3.9. Since then, any `@` belongs to the test's own name."""
    version = getattr(modules.get("xdist"), "__version__", "")
    return [int(number) for number in findall(r"\d+", version)[:2]] < [3, 9]


def path_of(node: pytest.Item | pytest.Collector) -> str:
    """Return a node's path from the rootdir.

    The node's id will not do, because pytest leaves the path out for a file outside the rootdir.
    """
    return relative(node.path, node.config.rootpath)


def import_path(node: pytest.Item | pytest.Collector) -> str | None:
    """Return a path such as `shop/tests/test_a.py` for a file that `--pyargs shop` has found.

    Unlike the path from the rootdir to an installed package, this one is the same on every machine.
    The result is None for any other file, and for every file inside the rootdir.
    """
    config, path = node.config, node.path
    if not config.option.pyargs or path.is_relative_to(config.rootpath):
        return None
    for start in filter(node.session.isinitpath, (path, *path.parents)):
        for argument in config.args:
            module = tuple(argument.partition("::")[0].split("."))
            if (*start.parent.parts, start.stem)[-len(module) :] == module:
                return relative(path, start.parents[len(module) - 1])
    return None


def printed_paths(node: pytest.Item | pytest.Collector) -> list[str]:
    """Return the paths with which pytest starts this node's id, other than `path_of(node)`.

    Outside the rootdir, the path in an id starts at the argument that led pytest to the file, and
    it is empty if the argument was the file itself. A plugin may put any path there. The terminal
    then rewrites that path to start at the current folder.

    We leave out a path that leads from the rootdir to some other file, because a rule with that
    path is meant for the other file.
    """
    config = node.config
    root, start = config.rootpath, config.invocation_params.dir
    in_id = file_of(node.nodeid)
    in_terminal = in_id if start == root else relative(root / in_id, start)
    is_made_by_plugin = node.path.is_relative_to(root)
    return [
        path
        for path in {in_id, in_terminal} - {path_of(node)}
        if not in_id or (is_made_by_plugin and path == in_id) or not exists(root / path)  # noqa: PTH110
    ]


def rule_id(logged: Sequence[Report]) -> str:
    """Return the `RULE_ID` note of a test's reports, or "" if they have none."""
    return next(filter(None, (noted(report, RULE_ID) for report in logged)), "")


def note(report: Report, name: str, value: object) -> None:
    report.__dict__[name] = value


def noted(report: Report, name: str) -> Any:
    """Return the value of a note, or None if the report does not have it."""
    return report.__dict__.get(name)


def add_failure(report: Report, failure: Failure) -> None:
    """Note one more failure on a report, and show its repro command there."""
    note(report, FAILURES, [*(noted(report, FAILURES) or ()), failure.to_data()])
    add_repro(report, failure.repro)


def add_repro(report: Report, command: str) -> None:
    """Show a repro command below the report's traceback, unless it already has one."""
    if command and REPRO_TITLE not in [title for title, _ in report.sections]:
        report.sections.append((REPRO_TITLE, command))


def is_subtest(report: Report) -> bool:
    return hasattr(report.__dict__.get("context"), "kwargs")


def subtest_of(report: Report) -> str:
    """Return the label of a subtest's report, or "" for any other report."""
    if not is_subtest(report):
        return ""
    context = report.__dict__["context"]
    parts = [f"{key}={value}" for key, value in context.kwargs.items()]
    return encodable(", ".join([str(context.msg), *parts] if context.msg else parts)) or "subtest"


def is_failure(report: Report) -> bool:
    """Say whether pytest counts this report against the run."""
    return report.outcome == "failed" and not hasattr(report, "wasxfail")


def is_retried(report: pytest.TestReport) -> bool:
    """Say whether another retry plugin has marked this failure as one that it will retry."""
    return report.outcome not in ("passed", "failed", "skipped")


def as_logged(report: pytest.TestReport) -> pytest.TestReport:
    """Return a report that is safe to keep. pytest-retry changes its reports after logging them."""
    return copy(report) if is_retried(report) else report


def failures_of(report: Report, with_tracebacks: bool = True) -> list[Failure]:
    """Return the failures behind a failed report.

    Rendering a traceback is slow, so a caller that only needs the errors can go without them.
    """
    failures = [Failure.from_data(data) for data in noted(report, FAILURES) or ()]
    if failures and not (with_tracebacks or is_subtest(report)):
        return failures
    text = encodable(clip(_traceback_of(report), _MAX_TRACEBACK_LENGTH))
    first, *others = failures or [_failure_from_text(report, text)]
    subtest = first.subtest or subtest_of(report)
    return [first._replace(traceback=first.traceback or text, subtest=subtest), *others]


def duration_of(reports: Sequence[pytest.TestReport]) -> float:
    """Return the time that an attempt took. A subtest's time is already part of the call's."""
    seconds = 0.0
    for report in reports:
        if "context" not in report.__dict__ or not is_subtest(report):
            seconds += report.duration
    return seconds


def attempt_of(reports: Sequence[pytest.TestReport], with_tracebacks: bool = True) -> Attempt:
    """Read an attempt from all its reports: setup, subtests, call and teardown."""
    outcome = Outcome.PASSED
    failures: list[Failure] = []
    gave_up = []
    for report in reports:
        if report.outcome == "passed":
            continue
        if is_failure(report):
            if not (failures and _only_counts_subtests(report)):
                failures += failures_of(report, with_tracebacks)
            continue
        subtest = subtest_of(report)
        is_expected = hasattr(report, "wasxfail")
        if not is_expected or noted(report, GAVE_UP):
            gave_up.append(subtest)
        if is_expected:
            outcome = Outcome.XFAILED
        elif not subtest and outcome is Outcome.PASSED:
            outcome = Outcome.SKIPPED
    started = 0.0
    if failures:
        outcome = Outcome.FAILED
        started = start_of(reports[0])
    return Attempt(outcome, duration_of(reports), tuple(failures), tuple(gave_up), started=started)


def start_of(report: pytest.TestReport) -> float:
    """Return when a phase started, or 0 if a plugin or a mocked clock has left no usable time."""
    start = report.__dict__.get("start")
    return start if type(start) is float and 0 < start < _LATEST_START else 0.0


def standing_for(item: pytest.Item, attempt: Attempt) -> list[pytest.TestReport]:
    """Make reports for an attempt whose own reports were lost when its process died."""

    def report(when: Any, outcome: Any = "passed", longrepr: Any = None) -> pytest.TestReport:
        keywords: Any = dict.fromkeys(item.keywords, 1)
        return pytest.TestReport(item.nodeid, item.location, keywords, outcome, longrepr, when)

    if attempt.failures:
        call = report("call", "failed", attempt.traceback)
        note(call, FAILURES, [failure.to_data() for failure in attempt.failures])
    elif attempt.outcome is Outcome.PASSED:
        call = report("call")
    else:
        call = report("call", "skipped", (str(item.path), 1, "Skipped"))
        if attempt.outcome is Outcome.XFAILED:
            call.wasxfail = ""
    call.duration = attempt.duration
    setup = report("setup")
    setup.start = attempt.started
    return [setup, call, report("teardown")]


def _failure_from_text(report: Report, text: str) -> Failure:
    """Describe a failure that has no note, because another plugin made or failed the report."""
    crash = getattr(report.longrepr, "reprcrash", None)
    error = encodable(crash.message) if crash else text.strip().rpartition("\n")[2]
    # xdist and pytest-forked give the report of a dead process the phase "???".
    if report.when == "???":
        first_line = text.partition("\n")[0]
        error = first_line if first_line.startswith("Crash: ") else f"Crash: {error}"
        return Failure("call", error, kind=FailureKind.CRASH)
    kind = FailureKind.PASSED_UNEXPECTEDLY if text.startswith("[XPASS(") else FailureKind.ORDINARY
    return Failure(str(report.when), error or "failed", kind=kind)


def _traceback_of(report: Report) -> str:
    """Return a report's traceback as text, or "" if a test's mocks keep us from rendering it."""
    if isinstance(report.longrepr, str):
        return report.longrepr.strip()
    try:
        return report.longreprtext
    except (Exception, pytest.fail.Exception):
        return ""


def _only_counts_subtests(report: pytest.TestReport) -> bool:
    """Say whether pytest 9 failed this report only because some of the test's subtests failed."""
    return isinstance(report.longrepr, str) and report.longrepr.startswith("contains ")
