"""Carry experiments out: within a budget, several at once where tests keep to themselves."""

from __future__ import annotations

import contextlib
import difflib
import random
import time
from collections.abc import Callable, Sequence

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.experiments.context import ExperimentContext
from pytest_quarantine.experiments.created_files import CreatedFiles
from pytest_quarantine.experiments.recipes import (
    ExperimentMode,
    ExperimentResult,
    Recipe,
    StopError,
)
from pytest_quarantine.experiments.run import Interpreter, RunningExperiment
from pytest_quarantine.process import crashes

_POLL = 0.004
_SCREEN_SECONDS = 1.0
_LEAST_PATIENCE = 5.0


def new_seed() -> int:
    return random.SystemRandom().randrange(1, 100_000)


def _needs_quiet(recipes: Sequence[Recipe], extra: ExperimentMode) -> bool:
    return extra is ExperimentMode.ALONE or any(each.load for each in recipes)


def missing(launch: RunningExperiment, setting: ExperimentContext) -> InputError:
    """Return the error for a launch that never came to the test."""
    test = setting.test
    if launch.uncollected:
        verb = "cannot be collected" if launch.uncollected[0] else "is skipped here"
        return InputError(f"{test} {verb}: {launch.uncollected[1]}")
    if launch.others is None:
        code = crashes.describe_exit(launch.returncode)
        return InputError(
            "\n".join([f"pytest did not come to {test} ({code})", *launch.last_words()])
        )
    own = [each for each in launch.others if each.startswith((f"{test}[", f"{test}::"))]
    guesses = own[:3] or difflib.get_close_matches(test, launch.others, 1)
    hint = f"; did you mean {' or '.join(guesses)}?" if guesses else ""
    return InputError(f"no test has the id {test}{hint}")


