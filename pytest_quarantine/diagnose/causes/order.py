"""Test whether other tests change the test's outcome, and find the fewest that do.

`diagnose.strategy` asks `OrderChecks` to run the test after the other tests, in one order after
another. When an order changes the outcome, `_CulpritSearch` narrows that order down to the
culprits. The cause is POLLUTED if they make the test fail, and NEEDS_SETUP if they make it pass.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.diagnose import evidence
from pytest_quarantine.diagnose.causes import alone
from pytest_quarantine.diagnose.evidence import ALONE, Cause, Diagnosis, ExperimentLog
from pytest_quarantine.experiments.recipes import (
    ExperimentMode,
    ExperimentResult,
    Recipe,
    count_failures,
)

# A suspect is the id of a test to run first, or the path of a file that is only imported.
Suspects = tuple[str, ...]

# Besides the recorded order and the suite's own, we try at most this many rearranged orders.
_MAX_REARRANGEMENTS = 24
# Searches are limited, because each one is another chance to blame an innocent test.
_MAX_SEARCHES = 3
_MAX_CULPRITS = 8
# A test that is faster than this is cheap enough to run at every checkpoint of an order.
_FAST_TEST_SECONDS = 0.25
_MAX_CHECKPOINTS = 40
# The suspects are split in three only while the search can still end within this many experiments.
_MAX_EXPERIMENTS_WITH_THIRDS = 10
# A search with more experiments than this is some evidence itself, and may need fewer clean pairs.
_SHORT_SEARCH_EXPERIMENTS = 5
# If an order changes the outcome only sometimes, each set of suspects gets this many tries.
_TRIES_IF_UNRELIABLE = 5
# The state is captured in this many pairs. It takes two to see which values vary by themselves.
_PAIRS_WITH_STATE = 2


class OrderChecks:
    """Runs the test after other tests. Each call goes on with the orders that are still untried.

    All orders use the seeds of the recipe `seeds`, so that only the order varies. `recorded`
    repeats the recorded run, if there is one. Other tests of the suite run only with
    `may_run_suite`.
    """

    def __init__(
        self, log: ExperimentLog, seeds: Recipe, recorded: Recipe | None, may_run_suite: bool
    ) -> None:
        self._log = log
        self._has_recorded_order = bool(recorded and recorded.before)
        # Taking the next result from this generator runs the next order.
        self._order_results = self._run_orders(seeds, recorded, may_run_suite)
        self._searches = 0

    def check_first_order(self) -> Diagnosis | None:
        """Look for polluters in the likeliest order, for a test that passed its first run alone."""
        result = next(self._order_results, None)
        if result is None or not result.failed:
            return None
        # If merely repeating the test makes it fail, that is a simpler answer than a group of
        # polluters. We then look for a group only in an order that really failed in a recorded run.
        only_one = self._log.first.failed and not self._has_recorded_order
        return self.find_culprits(result, only_one=only_one, is_first_order=True)

    def check_next_orders(self, count: int, *, want_failure: bool) -> Diagnosis | None:
        """Try up to `count` more orders, and search the first that has the wanted outcome.

        The caller wants a failure if the test passes alone, and a pass if the test fails alone.
        """
        for result in itertools.islice(self._order_results, count):
            if result.has_outcome(failed=want_failure):
                return self.find_culprits(result)
        return None

    def find_reliably_failing_order(self) -> ExperimentResult | None:
        """Try one more order, and return its result if it keeps failing while runs alone pass.

        This is for a test that also fails alone at times, so that one failure proves nothing.
        """
        result = next(self._order_results, None)
        if not (result and result.failed and result.recipe.before):
            return None
        order = result.recipe.without_seeds()
        if self._log.compare(order, ALONE, "with and without the others", only_clean=True):
            return result
        return None

    def find_culprits(
        self, result: ExperimentResult, only_one: bool = False, is_first_order: bool = False
    ) -> Diagnosis | None:
        """Search an order that changed the outcome for one culprit, and then for several."""
        if self._searches == _MAX_SEARCHES:
            return None
        self._searches += 1
        log = self._log
        can_use_checkpoints = not log.first.failed and log.first.seconds < _FAST_TEST_SECONDS
        search = _CulpritSearch(log, result)
        try:
            found = search.find_one(can_use_checkpoints, self._pairs_needed(is_first_order))
            if found or only_one:
                return found
            return search.find_several()
        except _ControlChangedError:
            if not alone.remove_files_if_outcome_changed(log):
                return None
        again = log.run_one(result.recipe, "without the files that tests have left")
        if again.has_outcome(failed=result.failed):
            return self.find_culprits(again, only_one)
        return None

    def _run_orders(
        self, seeds: Recipe, recorded: Recipe | None, may_run_suite: bool
    ) -> Iterator[ExperimentResult]:
        """Run the test last in the recorded order, the suite's order, the reverse, and shuffles."""
        log, base = self._log, recorded
        if base and (base.before or base.files):
            yield log.run_one(base, f"after the {len(base.before):,} tests that preceded it")
        if may_run_suite:
            result = log.run_one(seeds, "after the rest of the suite", ExperimentMode.WHOLE_SUITE)
            base = result.recipe
            yield result
        if base is None:
            return
        order, tried, shuffler = list(reversed(base.before)), {base.before}, random.Random(0)
        for _ in range(_MAX_REARRANGEMENTS):
            if tuple(order) not in tried:
                tried.add(tuple(order))
                yield log.run_one(base._replace(before=tuple(order)), "in another order")
            shuffler.shuffle(order)

    def _pairs_needed(self, is_first_order: bool) -> int:
        """Return how many clean pairs confirm a culprit at the end of a long search."""
        if not is_first_order:
            return evidence.CLEAN_PAIRS
        # Luck rarely fails the very first order of a test that passed alone. Luck is less likely
        # still if the test passed once and then failed every repeat.
        failed_every_repeat = (False, *[True] * (evidence.FIRST_REPEATS - 1))
        return 2 if self._log.first.failed_by_run == failed_every_repeat else 3


