"""Pick from the history the two runs between which a test began to fail."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.policy import findings, runs
from pytest_quarantine.policy.runs import History, Run

_ADVICE = "name the start with --good or --package"
# A test that has failed so many runs in a row is broken now, even if it used to flake.
_STEADY_RUNS = 5
# Before its first recorded failure, a flaky test may have passed by luck. So we go back as many
# runs as would have had this many failures, at the rate that the test has had since.
_MISSED_FAILURES = 5


class RecordedBreak(NamedTuple):
    """A run from before a test's latest error began, and the first run that had the error."""

    good: Run
    bad: Run
    # This is the pattern of the error, if it is known.
    pattern: str | None


def find_break(history: History, test: str) -> RecordedBreak:
    """Compare the runs of the job in which the test failed last. Raises InputError if we cannot."""
    # An import error is recorded for the test's file.
    failures = sorted(
        each for name in {test, file_of(test)} for each in history.failures.get(name, ())
    )
    if not failures:
        raise InputError(f"no run of trunk in the history has a failure of {test}; {_ADVICE}")
    latest = history.runs[failures[-1].run]
    job = history.runs_by_job[latest.job_key]
    groups = findings.error_groups(history, runs.observations_in(failures, job))
    alike = max(groups, key=lambda group: group.failures[-1].run).failures
    failed = {failure.run for failure in alike}
    passed = history.runs_with_result(test) & ~runs.run_set([each.run for each in failures])

    numbers = sorted({*runs.newest_first(passed & job), *failed})
    series = [list(each) for is_bad, each in groupby(numbers, failed.__contains__) if is_bad]
    has_flaked = len(series) > 2 or any(failure.passed for failure in alike)
    last_series = [each for each in alike if each.run >= series[-1][0] and not each.passed]
    if has_flaked and len(last_series) < _STEADY_RUNS:
        since = sum(number >= alike[0].run for number in numbers)
        runs_back = _MISSED_FAILURES * since // len(alike)
    else:
        alike, runs_back = tuple(last_series), 1

    earlier = runs.runs_before(passed, alike[0].run)
    # A job gets other tags when it moves to a new Python.
    platform = history.runs_by_platform[runs.platform_of(latest.tags)]
    good = runs.earliest_run(runs.newest_runs(earlier & job or earlier & platform, runs_back))
    if good < 0:
        raise InputError(f"the history has no pass of {test} from before it failed; {_ADVICE}")
    pattern = findings.error_groups(history, alike)[0].pattern
    return RecordedBreak(history.runs[good], history.runs[alike[0].run], pattern)
