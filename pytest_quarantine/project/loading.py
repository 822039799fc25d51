"""The project as pytest sees it: its settings, rules and tests. A child pytest is asked."""

from __future__ import annotations

import datetime
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.cli import console
from pytest_quarantine.core import errors, rules, selectors
from pytest_quarantine.core.claims import ClaimedFixes
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RunConditions, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.project.query import ask_child_pytest
from pytest_quarantine.records import reading, writing
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system import environment
from pytest_quarantine.system.files import relative


class CollectedTest(NamedTuple):
    target: Target
    aliases: list[Target]
    marked: list[Rule]


class Project:
    def __init__(self, answer: dict[str, Any]) -> None:
        self.rootdir = Path(answer["rootdir"])
        self.cache = Path(answer["cache"]) if answer["cache"] else None
        self.settings = Settings.from_data(answer["settings"])
        self.claims = ClaimedFixes.from_data(answer["claims"])
        # As written, and with the default action filled in.
        self.written = [rules.from_data(rule) for rule in answer["rules"]]
        self.rules = [rules.with_default(rule, self.settings.action) for rule in self.written]
        self.sources: list[str] = answer["sources"]
        self.warnings: list[str] = answer["warnings"]
        self.errors: list[str] = answer["errors"]
        self.bad_entries: list[str] = answer["bad_entries"]
        self.failures: list[str] = answer["failures"]
        self.today = datetime.datetime.now(datetime.timezone.utc).date()
        self.conditions = RunConditions(
            frozenset(answer["tags"]), self.today, environment.installed_version, self.claims
        )
        self.possible_tags: list[str] = answer["possible_tags"]
        self.tests = [
            CollectedTest(
                _target(target), list(map(_target, aliases)), list(map(rules.from_data, marked))
            )
            for target, aliases, marked in answer["tests"]
        ]
        # The files that collection came to, and the paths that gave an error or were skipped.
        self.files: list[str] = answer["files"]
        self.uncollected: list[str] = answer["uncollected"]
        # pytest was given paths, so there may be other tests.
        self.is_partial: bool = answer["is_partial"]

    def from_rootdir(self, test: str) -> str:
        """Return a selector as rules have it. pytest prints ids from the current folder."""
        path, separator, rest = test.strip().partition("::")
        is_path = separator or "/" in path or os.sep in path or path.endswith(".py")
        if not (is_path and os.path.exists(path)):  # noqa: PTH110 (never raises)
            return test.strip()
        folder = "/" if Path(path).is_dir() else ""
        return relative(Path(path).absolute(), self.rootdir) + folder + separator + rest

    def record_path(self, name: str | None) -> Path:
        """Return the record of that name, or else that of the last bad run here."""
        path = Path(name) if name else self.cache and self.cache / writing.LAST_RUN
        if path is None or not (name or path.exists()):
            raise InputError(
                f"no run with a failure is on record for {self.rootdir}; run pytest first"
            )
        return path

    def records(self, name: str | None) -> list[reading.Record]:
        """The same, or those in a folder of that name."""
        paths = reading.files_in(self.record_path(name))
        if not paths:
            raise InputError(f"{name}: it holds no run record")
        return [reading.read(path, str(path)) for path in paths]

    def show_faults(self) -> None:
        """Print the warnings that a run would, and raise what would end it."""
        if self.errors:
            raise InputError("\n".join(error.replace("\n", " ") for error in self.errors))
        for warning in self.warnings:
            console.complain(warning, "warning")


def _target(data: list[Any]) -> Target:
    path, names, params, modules, any_module, indivisible = data
    return Target(path, tuple(names), params, tuple(modules), any_module, indivisible)


def selector_of(text: str) -> selectors.Selector:
    try:
        return selectors.parse_selector(text)
    except InputError as error:
        raise errors.UsageError(str(error)) from None


def load_project(
    pytest_args: Sequence[str],
    sources: Sequence[str] | None = None,
    *,
    collect: bool = False,
    imports: bool = True,
    **settings: object,
) -> Project:
    """`sources` replace the project's own. Without `imports`, no conftest or plugin is loaded."""
    overrides = {"enabled": True, "strict": False, "changed_since": None, "probe": 0, **settings}
    if sources is not None:
        located = [Location.parse(each).anchored(Path.cwd()) for each in sources]
        if not all(each.where for each in located):
            raise errors.UsageError("a source is empty")
        overrides |= {"sources": list(map(str, located)), "expected_failures": []}
    orders = {"settings": overrides, "only_these": sources is not None, "collect": collect}
    if collect:
        console.working("collecting tests")
    return Project(ask_child_pytest(orders, pytest_args, imports))
