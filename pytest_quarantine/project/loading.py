"""Load a project's settings, rules and tests, exactly as pytest would see them.

Most commands start with `load_project`. It asks a child pytest through `project.query`, because
only pytest knows how its ini file, conftest files and plugins combine. The answer becomes a
`Project`, which the other modules of this package work on.
"""

from __future__ import annotations

import datetime
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.core import rules, selectors
from pytest_quarantine.core.errors import InputError, UsageError, as_usage_error
from pytest_quarantine.core.issue_references import ClaimedFixes
from pytest_quarantine.core.matching import RunConditions, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.history.locations import HistoryLocation, find_history
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.project.query import ask_child_pytest
from pytest_quarantine.records import reading, writing
from pytest_quarantine.sources.loading import policy_in
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system import environment, files


class CollectedTest(NamedTuple):
    """A test that the child pytest collected."""

    target: Target
    # Plugins can give a test other names, and a rule may use any of them.
    aliases: list[Target]
    # These rules come from `quarantine` markers on the test.
    marker_rules: list[Rule]


class Project:
    """The settings, rules and tests of a project, as a child pytest reported them."""

    def __init__(self, answer: dict[str, Any]) -> None:
        """Convert the JSON that `plugin.children.project_query` wrote."""
        self.rootdir = Path(answer["rootdir"])
        self.ini_file = Path(answer["ini_file"]) if answer["ini_file"] else None
        # This is our folder in pytest's cache. It is None if pytest's cache is switched off.
        self.cache_folder = Path(answer["cache"]) if answer["cache"] else None
        self.settings = Settings.from_data(answer["settings"])
        self.today = datetime.datetime.now(datetime.timezone.utc).date()
        self.conditions = RunConditions(
            frozenset(answer["tags"]),
            self.today,
            environment.installed_version,
            ClaimedFixes.from_data(answer["claims"]),
        )
        # The PyTorch plugin can set these tags, although this machine may not have them.
        self.possible_tags: list[str] = answer["possible_tags"]

        # A rule may name no action. In `rules`, such a rule has the project's default action.
        self.rules_as_written = [rules.from_data(rule) for rule in answer["rules"]]
        self.rules = [
            rules.with_default(rule, self.settings.action) for rule in self.rules_as_written
        ]
        # Each source has a short description, such as `quarantine.toml (3 rules)`.
        self.source_descriptions: list[str] = answer["sources"]
        # A pytest run would continue after these warnings, and would stop at these errors.
        self.warnings: list[str] = answer["warnings"]
        self.errors: list[str] = answer["errors"]
        # The next two lists sort the problems by cause instead. A bad entry is one invalid rule,
        # and a failure is a whole source that could not be read.
        self.bad_entries: list[str] = answer["bad_entries"]
        self.source_failures: list[str] = answer["failures"]

        # The next three lists are empty unless the project was loaded with `collect=True`.
        self.tests = [_parse_test(*test) for test in answer["tests"]]
        # pytest tried to collect these files.
        self.visited_files: list[str] = answer["files"]
        # Collection of these files and folders failed or was skipped, so their tests are unknown.
        self.uncollected_paths: list[str] = answer["uncollected"]
        # This is true if pytest was given paths. The project may then have more tests than `tests`.
        self.is_partial: bool = answer["is_partial"]

    def raise_errors(self) -> None:
        """Raise InputError if the sources have a problem that would end a pytest run."""
        if self.errors:
            raise InputError("\n".join(error.replace("\n", " ") for error in self.errors))

    def relative_to_rootdir(self, test: str) -> str:
        """Return a selector with its path made relative to the rootdir, as rules need it.

        pytest prints test ids relative to the current folder, and users paste those ids. A
        selector that does not start with an existing path is only stripped of spaces.
        """
        path, separator, names = test.strip().partition("::")
        looks_like_path = separator or "/" in path or os.sep in path or path.endswith(".py")
        if not (looks_like_path and os.path.exists(path)):  # noqa: PTH110 (never raises)
            return test.strip()
        relative_path = files.relative(Path(path).absolute(), self.rootdir)
        if Path(path).is_dir():
            relative_path += "/"
        return relative_path + separator + names

    def record_path(self, name: str | None) -> Path:
        """Return `name` as a path or, without a name, the record of the project's last bad run."""
        if name:
            return Path(name)
        if self.cache_folder is None or not (self.cache_folder / writing.LAST_RUN).exists():
            raise InputError(
                f"no run with a failure is on record for {self.rootdir}; run pytest first, or, "
                "if the tests have another rootdir, run this command there"
            )
        return self.cache_folder / writing.LAST_RUN

    def read_records(self, name: str | None) -> list[reading.Record]:
        """Read the run record at `name`, or all run records in the folder `name`.

        Without a name, this reads the record of the project's last bad run.
        """
        paths = reading.find_records(self.record_path(name))
        if not paths:
            raise InputError(f"{name}: it holds no run record")
        return [reading.read(path, str(path)) for path in paths]

    def find_history(self, history_option: str | None) -> HistoryLocation:
        """Return the history that `--history` names or, without that option, the project's own."""
        return find_history(history_option, self.settings.history, self.rootdir)

    def load_policy(self, target_policy: Policy | None = None) -> Policy:
        """Return the policy by which the history is judged.

        This is `target_policy` if the list that `sync` edits has a policy of its own. Otherwise it
        is the `[policy]` table of quarantine.toml, or the defaults. If the policy names no
        repository, the repository is taken from the CI's variables or from git.
        """
        policy = target_policy or policy_in(files.find_default_list(self.rootdir)) or Policy()
        repository = policy.repository or environment.repository_url(os.environ, self.rootdir)
        return policy._replace(repository=repository or "")


