"""What `add` and `remove` write to: a TOML file or a tracker."""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from pytest_quarantine.core import errors, rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.core.matching import RuleIndex
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import issue_body, toml_editing
from pytest_quarantine.project.loading import Project
from pytest_quarantine.sources import locations
from pytest_quarantine.sources.loading import Loader, base_of
from pytest_quarantine.system import files
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.base import Tracker
from pytest_quarantine.trackers.issue_editor import IssueEditor
from pytest_quarantine.trackers.issues import IssueFeed

_TRACKER_SECONDS = 3600


class Editor(Protocol):
    name: str
    rules: list[Rule]

    def append(self, rule: Rule) -> None: ...

    def change(self, index: int, rule: Rule) -> None: ...

    def delete(self, index: int) -> None: ...


def offer_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        metavar="TARGET",
        help="a TOML file, or a tracker such as github:OWNER/REPO (default: quarantine.toml)",
    )


@contextlib.contextmanager
def editing(target: str | None, project: Project) -> Iterator[tuple[Editor, str]]:
    """Yield the editor, and what goes before a path from the rootdir in its rules."""
    location = locations.Location(target or "")
    if location.is_tracker:
        with _issues(location, project) as editor:
            yield editor, ""
    else:
        with editing_file(target, project) as opened:
            yield opened


@contextlib.contextmanager
def editing_file(
    target: str | None, project: Project
) -> Iterator[tuple[toml_editing.TomlFile, str]]:
    default = files.find_default_list(project.rootdir) or project.rootdir / files.DEFAULT_FILE
    path = default if target is None else Path(files.absolute(target, Path.cwd()))
    if locations.Location(target or "").is_remote or path.suffix.lower() != ".toml":
        raise errors.UsageError(
            "the target must be a .toml file, or a tracker such as github:OWNER/REPO"
        )
    with toml_editing.editing(path, files.relative(path, Path.cwd())) as file:
        yield file, base_of(path, project.rootdir)


def below(base: str, test: str) -> str:
    """Return a selector from the rootdir as one from the file above it."""
    selector = rules.selector(Rule(test))
    return base + test if selector.path and not selector.name else test


@contextlib.contextmanager
def connected(
    location: locations.Location, project: Project
) -> Iterator[tuple[Tracker, IssueFeed]]:
    try:
        address = connection.Address.parse(location.where)
        with connection.connect(address, time.monotonic() + _TRACKER_SECONDS) as tracker:
            yield tracker, IssueFeed(address, project.settings.trusted_authors)
    except SourceError as error:
        raise InputError(f"{location.shown(Path.cwd())}: {error}") from None


@contextlib.contextmanager
def _issues(location: locations.Location, project: Project) -> Iterator[Editor]:
    with connected(location, project) as (tracker, feed):
        editor = IssueEditor(location.shown(Path.cwd()), tracker, feed)
        yield editor
    # So that the next run here need not wait for the cache to grow old.
    settings = project.settings.changed(
        sources=(location.where,), expected_failures=(), cache_ttl=0
    )
    loaded = Loader(settings, project.rootdir, Path.cwd(), lambda: project.cache).load(None, None)
    counted = {rule.issue for rule in RuleIndex(loaded.rules)}
    for url in editor.opened:
        if url not in counted and not loaded.failures:
            raise InputError(issue_body.does_not_count(url))
