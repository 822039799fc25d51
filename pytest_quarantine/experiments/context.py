"""What all experiments on one test share: the folder, options, variables and recorded run.

`project.failed_tests` builds a context for each test that a command is about. `experiments.run`
reads the context to start pytest. After a diagnosis, the context writes the repro command.
"""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from importlib.util import find_spec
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
from pytest_quarantine.system.local_settings import LocalSettings

HASH_SEED = "PYTHONHASHSEED"
# pytest-randomly and pytest-random-order take their seeds from these options.
_SEED_FLAGS = ("--randomly-seed", "--random-order-seed")
# A record stores the value of one of these flags as a separate word.
_FLAGS_WITH_A_SEPARATE_VALUE = ("-o", "-W", "-p")
# A repro command for this many files or more names them all, without looking for a shorter list.
_TOO_MANY_FILES_TO_SHORTEN = 50
# A worker's result may reach the record this much later than its test has ended.
_SECONDS_TO_REPORT = 0.1
_MAX_OVERLAPPING_TESTS = 200
TIME_MACHINE_HINT = "install time-machine, for example with: pip install 'pytest-quarantine[clock]'"


@dataclass
class ExperimentContext:
    """The test to experiment on, and everything about its environment that no recipe varies."""

    # This is the test's id, relative to the rootdir.
    test: str
    rootdir: Path
    # pytest starts in this folder.
    folder: Path
    # The user typed these arguments for pytest after `--`.
    pytest_args: Sequence[str]

    # `use_record` fills in the fields of this group.
    recorded_options: list[str] = field(default_factory=list)
    # These recorded options set the seeds of plugins. Only recipes that have `seed` get them.
    seed_options: list[str] = field(default_factory=list)
    recorded_variables: dict[str, str] = field(default_factory=dict)
    # This recipe repeats the order of the recorded run.
    recorded_recipe: Recipe | None = None
    recorded_test: RecordedTest | None = None
    recorded_settings: LocalSettings = field(default_factory=LocalSettings)
    # These tests ran in other workers at about the same time as the test.
    overlapping_tests: tuple[str, ...] = ()
    # The slowest attempt of any test in the recorded run took this long.
    slowest_recorded_seconds: float = 0.0

    # The hash seed comes from the record, or else from our own environment.
    hash_seed: int | None = None
    # A recipe with this seed stands for the recorded run, and so gets `seed_options`.
    seed: int | None = None
    # These remarks are shown to the user with the result.
    notes: list[str] = field(default_factory=list)

    # The recorded case had these ids in experiments, by their hash seed and seed.
    ids_by_seeds: dict[tuple[int | None, int | None], str] = field(default_factory=dict)
    # This is set if an experiment ran a case that could not be shown to be the recorded one.
    ran_another_case: bool = False

    # The first experiment reports the last three fields. They hold the options and variables that
    # can affect a single test, which a repro command must therefore keep, and whether another retry
    # plugin is active.
    repro_options: list[Argument] | None = None
    repro_variables: dict[str, str] = field(default_factory=dict)
    has_retry_plugin: bool = False

    def __post_init__(self) -> None:
        hash_seed = os.environ.get(HASH_SEED, "")
        self.hash_seed = int(hash_seed) if hash_seed.isdecimal() else None

    def use_record(self, record: Record, recorded_test: RecordedTest) -> None:
        """Take over the folder, options, variables, hash seed and order of a recorded run."""
        self.recorded_test = recorded_test
        folder = (self.rootdir / record.folder).resolve()
        if folder.is_dir() and record.options:
            # The recorded options may hold paths that are relative to that run's folder.
            self.folder = folder
        self._use_options(record.options)
        self._use_variables(record.variables)
        worker = record.worker(recorded_test.worker)
        hash_seed = worker.hash_seed or record.variables.get(HASH_SEED, "")
        if hash_seed.isdecimal():
            self.hash_seed = int(hash_seed)
        self.recorded_settings = worker.settings
        overlapping = _tests_run_meanwhile(record, recorded_test)
        self.overlapping_tests = tuple(filter(self._file_exists, overlapping))
        self.slowest_recorded_seconds = max(
            attempt.duration for entry in record.entries for attempt in entry.attempts
        )
        before = filter(self._file_exists, _tests_run_before(record, recorded_test))
        files = filter(self._file_exists, record.files)
        self.recorded_recipe = Recipe(tuple(before), tuple(files))

    def drop_recorded_options(self) -> bool:
        """Stop using the recorded options, and return whether there were any.

        The scheduler calls this when pytest does not start, because the options may name a plugin
        or a file that this machine lacks.
        """
        dropped = [*self.recorded_options, *self.seed_options]
        if dropped:
            self.notes.append(
                "pytest did not run with the recorded options, so they were dropped: "
                + " ".join(dropped)
            )
            self.recorded_options, self.seed_options, self.repro_options = [], [], None
        return bool(dropped)

    @property
    def failed_in_wider_teardown(self) -> bool:
        """Whether the record blames the test for a failure that is not its own.

        That is usually the teardown of a fixture with a wider scope. The test runs last in every
        experiment, so all such errors fall on it. They count only if the record has one too.
        """
        attempts = self.recorded_test.attempts if self.recorded_test else ()
        return any(attempt.has(FailureKind.FINAL) for attempt in attempts)

    @property
    def fingerprint(self) -> str:
        """The digest of the parameters with which the test failed, or "" if the record has none."""
        attempts = self.recorded_test.attempts if self.recorded_test else ()
        failures = (failure for attempt in attempts for failure in attempt.failures)
        return next((failure.fingerprint for failure in failures if failure.fingerprint), "")

    @property
    def other_ids(self) -> list[str]:
        """The ids other than `test` under which experiments have found the recorded case."""
        return [test for test in self.ids_by_seeds.values() if test != self.test]

    def files_for(self, recipe: Recipe) -> list[str]:
        """Return every file that pytest must collect for a recipe, in order."""
        return list(dict.fromkeys([*recipe.files, *map(file_of, (*recipe.before, self.test))]))

    def seed_options_for(self, recipe: Recipe) -> list[str]:
        """Return the recorded seed options of plugins, unless the recipe tries another seed."""
        return self.seed_options if recipe.seed == self.seed else []

    def repro_command(self, recipe: Recipe, dialect: shell.Shell) -> str:
        """Return a shell command that runs the test as the recipe says.

        The command is plain pytest where that is enough, and `pytest-quarantine replay` otherwise.
        """
        test_id = self.test
        if self.other_ids:
            # The id depends on the seeds, so the command must have those of an experiment.
            seeds = (recipe.hash_seed, recipe.seed)
            if seeds not in self.ids_by_seeds:
                known = list(self.ids_by_seeds)
                seeds = max(known, key=lambda each: (each[0] == seeds[0], each[1] == seeds[1]))
            test_id = self.ids_by_seeds[seeds]
            recipe = recipe._replace(hash_seed=seeds[0], seed=seeds[1])
        options = [word for argument in self.repro_options or () for word in argument.words()]
        if recipe.seed is not None:
            options += self.seed_options_for(recipe)
        variables = {**self.repro_variables, **dict(recipe.variables)}
        variables.pop(HASH_SEED, None)
        if recipe.hash_seed is not None:
            variables[HASH_SEED] = str(recipe.hash_seed)
        test, flags = self._as_argument(test_id), list(self._replay_flags(recipe))
        # Under plain pytest, another plugin's retries could hide the failure. pytest also refuses
        # a path that has a bracket in it.
        if flags or self.has_retry_plugin or "[" in file_of(self.test):
            # Without any flag, `replay` would use the record of the last bad run.
            words = ["pytest-quarantine", "replay", test, *(flags or ["--times=1"])]
            if options:
                words += ["--", *options]
        else:
            words = ["python", "-m", "pytest", *options, "--no-quarantine", test]
        folder = None if self.folder == Path.cwd() else relative(self.folder, Path.cwd())
        return shell.command_line(words, variables, dialect, folder=folder)

    def _use_options(self, options: Sequence[str]) -> None:
        """Take over the recorded options, except those in which a secret was masked."""
        for option in options:
            if MASK in option:
                self.notes.append(
                    f"the record masks a secret in {option}; give that option after --"
                )
                earlier = self.recorded_options
                if earlier and earlier[-1] in _FLAGS_WITH_A_SEPARATE_VALUE:
                    earlier.pop()
            elif option.startswith(_SEED_FLAGS):
                self.seed_options.append(option)
            else:
                self.recorded_options.append(option)

    def _use_variables(self, variables: Mapping[str, str]) -> None:
        """Take over the recorded variables, except the hash seed and any masked secret."""
        for name, value in variables.items():
            if MASK in value and name not in os.environ:
                self.notes.append(
                    f"the record masks a secret in {name}; set that variable yourself"
                )
            elif MASK not in value and name != HASH_SEED and is_variable_name(name):
                self.recorded_variables[name] = value

    def _file_exists(self, test: str) -> bool:
        return os.path.isfile(self.rootdir / file_of(test))  # noqa: PTH113 (never raises)

    def _as_argument(self, test: str) -> str:
        """Return a test id or a path as it must be typed in the folder where pytest starts."""
        path, separator, names = test.partition("::")
        path = relative(self.rootdir / path, self.folder)
        if path.startswith(("-", "@")):
            # pytest would take such a path for an option, or for a file of arguments.
            path = f"./{path}"
        return path + separator + names

    def _replay_flags(self, recipe: Recipe) -> Iterator[str]:
        for file in self._files_to_name(recipe):
            yield from ("--import", self._as_argument(file))
        for test in recipe.before:
            yield from ("--after", self._as_argument(test))
        if recipe.times > 1:
            yield f"--times={recipe.times}"
        if recipe.seed is not None:
            yield f"--seed={recipe.seed}"
        if recipe.load:
            yield "--load"
        if recipe.clock is not None:
            yield f"--at={format_moment(recipe.clock)}"
        if recipe.clock_skips_setup:
            yield "--past-setup"
        if recipe.listing_order is not None:
            yield f"--shuffle-listings={recipe.listing_order}"
        if recipe.thread_delay is not None:
            yield f"--delay-threads={recipe.thread_delay}"
        if recipe.loop_stall is not None:
            yield f"--stall-loop={recipe.loop_stall}"
        if recipe.beside:
            yield from ("--beside", self._as_argument(recipe.beside))

    def _files_to_name(self, recipe: Recipe) -> list[str]:
        """Return the fewest files that `--import` must name to keep the order of collection.

        The files of the tests that run are collected anyway, so they can often be left out.
        """
        files = self.files_for(recipe)
        if len(files) < _TOO_MANY_FILES_TO_SHORTEN:
            for count in range(len(files)):
                if self.files_for(recipe._replace(files=tuple(files[:count]))) == files:
                    return files[:count]
        return files


