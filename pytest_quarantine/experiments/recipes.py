"""The values that describe an experiment and its result, and the interface that runs experiments.

The `diagnose` package makes its decisions from these values alone. Its tests can therefore replace
the real scheduler with one that starts no process.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from pytest_quarantine.core.values import StrEnum
from pytest_quarantine.process.experiment_events import Use

# A snapshot of a process. It maps each module's name to its globals, whose values are given as
# text. The environment variables and the working folder appear as two more modules.
State = Mapping[str, Mapping[str, str]]

_SECONDS_BETWEEN_PHASES = 0.002


class Recipe(NamedTuple):
    """The conditions under which one experiment runs the test. `replay` can repeat any recipe."""

    # These tests run before the test, in this order.
    before: tuple[str, ...] = ()
    # These files are collected first, in this order. The files of `before` and of the test itself
    # are added at the end if they are missing.
    files: tuple[str, ...] = ()
    # The test runs this many times in the process.
    times: int = 1
    # This is the value of PYTHONHASHSEED. For None, the scheduler picks a new value each time.
    hash_seed: int | None = None
    # This seeds the random generators that the project does not seed. None works as above.
    seed: int | None = None
    # If this is set, other processes keep every core busy while the test runs.
    load: bool = False
    # The process gets these environment variables, as pairs of a name and a value.
    variables: tuple[tuple[str, str], ...] = ()
    # The clock shows this time, in seconds since 1970, when the test first reads it.
    clock: float | None = None
    # If this is set, the readings of fixtures do not count as the first, and show an earlier time.
    clock_skips_setup: bool = False
    # Folders are listed in the order that this seed gives. `experiment_events` has two more values.
    listing_order: int | str | None = None
    # Threads start up to this many seconds late. With a negative value, whoever starts a thread
    # pauses instead, which gives the thread a head start.
    thread_delay: float | None = None
    # asyncio's event loops stall for this many seconds whenever a timer is set.
    loop_stall: float | None = None
    # This test runs again and again in a second process meanwhile, and both tests pause when they
    # open a port or a shared file. With "", the test makes those pauses without a neighbour.
    beside: str | None = None

    @property
    def is_disturbed(self) -> bool:
        """Whether the recipe changes the test's surroundings in any way other than by load."""
        plain = Recipe(self.before, self.files, self.times, self.hash_seed, self.seed, self.load)
        return self != plain

    def without_seeds(self) -> Recipe:
        """Return a copy for which the scheduler picks new seeds each time."""
        return self._replace(hash_seed=None, seed=None)


class ExperimentMode(StrEnum):
    """A special way to run a recipe, which helps the search but is no part of a repro command."""

    PLAIN = "plain"
    # A slow test may run fewer times than the recipe asks for.
    TIME_LIMITED = "time-limited"
    # Every other test of the suite runs before the test, in place of the recipe's `before`.
    WHOLE_SUITE = "whole-suite"
    # The recipe's `before` also names the test at intervals. Its first failure ends the experiment.
    CHECKPOINTS = "checkpoints"
    # The process takes a snapshot of its state just before the test starts.
    CAPTURE_STATE = "capture-state"
    # No other experiment may run at the same time, because that would add CPU load.
    EXCLUSIVE = "exclusive"


class ExperimentResult(NamedTuple):
    """What happened to the test in one experiment."""

    # This is the recipe as it really ran, with its seeds and any order of the suite filled in.
    recipe: Recipe
    # Each run of the test adds one entry, which is True if that run failed. There is no entry if
    # the test was skipped or never reached.
    failed_by_run: tuple[bool, ...]
    # This is the error of the first run that failed.
    error: str = ""
    # The slowest run of the test took this long.
    seconds: float = 0.0
    # The next two fields are filled in only in the mode CAPTURE_STATE.
    state: State | None = None
    source_and_traceback: str = ""
    # If `error` is that of an assertion, this is the assertion's source.
    statement: str = ""
    # This is set if a new second of the clock began during the first run that failed.
    failed_across_seconds: bool = False
    # This holds what the test has used, and the ports and files that each earlier test has taken.
    uses: Mapping[str, Set[Use]] = {}

    @property
    def failed(self) -> bool:
        """Whether the test failed at least once."""
        return any(self.failed_by_run)

    @property
    def passed(self) -> bool:
        """Whether the test ran and never failed. A test that did not run has not passed."""
        return bool(self.failed_by_run) and not self.failed

    def has_outcome(self, *, failed: bool) -> bool:
        """Return `self.failed` if the caller looks for a failure, and `self.passed` otherwise."""
        return self.failed if failed else self.passed


def spans_two_seconds(started: float, duration: float) -> bool:
    """Return whether a new second of the clock began during a run."""
    # pytest does not count the time between the phases of a test as part of its duration.
    return started % 1 + duration + _SECONDS_BETWEEN_PHASES >= 1


class ExperimentCount(NamedTuple):
    """In how many experiments the test failed, and in how many it ran. It prints as "2 of 5"."""

    failed: int = 0
    runs: int = 0

    def __str__(self) -> str:
        return f"{self.failed} of {self.runs}"


def count_failures(results: Sequence[ExperimentResult]) -> ExperimentCount:
    """Count the experiments in which the test failed, among those in which it ran."""
    failed = sum(result.failed for result in results)
    return ExperimentCount(failed, sum(bool(result.failed_by_run) for result in results))


class OutOfBudgetError(Exception):
    """The time budget has run out, so no more experiments can be run."""


class Scheduler(Protocol):
    """Runs experiments for a diagnosis. `scheduler.ProcessScheduler` is the real one."""

    # This many experiments have been started so far.
    started_count: int

    def run(
        self, recipes: Sequence[Recipe], purpose: str, mode: ExperimentMode = ...
    ) -> list[ExperimentResult]:
        """Run one experiment for each recipe, and return the results in the same order.

        `purpose` is a few words for the progress display. This raises `OutOfBudgetError` when the
        budget runs out, and `KeyboardInterrupt` when the user stops the command.
        """

    def parallelism(self) -> int:
        """Return how many experiments on this test can safely run at the same time."""

    def has_leftover_files(self) -> bool:
        """Return whether any file that a test created in an experiment still exists."""

    def start_removing_files(self) -> None:
        """Remove the files that tests have created, now and after every later experiment."""
