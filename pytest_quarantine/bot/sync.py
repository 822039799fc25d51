"""What `sync` keeps its rules in: a TOML file or a tracker."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.bot.issue_store import IssueStore
from pytest_quarantine.bot.stores import FileStore, RuleStore
from pytest_quarantine.project import editing
from pytest_quarantine.project.loading import Project
from pytest_quarantine.sources import locations


@contextlib.contextmanager
def opened(target: str | None, here: Project, now: float) -> Iterator[RuleStore]:
    location = locations.Location(target or "")
    if location.is_tracker:
        with editing.connected(location, here) as (tracker, feed):
            yield IssueStore(location.shown(Path.cwd()), tracker, feed, here, now)
    else:
        with editing.editing_file(target, here) as (file, base):
            yield FileStore(file, base, here)
