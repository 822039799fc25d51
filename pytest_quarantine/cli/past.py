"""Open the history for a command, and say how far it can be relied on."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import format_age, plural
from pytest_quarantine.history import database
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.settings import DAY, Policy
from pytest_quarantine.sources import loading
from pytest_quarantine.system import environment, files

DEFAULT = ".quarantine/history.db"
VARIABLE = "PYTEST_QUARANTINE_HISTORY"


def offer_history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--history",
        metavar="PATH|URL",
        help=f"a SQLite file or a postgresql:// URL (default: ${VARIABLE}, or {DEFAULT})",
    )


def location(given: argparse.Namespace) -> str:
    where: str = given.history if given.history is not None else os.environ.get(VARIABLE, DEFAULT)
    # Most likely a secret that a fork's job does not get.
    if not where.strip():
        raise InputError(f"--history or {VARIABLE} is empty")
    return where.strip()


def policy_of(rootdir: Path, own: Policy | None = None) -> Policy:
    policy = own or loading.policy_in(files.find_default_list(rootdir)) or Policy()
    here = policy.repository or environment.repository_url(os.environ, rootdir) or ""
    return policy._replace(repository=here)


@contextlib.contextmanager
def opened(
    where: str, policy: Policy, now: float, may_be_new: bool = False
) -> Iterator[StoredHistory]:
    with contextlib.ExitStack() as stack:
        try:
            connection = stack.enter_context(database.connect(where))
        except database.MissingError as error:
            if not may_be_new:
                raise InputError(f"{error}; load run records with `ingest` first") from None
            connection = stack.enter_context(database.connect(database.IN_MEMORY, creates=True))
        yield StoredHistory(connection, policy, now)


def warnings(loaded: StoredHistory, now: float) -> Iterator[str]:
    history = loaded.history
    if not history.runs:
        policy = history.policy
        others = "".join(f"; {plural(n, 'run')} {why}" for why, n in loaded.left_out.items())
        hint = ". [policy] has `branches` and `repository`" * bool(others)
        yield f"the history has no run of trunk ({' or '.join(policy.branches)}){others}{hint}"
        return
    if now - history.latest > history.policy.window_days * DAY:
        old = format_age(now - history.latest)
        yield f"the newest run of trunk is {old} old; are records still being loaded?"
    if not any(run.had_retries for run in history.runs):
        yield (
            "no run had retries, as far as its record shows, so a flake is seen only if its "
            "commit is run again; use --quarantine-reruns=2"
        )


def about_runs(loaded: StoredHistory) -> str:
    history = loaded.history
    line = f"{plural(len(history.runs), 'run')} of trunk"
    if history.runs:
        line += f", {steps.format_days(history.runs[0].started, history.latest)}"
    outages = history.outages.bit_count()
    parts = [f"{plural(n, 'run')} {why}" for why, n in loaded.left_out.items()]
    parts += [plural(outages, "outage")] * bool(outages)
    return line + (f" (not counted: {', '.join(parts)})" if parts else "")