def load_project(
    pytest_args: Sequence[str],
    sources: Sequence[str] | None = None,
    *,
    collect: bool = False,
    imports: bool = True,
    **settings: object,
) -> Project:
    """Start a child pytest with `pytest_args`, and return the project as that pytest sees it.

    If `sources` is not None, it replaces the project's own sources, so an empty list reads none.
    With `collect`, the tests are collected too. With `imports=False`, pytest reads only its ini
    file, and loads no conftest file and no other installed plugin. Any other keyword overrides the
    setting of that name, as in `cache_ttl=0`.
    """
    # A command needs the rules even if the project has switched the plugin off, and it needs none
    # of the settings that only change how a run behaves.
    overrides = {"enabled": True, "strict": False, "changed_since": None, "probe": 0, **settings}
    if sources is not None:
        locations = [Location.parse(source).anchored(Path.cwd()) for source in sources]
        if not all(location.where for location in locations):
            raise UsageError("an empty argument was given as a source")
        overrides |= {"sources": list(map(str, locations)), "expected_failures": []}
    request = {"settings": overrides, "only_these": sources is not None, "collect": collect}
    return Project(ask_child_pytest(request, pytest_args, imports))


def load_settings(pytest_args: Sequence[str]) -> Project:
    """Return a project with its ini file's settings. No source is read and no code is imported."""
    return load_project(pytest_args, imports=False, enabled=False)


def file_to_collect(selector: str) -> str | None:
    """Return the existing file that a typed selector starts with, if pytest accepts its path.

    pytest rejects a path argument that contains a bracket.
    """
    file = selectors.file_of(selector)
    return file if "[" not in file and os.path.isfile(file) else None  # noqa: PTH113 (never raises)


def parse_typed_selector(text: str) -> selectors.Selector:
    """Parse a selector from the command line, and raise UsageError if it is invalid."""
    with as_usage_error():
        return selectors.parse_selector(text)


def _parse_test(
    target: list[Any], aliases: list[list[Any]], marker_rules: list[dict[str, Any]]
) -> CollectedTest:
    return CollectedTest(
        _parse_target(target),
        [_parse_target(alias) for alias in aliases],
        [rules.from_data(rule) for rule in marker_rules],
    )


def _parse_target(fields: list[Any]) -> Target:
    """Rebuild a `Target` from JSON, in which its tuples have become lists."""
    path, names, params, modules, *others = fields
    return Target(path, tuple(names), params, tuple(modules), *others)
