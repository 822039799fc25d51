"""What `sync` keeps its rules in: a TOML file or a tracker."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.cli import targets
from pytest_quarantine.cli.ledgers.base import Done, Ledger
from pytest_quarantine.cli.ledgers.file import FileLedger
from pytest_quarantine.cli.ledgers.tracker import TrackerLedger
from pytest_quarantine.cli.project import Project
from pytest_quarantine.sources import locations

__all__ = ["Done", "Ledger", "opened"]


@contextlib.contextmanager
def opened(target: str | None, here: Project, now: float) -> Iterator[Ledger]:
    location = locations.Location(target or "")
    if location.is_tracker:
        with targets.connected(location, here) as (tracker, feed):
            yield TrackerLedger(location.shown(Path.cwd()), tracker, feed, here, now)
    else:
        with targets.editing_file(target, here) as (file, base):
            yield FileLedger(file, base, here)
