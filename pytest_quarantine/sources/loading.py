"""Read every source of a run, and sort their problems into warnings and errors.

The plugin and some commands call `Loader.load` with the run's settings. It reads local sources
itself, gets remote ones through `remote`, and returns all rules and messages as `LoadedRules`.
A missing local file is an error. A server that is down is only a warning, unless `strict` is on.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_quarantine.core import text
from pytest_quarantine.core.errors import MAX_BYTES, InputError, SourceError, closest_match
from pytest_quarantine.core.settings import TOKEN_VARIABLE, Settings
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system.files import DEFAULT_FILE, relative

if TYPE_CHECKING:
    from pytest_quarantine.core.rule_lists import RuleEntry
    from pytest_quarantine.policy.settings import Policy
    from pytest_quarantine.sources.ci_job import PreparedJob
    from pytest_quarantine.sources.remote import Feed

_MAX_ERRORS_SHOWN = 20


class LoadedRules:
    """The rules of all sources, and the messages that reading them produced."""

    def __init__(self) -> None:
        # The rules are in the order of their sources. A `RuleIndex` parses the deferred ones.
        self.rules: list[RuleEntry] = []
        # The run's header shows these descriptions, such as `skips.txt (12 rules)`.
        self.sources: list[str] = []
        # A run continues after a warning, and ends after an error.
        self.warnings: list[str] = []
        self.errors: list[str] = []
        # The commands want the same problems grouped by kind. A bad entry is one dropped rule, and
        # a failure is a whole source that could not be read.
        self.bad_entries: list[str] = []
        self.failures: list[str] = []

    def raise_errors(self) -> None:
        """Raise one InputError that lists the errors, if there are any."""
        if self.errors:
            lines = [text.one_line(error) for error in self.errors[:_MAX_ERRORS_SHOWN]]
            if len(self.errors) > _MAX_ERRORS_SHOWN:
                lines.append(f"and {len(self.errors) - _MAX_ERRORS_SHOWN:,} more")
            raise InputError("\n".join(lines))


class Loader:
    """Reads the sources that a run's settings name.

    `start` is the folder in which pytest was started, and messages show paths relative to it.
    `default_cache` returns the folder for downloads if `cache_dir` is not set. It is called only
    for a remote source, so that other runs do not create that folder. If there is a `job`, its
    reading of its tracker is used in place of a download.
    """

    def __init__(
        self,
        settings: Settings,
        rootdir: Path,
        start: Path,
        default_cache: Callable[[], Path | None],
        job: PreparedJob | None = None,
    ) -> None:
        self.settings = settings
        self.rootdir = rootdir
        self.start = start
        self._default_cache = default_cache
        self._job = job

    def load(self, default_file: Path | None, action: Action | None) -> LoadedRules:
        """Read `default_file`, which is the project's quarantine.toml, and then the other sources.

        Entries that name no action get `action`, or `xfail` in a source of expected failures. A
        source that cannot be read adds an error to the result and does not raise.
        """
        loaded = LoadedRules()
        for location, default_action in dict.fromkeys(self._locations(default_file, action)):
            parsed = ParsedList(location.shown(self.start), default_action, location.platform)
            try:
                self._read(location, parsed, loaded)
            except InputError as error:
                message = f"{parsed.name}: {error}"
                loaded.errors.append(message)
                loaded.failures.append(message)
        return loaded

    def _locations(
        self, default_file: Path | None, action: Action | None
    ) -> Iterator[tuple[Location, Action | None]]:
        """Yield each source, with the action for its entries that name none."""
        if default_file:
            yield Location(str(default_file)), action
        for source in self.settings.sources:
            yield Location.parse(source), action
        for source in self.settings.expected_failures:
            yield Location.parse(source), Action.XFAIL

    def _read(self, location: Location, parsed: ParsedList, loaded: LoadedRules) -> None:
        """Read one source, and add its rules and messages to `loaded`."""
        age_note = ""
        parsed.is_download = location.is_remote
        parsed.path_exists = lambda path: self._exists(path, parsed.base)
        if location.is_remote:
            parsed, age_note = self._read_remote(location, parsed, loaded)
        else:
            path = Path(location.where)
            parsed.base = base_of(path, self.rootdir)
            _read_local(path, parsed)
        loaded.bad_entries += parsed.problems
        # A bad entry in the project's own file is an error, because the user can fix it at once.
        if self.settings.strict or (parsed.is_native and not location.is_remote):
            loaded.errors += parsed.problems
        else:
            loaded.warnings += [f"{problem} (entry ignored)" for problem in parsed.problems]
        loaded.warnings += parsed.notes
        loaded.rules += parsed.entries
        platform_note = f" on {location.platform}" if location.platform else ""
        count = text.plural(len(parsed.entries), "rule")
        loaded.sources.append(f"{parsed.name} ({count}{platform_note}{age_note})")

    def _exists(self, path: str, base: str) -> bool:
        """Say whether a path exists, from the list's own base or from the current folder."""
        top = self.rootdir.parents[base.count("/") - 1] if base else self.rootdir
        # Unlike `Path.exists`, this function never raises for a name that the system refuses.
        return any(os.path.exists(folder / path) for folder in (top, self.start))  # noqa: PTH110

    def _read_remote(
        self, location: Location, empty: ParsedList, loaded: LoadedRules
    ) -> tuple[ParsedList, str]:
        """Fetch a URL or a tracker. Return its list, and the header's note on the list's age."""
        from pytest_quarantine.sources import remote

        settings = self.settings
        if self._job and self._job.source == location.where:
            fetched = self._job.reading.as_fetched(empty)
        else:
            feed = self._make_feed(location)
            cache_dir = Path(settings.cache_dir) if settings.cache_dir else self._default_cache()
            fetched = remote.fetch(feed, empty, cache_dir, settings.cache_ttl)
        if fetched.failure:
            if settings.strict:
                raise SourceError(fetched.failure)
            message = f"{empty.name}: {fetched.failure}"
            if fetched.age is None:
                outcome = "none of its rules apply, so its tests run and count"
            else:
                outcome = f"using the cached copy, which is {text.format_age(fetched.age)} old"
            loaded.failures.append(message)
            loaded.warnings.append(f"{message}; {outcome}")
        loaded.warnings += [f"{empty.name}: {warning}" for warning in fetched.warnings]
        note = ", unavailable" if fetched.age is None else f", {text.format_age(fetched.age)} old"
        return fetched.parsed, note

    def _make_feed(self, location: Location) -> Feed:
        if location.is_tracker:
            from pytest_quarantine.trackers.connection import Address
            from pytest_quarantine.trackers.issues import IssueFeed

            return IssueFeed(Address.parse(location.where), self.settings.trusted_authors)
        from pytest_quarantine.sources.remote import DocumentFeed

        return DocumentFeed(location.where, os.environ.get(TOKEN_VARIABLE, "").strip())


