"""List what a page cannot show, so that it never looks green for lack of information.

A page is built from the runs that could be read. There may be a damaged record beside them, or a
later run in this checkout that went wrong and left no record. Each such gap needs a person.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pytest_quarantine.core.text import format_age, plural
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.runs import latest_run
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.project.advice import NextStep
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.run_problems import bad_ending
from pytest_quarantine.project.status import ProjectStatus, command_line
from pytest_quarantine.records import recent_runs
from pytest_quarantine.records.recent_runs import RecentRuns

RECORD_A_RUN = "python -m pytest --quarantine-reruns=2 --quarantine-record=records"
# If a platform has had no run for this many times `window_days`, we take it to be out of use.
_WINDOWS_UNTIL_RETIRED = 4


class Gap(NamedTuple):
    """Something that may have been red, and that the runs on the page do not show."""

    title: str
    detail: str
    step: NextStep


def unread_runs(message: str) -> Gap:
    step = NextStep("Download the records again, or make a new one:", RECORD_A_RUN)
    return Gap("Some runs could not be shown", message, step)


def in_checkout(project: Project, status: ProjectStatus, is_last_bad_run: bool) -> Iterator[Gap]:
    """Yield what the latest runs in this checkout had, and the page lacks."""
    recent = _recent_runs(project)
    if is_last_bad_run and recent.is_bad_run_partial:
        detail = "This run did not have them, so they may still fail."
        step = NextStep("Run the whole suite, and then make the report again:", "python -m pytest")
        yield Gap("An earlier run had other failed tests", detail, step)
    if is_last_bad_run:
        is_shown = recent.latest_run == recent.bad_run != "" and bool(status.history.runs)
    else:
        # The history keeps whole seconds. A run that is older than the page's newest is no news.
        is_shown = int(recent.latest_started) <= status.history.latest_start
    if recent.latest_started and not is_shown and (gap := _latest_run_gap(recent)):
        yield gap


def _latest_run_gap(recent: RecentRuns) -> Gap | None:
    title = f"The latest run in this checkout, of {steps.format_time(recent.latest_started)},"
    detail = f"That run is not on this page. {recent.latest_stopped}".strip()
    if recent.latest_exit is None:
        step = NextStep("Wait for it if it is still going on, or else run again:", RECORD_A_RUN)
        return Gap(f"{title} did not finish", detail, step)
    is_saved = recent.latest_run == recent.bad_run != ""
    if is_saved and (recent.latest_exit or recent.latest_stopped):
        step = NextStep("To see it:", command_line("report", "--last-run"))
        return Gap(f"{title} ended with exit code {recent.latest_exit}", detail, step)
    if ending := bad_ending(recent.latest_exit, recent.latest_stopped, has_failed_test=False):
        return Gap(f"{title} {ending.summary}", detail, NextStep(ending.advice, ending.command))
    return None


def notes_on_last_bad_run(project: Project, status: ProjectStatus) -> list[str]:
    """Say what later runs in this checkout have shown about the failures of the last bad run."""
    recent = _recent_runs(project)
    if not recent.bad_run or recent.latest_run == recent.bad_run:
        return []
    notes = []
    if recent.latest_exit == 0 and not recent.latest_stopped:
        notes.append(f"the latest run here, of {steps.format_time(recent.latest_started)}, passed")
    failed = {test for summary in status.breakages for test in summary.tests}
    muted = {test for test, own in status.history.failures.items() if any(x.muted for x in own)}
    if over := failed.difference(muted, recent.still_failing):
        notes.append(f"{plural(len(over), 'test')} on this page did not fail again in a later run")
    return notes


def doubts(status: ProjectStatus) -> list[str]:
    """Return the reasons that a page without any finding still cannot say that all is well."""
    history, found = status.history, []
    shown = [run for number, run in enumerate(history.runs) if status.recent_runs >> number & 1]
    if unknown := sum(run.exit_code is None for run in shown):
        found.append(
            f"pytest's exit code is not known for {plural(unknown, 'run')}, as with a JUnit file. "
            "Such a run may have been red without a failed test."
        )
    if status.is_stale:
        found.append(f"The newest run is {format_age(status.age)} old.")
    if status.stored.stale_seconds is not None:
        found.append("The history could not be fetched, so later runs may be missing.")
    if status.stored.has_lost_runs:
        found.append("The history has lost runs, which may have been red.")
    for reason, count in status.stored.red_runs_left_out.items():
        found.append(f"This page leaves out {plural(count, 'red or incomplete run')} {reason}.")
    if not status.is_stale:
        found += _silent_platforms(status)
    return found


def _silent_platforms(status: ProjectStatus) -> Iterator[str]:
    """Name each platform whose runs have stopped arriving, as when its job dies before pytest."""
    history = status.history
    window = history.policy.window_days * DAY
    for platform, runs in sorted(history.runs_by_platform.items()):
        age = status.now - history.runs[latest_run(runs)].started
        if runs & status.runs and window < age <= _WINDOWS_UNTIL_RETIRED * window:
            yield f"The newest run on {platform or 'an unknown platform'} is {format_age(age)} old."


def _recent_runs(project: Project) -> RecentRuns:
    return recent_runs.read(project.cache_folder) if project.cache_folder else RecentRuns()
