"""Open the list that a command edits, and find the package for which a rule is written.

The list that is edited is called the target. It is a TOML file or an issue tracker, and both are
edited through `RuleEditor`. The bot opens its own target with `open_toml_file` and
`connect_to_tracker`.

In a monorepo, the tests may belong to other packages than the one in which the command runs. Each
package's tests are then handled as if the command had been run in that package.
"""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, SourceError, UsageError
from pytest_quarantine.core.matching import RuleIndex
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.formats import issue_body, toml_editing
from pytest_quarantine.formats.editing import RuleEditor
from pytest_quarantine.project import packages
from pytest_quarantine.project.loading import Project, parse_typed_selector
from pytest_quarantine.records.reading import Record, RecordedTest
from pytest_quarantine.sources.loading import Loader, base_of
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system import files
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.base import Tracker
from pytest_quarantine.trackers.issue_editor import IssueEditor
from pytest_quarantine.trackers.issues import IssueFeed

# All the requests that one command sends to a tracker must finish within this time.
_TRACKER_TIMEOUT_SECONDS = 3600


@contextlib.contextmanager
def open_toml_file(
    target: str | None, project: Project, dry_run: bool = False
) -> Iterator[tuple[toml_editing.TomlFile, str]]:
    """Lock a TOML file for editing, and save any changes when the block ends without an error.

    `target` defaults to the project's quarantine.toml. This yields the file, and the prefix to
    pass to `prefix_selector` for the rules that are written to it.
    """
    path = default_target(project) if target is None else Path(files.absolute(target, Path.cwd()))
    if Location(target or "").is_remote or path.suffix.lower() != ".toml":
        raise UsageError("the target must be a .toml file, or a tracker such as github:OWNER/REPO")
    with toml_editing.editing(path, files.relative(path, Path.cwd()), dry_run=dry_run) as file:
        yield file, base_of(path, project.rootdir)


@contextlib.contextmanager
def connect_to_tracker(location: Location, project: Project) -> Iterator[tuple[Tracker, IssueFeed]]:
    """Yield a client for a tracker, and the feed that knows whose issues count.

    A SourceError inside the block becomes an InputError that names the tracker.
    """
    try:
        address = connection.Address.parse(_with_configured_server(location, project))
        with connection.connect(address, time.monotonic() + _TRACKER_TIMEOUT_SECONDS) as tracker:
            yield tracker, IssueFeed(address, project.settings.trusted_authors)
    except SourceError as error:
        raise InputError(f"{location.shown(Path.cwd())}: {error}") from None


def _with_configured_server(tracker: Location, project: Project) -> str:
    """Return a tracker as the project's sources spell it, if it was given without a server.

    The commands that we print name a tracker without its `api`. They must not send the project's
    token and tracebacks to the forge's public server.
    """
    name = tracker.shown(project.rootdir)
    if tracker.where == name:
        for source in map(Location.parse, project.settings.sources):
            if source.is_tracker and source.shown(project.rootdir) == name:
                return source.where
    return tracker.where


def prefix_selector(path_prefix: str, test: str) -> str:
    """Convert a selector that is relative to the rootdir into one for a list above the rootdir.

    The paths in a quarantine.toml start at that file's folder. If the rootdir is its subfolder
    `lib`, the prefix is `lib/`. A selector that is only a name has no path, and stays as it is.
    """
    selector = rules.selector(Rule(test))
    if selector.path and not selector.name:
        return path_prefix + test
    return test


@contextlib.contextmanager
def open_target(
    target: str | None, project: Project, announce: Callable[[str], None], dry_run: bool
) -> Iterator[tuple[RuleEditor, str]]:
    """Yield an editor for a file or a tracker, and the prefix to pass to `prefix_selector`.

    `announce` is called as soon as an issue has been opened or closed. With `dry_run`, the editor
    changes its rules only in memory.
    """
    location = Location(target or "")
    if location.is_tracker:
        with connect_to_tracker(location, project) as (tracker, feed):
            editor = IssueEditor(
                location.shown(Path.cwd()), tracker, feed, announce, dry_run=dry_run
            )
            yield editor, ""
        if not dry_run:
            _reload_tracker(location, project, editor.opened_urls)
    else:
        with open_toml_file(target, project, dry_run) as (file, path_prefix):
            yield file, path_prefix