def _tests_in_order(record: Record, worker: str) -> list[RecordedTest]:
    """Return a worker's tests in the order in which they ran. The baseline check logs some late."""
    tests = [entry for entry in record.entries if entry.worker == worker and "::" in entry.test]
    in_order = [entry for entry in tests if entry.position is None]
    late = (entry for entry in tests if entry.position is not None)
    for entry in sorted(late, key=lambda entry: entry.position or 0):
        in_order.insert(entry.position or 0, entry)
    return in_order


def can_set_clock() -> bool:
    """Return whether time-machine is installed, which a recipe with a `clock` needs."""
    return find_spec("time_machine") is not None


def format_moment(moment: float) -> str:
    """Return a time in seconds since 1970 as `replay --at` takes it."""
    return datetime.fromtimestamp(moment, timezone.utc).isoformat().replace("+00:00", "Z")


def _tests_run_meanwhile(record: Record, recorded_test: RecordedTest) -> list[str]:
    """Return the tests of other workers that may have overlapped this one.

    A record has no start time for a test that passed, but its lines are in the order in which the
    tests ended. So we take each worker's next tests, and its previous ones for as long as this ran.
    """
    entries = record.entries
    position = next(index for index, entry in enumerate(entries) if entry is recorded_test)
    own_seconds = sum(attempt.duration for attempt in recorded_test.attempts)
    found = []
    for nearest_first, seconds in ((entries[position:], 0.0), (entries[position::-1], own_seconds)):
        seconds_by_worker: defaultdict[str, float] = defaultdict(float)
        for entry in nearest_first:
            is_near = seconds_by_worker[entry.worker] <= seconds + _SECONDS_TO_REPORT
            if is_near and entry.worker != recorded_test.worker and "::" in entry.test:
                found.append(entry.test)
                seconds_by_worker[entry.worker] += sum(each.duration for each in entry.attempts)
    return list(dict.fromkeys(found))[:_MAX_OVERLAPPING_TESTS]


def _tests_run_before(record: Record, recorded_test: RecordedTest) -> list[str]:
    """Return the tests that ran before this one in its process, once for each of their attempts."""
    earlier: list[str] = []
    in_order = _tests_in_order(record, recorded_test.worker)
    for entry in itertools.takewhile(lambda entry: entry is not recorded_test, in_order):
        # A fresh retry ran in a process of its own, and so left nothing behind in this one.
        attempts = [attempt for attempt in entry.attempts if not attempt.fresh]
        was_skipped_by_rule = any(rule.action == "skip" for rule in entry.rules) and all(
            attempt.outcome is Outcome.SKIPPED for attempt in attempts
        )
        for attempt in attempts:
            if attempt.has(FailureKind.CRASH):
                # The run went on in a new process, which the tests so far never touched.
                earlier.clear()
            elif not was_skipped_by_rule and entry.test != recorded_test.test:
                earlier.append(entry.test)
    return earlier
