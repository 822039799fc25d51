"""Read every source of a run, and decide which faults end it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_quarantine.core import text
from pytest_quarantine.core.errors import MAX_BYTES, InputError, SourceError, closest_match
from pytest_quarantine.core.settings import TOKEN_VARIABLE, Settings
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.sources import shelving
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system.files import DEFAULT_FILE, relative

if TYPE_CHECKING:
    from pytest_quarantine.core.rule_lists import Shelf
    from pytest_quarantine.core.rules import Rule
    from pytest_quarantine.policy.settings import Policy
    from pytest_quarantine.sources.remote import Feed

_MOST_ERRORS = 20


class LoadedRules:
    def __init__(self) -> None:
        # Those that name no action have none yet, unless their source is of expected failures.
        self.rules: list[Rule | Shelf] = []
        # A few words on each source, for the header.
        self.sources: list[str] = []
        # What a run goes on with, and what ends it.
        self.warnings: list[str] = []
        self.errors: list[str] = []
        # The same faults by kind: entries that were dropped, and sources that failed as a whole.
        self.bad_entries: list[str] = []
        self.failures: list[str] = []

    def raise_errors(self) -> None:
        if self.errors:
            lines = [text.one_line(error) for error in self.errors[:_MOST_ERRORS]]
            if len(self.errors) > _MOST_ERRORS:
                lines.append(f"and {len(self.errors) - _MOST_ERRORS:,} more")
            raise InputError("\n".join(lines))


class Loader:
    def __init__(
        self,
        settings: Settings,
        rootdir: Path,
        start: Path,
        default_cache: Callable[[], Path | None],
    ) -> None:
        """`start` is where pytest was started."""
        self.settings = settings
        self.rootdir = rootdir
        self.start = start
        self._default_cache = default_cache

    def _cache(self) -> Path | None:
        return Path(self.settings.cache_dir) if self.settings.cache_dir else self._default_cache()

    def load(self, default_file: Path | None, action: Action | None) -> LoadedRules:
        """Return the rules of all sources. `action` is for those that name none."""
        loaded = LoadedRules()
        for location, default in dict.fromkeys(self._locations(default_file, action)):
            listing = ParsedList(location.shown(self.start), default, location.platform)
            try:
                self._read(location, listing, loaded)
            except InputError as error:
                loaded.errors.append(f"{listing.name}: {error}")
                loaded.failures.append(loaded.errors[-1])
        return loaded

    def _locations(
        self, default_file: Path | None, action: Action | None
    ) -> Iterator[tuple[Location, Action | None]]:
        if default_file:
            yield Location(str(default_file)), action
        yield from ((Location.parse(each), action) for each in self.settings.sources)
        yield from (
            (Location.parse(each), Action.XFAIL) for each in self.settings.expected_failures
        )

    def _read(self, location: Location, listing: ParsedList, loaded: LoadedRules) -> None:
        note = ""
        if location.is_remote:
            listing, note = self._read_remote(location, listing, loaded)
        else:
            path = Path(location.where)
            listing.base = base_of(path, self.rootdir)
            _read_local(path, listing, self._cache)
        loaded.bad_entries += listing.problems
        if self.settings.strict or (listing.native and not location.is_remote):
            loaded.errors += listing.problems
        else:
            loaded.warnings += [f"{problem} (entry ignored)" for problem in listing.problems]
        loaded.warnings += listing.notes
        loaded.rules += [listing.shelf] if listing.shelf else listing.rules
        limit = f" on {location.platform}" if location.platform else ""
        count = text.plural(listing.count, "rule")
        loaded.sources.append(f"{listing.name} ({count}{limit}{note})")

    def _read_remote(
        self, location: Location, blank: ParsedList, loaded: LoadedRules
    ) -> tuple[ParsedList, str]:
        from pytest_quarantine.sources import remote

        settings = self.settings
        fetched = remote.fetch(self._feed(location), blank, self._cache(), settings.cache_ttl)
        if fetched.fault:
            if settings.strict:
                raise SourceError(fetched.fault)
            loaded.failures.append(f"{blank.name}: {fetched.fault}")
            outcome = "none of its rules apply, so its tests run and count"
            if fetched.age is not None:
                outcome = f"using the cached copy, which is {text.format_age(fetched.age)} old"
            loaded.warnings.append(f"{loaded.failures[-1]}; {outcome}")
        loaded.warnings += [f"{blank.name}: {warning}" for warning in fetched.warnings]
        note = ", unavailable" if fetched.age is None else f", {text.format_age(fetched.age)} old"
        return fetched.listing, note

    def _feed(self, location: Location) -> Feed:
        if location.is_tracker:
            from pytest_quarantine.trackers.connection import Address
            from pytest_quarantine.trackers.issues import IssueFeed

            return IssueFeed(Address.parse(location.where), self.settings.trusted_authors)
        from pytest_quarantine.sources.remote import DocumentFeed

        return DocumentFeed(location.where, os.environ.get(TOKEN_VARIABLE, "").strip())


def base_of(path: Path, rootdir: Path) -> str:
    """Return the rootdir as seen from a quarantine.toml above it, whose paths start there."""
    if path.name == DEFAULT_FILE and path.parent in rootdir.parents:
        return rootdir.relative_to(path.parent).as_posix() + "/"
    return ""


def policy_in(path: Path | None) -> Policy | None:
    """Return the `[policy]` of a list, if it is there and has one."""
    if path is None or not path.exists():
        return None
    listing = ParsedList(relative(path.absolute(), Path.cwd()))
    try:
        _read_local(path, listing, lambda: None)
    except SourceError as error:
        raise InputError(f"{listing.name}: {error}") from None
    return listing.policy


def _read_local(path: Path, listing: ParsedList, cache: Callable[[], Path | None]) -> None:
    def parse() -> None:
        from pytest_quarantine.formats import reading

        reading.read(data, listing)

    if "://" in listing.name:
        raise SourceError("only http and https URLs can be fetched")
    try:
        if path.is_dir():
            from pytest_quarantine.formats import directory

            directory.read(path, listing)
        else:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            shelving.read(data, listing, cache, parse)
    except FileNotFoundError:
        raise SourceError(f"no such file or folder{_hint(path)}") from None
    except OSError as error:
        raise SourceError(f"it cannot be read: {error.strerror}") from None


def _hint(missing: Path) -> str:
    try:
        guess = closest_match(missing.name, [path.name for path in missing.parent.iterdir()], 0.8)
    except OSError:
        return ""
    return f'; did you mean "{guess}"?' if guess else ""
