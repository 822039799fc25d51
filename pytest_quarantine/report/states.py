"""Choose the one word that the report's table gives as a test's state.

The state is chosen for each platform. Over all platforms, a test has the worst of those states, so
that passes on Linux never hide a failure on macOS.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_quarantine.policy import breakages
from pytest_quarantine.policy.runs import History, Observation, latest_run, observations_in
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.project import advice
from pytest_quarantine.project.single_test import RunsOfTest, SingleTestStatus
from pytest_quarantine.project.status import ProjectStatus

# The worst state comes first. These are the keys of `STATES` in page.js, except for the last. A
# test that skips itself on one platform and passes on another is healthy, so that one ranks lowest.
_WORST_FIRST = (
    *("regression", "broken", "failing", "preexisting", "flaky", "muted", "recovered"),
    *("skipped", "xfailed", "healthy", "skipped itself"),
)


def worst(states: Sequence[str]) -> str:
    """Return the worst of some results of `state_on_platform`, as page.js names it."""
    return min(states, key=_WORST_FIRST.index).removesuffix(" itself")


def state_on_platform(status: ProjectStatus, test: SingleTestStatus, runs: RunsOfTest) -> str:
    """Return a test's state. All three arguments must be limited to the same platform."""
    return min(_states(status, test, runs), key=_WORST_FIRST.index)


def _states(status: ProjectStatus, test: SingleTestStatus, runs: RunsOfTest) -> Iterator[str]:
    """Yield every state for which there is a reason."""
    history = status.history
    for summary in test.breakages:
        latest = breakages.latest_failure(history, summary.breakage.streaks[0])
        yield "regression" if summary.is_regression else _state_of_failure(latest, summary.state)
    if repeat := latest_failed_repeat(history, test.test, status.runs):
        yield "flaky" if repeat.passed else "failing"
    flakes = test.flaky.flakiness.flakes if test.flaky else ()
    if test.flaky and not advice.are_flakes_over(status, test.flaky, test.rules):
        yield "muted" if all(flake.muted for flake in flakes) else "flaky"
    if test.red:
        yield "recovered"
    for number in _latest_run_of_each_job(history, runs.all):
        failures = observations_in(history.failures.get(test.test, ()), 1 << number)
        if failures and not failures[0].passed and failures[0] not in flakes:
            # This failure may be too old to count as a streak, but nothing has shown it to be over.
            yield _state_of_failure(failures[0], "failing")
        yield _state_without_failure(runs, number)


def _state_without_failure(runs: RunsOfTest, number: int) -> str:
    """Return the state that a test's result in one run stands for, if it did not fail there."""
    if runs.skipped_by_rule >> number & 1:
        return "skipped"
    if runs.skipped_itself >> number & 1:
        return "skipped itself"
    return "xfailed" if runs.xfailed >> number & 1 else "healthy"


def _latest_run_of_each_job(history: History, runs: int) -> list[int]:
    """Return each job's latest run in a set, leaving out the jobs that ended long before it."""
    since = history.runs[latest_run(runs)].started - history.policy.window_days * DAY
    latest = (latest_run(runs & job_runs) for job_runs in history.runs_by_job.values())
    return [number for number in latest if number >= 0 and history.runs[number].started >= since]


def _state_of_failure(failure: Observation, otherwise: str) -> str:
    if failure.preexisting:
        return "preexisting"
    return "muted" if failure.muted else otherwise


def latest_failed_repeat(history: History, test: str, runs: int) -> Observation | None:
    """Return a test's latest result in a set of runs, if that is a probe or stress that failed."""
    repeats = observations_in(history.repeats.get(test, ()), runs)
    if not repeats:
        return None
    latest = repeats[-1]
    ordinary_runs_since = (history.runs_with_result(test) & runs) >> latest.run
    return latest if latest.failed and not ordinary_runs_since else None
