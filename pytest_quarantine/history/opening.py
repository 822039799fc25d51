"""Find and open the history for a command, and describe how far its runs can be relied on.

`status`, `sync` and `report` all read the history through this module. `ingest` uses it only to
find out where the history is.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import format_age, plural
from pytest_quarantine.history import database
from pytest_quarantine.history.loading import OF_OTHER_PACKAGES, OF_UNKNOWN_PACKAGE, StoredHistory
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.settings import DAY, Policy
from pytest_quarantine.records.rootdirs import path_in_repository

DEFAULT_LOCATION = ".quarantine/history.db"
LOCATION_VARIABLE = "PYTEST_QUARANTINE_HISTORY"


def resolve_location(history_option: str | None) -> str:
    """Return the path or URL of the history, from `--history`, the variable or the default."""
    location = history_option
    if location is None:
        location = os.environ.get(LOCATION_VARIABLE, DEFAULT_LOCATION)
    # An empty value is most likely a CI secret that the job of a fork does not get. Falling back on
    # the default would silently use the wrong history.
    if not location.strip():
        raise InputError(f"--history or {LOCATION_VARIABLE} is empty")
    return location.strip()


def is_found_without_option(location: str) -> bool:
    """Say whether a command would use this history if it were not given `--history`."""
    return location == os.environ.get(LOCATION_VARIABLE, DEFAULT_LOCATION).strip()


def has_history(history_option: str | None) -> bool:
    """Say whether the user has named a history, or a history exists in the default place."""
    is_named = history_option is not None or LOCATION_VARIABLE in os.environ
    return is_named or Path(DEFAULT_LOCATION).exists()


@contextlib.contextmanager
def open_history(
    location: str, rootdir: Path, policy: Policy, now: float, missing_ok: bool = False
) -> Iterator[StoredHistory]:
    """Load the runs of trunk, and keep the database open so that their errors can be read.

    `rootdir` is the rootdir of the command, which decides which packages of a monorepo are read.

    A history that does not exist raises InputError. With `missing_ok`, it is treated as an empty
    history instead, and no file is created.
    """
    with contextlib.ExitStack() as stack:
        try:
            connection = stack.enter_context(database.connect(location))
        except database.NoHistoryError as error:
            if not missing_ok:
                raise InputError(f"{error}; load run records with `ingest` first") from None
            connection = stack.enter_context(database.connect(database.IN_MEMORY, creates=True))
        yield StoredHistory(connection, policy, now, rootdir=path_in_repository(rootdir))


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
    return line


def history_warnings(stored: StoredHistory, now: float) -> list[str]:
    """Return warnings about the runs, such as that none is of trunk, is recent or had retries."""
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
