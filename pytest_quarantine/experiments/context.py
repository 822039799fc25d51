"""What all the experiments on one test share: folder, options, variables and the recorded run."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_quarantine.core import shell
from pytest_quarantine.core.attempts import FailureKind, Outcome
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.shell import Argument
from pytest_quarantine.core.text import MASK
from pytest_quarantine.core.values import is_variable_name
from pytest_quarantine.experiments.recipes import Recipe
from pytest_quarantine.records.reading import Record, RecordedTest
from pytest_quarantine.system.files import relative

_SEED_FLAGS = ("--randomly-seed", "--random-order-seed")
HASH_SEED = "PYTHONHASHSEED"


@dataclass
class ExperimentContext:
    test: str
    rootdir: Path
    # Where pytest starts.
    folder: Path
    # What the user put after `--`.
    typed: Sequence[str]
    recorded_options: list[str] = field(default_factory=list)
    # Those by which plugins chose their seeds. They go with `seed`.
    seed_options: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    hash_seed: int | None = None
    seed: int | None = None
    recorded: Recipe | None = None
    entry: RecordedTest | None = None
    # The longest that a test took in the recorded run.
    slowest: float = 0.0
    notes: list[str] = field(default_factory=list)
    # From the first experiment: the options and variables that matter to one test.
    kept: list[Argument] | None = None
    kept_variables: dict[str, str] = field(default_factory=dict)
    has_retry_plugin: bool = False

    def __post_init__(self) -> None:
        given = os.environ.get(HASH_SEED, "")
        self.hash_seed = int(given) if given.isdecimal() else None

    def take(self, record: Record, entry: RecordedTest) -> None:
        """Take on what a run says of this test."""
        self.entry = entry
        folder = (self.rootdir / record.folder).resolve()
        if folder.is_dir() and record.options:
            # Paths in the options start there.
            self.folder = folder
        for option in record.options:
            if MASK in option:
                self.notes.append(f"{option} was recorded without its secret; give it after --")
                if self.recorded_options and self.recorded_options[-1] in ("-o", "-W", "-p"):
                    self.recorded_options.pop()
            elif option.startswith(_SEED_FLAGS):
                self.seed_options.append(option)
            else:
                self.recorded_options.append(option)
        for name, value in record.variables.items():
            if MASK in value and name not in os.environ:
                self.notes.append(f"{name} was recorded without its secret, and is not set here")
            elif MASK not in value and name != HASH_SEED and is_variable_name(name):
                self.variables[name] = value
        seed = record.worker(entry.worker).hash_seed or record.variables.get(HASH_SEED, "")
        self.hash_seed = int(seed) if seed.isdecimal() else self.hash_seed
        self.slowest = max(
            a.duration for e in record.entries for a in (*e.attempts, *entry.attempts)
        )
        before = tuple(each for each in _earlier(record, entry) if self._exists(each))
        files = filter(self._exists, record.files)
        self.recorded = Recipe(before, tuple(files))

    def drop_recorded_options(self) -> bool:
        """They may name a plugin or a file that is not here. Return whether there were any."""
        if dropped := [*self.recorded_options, *self.seed_options]:
            self.notes.append(f"pytest did not run with the recorded options: {' '.join(dropped)}")
            self.recorded_options, self.seed_options, self.kept = [], [], None
        return bool(dropped)

    def _exists(self, test: str) -> bool:
        return os.path.isfile(self.rootdir / file_of(test))  # noqa: PTH113 (never raises)

    @property
    def failed_in_wider_teardown(self) -> bool:
        return bool(self.entry and any(each.has(FailureKind.FINAL) for each in self.entry.attempts))

    def files_for(self, recipe: Recipe) -> list[str]:
        return list(dict.fromkeys([*recipe.files, *map(file_of, (*recipe.before, self.test))]))

    def options_for(self, recipe: Recipe) -> list[str]:
        return self.seed_options if recipe.seed == self.seed else []

    def shown(self, test: str) -> str:
        """Return an id as it is written in the folder where pytest starts."""
        path, separator, names = test.partition("::")
        path = relative(self.rootdir / path, self.folder)
        return "./" * path.startswith(("-", "@")) + path + separator + names

    def command(self, recipe: Recipe, dialect: shell.Shell) -> str:
        """Return the line that does what the recipe says."""
        options = [word for each in self.kept or () for word in each.words()]
        options += self.options_for(recipe) if recipe.seed is not None else []
        variables = {name: v for name, v in self.kept_variables.items() if name != HASH_SEED}
        if recipe.hash_seed is not None:
            variables[HASH_SEED] = str(recipe.hash_seed)
        flags = list(self._flags(recipe))
        if flags or self.has_retry_plugin or "[" in file_of(self.test):
            words = [
                "pytest-quarantine",
                "replay",
                self.shown(self.test),
                *(flags or ["--times=1"]),
            ]
            words += ["--", *options] if options else []
        else:
            words = ["python", "-m", "pytest", *options, "--no-quarantine", self.shown(self.test)]
        line = shell.command_line(words, variables, dialect)
        if self.folder == Path.cwd():
            return line
        move = shell.command_line(["cd", relative(self.folder, Path.cwd())], {}, dialect)
        return f"({move} && {line})" if dialect is shell.Shell.SH else f"{move}; {line}"

    def _flags(self, recipe: Recipe) -> Iterator[str]:
        files = self.files_for(recipe)
        # Only as many files as it takes for all to be collected in this order.
        needed = (
            next(
                n
                for n in itertools.count()
                if self.files_for(recipe._replace(files=tuple(files[:n]))) == files
            )
            if len(files) < 50
            else len(files)
        )
        for flag, values in (("--import", files[:needed]), ("--after", recipe.before)):
            yield from (word for each in values for word in (flag, self.shown(each)))
        if recipe.times > 1:
            yield f"--times={recipe.times}"
        if recipe.seed is not None:
            yield f"--seed={recipe.seed}"
        if recipe.load:
            yield "--load"


def _earlier(record: Record, entry: RecordedTest) -> list[str]:
    """Return the tests that ran before this one in its process, each as often as it did."""
    found: list[str] = []
    for each in itertools.takewhile(lambda each: each is not entry, record.entries):
        if each.worker != entry.worker or "::" not in each.test:
            continue
        made = [attempt for attempt in each.attempts if not attempt.fresh]
        since_crash = list(
            itertools.takewhile(lambda a: not a.has(FailureKind.CRASH), reversed(made))
        )
        if len(since_crash) < len(made):
            found.clear()
        is_skipped = any(rule.action == "skip" for rule in each.rules)
        is_skipped &= all(attempt.outcome is Outcome.SKIPPED for attempt in made)
        if not is_skipped and each.test != entry.test:
            found += [each.test] * len(since_crash)
    return found
