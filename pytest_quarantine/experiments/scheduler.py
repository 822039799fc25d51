"""Run experiments in child processes within a time budget, several at once where that is safe.

`diagnose.runner` makes one `ProcessScheduler` for each test. The scheduler hides the accidents of
real processes from the code that asks for experiments. If another test crashes or hangs, or if
parallel experiments may have disturbed each other, it repeats the experiment in a safer way.
"""

from __future__ import annotations

import contextlib
import difflib
import random
import time
from collections.abc import Callable, Sequence

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.experiments.context import ExperimentContext
from pytest_quarantine.experiments.created_files import CreatedFiles, restoring
from pytest_quarantine.experiments.recipes import (
    ExperimentMode,
    ExperimentResult,
    OutOfBudgetError,
    Recipe,
)
from pytest_quarantine.experiments.run import Interpreter, RunningExperiment
from pytest_quarantine.process import crashes
from pytest_quarantine.process.experiment_events import UseKind

# This callback gets the number of experiments started so far, and the purpose of the latest.
ProgressCallback = Callable[[int, str], None]

_POLL_SECONDS = 0.004
# In the mode TIME_LIMITED, the test is not repeated once its runs have taken this long in all.
_REPEAT_LIMIT_SECONDS = 1.0
_MIN_TIMEOUT_SECONDS = 5.0
# We give up on an experiment for this reason when the whole suite takes a third of the budget.
_SUITE_TOO_SLOW = "the suite is too slow"


def new_seed() -> int:
    """Return a random seed that is short enough to read in a repro command."""
    return random.SystemRandom().randrange(1, 100_000)


def not_reached_error(experiment: RunningExperiment, test: str) -> InputError:
    """Return the error that tells the user why an experiment never ran the test."""
    if experiment.collection_problem:
        collection_failed, reason = experiment.collection_problem
        problem = "cannot be collected" if collection_failed else "is skipped here"
        return InputError(f"{test} {problem}: {reason}")
    if experiment.tests_in_file is None:
        ending = crashes.describe_exit(experiment.returncode)
        lines = [f"pytest ended before it reached {test} ({ending})", *experiment.output_tail()]
        return InputError("\n".join(lines))
    # The id may name a class, or a parametrized test without its parameters.
    children = [
        other for other in experiment.tests_in_file if other.startswith((f"{test}[", f"{test}::"))
    ]
    guesses = children[:3] or difflib.get_close_matches(test, experiment.tests_in_file, 1)
    hint = f"; did you mean {' or '.join(guesses)}?" if guesses else ""
    return InputError(f"no test has the id {test}{hint}")