def base_of(path: Path, rootdir: Path) -> str:
    """Return the `Origin.base` for the rules of a local list.

    For a quarantine.toml above the rootdir, this is the path from its folder to the rootdir, such
    as `libs/one/`. The paths in every other list start at the rootdir, so their base is empty.
    """
    if path.name == DEFAULT_FILE and path.parent in rootdir.parents:
        return rootdir.relative_to(path.parent).as_posix() + "/"
    return ""


def policy_in(path: Path | None) -> Policy | None:
    """Return the `[policy]` table of a local list, or None if the file or the table is missing."""
    if path is None or not path.exists():
        return None
    parsed = ParsedList(relative(path.absolute(), Path.cwd()))
    try:
        _read_local(path, parsed)
    except SourceError as error:
        raise InputError(f"{parsed.name}: {error}") from None
    return parsed.policy


def _read_local(path: Path, parsed: ParsedList) -> None:
    """Add the rules of a file or a directory to `parsed`."""
    if "://" in parsed.name:
        raise SourceError("only http and https URLs can be fetched")
    try:
        if path.is_dir():
            from pytest_quarantine.formats import directory

            directory.read(path, parsed)
        else:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            reading.read(data, parsed)
    except FileNotFoundError:
        raise SourceError(f"no such file or folder{_spelling_hint(path)}") from None
    except OSError as error:
        raise SourceError(f"it cannot be read: {error.strerror}") from None


def _spelling_hint(missing: Path) -> str:
    """Suggest a file with a similar name in the same folder, or return an empty string."""
    try:
        guess = closest_match(missing.name, [path.name for path in missing.parent.iterdir()], 0.8)
    except OSError:
        return ""
    return f'; did you mean "{guess}"?' if guess else ""
