"""Write one HTML page that shows what green runs are hiding."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.cli import console, past
from pytest_quarantine.cli.breakages import commands_for
from pytest_quarantine.cli.commands import ingest
from pytest_quarantine.core import errors
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import has_expired
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.history import database
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import settings, steps
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.project import loading
from pytest_quarantine.project.owners import Owners
from pytest_quarantine.records import junit
from pytest_quarantine.report import page

EXAMPLE = "records/ -o report.html"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "records",
        nargs="*",
        metavar="RECORD",
        help="files, folders or zips (default: the history if there is one, else the last bad run)",
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the page")
    parser.add_argument("--last-run", action="store_true", help="even if there is a history")
    past.offer_history(parser)


def run(given: argparse.Namespace) -> int:
    if bool(given.records) + given.last_run + (given.history is not None) > 1:
        raise errors.UsageError("give only one of records, --last-run and --history")
    output = Path(given.output)
    if output.suffix.lower() in (".jsonl", ".db", ".toml", ".xml", ".zip", ".py"):
        raise errors.UsageError(f"-o names the page to write, and would replace {output}")
    here = loading.load_project(given.pytest_args, imports=False)
    here.show_faults()
    now, policy = time.time(), past.policy_of(here.rootdir)
    faults: list[str] = []
    with _runs(given, here, policy, now, faults) as (loaded, about, notes, cut_off):
        text = page.render(
            loaded,
            [r for r in here.rules if r.action != Action.XFAIL or has_expired(r, here.today)],
            name=settings.repository_name(policy.repository) or here.rootdir.name,
            about=about,
            notes=[*here.failures, *notes],
            gaps=[*faults, *cut_off],
            owner_of=Owners(here.rootdir).of,
            commands_for=functools.partial(commands_for, loaded.history),
            now=now,
        )
    console.save(output, text)
    for fault in faults:
        console.complain(fault)
    console.say(f"wrote {output}: {about[0].lower()}{about[1:]}")
    return int(bool(faults))


@contextlib.contextmanager
def _runs(
    given: argparse.Namespace, here: loading.Project, policy: Policy, now: float, faults: list[str]
) -> Iterator[tuple[StoredHistory, str, list[str], list[str]]]:
    """Yield the runs, words for what they are, notes, and warnings about runs that were cut off."""
    is_named = given.history is not None or past.VARIABLE in os.environ
    if not (given.records or given.last_run) and (is_named or Path(past.DEFAULT).exists()):
        with past.opened(past.location(given), policy, now) as loaded:
            yield loaded, past.about_runs(loaded), list(past.warnings(loaded, now)), []
        return
    paths = list(given.records)
    with contextlib.suppress(InputError):
        paths = paths or [str(here.record_path(None))]
    with database.connect(database.IN_MEMORY, creates=True) as connection:
        told = junit.JUnitOrigin(None, None, frozenset())
        # Nothing is kept, so no traceback is too old.
        outcome = ingest.load(connection, paths, told, now=0)
        if outcome.errors and not outcome.added:
            raise InputError("\n".join(outcome.errors))
        faults += outcome.errors
        # These are the runs that the user asked about, so none is set aside as an outage.
        loaded = StoredHistory(connection, policy._replace(outage_share=1), now, everything=True)
        runs = loaded.history.runs
        about = plural(len(runs), "run") if given.records or not runs else "The last bad run"
        if runs:
            about += f", {steps.format_days(runs[0].started, runs[-1].started)}"
        yield loaded, about, [], [each for each in outcome.warnings if "cut off" in each]