class _ControlChangedError(Exception):
    """The test alone now has the outcome that only the culprits were supposed to cause."""


class _CulpritSearch:
    """Narrows one order down to the suspects that are needed for its outcome.

    Below, "the effect" is that outcome: a failure for a polluted test, or a pass for a test that
    needs set-up.
    """

    def __init__(self, log: ExperimentLog, result: ExperimentResult) -> None:
        self._log = log
        self._test = log.test
        self._order = result.recipe
        self._effect_is_failure = result.failed
        self._file_positions = {file: index for index, file in enumerate(self._order.files)}
        files_with_tests = {file_of(test) for test in (self._test, *self._order.before)}
        only_imported = (file for file in self._file_positions if file not in files_with_tests)
        self._suspects = (*only_imported, *self._order.before)

    def find_one(self, can_use_checkpoints: bool, pairs_if_long: int) -> Diagnosis | None:
        """Search quickly, on the assumption that a single suspect has the effect every time.

        Checkpoints need a test that is fast and that passes when it is repeated. `pairs_if_long`
        is the number of clean pairs that confirm the culprit after a long search.
        """
        scheduler = self._log.scheduler
        started_before = scheduler.started_count
        suspects = self._suspects
        if can_use_checkpoints and self._effect_is_failure:
            suspects = self._narrow_by_checkpoints()
        while len(suspects) > 1:
            suspects = self._narrow_by_splitting(suspects, scheduler.started_count - started_before)
        is_long = scheduler.started_count - started_before > _SHORT_SEARCH_EXPERIMENTS
        pairs = pairs_if_long if is_long else evidence.CLEAN_PAIRS
        return self._confirm(suspects, pairs, only_clean=True)

    def find_several(self) -> Diagnosis | None:
        """Search slowly, allowing for a group of culprits and an effect that is not reliable."""
        results = self._log.run([self._order] * 3, "trying that order again")
        if not any(map(self._shows_effect, results)):
            return None
        tries = 1 if all(map(self._shows_effect, results)) else _TRIES_IF_UNRELIABLE
        needed = self._collect_needed(tries)
        if needed is None:
            return None
        needed = self._drop_unneeded(needed, 2 * tries + 1)
        found = self._confirm(needed)
        if found is None:
            # The effect may need the seeds of the order as well as the culprits.
            return self._confirm(needed, only_clean=True, keep_seeds=True)
        if found.recipe_count.failed < found.recipe_count.runs or found.control_count.failed:
            # The effect is unreliable, so bad luck may have made an innocent suspect look needed.
            fewer = self._drop_unneeded(needed, 3 * _TRIES_IF_UNRELIABLE)
            if fewer != needed:
                return self._confirm(fewer)
        return found

    def _shows_effect(self, result: ExperimentResult) -> bool:
        return result.has_outcome(failed=self._effect_is_failure)

    def _recipe(self, suspects: Sequence[str], only_import: bool = False) -> Recipe:
        """Return a recipe with only these suspects, whose files keep their original order."""
        files = list(dict.fromkeys(map(file_of, (*suspects, self._test))))
        files.sort(key=lambda file: self._file_positions.get(file, math.inf))
        before = () if only_import else tuple(suspect for suspect in suspects if "::" in suspect)
        return self._order._replace(before=before, files=tuple(files) if len(files) > 1 else ())

    def _are_enough(self, suspects: Sequence[str], tries: int) -> bool:
        """Return whether these suspects have the effect in any of up to `tries` experiments."""
        recipe, purpose = self._recipe(suspects), f"narrowing down to {len(suspects):,}"
        return any(self._shows_effect(self._log.run_one(recipe, purpose)) for _ in range(tries))

    def _other_files(self, files: Sequence[str]) -> Suspects:
        """Return the files apart from the test's own."""
        return tuple(file for file in files if file != file_of(self._test))

    def _narrow_by_checkpoints(self) -> Suspects:
        """Run the test at intervals along the order, and keep the tests just before its failure.

        One such experiment cuts the suspects to about a fortieth, where splitting only halves them.
        """
        tests, files = self._order.before, self._order.files
        suspects = self._suspects
        while len(tests) > 2:
            size = math.ceil(len(tests) / _MAX_CHECKPOINTS)
            groups = [tests[start : start + size] for start in range(0, len(tests), size)]
            before = tuple(test for group in groups for test in (self._test, *group))
            recipe = self._order._replace(before=before, files=files)
            purpose = f"running it among {len(tests):,} others"
            result = self._log.run_one(recipe, purpose, ExperimentMode.CHECKPOINTS)
            if not result.failed:
                break
            if result.failed_by_run[0]:
                # The test failed before any other test ran, so an import must be the culprit.
                return self._other_files(files) or suspects
            suspects = tests = groups[result.failed_by_run.index(True) - 1]
            files = self._recipe(tests).files
        return suspects

    def _narrow_by_splitting(self, suspects: Suspects, experiments_so_far: int) -> Suspects:
        """Split the suspects into two or three groups, and return the group with the culprit.

        The last group is never run. We assume that it has the culprit if no other group does.
        """
        # Thirds need more experiments than halves, but less time if two can run in parallel. The
        # 1e-9 keeps a rounding error from adding a round for an exact power of three.
        rounds = math.ceil(math.log(len(suspects), 3) - 1e-9)
        can_afford_thirds = experiments_so_far + 2 * rounds <= _MAX_EXPERIMENTS_WITH_THIRDS
        is_parallel = self._log.scheduler.parallelism() > 1
        count = 3 if is_parallel and can_afford_thirds and len(suspects) > 2 else 2
        cuts = [len(suspects) * index // count for index in range(count + 1)]
        *groups, last_group = (suspects[start:end] for start, end in itertools.pairwise(cuts))
        purpose = f"narrowing down from {len(suspects):,}"
        results = self._log.run([self._recipe(group) for group in groups], purpose)
        for group, result in zip(groups, results, strict=True):
            if self._shows_effect(result):
                return group
        return last_group

    def _collect_needed(self, tries: int) -> Suspects | None:
        """Return suspects that have the effect together, or None if it takes too many.

        A binary search finds the last suspect that is needed. We keep that one, and search the
        suspects before it in the same way, until the kept suspects are enough by themselves.
        """
        needed: Suspects = ()
        # Every file is a suspect apart from its tests, because its import may be all that matters.
        remaining = (*self._other_files(list(self._file_positions)), *self._order.before)
        while remaining and not (needed and self._are_enough(needed, tries)):
            if len(needed) == _MAX_CULPRITS:
                return None
            too_few, enough = 0, len(remaining)
            while enough - too_few > 1:
                middle = (too_few + enough) // 2
                if self._are_enough((*remaining[:middle], *needed), tries):
                    enough = middle
                else:
                    too_few = middle
            needed, remaining = (remaining[enough - 1], *needed), remaining[: enough - 1]
        return needed

    def _drop_unneeded(self, suspects: Suspects, tries: int) -> Suspects:
        """Drop each suspect without which the other suspects still have the effect."""
        kept = suspects
        for suspect in suspects:
            others = tuple(other for other in kept if other != suspect)
            if others and self._are_enough(others, tries):
                kept = others
        return kept

    def _confirm(
        self,
        suspects: Suspects,
        clean_pairs: int = evidence.CLEAN_PAIRS,
        only_clean: bool = False,
        keep_seeds: bool = False,
    ) -> Diagnosis | None:
        """Compare runs with and without the suspects, and name them as culprits if those differ.

        This raises `_ControlChangedError` if every run has the effect, even without the suspects.
        """
        if not suspects:
            return None
        recipe, control = self._recipe(suspects), self._recipe(())
        # The first control imports the suspects' files, to show whether the import alone is enough.
        first_control = self._recipe(suspects, only_import=True) if recipe.before else control
        if not keep_seeds:
            recipe, control = recipe.without_seeds(), control.without_seeds()
            first_control = first_control.without_seeds()
        with_suspects: list[ExperimentResult] = []
        controls: list[ExperimentResult] = []

        def run_pair() -> tuple[bool, bool]:
            needs_state = len(controls) < _PAIRS_WITH_STATE
            mode = ExperimentMode.CAPTURE_STATE if needs_state else ExperimentMode.PLAIN
            recipes = [recipe, control if controls else first_control]
            result, control_result = self._log.run(recipes, "confirming", mode)
            with_suspects.append(result)
            controls.append(control_result)
            is_control_normal = control_result.has_outcome(failed=not self._effect_is_failure)
            return self._shows_effect(result), not is_control_normal

        if evidence.differs_from_control(run_pair, clean_pairs, only_clean):
            return self._diagnosis(suspects, recipe, with_suspects, controls)
        if not all(map(self._shows_effect, (*with_suspects, *controls))):
            return None
        imported_files = self._other_files(first_control.files)
        if imported_files and len(controls) == 1:
            # The first control had the effect too, so the imported files become the suspects.
            return self._confirm(imported_files, max(clean_pairs, 3), only_clean, keep_seeds)
        raise _ControlChangedError

    def _diagnosis(
        self,
        culprits: Suspects,
        recipe: Recipe,
        with_culprits: list[ExperimentResult],
        controls: list[ExperimentResult],
    ) -> Diagnosis:
        """Return the diagnosis for confirmed culprits, with the recipe that makes the test fail."""
        if self._effect_is_failure:
            cause, failing, passing = Cause.POLLUTED, with_culprits, controls
        else:
            cause, failing, passing = Cause.NEEDS_SETUP, controls, with_culprits
            recipe = recipe._replace(before=(), files=())
        # The count must describe the repro command, but the first control may import more files.
        counted = [result for result in failing if result.recipe.files == recipe.files] or failing
        return Diagnosis(
            cause,
            recipe,
            count_failures(counted),
            count_failures(passing),
            culprits,
            error=next(result.error for result in failing if result.failed),
            with_culprits=[result for result in with_culprits if result.state],
            without_culprits=[result for result in controls if result.state],
        )