class ProcessScheduler:
    def __init__(
        self, setting: ExperimentContext, budget: float, jobs: int, tell: Callable[[int, str], None]
    ) -> None:
        self._setting = setting
        self._budget = budget
        self._deadline = time.monotonic() + budget
        self._jobs = jobs
        self._tell = tell
        self.count = 0
        # The longest that the test has taken here. In the record, others may have warmed it up.
        self._own: float | None = None
        self._reached = False
        # Tests and files that kill or hang their process, and so are left out.
        self._avoided: dict[str, str] = {}
        self._seen: set[str] = set()
        # Those that have touched something outside their process; None stands for the start-up.
        self._sharing: set[str | None] = set()
        # Started early: one with the hash seed that is being held, and one with a new one.
        self._spares: dict[int | None, Interpreter] = {}
        self.leftovers = CreatedFiles(setting.rootdir)
        self._is_tidying = False

    def close(self) -> None:
        while self._spares:
            self._spares.popitem()[1].close()

    def width(self) -> int:
        test = self._setting.test
        keeps_to_itself = self._reached and self._sharing.isdisjoint((None, test, file_of(test)))
        return self._jobs if keeps_to_itself else 1

    def run(
        self, recipes: Sequence[Recipe], why: str, extra: ExperimentMode = ExperimentMode.NOTHING
    ) -> list[ExperimentResult]:
        parts = {part for each in recipes for part in (*each.before, *each.files)}
        is_safe = parts <= self._seen and self._sharing.isdisjoint(parts)
        trials: list[ExperimentResult] = []
        while rest := recipes[len(trials) :]:
            width = self.width() if is_safe and not _needs_quiet(recipes, extra) else 1
            trials += self._together(rest[:width], why, extra)
        return trials

    def _together(
        self, recipes: Sequence[Recipe], why: str, extra: ExperimentMode
    ) -> list[ExperimentResult]:
        with contextlib.ExitStack() as stack:
            launches = []
            for recipe in recipes:
                self._check_the_time()
                self.count += 1
                launches.append(
                    stack.enter_context(contextlib.closing(self._launch(recipe, extra)))
                )
            self._tell(self.count, why)
            if len(launches) < self._jobs and not _needs_quiet(recipes, extra):
                self._spares[recipes[0].hash_seed] = self._interpreter(recipes[0].hash_seed)
            hung = self._wait(launches, extra)
            trials = [self._trial(each, hung.get(each), extra) for each in launches]
        self._tidy()
        # Then they may have got in each other's way after all.
        if len(launches) > 1 and any(each.effects for each in launches):
            trials = [None] * len(launches)
        return [
            trial or self._again(each, why, extra)
            for trial, each in zip(trials, launches, strict=True)
        ]

    def _interpreter(self, hash_seed: int | None) -> Interpreter:
        spare = self._spares.pop(hash_seed, None)
        return spare or Interpreter(self._setting, new_seed() if hash_seed is None else hash_seed)

    def _check_the_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise StopError

    def _launch(self, recipe: Recipe, extra: ExperimentMode) -> RunningExperiment:
        avoided, runner = self._avoided, self._interpreter(recipe.hash_seed)
        filled = recipe._replace(
            before=tuple(
                t for t in recipe.before if t not in avoided and file_of(t) not in avoided
            ),
            files=tuple(file for file in recipe.files if file not in avoided),
            hash_seed=runner.hash_seed,
            seed=new_seed() if recipe.seed is None else recipe.seed,
        )
        return RunningExperiment(
            self._setting,
            filled,
            runner,
            whole_suite=extra is ExperimentMode.SUITE,
            seconds=_SCREEN_SECONDS if extra is ExperimentMode.SCREEN else None,
            stops_at_failure=extra is ExperimentMode.CHECKPOINTS,
            watch=extra is ExperimentMode.WATCH,
            counts_wider_teardown=self._setting.failed_in_wider_teardown,
            ignored=list(avoided),
        )

    def _wait(
        self, launches: list[RunningExperiment], extra: ExperimentMode
    ) -> dict[RunningExperiment, str]:
        """Return those that were given up on, and why."""
        waiting, hung = list(launches), {}
        while waiting := [each for each in waiting if not each.is_over()]:
            self._check_the_time()
            now = time.monotonic()
            for each in list(waiting):
                if now - each.heard > (patience := self._patience(each)):
                    hung[each] = f"Hang: no result after {patience:.0f} s"
                elif extra is ExperimentMode.SUITE and now - each.started > self._budget / 3:
                    hung[each] = ""
                else:
                    continue
                waiting.remove(each)
            time.sleep(_POLL)
        return hung

    def _patience(self, launch: RunningExperiment) -> float:
        if launch.at == self._setting.test and self._own is not None:
            usual = min(max(_LEAST_PATIENCE, 10 * self._own), max(self._budget / 4, 2 * self._own))
            return usual * (5 if launch.recipe.load else 1)
        is_other_test = launch.before is not None and launch.at not in (None, self._setting.test)
        share = self._budget / (10 if is_other_test else 3)
        return max(share, _LEAST_PATIENCE, 2 * self._setting.slowest)

    def _trial(
        self, launch: RunningExperiment, hang: str | None, extra: ExperimentMode
    ) -> ExperimentResult | None:
        """Return None if it is to be made again, without what kept it from the test."""
        setting, recipe = self._setting, launch.recipe
        self._sharing.update(at for at, _ in launch.effects)
        for path in filter(None, (path for _, path in launch.effects)):
            self.leftovers.note(path)
        if extra is ExperimentMode.SUITE:
            recipe = recipe._replace(
                before=tuple(launch.before or ()), files=tuple(dict.fromkeys(launch.files))
            )
            launch.recipe = recipe
        failures = [outcome == "failed" for outcome in launch.outcomes if outcome != "skipped"]
        error, death = launch.error, hang or f"Crash: {crashes.describe_exit(launch.returncode)}"
        if hang == "" and launch.before:
            setting.notes.append("the suite is too slow for this budget, so only part was tried")
            return None
        if launch.at in (setting.test, file_of(setting.test)):
            failures, error = [*failures, True], error or death
        elif launch.uncollected and launch.uncollected[0]:
            failures, error = [True], launch.uncollected[1]
        elif launch.at is not None and launch.at not in self._avoided:
            self._avoided[launch.at] = death
            setting.notes.append(f"{launch.at} was left out ({death})")
            return None
        elif not self._reached and not failures:
            if launch.outcomes:
                raise InputError(f"{setting.test} is skipped here")
            if launch.others is None and setting.drop_recorded_options():
                return None
            raise missing(launch, setting)
        self._reached = True
        if launch.outcomes:
            self._seen.update(launch.before or (), launch.files)
            self._own = max(self._own or 0, 0 if recipe.load else launch.seconds)
        if extra is ExperimentMode.SCREEN and failures:
            recipe = recipe._replace(times=len(failures))
        return ExperimentResult(
            recipe, tuple(failures), error, launch.seconds, launch.state, launch.words
        )

    def _again(
        self, launch: RunningExperiment, why: str, extra: ExperimentMode
    ) -> ExperimentResult:
        recipe = launch.recipe
        if extra is ExperimentMode.SUITE and launch.before is not None:
            extra = ExperimentMode.NOTHING
            if launch.at not in self._avoided:
                # What was reached in time, and the test's neighbours, are the best to be had.
                reached = recipe.before.index(launch.at) if launch.at in recipe.before else 0
                own = file_of(self._setting.test)
                near = [test for test in recipe.before if file_of(test) == own]
                recipe = recipe._replace(
                    before=tuple(dict.fromkeys([*recipe.before[: reached // 4], *near]))
                )
        return self._together([recipe], why, extra)[0]

    def has_leftovers(self) -> bool:
        return self.leftovers.exist()

    def start_tidying(self) -> None:
        self._is_tidying = True
        self._tidy()

    def _tidy(self) -> None:
        if self._is_tidying:
            self.leftovers.remove()
