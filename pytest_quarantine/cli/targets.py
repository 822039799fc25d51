"""What `add` and `remove` write to: a TOML file or a tracker."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from pytest_quarantine.cli import console
from pytest_quarantine.cli.project import Project
from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.sources import forges, issue_text, issue_writing, locations, toml_file
from pytest_quarantine.sources.issues import IssueFeed
from pytest_quarantine.sources.listing import Listing, SourceError
from pytest_quarantine.sources.loading import Loader, base_of
from pytest_quarantine.trackers.base import Issue, Tracker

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
def editing_file(target: str | None, project: Project) -> Iterator[tuple[toml_file.TomlFile, str]]:
    default = locations.find_default(project.rootdir) or project.rootdir / locations.DEFAULT_FILE
    path = default if target is None else Path(locations.absolute(target, Path.cwd()))
    if locations.Location(target or "").is_remote or path.suffix.lower() != ".toml":
        raise console.UsageError(
            "the target must be a .toml file, or a tracker such as github:OWNER/REPO"
        )
    with toml_file.editing(path, locations.relative(path, Path.cwd())) as file:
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
        address = forges.Address.parse(location.where)
        with forges.connect(address, time.monotonic() + _TRACKER_SECONDS) as tracker:
            yield tracker, IssueFeed(address, project.settings.trusted_authors)
    except SourceError as error:
        raise InputError(f"{location.shown(Path.cwd())}: {error}") from None


@contextlib.contextmanager
def _issues(location: locations.Location, project: Project) -> Iterator[Editor]:
    with connected(location, project) as (tracker, feed):
        editor = _Issues(location.shown(Path.cwd()), tracker, feed)
        yield editor
    # So that the next run here need not wait for the cache to grow old.
    settings = dataclasses.replace(
        project.settings, sources=(location.where,), expected_failures=(), cache_ttl=0
    )
    loaded = Loader(settings, project.rootdir, Path.cwd(), lambda: project.cache).load(None, None)
    counted = {rule.issue for rule in loaded.rules}
    for url in editor.opened:
        if url not in counted and not loaded.failures:
            raise InputError(issue_writing.does_not_count(url))


class _Issues:
    def __init__(self, name: str, tracker: Tracker, feed: IssueFeed) -> None:
        self.name = name
        self._tracker = tracker
        self.opened: list[str] = []
        self.rules: list[Rule] = []
        # The issue of each rule.
        self._issues: list[Issue] = []
        for issue, may_write in feed.vetted(tracker, {}):
            if may_write is not False:
                self._take(issue)

    def _take(self, issue: Issue) -> None:
        listing = Listing(self.name, None)
        issue_text.add_issue(listing, f"issue {issue.number}", issue.title, issue.body, issue.url)
        self.rules += listing.rules
        self._issues += [issue] * len(listing.rules)

    def append(self, rule: Rule) -> None:
        issue = self._tracker.create(*issue_writing.as_issue([rule]))
        self.opened.append(issue.url)
        self._take(issue)
        console.say(f"opened {issue.url}")

    def change(self, index: int, rule: Rule) -> None:
        issue = self._alone_in(index, "change")
        body = issue_writing.changed(issue.title, issue.body, [self.rules[index]], [rule])
        self._tracker.edit(issue.number, body)
        self.rules[index], self._issues[index] = rule, issue._replace(body=body)

    def delete(self, index: int) -> None:
        issue = self._alone_in(index, "remove")
        self._tracker.close(issue.number)
        del self.rules[index], self._issues[index]
        console.say(f"closed {issue.url}")

    def _alone_in(self, index: int, verb: str) -> Issue:
        issue = self._issues[index]
        if self._issues.count(issue) > 1:
            raise SourceError(
                f'{issue.url} is for several tests; to {verb} one, edit its "Test:" lines'
            )
        return issue
