"""An experiment, what came of it, and what the whole inquiry concludes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from pytest_quarantine.core.values import StrEnum

State = Mapping[str, Mapping[str, str]]


class Recipe(NamedTuple):
    """How to run the test, in a new process."""

    before: tuple[str, ...] = ()
    # The files to collect, in order. Those of the test and of `before` are added at the end.
    files: tuple[str, ...] = ()
    times: int = 1
    # None is a new one each time.
    hash_seed: int | None = None
    seed: int | None = None
    load: bool = False

    @property
    def shape(self) -> Recipe:
        return self._replace(hash_seed=None, seed=None)


class ExperimentMode(StrEnum):
    """What an experiment does that no command repeats."""

    NOTHING = "nothing"
    # It may stop short of `times`, if the test is slow.
    SCREEN = "screen"
    # Every other test of the suite goes before it.
    SUITE = "suite"
    # It stops at the test's first failure.
    CHECKPOINTS = "checkpoints"
    WATCH = "watch"
    # Nothing else may run meanwhile.
    ALONE = "alone"


class ExperimentResult(NamedTuple):
    # As it was carried out: with its seeds, and with the order if that was the suite's.
    recipe: Recipe
    # For each time that the test ran, whether it failed. Empty if it was not reached.
    failures: tuple[bool, ...]
    error: str = ""
    seconds: float = 0.0
    state: State | None = None
    # The test's source and traceback, if it was watched.
    words: str = ""

    @property
    def failed(self) -> bool:
        return any(self.failures)

    def went(self, badly: bool) -> bool:
        return bool(self.failures) and self.failed == badly


class StopError(Exception):
    """The budget is spent."""


class Scheduler(Protocol):
    """Carries experiments out."""

    # How many it has made.
    count: int

    def run(
        self, recipes: Sequence[Recipe], why: str, extra: ExperimentMode = ...
    ) -> list[ExperimentResult]:
        """Raises StopError, or KeyboardInterrupt."""

    def width(self) -> int:
        """Return how many it can make at once."""

    def has_leftovers(self) -> bool:
        """Say whether files that tests have created are still there."""

    def start_tidying(self) -> None:
        """Remove them, now and after each experiment."""


class Count(NamedTuple):
    failed: int = 0
    runs: int = 0

    def __str__(self) -> str:
        return f"{self.failed} of {self.runs}"


def count_of(trials: Sequence[ExperimentResult]) -> Count:
    return Count(sum(each.failed for each in trials), sum(bool(each.failures) for each in trials))