class ProcessScheduler:
    """Runs each experiment on one test in a new pytest process. It implements `Scheduler`.

    Experiments run in parallel only if an earlier experiment has shown that their tests and files
    have no side effects, such as using a socket or writing a shared file. The caller must call
    `close` at the end, to stop the interpreters that were started ahead of time.
    """

    def __init__(
        self, context: ExperimentContext, budget: float, jobs: int, on_progress: ProgressCallback
    ) -> None:
        self._context = context
        self._budget = budget
        self._deadline = time.monotonic() + budget
        self._jobs = jobs
        self._on_progress = on_progress
        self.started_count = 0
        # The slowest run of the test without load took this long. We do not use the recorded time,
        # because earlier tests may have filled caches that made the test faster there.
        self._test_seconds: float | None = None
        self._has_reached_test = False
        # These tests and files crashed or hung their process, so later experiments leave them out.
        self._excluded: set[str] = set()
        # These tests and files have run in an experiment, so their side effects are known.
        self._observed: set[str] = set()
        # These tests and files had side effects. None stands for code outside any test or file.
        self._with_side_effects: set[str | None] = set()
        # Each test was seen to change these files.
        self._changed_files: dict[str, set[str]] = {}
        # These interpreters were started ahead of time, to import pytest on an idle core. The key
        # is the hash seed that a recipe asks for, so the one under None has a new random seed.
        self._spare_interpreters: dict[int | None, Interpreter] = {}
        self.created_files = CreatedFiles(context.rootdir)
        self._removes_files = False

    def run(
        self, recipes: Sequence[Recipe], purpose: str, mode: ExperimentMode = ExperimentMode.PLAIN
    ) -> list[ExperimentResult]:
        """Run one experiment for each recipe, and return the results in the same order."""
        involved = {name for recipe in recipes for name in (*recipe.before, *recipe.files)}
        may_overlap = (
            involved <= self._observed
            and self._with_side_effects.isdisjoint(involved)
            and not _needs_all_cores(recipes, mode)
        )
        results: list[ExperimentResult] = []
        while remaining := recipes[len(results) :]:
            batch_size = self.parallelism() if may_overlap else 1
            results += self._run_batch(remaining[:batch_size], purpose, mode)
        return results

    def parallelism(self) -> int:
        """Return the number of jobs once the test has run without side effects, and otherwise 1."""
        test = self._context.test
        is_isolated = self._with_side_effects.isdisjoint((None, test, file_of(test)))
        return self._jobs if self._has_reached_test and is_isolated else 1

    def has_leftover_files(self) -> bool:
        return self.created_files.any_can_be_removed()

    def start_removing_files(self) -> None:
        self._removes_files = True
        self.created_files.remove_all()

    def close(self) -> None:
        """Stop the spare interpreters."""
        while self._spare_interpreters:
            _, interpreter = self._spare_interpreters.popitem()
            interpreter.close()

    def _run_batch(
        self, recipes: Sequence[Recipe], purpose: str, mode: ExperimentMode
    ) -> list[ExperimentResult]:
        """Run all the recipes at the same time, and repeat any whose result cannot be used."""
        with contextlib.ExitStack() as stack:
            experiments = []
            for recipe in recipes:
                self._check_budget()
                self.started_count += 1
                if recipe.beside:
                    for test in {self._context.test, recipe.beside}:
                        stack.enter_context(restoring(self._changed_files.get(test, ())))
                experiments.append(
                    stack.enter_context(contextlib.closing(self._start(recipe, mode)))
                )
            self._on_progress(self.started_count, purpose)
            if len(experiments) < self._jobs and not _needs_all_cores(recipes, mode):
                hash_seed = recipes[0].hash_seed
                self._spare_interpreters[hash_seed] = self._take_interpreter(hash_seed)
            abandoned = self._wait_for(experiments, mode)
            results = [
                self._result_of(experiment, abandoned.get(experiment), mode)
                for experiment in experiments
            ]
        if self._removes_files:
            self.created_files.remove_all()
        if len(experiments) > 1 and any(experiment.side_effects for experiment in experiments):
            # The experiments had side effects after all, and so may have disturbed each other.
            results = [None] * len(experiments)
        return [
            result or self._repeat(experiment, purpose, mode)
            for result, experiment in zip(results, experiments, strict=True)
        ]

    def _check_budget(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfBudgetError

    def _take_interpreter(
        self, hash_seed: int | None, variables: Sequence[tuple[str, str]] = ()
    ) -> Interpreter:
        """Return the spare interpreter for this hash seed, or start one. None means any seed."""
        if not variables and (spare := self._spare_interpreters.pop(hash_seed, None)):
            return spare
        return Interpreter(self._context, new_seed() if hash_seed is None else hash_seed, variables)

    def _start(self, recipe: Recipe, mode: ExperimentMode) -> RunningExperiment:
        """Start an experiment, with its seeds filled in and the excluded tests left out."""
        excluded = self._excluded
        interpreter = self._take_interpreter(recipe.hash_seed, recipe.variables)
        before = (test for test in recipe.before if excluded.isdisjoint((test, file_of(test))))
        completed = recipe._replace(
            before=tuple(before),
            files=tuple(file for file in recipe.files if file not in excluded),
            hash_seed=interpreter.hash_seed,
            seed=new_seed() if recipe.seed is None else recipe.seed,
        )
        return RunningExperiment(
            self._context,
            completed,
            interpreter,
            whole_suite=mode is ExperimentMode.WHOLE_SUITE,
            seconds=_REPEAT_LIMIT_SECONDS if mode is ExperimentMode.TIME_LIMITED else None,
            stops_at_failure=mode is ExperimentMode.CHECKPOINTS,
            watch=mode is ExperimentMode.CAPTURE_STATE,
            counts_wider_teardown=self._context.failed_in_wider_teardown,
            ignored=sorted(excluded),
        )

    def _wait_for(
        self, experiments: list[RunningExperiment], mode: ExperimentMode
    ) -> dict[RunningExperiment, str]:
        """Wait for the experiments to end. Return those that we gave up on, each with a reason."""
        is_whole_suite = mode is ExperimentMode.WHOLE_SUITE
        abandoned: dict[RunningExperiment, str] = {}
        running = experiments
        while True:
            running = [
                experiment
                for experiment in running
                if experiment not in abandoned and not experiment.is_over()
            ]
            if not running:
                return abandoned
            self._check_budget()
            now = time.monotonic()
            for experiment in running:
                timeout = self._timeout(experiment)
                if now - experiment.last_progress_time > timeout:
                    abandoned[experiment] = f"Hang: no result after {timeout:.0f} s"
                elif is_whole_suite and now - experiment.start_time > self._budget / 3:
                    abandoned[experiment] = _SUITE_TOO_SLOW
            time.sleep(_POLL_SECONDS)

    def _timeout(self, experiment: RunningExperiment) -> float:
        """Return for how many seconds an experiment may report no progress before it is a hang."""
        test, usual = self._context.test, self._test_seconds
        if experiment.in_progress == test and usual is not None:
            # The test gets ten times its usual time. We cap that at a quarter of the budget, but
            # always allow twice the usual time.
            timeout = min(max(_MIN_TIMEOUT_SECONDS, 10 * usual), max(self._budget / 4, 2 * usual))
            return 5 * timeout if experiment.recipe.load else timeout
        # Start-up, imports and the test's first run get more of the budget than other tests do.
        has_collected = experiment.earlier_tests is not None
        is_in_other_test = has_collected and experiment.in_progress not in (None, test)
        share = self._budget / (10 if is_in_other_test else 3)
        return max(share, _MIN_TIMEOUT_SECONDS, 2 * self._context.slowest_recorded_seconds)

    def _result_of(
        self, experiment: RunningExperiment, abandon_reason: str | None, mode: ExperimentMode
    ) -> ExperimentResult | None:
        """Return the result of an experiment that is over, or None if it must be repeated.

        A repeat is needed when something else kept pytest from reaching the test. That obstacle is
        excluded here, or by `_repeat`. This raises `InputError` if the test cannot be run at all.
        """
        context = self._context
        self._remember_side_effects(experiment)
        if mode is ExperimentMode.WHOLE_SUITE:
            experiment.recipe = experiment.recipe._replace(
                before=tuple(experiment.earlier_tests or ()),
                files=tuple(dict.fromkeys(experiment.imported_files)),
            )
        if abandon_reason == _SUITE_TOO_SLOW and experiment.earlier_tests:
            context.notes.append("the suite is too slow for --budget, so only part of it was run")
            return None

        failures = [outcome == "failed" for outcome in experiment.outcomes if outcome != "skipped"]
        error = experiment.error
        collection_failed, collection_error = experiment.collection_problem or (False, "")
        # `in_progress` is still set only if the process died or hung inside a test or an import.
        if experiment.in_progress in (context.test, file_of(context.test)):
            failures.append(True)
            error = error or _crash_or_hang(experiment, abandon_reason)
        elif collection_failed:
            failures, error = [True], collection_error
        elif experiment.in_progress is not None and experiment.in_progress not in self._excluded:
            self._excluded.add(experiment.in_progress)
            reason = _crash_or_hang(experiment, abandon_reason)
            context.notes.append(f"{experiment.in_progress} was left out ({reason})")
            return None
        elif not self._has_reached_test and not failures:
            if experiment.outcomes:
                raise InputError(f"{context.test} is skipped here")
            if experiment.tests_in_file is None and context.drop_recorded_options():
                return None
            raise not_reached_error(experiment, context.test)

        self._has_reached_test = True
        recipe = experiment.recipe
        if experiment.outcomes:
            context.ran_another_case |= not experiment.is_recorded_case
            self._observed.update(experiment.earlier_tests or (), experiment.imported_files)
            seconds = 0 if recipe.load or recipe.is_disturbed else experiment.slowest_seconds
            self._test_seconds = max(self._test_seconds or 0, seconds)
        if mode is ExperimentMode.TIME_LIMITED and failures:
            recipe = recipe._replace(times=len(failures))
        return ExperimentResult(
            recipe,
            tuple(failures),
            error,
            experiment.slowest_seconds,
            experiment.state,
            experiment.source_and_traceback,
            experiment.statement,
            experiment.failed_across_seconds,
            experiment.uses,
        )

    def _remember_side_effects(self, experiment: RunningExperiment) -> None:
        for test_or_file, created_path in experiment.side_effects:
            self._with_side_effects.add(test_or_file)
            if created_path:
                self.created_files.add_if_new(created_path)
        for test, uses in experiment.uses.items():
            for path in (use.name for use in uses if use.kind is UseKind.CHANGES_FILE):
                self._changed_files.setdefault(test, set()).add(path)
                self.created_files.note_change(path)
        if experiment.neighbour:
            self._remember_side_effects(experiment.neighbour)

    def _repeat(
        self, experiment: RunningExperiment, purpose: str, mode: ExperimentMode
    ) -> ExperimentResult:
        """Run an experiment again, with no other experiment beside it."""
        recipe = experiment.recipe
        if mode is ExperimentMode.WHOLE_SUITE and experiment.earlier_tests is not None:
            # The suite was collected, so the recipe now lists its tests.
            mode = ExperimentMode.PLAIN
            if experiment.in_progress not in self._excluded:
                recipe = self._shortened(recipe, experiment.in_progress)
        [result] = self._run_batch([recipe], purpose, mode)
        return result

    def _shortened(self, recipe: Recipe, stopped_at: str | None) -> Recipe:
        """Cut down the order of a suite that was too slow, so that it can be run many times.

        We keep the first quarter of the tests that ran in time, and those in the test's own file.
        """
        reached = recipe.before.index(stopped_at) if stopped_at in recipe.before else 0
        own_file = file_of(self._context.test)
        neighbours = [test for test in recipe.before if file_of(test) == own_file]
        kept = dict.fromkeys([*recipe.before[: reached // 4], *neighbours])
        return recipe._replace(before=tuple(kept))


def _needs_all_cores(recipes: Sequence[Recipe], mode: ExperimentMode) -> bool:
    """Return whether the experiments test load or a neighbour, which others would distort."""
    return mode is ExperimentMode.EXCLUSIVE or any(each.load or each.beside for each in recipes)


def _crash_or_hang(experiment: RunningExperiment, abandon_reason: str | None) -> str:
    """Return the error for an experiment that ended in the middle of a test or an import."""
    if abandon_reason and abandon_reason != _SUITE_TOO_SLOW:
        return abandon_reason
    return f"Crash: {crashes.describe_exit(experiment.returncode)}"
