"""Open the history for a command, and describe how far its runs can be relied on.

Every command that reads or writes the history opens it through this module, which hides whether it
is a database or a git remote.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import format_age, plural
from pytest_quarantine.history import database
from pytest_quarantine.history.git.local_copy import LocalCopy, open_copy
from pytest_quarantine.history.loading import OF_OTHER_PACKAGES, OF_UNKNOWN_PACKAGE, StoredHistory
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.settings import DAY, Policy, repository_name
from pytest_quarantine.records.rootdirs import path_in_repository
from pytest_quarantine.system import environment


@contextlib.contextmanager
def open_history(
    location: HistoryLocation,
    rootdir: Path,
    policy: Policy,
    now: float,
    missing_ok: bool = False,
    stale_ok: bool = True,
) -> Iterator[StoredHistory]:
    """Load the runs of trunk, and keep the database open so that their errors can be read.

    `rootdir` is the rootdir of the command, which decides which packages of a monorepo are read.

    A history that does not exist raises InputError. With `missing_ok`, it is treated as an empty
    history instead, and is not created.

    If a git remote cannot be reached, this machine's last copy is read, and the result has
    `fetch_warnings` that the caller must show. Without `stale_ok`, that is an InputError instead.
    A remote that has lost runs is treated in the same way.
    """
    with contextlib.ExitStack() as stack:
        copy = stack.enter_context(open_copy(location, now)) if location.is_in_git else None
        try:
            if copy:
                copy.prepare_to_read(stale_ok)
                connection = copy.database
                policy = _policy_in_fork(policy, copy, rootdir)
            else:
                connection = stack.enter_context(database.connect(location.where))
        except database.NoHistoryError as error:
            if not missing_ok:
                advice = "" if copy and copy.has_lost_runs else f"; {_advice_for_missing(location)}"
                raise InputError(f"{error}{advice}") from None
            connection = stack.enter_context(database.connect(database.IN_MEMORY, creates=True))
        stored = StoredHistory(connection, policy, now, rootdir=path_in_repository(rootdir))
        if copy:
            stored.fetch_warnings, stored.stale_seconds = copy.warnings, copy.stale_seconds
            stored.has_lost_runs = copy.has_lost_runs
        yield stored


@contextlib.contextmanager
def open_for_writing(
    location: HistoryLocation, now: float
) -> Iterator[tuple[database.Database, list[str]]]:
    """Yield a database to add runs to, and warnings. The history is created if it is missing.

    A history in git gets the runs when the block ends, and the list may then gain warnings.
    """
    if location.is_in_git:
        with open_copy(location, now) as copy, copy.draft() as draft:
            yield draft, copy.warnings
    else:
        with database.connect(location.where, creates=True) as connection:
            yield connection, []


def _policy_in_fork(policy: Policy, copy: LocalCopy, rootdir: Path) -> Policy:
    """Return the policy with the remote as its repository, if a fork reads its parent's history.

    Unless the user has named a repository, only the runs of `origin` count. In a clone of a fork,
    that would leave none of the runs in `git:upstream`.
    """
    own, remote = repository_name(policy.repository), repository_name(copy.remote_url)
    if own == remote or policy.repository != environment.repository_url(os.environ, rootdir):
        return policy
    rows = copy.database.execute("SELECT DISTINCT repository FROM quarantine_runs")
    recorded = {repository_name(url) for (url,) in rows}
    is_fork = remote in recorded and own not in recorded
    return policy._replace(repository=remote) if is_fork else policy


def _advice_for_missing(location: HistoryLocation) -> str:
    advice = "load run records with `ingest` first"
    if location.is_in_git:
        advice += ", or, in a fork, name the project's own remote, as in --history git:upstream"
    return advice


def describe_runs(stored: StoredHistory) -> str:
    """Return one line that says how many runs count, from which days, and how many do not."""
    history = stored.history
    line = f"{plural(len(history.runs), 'run')} of trunk"
    if history.runs:
        line += f", {steps.format_days(history.runs[0].started, history.latest_start)}"
    not_counted = _describe_left_out_runs(stored)
    if outage_count := history.outages.bit_count():
        not_counted.append(plural(outage_count, "outage"))
    if not_counted:
        line += f" (not counted: {', '.join(not_counted)})"
    if stored.stale_seconds is not None:
        line += f", from a copy that is {format_age(stored.stale_seconds)} old"
    return line


def history_warnings(stored: StoredHistory, now: float) -> list[str]:
    """Return warnings about the runs, such as that none is of trunk, is recent or had retries."""
    return [*stored.fetch_warnings, *_run_warnings(stored, now)]


def _run_warnings(stored: StoredHistory, now: float) -> list[str]:
    history = stored.history
    if not history.runs and OF_OTHER_PACKAGES in stored.left_out_runs:
        return [
            f"the history has no run of trunk for {stored.packages.own_rootdir}, but only for "
            f"{', '.join(stored.packages.rootdirs)}; run this command there or at the top of the "
            "repository"
        ]
    if not history.runs:
        warning = f"the history has no run of trunk ({' or '.join(history.policy.branches)})"
        if left_out := _describe_left_out_runs(stored):
            warning += f"; it has only {', '.join(left_out)}"
            warning += ". To count other runs, set `branches` or `repository` in [policy]"
        return [warning]
    warnings = []
    if count := stored.left_out_runs[OF_UNKNOWN_PACKAGE]:
        warnings.append(
            f"the package of {plural(count, 'run')} is not known; for such runs to count, load "
            "their files again with `ingest --rootdir`"
        )
    for reason, count in stored.red_runs_left_out.items():
        warnings.append(
            f"{plural(count, 'recent run')} {reason} ended red or incomplete; such a run is not "
            "counted, but may belong to trunk"
        )
    if now - history.latest_start > history.policy.window_days * DAY:
        age = format_age(now - history.latest_start)
        warnings.append(f"the newest run of trunk is {age} old; are records still being loaded?")
    if not any(run.had_retries for run in history.runs):
        warnings.append(
            "no run had retries, as far as its record shows, so a flake is seen only if its "
            "commit is run again; use --quarantine-reruns=2"
        )
    return warnings


def left_out_warnings(stored: StoredHistory) -> list[str]:
    """Return a warning for each kind of run that was left out, for runs that the user named."""
    return [f"not shown: {runs}" for runs in _describe_left_out_runs(stored)]


def _describe_left_out_runs(stored: StoredHistory) -> list[str]:
    """Return a phrase such as `3 runs of pull requests` for each kind of run that is not trunk."""
    return [f"{plural(count, 'run')} {reason}" for reason, count in stored.left_out_runs.items()]
