"""From an order in which the test goes differently, to the fewest tests that make it so."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.diagnose import evidence
from pytest_quarantine.diagnose.evidence import ALONE, Cause, Diagnosis, ExperimentLog
from pytest_quarantine.experiments.recipes import ExperimentMode, ExperimentResult, Recipe, count_of

_CHECKPOINTS = 40
_TRIES_IF_UNSTEADY = 5
_MOST_CULPRITS = 8
_WATCHED_PAIRS = 2
# A search of more runs than this has gone as foretold for long enough to need less proof.
_SHORT_SEARCH = 5

# Tests to run, and files only to import.
Parts = tuple[str, ...]


class SpoiltError(Exception):
    """The test no longer goes alone as it did at first."""


class Search:
    def __init__(self, notebook: ExperimentLog, test: str, found: ExperimentResult) -> None:
        self._notebook = notebook
        self._test = test
        self._found = found.recipe
        # Whether the order makes it fail, or pass.
        self._badly = found.failed
        self._rank = {file: place for place, file in enumerate(found.recipe.files)}
        run = {file_of(each) for each in (test, *found.recipe.before)}
        self._parts = (*(file for file in self._rank if file not in run), *found.recipe.before)
        self._tries = 1

    def _recipe(self, parts: Sequence[str], only_import: bool = False) -> Recipe:
        files = dict.fromkeys(map(file_of, (*parts, self._test)))
        ordered = sorted(files, key=lambda file: self._rank.get(file, math.inf))
        before = () if only_import else tuple(part for part in parts if "::" in part)
        return self._found._replace(before=before, files=tuple(ordered) if len(files) > 1 else ())

    def _holds(self, parts: Sequence[str]) -> bool:
        why = f"narrowing down to {len(parts):,}"
        tries = (self._notebook.once(self._recipe(parts), why) for _ in range(self._tries))
        return any(trial.went(self._badly) for trial in tries)

    def one_culprit(self, can_repeat: bool, least_pairs: int) -> Diagnosis | None:
        """The quick way. With `can_repeat`, the test is fast and the same when it is run again."""
        started = self._notebook.bench.count
        parts = self._by_checkpoints() if can_repeat and self._badly else self._parts
        while len(parts) > 1:
            parts = self._part_with_it(parts, self._notebook.bench.count - started)
        is_long = self._notebook.bench.count - started > _SHORT_SEARCH
        return self._confirm(parts, least_pairs if is_long else evidence.CLEAN_PAIRS, True)

    def _part_with_it(self, parts: Parts, made: int) -> Parts:
        """If it is in no other part, it is taken to be in the last."""
        # Thirds take fewer rounds than halves, but more runs.
        is_affordable = made + 2 * math.ceil(math.log(len(parts), 3) - 1e-9) <= 10
        count = 3 if self._notebook.bench.width() > 1 and is_affordable and len(parts) > 2 else 2
        cuts = [len(parts) * n // count for n in range(count + 1)]
        pieces = [parts[cuts[n] : cuts[n + 1]] for n in range(count)]
        why = f"narrowing down from {len(parts):,}"
        trials = self._notebook.run([self._recipe(piece) for piece in pieces[:-1]], why)
        held = (p for p, trial in zip(pieces, trials, strict=False) if trial.went(self._badly))
        return next(held, pieces[-1])

    def _by_checkpoints(self) -> Parts:
        """Run the test again and again among the others, and see where it starts to fail."""
        parts, files = self._found.before, self._found.files
        fallback = self._parts
        while len(parts) > 2:
            size = math.ceil(len(parts) / _CHECKPOINTS)
            pieces = [parts[start : start + size] for start in range(0, len(parts), size)]
            before = tuple(test for piece in pieces for test in (self._test, *piece))
            recipe = self._found._replace(before=before, files=files)
            why = f"running it among {len(parts):,} others"
            trial = self._notebook.once(recipe, why, ExperimentMode.CHECKPOINTS)
            if not trial.failed:
                return fallback
            if trial.failures[0]:
                own = file_of(self._test)
                return tuple(file for file in files if file != own) or fallback
            fallback = parts = pieces[trial.failures.index(True) - 1]
            files = self._recipe(parts).files
        return fallback

    def several_culprits(self) -> Diagnosis | None:
        """The slow way: find the last part that matters, keep it, and look before it for more."""
        again = self._notebook.run([self._found] * 3, "trying that order again")
        held = sum(trial.went(self._badly) for trial in again)
        if not held:
            return None
        self._tries = 1 if held == len(again) else _TRIES_IF_UNSTEADY
        needed: Parts = ()
        # Every file stands for itself, since its import may be all that is needed.
        own = file_of(self._test)
        rest = (*(file for file in self._rank if file != own), *self._found.before)
        while rest and not (needed and self._holds(needed)):
            if len(needed) == _MOST_CULPRITS:
                return None
            without, enough = 0, len(rest)
            while enough - without > 1:
                middle = (without + enough) // 2
                if self._holds((*rest[:middle], *needed)):
                    enough = middle
                else:
                    without = middle
            needed, rest = (rest[enough - 1], *needed), rest[: enough - 1]
        needed = self._pruned(needed, 2 * self._tries + 1)
        found = self._confirm(needed, evidence.CLEAN_PAIRS, False)
        # If it does not strike every time, a part may have been kept through bad luck.
        is_unsteady = found and (found.tried.failed < found.tried.runs or found.control.failed)
        if is_unsteady and (fewer := self._pruned(needed, 3 * _TRIES_IF_UNSTEADY)) != needed:
            return self._confirm(fewer, evidence.CLEAN_PAIRS, False)
        return found or self._confirm(needed, evidence.CLEAN_PAIRS, True, keeps_seeds=True)

    def _pruned(self, parts: Parts, tries: int) -> Parts:
        self._tries = tries
        for part in parts:
            fewer = tuple(each for each in parts if each != part)
            parts = fewer if fewer and self._holds(fewer) else parts
        return parts

    def _confirm(
        self, parts: Parts, pairs: int, only_clean: bool, keeps_seeds: bool = False
    ) -> Diagnosis | None:
        if not parts:
            return None
        recipe, control = self._recipe(parts), self._recipe(())
        first_control = self._recipe(parts, only_import=True) if recipe.before else control
        if not keeps_seeds:
            recipe, control, first_control = recipe.shape, control.shape, first_control.shape
        with_them: list[ExperimentResult] = []
        without: list[ExperimentResult] = []

        def pair() -> tuple[bool, bool]:
            extra = (
                ExperimentMode.WATCH if len(without) < _WATCHED_PAIRS else ExperimentMode.NOTHING
            )
            recipes = [recipe, control if without else first_control]
            one, other = self._notebook.run(recipes, "confirming", extra)
            with_them.append(one)
            without.append(other)
            return one.went(self._badly), not other.went(not self._badly)

        if evidence.differs(pair, pairs, only_clean):
            return self._finding(parts, recipe, with_them, without)
        if not all(trial.went(self._badly) for trial in (*with_them, *without)):
            return None
        files = tuple(file for file in first_control.files if file != file_of(self._test))
        if files and len(without) == 1:
            return self._confirm(files, max(pairs, 3), only_clean, keeps_seeds)
        raise SpoiltError

    def _finding(
        self,
        parts: Parts,
        recipe: Recipe,
        with_them: list[ExperimentResult],
        without: list[ExperimentResult],
    ) -> Diagnosis:
        cause = Cause.POLLUTED if self._badly else Cause.NEEDS_SETUP
        failing, passing = (with_them, without) if self._badly else (without, with_them)
        shown = recipe if self._badly else recipe._replace(before=(), files=ALONE.files)
        tried = [trial for trial in failing if trial.recipe.files == shown.files] or failing
        watched = ([t for t in with_them if t.state], [t for t in without if t.state])
        error = next(trial.error for trial in failing if trial.failed)
        return Diagnosis(cause, shown, count_of(tried), count_of(passing), parts, error, watched)
