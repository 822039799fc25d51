"""Which experiment comes next, cheapest first, and when there is an answer. It does no I/O."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator

from pytest_quarantine.diagnose import evidence
from pytest_quarantine.diagnose.causes.order import Search, SpoiltError
from pytest_quarantine.diagnose.evidence import ALONE, Cause, Diagnosis, ExperimentLog
from pytest_quarantine.experiments.recipes import (
    Count,
    ExperimentMode,
    ExperimentResult,
    Recipe,
    Scheduler,
    StopError,
    count_of,
)

_FIRST_TIMES = 5
# In each round: processes with new seeds, repeats in each, processes under load, and orders.
_ROUNDS, _SAMPLES, _REPEATS, _LOADED, _ORDERS = 6, 6, 20, 2, 4
# So many runs must fail before it is "broken", and a passing seed is no longer looked for.
_MOST_FAILURES = 30
_ENOUGH_FOR_A_RATE = 20
# A test as fast as this may be run dozens of times among the others.
_FAST_SECONDS = 0.25
# Each search for culprits is another chance to blame the innocent.
_MOST_SEARCHES = 3
_CHECKS_BEFORE_TIDYING = 6


class Strategy:
    def __init__(
        self, bench: Scheduler, test: str, seeds: Recipe, recorded: Recipe | None, may_explore: bool
    ) -> None:
        """`seeds` are the recorded ones, or any. They are held while the order is varied."""
        self._notebook = ExperimentLog(bench)
        self._test = test
        self._seeds = seeds
        self._recorded = recorded
        self._may_explore = may_explore
        self._searches = 0
        self.was_interrupted = False

    def conclude(self) -> Diagnosis:
        try:
            return self._find() or self._notebook.without_a_cause()
        except (StopError, KeyboardInterrupt) as stop:
            self.was_interrupted = isinstance(stop, KeyboardInterrupt)
            return self._notebook.without_a_cause()._replace(is_partial=True)

    def _find(self) -> Diagnosis | None:
        recipe = self._seeds._replace(times=_FIRST_TIMES)
        self._first = first = self._notebook.once(recipe, "alone", ExperimentMode.SCREEN)
        self._orders = self._each_order()
        if not first.failures:
            raise StopError
        if first.failures[0]:
            return self._fails_alone()
        is_steady = len(set(first.failures[1:])) < 2
        if is_steady and (found := self._first_order()):
            return found
        return (first.failed and self._second_run(first)) or self._explore(is_steady)

    # Orders.

    def _each_order(self) -> Iterator[ExperimentResult]:
        """Run the test last: in the recorded order, then the suite's, its reverse, and others."""
        notebook, seeds = self._notebook, self._seeds
        whole = self._recorded
        if whole and (whole.before or whole.files):
            yield notebook.once(whole, f"after the {len(whole.before):,} tests that preceded it")
        if self._may_explore:
            trial = notebook.once(seeds, "after the rest of the suite", ExperimentMode.SUITE)
            whole = trial.recipe
            yield trial
        order, dice = list(whole.before[::-1]) if whole else [], random.Random(0)
        tried = {whole.before} if whole else set()
        for _ in range(_ROUNDS * _ORDERS) if whole else ():
            if whole and tuple(order) not in tried:
                tried.add(tuple(order))
                yield notebook.once(whole._replace(before=tuple(order)), "in another order")
            dice.shuffle(order)

    def _first_order(self) -> Diagnosis | None:
        trial = next(self._orders, None)
        if trial is None or not trial.failed:
            return None
        # Where a second run is enough, only the recorded order or a single test says more.
        is_recorded = self._recorded is not None and bool(self._recorded.before)
        return self._culprits(trial, only_one=self._first.failed and not is_recorded, is_first=True)

    def _culprits(
        self, trial: ExperimentResult, only_one: bool = False, is_first: bool = False
    ) -> Diagnosis | None:
        if self._searches == _MOST_SEARCHES:
            return None
        self._searches += 1
        first = self._first
        can_repeat = not first.failed and first.seconds < _FAST_SECONDS
        # Passing once and then failing four times is itself not what luck does.
        is_patterned = first.failures == (False, *[True] * (_FIRST_TIMES - 1))
        least = (2 if is_patterned else 3) if is_first else evidence.CLEAN_PAIRS
        search = Search(self._notebook, self._test, trial)
        try:
            found = search.one_culprit(can_repeat, least)
            return found or (None if only_one else search.several_culprits())
        except SpoiltError:
            if not self._tidied():
                return None
        again = self._notebook.once(trial.recipe, "without the files that tests have left")
        return self._culprits(again, only_one) if again.went(trial.failed) else None

    def _tidied(self) -> bool:
        """If it now always goes otherwise than at first, remove what tests have left on disk."""
        bench, at_first = self._notebook.bench, self._first.failures[0]
        checks = (self._notebook.once(ALONE, "alone again") for _ in range(_CHECKS_BEFORE_TIDYING))
        if not (bench.has_leftovers() and all(trial.went(not at_first) for trial in checks)):
            return False
        bench.start_tidying()
        self._notebook.forget()
        return True

    def _in_other_orders(self, count: int, badly: bool) -> Diagnosis | None:
        for trial in itertools.islice(self._orders, count):
            if trial.went(badly):
                return self._culprits(trial)
        return None

    # The test by itself.

    def _second_run(self, trial: ExperimentResult) -> Diagnosis | None:
        recipe = ALONE._replace(times=trial.failures.index(True) + 1)
        trials: list[ExperimentResult] = []

        def pair() -> tuple[bool, bool]:
            trials.append(self._notebook.once(recipe, f"{recipe.times} times in one process"))
            failures = trials[-1].failures
            return failures[recipe.times - 1 :] == (True,), failures[:1] != (False,)

        if evidence.differs(pair, only_clean=True):
            control = Count(0, len(trials))
            culprits = (self._test,)
            return Diagnosis(
                Cause.NOT_REPEATABLE, recipe, count_of(trials), control, culprits, trial.error
            )
        if trials[0].failures[:1] == (True,) and self._tidied():
            return self._second_run(trial)
        return None

    def _passing(self, shape: Recipe, most: int) -> ExperimentResult | None:
        """Return a trial that passed, making new ones until there are `most`."""
        while True:
            known = self._notebook.like(shape)
            passing = next((trial for trial in known if trial.went(False)), None)
            if passing or len(known) >= most:
                return passing
            made = self._notebook.run([shape] * self._notebook.bench.width(), "with other seeds")
            if not any(trial.failures for trial in made):
                return None

    def _by_seed(self, failing: Recipe) -> Diagnosis | None:
        notebook = self._notebook
        if not all(trial.failed for trial in notebook.run([failing] * 2, "with the same seeds")):
            return None
        if (trial := self._passing(failing.shape, _MOST_FAILURES)) is None:
            return None
        passing = trial.recipe
        crossed = notebook.once(failing._replace(seed=passing.seed), "with one seed of each")
        cause, other = (Cause.HASH_SEED, "seed") if crossed.failed else (Cause.RANDOM, "hash_seed")
        free: dict[str, None] = {other: None}
        for named, pair in (
            (cause, (failing._replace(**free), passing._replace(**free))),  # type: ignore[arg-type]
            (Cause.RANDOM, (failing, passing)),
        ):
            if compared := notebook.compare(pair, "comparing two seeds", only_clean=True):
                return _found(named, pair[0], compared)
        return None

    def _by_load(self, times: int) -> Diagnosis | None:
        idle = ALONE._replace(times=times)
        loaded = idle._replace(load=True)
        compared = self._notebook.compare(
            (loaded, idle), "with and without load", ExperimentMode.ALONE
        )
        return compared and _found(Cause.TIMING, loaded, compared)

    def _fails_alone(self) -> Diagnosis | None:
        if not self._passing(ALONE, 3) and (found := self._in_other_orders(3, badly=False)):
            return found
        if self._passing(ALONE, _MOST_FAILURES):
            return self._unsteady(self._first)
        if not all(self._first.failures):
            # Its own first run is the set-up that it needs.
            again = self._notebook.run([ALONE._replace(times=2)] * 2, "twice in one process")
            if all(trial.failures == (True, False) for trial in again):
                count = count_of(self._notebook.like(ALONE))
                culprits = (self._test,)
                return Diagnosis(
                    Cause.NEEDS_SETUP, ALONE, count, Count(0, 2), culprits, self._first.error
                )
        return self._in_other_orders(_ORDERS, badly=False)

    def _unsteady(self, trial: ExperimentResult) -> Diagnosis | None:
        """It has both passed and failed by itself."""
        failing = trial.recipe._replace(times=trial.failures.index(True) + 1)
        if found := self._by_seed(failing):
            return found
        rate = count_of(self._notebook.like(ALONE))
        if found := self._by_load(1 if rate.failed else min(failing.times, _FIRST_TIMES)):
            return found
        order = next(self._orders, None)
        if order and order.failed and order.recipe.before:
            pair = (order.recipe.shape, ALONE)
            if self._notebook.compare(pair, "with and without the others", only_clean=True):
                return self._culprits(order)
        while len(self._notebook.like(ALONE)) < _ENOUGH_FOR_A_RATE:
            if not self._notebook.once(
                ALONE._replace(times=_REPEATS), "for a rate", ExperimentMode.SCREEN
            ).failures:
                break
        return None

    def _explore(self, is_steady: bool) -> Diagnosis | None:
        notebook = self._notebook
        if self._first.failed or not is_steady:
            return self._unsteady(self._first)
        for _ in range(_ROUNDS):
            if found := self._in_other_orders(1, badly=True):
                return found
            screen = ALONE._replace(times=_REPEATS)
            for _ in range(0, _SAMPLES, width := notebook.bench.width()):
                for trial in notebook.run(
                    [screen] * width, "with new seeds", ExperimentMode.SCREEN
                ):
                    if trial.failed:
                        return (
                            not trial.failures[0] and self._second_run(trial)
                        ) or self._unsteady(trial)
            loaded = screen._replace(times=_FIRST_TIMES, load=True)
            for _ in range(_LOADED):
                trial = notebook.once(loaded, "under load", ExperimentMode.SCREEN)
                if trial.failed:
                    if found := self._by_load(1 if trial.failures[0] else len(trial.failures)):
                        return found
                    break
            if found := self._in_other_orders(_ORDERS - 1, badly=True):
                return found
        return None


def _found(
    cause: Cause, recipe: Recipe, compared: tuple[list[ExperimentResult], list[ExperimentResult]]
) -> Diagnosis:
    failing, passing = compared
    error = next(trial.error for trial in failing if trial.failed)
    return Diagnosis(cause, recipe, count_of(failing), count_of(passing), error=error)
