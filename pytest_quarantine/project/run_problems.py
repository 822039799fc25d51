"""Find the runs that were red or incomplete in a way that their tests' results do not show.

A run that was interrupted, was killed or collected nothing may have no failed test at all. A list
of failed tests would then make it look green, so `status` and `report` show such runs too.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from pytest_quarantine.policy.runs import History, Run, newest_first, platform_of

_RUN_AGAIN = "python -m pytest"
_COLLECT = "python -m pytest --collect-only -q"


class BadEnding(NamedTuple):
    """One way in which a run can go wrong as a whole, and what to do about it."""

    # This follows "1 run" or "3 runs", as in "3 runs collected no test".
    summary: str
    advice: str
    command: str


class RunProblem(NamedTuple):
    """The runs on one platform that had the same bad ending."""

    ending: BadEnding
    platform: str
    run_count: int
    last_run: Run


_UNFINISHED = BadEnding(
    "did not finish",
    "Some tests have no result. Look at the end of the log for a crash or a time limit. This "
    "command names a test that kills pytest:",
    f"{_RUN_AGAIN} --quarantine-survive-crashes",
)
_NO_RESULTS = BadEnding("had no test", "See why no test is collected:", _COLLECT)
_ENDINGS_BY_EXIT_CODE = {
    1: BadEnding(
        "ended with exit code 1, although no test here failed",
        "The end of the log gives the reason, such as `max_muted`, `fail_on_flaky` or a limit on "
        "coverage. To see it again:",
        _RUN_AGAIN,
    ),
    3: BadEnding(
        "ended with an internal error (exit code 3)",
        "Look for INTERNALERROR in the log. To see it again:",
        _RUN_AGAIN,
    ),
    4: BadEnding(
        "ended with a usage error (exit code 4)",
        "Correct the job's paths and options, or the conftest that the log names. To check them:",
        _COLLECT,
    ),
    5: _NO_RESULTS._replace(summary="collected no test (exit code 5)"),
}


def bad_ending(exit_code: int | None, stopped: str, has_failed_test: bool) -> BadEnding | None:
    """Return what went wrong with a run, or None if its tests' results tell all.

    `exit_code` and `stopped` are as in a `Run`.
    """
    if exit_code is None:
        return _UNFINISHED if stopped else None
    if stopped:
        return BadEnding(
            f"stopped early, with exit code {exit_code}",
            "The remaining tests did not run, and may fail. Mend what stopped the run, and then "
            "run them all:",
            f"{_RUN_AGAIN} --maxfail=0",
        )
    if exit_code == 0 or (exit_code == 1 and has_failed_test):
        return None
    return _ENDINGS_BY_EXIT_CODE.get(exit_code) or BadEnding(
        f"ended with exit code {exit_code}",
        "Some tests may not have run. The end of the log gives the reason. To see it again:",
        _RUN_AGAIN,
    )


def find_run_problems(history: History, runs: int) -> list[RunProblem]:
    """Return the problems of the set `runs`. The one that occurred last comes first."""
    with_results, with_failed_test = set(), set()
    for results in (*history.failures.values(), *history.repeats.values()):
        for result in results:
            with_results.add(result.run)
            if result.fails_run:
                # All the runs of a record share its exit code, so a failure in one explains it.
                with_failed_test.add(history.runs[result.run].record)
    groups: dict[tuple[BadEnding, str], list[Run]] = defaultdict(list)
    for number in newest_first(runs):
        run = history.runs[number]
        ending = bad_ending(run.exit_code, run.stopped, run.record in with_failed_test)
        if not ending and run.exit_code is None and not (run.test_count or number in with_results):
            ending = _NO_RESULTS._replace(summary="had no test that passed or failed")
        if ending:
            groups[ending, platform_of(run.tags)].append(run)
    return [
        RunProblem(ending, platform, len(alike), alike[0])
        for (ending, platform), alike in groups.items()
    ]