def _reload_tracker(location: Location, project: Project, opened_urls: list[str]) -> None:
    """Fetch the tracker's rules as a run would, and raise if a new issue is not among them.

    The fetch also refreshes the cached copy, so that the next run on this machine sees the edits.
    A new issue gives no rule if, for example, its author has no write access.
    """
    settings = project.settings.changed(
        sources=(_with_configured_server(location, project),), expected_failures=(), cache_ttl=0
    )
    loaded = Loader(settings, project.rootdir, Path.cwd(), lambda: project.cache_folder).load(
        None, None
    )
    counted_urls = {rule.issue for rule in RuleIndex(loaded.rules)}
    for url in opened_urls:
        if url not in counted_urls and not loaded.failures:
            raise InputError(issue_body.does_not_count(url))


def default_target(project: Project) -> Path:
    """Return the quarantine.toml that the project's runs read, or would read if it existed."""
    return files.find_default_list(project.rootdir) or project.rootdir / files.DEFAULT_FILE


def typed_tests_by_package(
    project: Project, target: str | None, tests: Sequence[str]
) -> dict[Project, dict[str, str]]:
    """Group typed selectors by package, and map each to its spelling from that package's rootdir.

    This raises UsageError if a selector is invalid.
    """
    all_packages = packages.Packages(project.rootdir)
    by_package: dict[Project, dict[str, str]] = defaultdict(dict)
    for typed in tests:
        path = Path(files.absolute(file_of(typed.strip()), Path.cwd()))
        package = all_packages.around(path)
        if package is None or not _edits_for(package, project, target):
            package = project
        test = package.relative_to_rootdir(typed)
        parse_typed_selector(test)
        by_package[package][typed] = test
    return by_package


def _edits_for(package: Project, project: Project, target: str | None) -> bool:
    """Say whether a typed test inside `package` needs a rule that is written for that package.

    Otherwise the rule is written for `project`, whose rootdir is above the package. A rule in a
    quarantine.toml that both read serves both.
    """
    if target is not None:
        is_in_project_s_sources = packages.names_as_source(project, target)
        return packages.may_read(package, target) and not is_in_project_s_sources
    if packages.may_read(package, str(default_target(project))):
        return False
    # Where the top has settings of its own and the package has no list, tests are run from the top.
    return default_target(package).exists() or not packages.is_configured(project.rootdir)


def records_by_package(
    project: Project, target: str | None, records: Iterable[Record]
) -> dict[Project, list[Record]]:
    """Group run records by the package whose tests they ran.

    This raises InputError if the runs of such a package do not read `target`.
    """
    all_packages = packages.Packages(project.rootdir)
    by_package: dict[Project, list[Record]] = defaultdict(list)
    for run in records:
        rootdir = all_packages.rootdir_of(run)
        package = project
        if rootdir is not None and rootdir != project.rootdir:
            package = all_packages.at(rootdir)
            if target is not None and not packages.may_read(package, target):
                name = Location(target).anchored(Path.cwd()).shown(Path.cwd())
                raise InputError(
                    f"run {run.id} has the rootdir {packages.shown(rootdir)}, whose runs do not "
                    f"read {name}; leave out --to, or run this command in that folder"
                )
        by_package[package].append(run)
    return by_package


def other_sources(entries: Iterable[RecordedTest], editor: RuleEditor) -> list[str]:
    """Return the sources, apart from the target, of the rules that a run applied to these tests."""
    listed = {rule.test for rule in editor.rules}
    # A rule's source is followed by its place, as in `skips.toml, rule 3`.
    sources = {
        applied.source.partition(", ")[0]
        for entry in entries
        for applied in entry.rules
        if applied.test not in listed
    }
    # The run may have been started in another folder, and then spells the target's path otherwise.
    return sorted(source for source in sources if Path(source).name != Path(editor.name).name)
