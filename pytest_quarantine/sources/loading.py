"""Read every source of a run, and decide which faults end it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_quarantine.core import text
from pytest_quarantine.core.errors import InputError, nearest
from pytest_quarantine.core.rules import Action, Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.sources import directory, formats
from pytest_quarantine.sources.listing import MAX_BYTES, Listing, SourceError
from pytest_quarantine.sources.locations import DEFAULT_FILE, TOKEN_VARIABLE, Location

_MOST_ERRORS = 20


@dataclass
class Loaded:
    rules: list[Rule] = field(default_factory=list)
    # A few words on each source, for the header.
    sources: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def load(
    settings: Settings,
    default_file: Path | None,
    rootdir: Path,
    start: Path,
    default_cache: Callable[[], Path | None],
) -> Loaded:
    """Return the rules of all sources. Raises InputError for a fault that ends the run."""
    loaded = Loaded()
    for location, action in dict.fromkeys(_locations(settings, default_file)):
        listing = Listing(location.shown(start), action, location.platform)
        note = ""
        if location.is_url:
            cache_dir = Path(settings.cache_dir) if settings.cache_dir else default_cache()
            listing, note = _read_remote(location, listing, settings, cache_dir, loaded.warnings)
        else:
            path = Path(location.where)
            if path.name == DEFAULT_FILE and path.parent in rootdir.parents:
                listing.base = rootdir.relative_to(path.parent).as_posix() + "/"
            _read_local(path, listing)
        if listing.problems and (settings.strict or (listing.native and not location.is_url)):
            raise InputError(_first_lines(listing.problems))
        loaded.warnings += [f"{problem} (entry ignored)" for problem in listing.problems]
        loaded.rules += listing.rules
        limit = f" on {location.platform}" if location.platform else ""
        count = text.plural(len(listing.rules), "rule")
        loaded.sources.append(f"{listing.name} ({count}{limit}{note})")
    return loaded


def _locations(settings: Settings, default_file: Path | None) -> Iterator[tuple[Location, Action]]:
    if default_file:
        yield Location(str(default_file)), settings.action
    yield from ((Location.parse(each), settings.action) for each in settings.sources)
    yield from ((Location.parse(each), Action.XFAIL) for each in settings.expected_failures)


def _read_local(path: Path, listing: Listing) -> None:
    try:
        if "://" in listing.name:
            raise SourceError("only http and https URLs can be fetched")
        if path.is_dir():
            directory.read(path, listing)
        else:
            with path.open("rb") as file:
                formats.read(file.read(MAX_BYTES + 1), listing)
    except FileNotFoundError:
        raise InputError(f"{listing.name}: no such file or folder{_hint(path)}") from None
    except OSError as error:
        raise InputError(f"{listing.name}: it cannot be read: {error.strerror}") from None
    except SourceError as error:
        raise InputError(text.one_line(f"{listing.name}: {error}")) from None


def _hint(missing: Path) -> str:
    try:
        guess = nearest(missing.name, [path.name for path in missing.parent.iterdir()], 0.8)
    except OSError:
        return ""
    return f'; did you mean "{guess}"?' if guess else ""


def _read_remote(
    location: Location,
    blank: Listing,
    settings: Settings,
    cache_dir: Path | None,
    warnings: list[str],
) -> tuple[Listing, str]:
    from pytest_quarantine.sources import remote

    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    fetched = remote.fetch(location.where, blank, cache_dir, settings.cache_ttl, token)
    # A server may quote the request back at us.
    for secret in filter(None, (token, location.where.partition("?")[2])):
        fetched.fault = fetched.fault.replace(secret, text.MASK)
        problems = fetched.listing.problems
        problems[:] = [problem.replace(secret, text.MASK) for problem in problems]
    if fetched.fault:
        fault = text.one_line(f"{blank.name}: {fetched.fault}")
        if settings.strict:
            raise InputError(fault)
        if fetched.age is None:
            warnings.append(f"{fault}; none of its rules apply, so its tests run and count")
        else:
            warnings.append(f"{fault}; using the cached copy, which is {text.age(fetched.age)} old")
    warnings += [f"{blank.name}: {warning}" for warning in fetched.warnings]
    note = ", unavailable" if fetched.age is None else f", {text.age(fetched.age)} old"
    return fetched.listing, note


def _first_lines(problems: list[str]) -> str:
    lines = [text.one_line(problem) for problem in problems[:_MOST_ERRORS]]
    if len(problems) > _MOST_ERRORS:
        lines.append(f"and {len(problems) - _MOST_ERRORS:,} more")
    return "\n".join(lines)
