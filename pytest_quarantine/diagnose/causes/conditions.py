"""Check whether a condition around the test, such as the clock or a late thread, makes it fail.

`clock`, `machine` and `races` list the suspicions. Each gets one experiment, and only one that
changes the outcome is then compared with its control. `diagnose.strategy` decides when to check
the suspicions that some clue makes likely, and when to check the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from pytest_quarantine.core.messages import headline
from pytest_quarantine.diagnose.causes import clock, machine, races
from pytest_quarantine.diagnose.clues import Clues
from pytest_quarantine.diagnose.evidence import Cause, Diagnosis, ExperimentLog, Suspicion
from pytest_quarantine.experiments.recipes import ExperimentResult, Recipe, count_failures


class ConditionChecks:
    """Checks the suspicions in turn. Each call goes on with those that are still untried."""

    def __init__(self, log: ExperimentLog, clues: Clues) -> None:
        self._log = log
        self._clues = clues
        self._tried: set[tuple[Recipe, Recipe]] = set()
        # These describe the failures that were not counted, with one for each cause.
        self.other_failures: dict[Cause, str] = {}
        # This says that one of those failures was like the recorded one.
        self.has_repeated_recorded_failure = False
        self._has_tried_months = False

    def find_failing_condition(self, *, only_likely: bool) -> Diagnosis | None:
        """Look for a condition that fails a test which has passed here."""
        log = self._log
        is_flaky_here = bool(log.failures_alone())
        for suspicion in self._suspicions():
            # A setting or a date stays the same from run to run, and so cannot explain such a test.
            if is_flaky_here and not suspicion.comes_and_goes:
                continue
            if not self._take(suspicion, only_likely):
                continue
            result = log.run_one(suspicion.suspect, f"trying the cause {suspicion.cause}")
            if not (result.failed and self._is_failure_in_question(suspicion, result)):
                continue
            # A test that any wrong clock fails would otherwise cost several pairs for each moment.
            checks_control = suspicion.cause is Cause.CLOCK and not is_flaky_here
            if checks_control and log.run_one(suspicion.control, "at an ordinary moment").failed:
                found = self._find_passing_month(suspicion.control)
            else:
                # With so many suspicions, luck could confirm one for a test that fails by itself.
                found = self._confirm(suspicion, is_strict=is_flaky_here)
            if found:
                return found
            self.has_repeated_recorded_failure |= bool(self._clues.failures)
            if not is_flaky_here:
                self.other_failures[suspicion.cause] = (
                    f"it failed {suspicion.condition}, but the control did not show that to be "
                    f"the cause: {headline(result.error)}"
                )
        return None

    def _find_passing_month(self, failed_control: Recipe) -> Diagnosis | None:
        """Check whether a test that fails at an ordinary moment depends on the month."""
        if self._has_tried_months:
            return None
        self._has_tried_months = True
        for suspicion in clock.other_months(self._clues, failed_control):
            if self._log.run_one(suspicion.control, "in another month").passed:
                return self._confirm(suspicion)
        return None

    def find_passing_condition(self, *, only_likely: bool) -> Diagnosis | None:
        """Look for what to change about this machine, so that a test that always fails passes."""
        log, clues = self._log, self._clues
        for suspicion in (
            *machine.unusual_settings_here(clues),
            *clock.present_moment(clues),
            *machine.other_settings_here(clues, log),
            *races.late_threads(log, with_head_start=True),
        ):
            if not self._take(suspicion, only_likely):
                continue
            controls = filter(None, (suspicion.control, suspicion.second_control))
            purpose = f"trying the cause {suspicion.cause}"
            passes = all(log.run_one(control, purpose).passed for control in controls)
            if passes and (found := self._confirm(suspicion)):
                return found
        return None

    def _suspicions(self) -> Iterator[Suspicion]:
        clues, log = self._clues, self._log
        yield from machine.recorded_settings(clues)
        yield from clock.recorded_moment(clues)
        yield from races.neighbours(clues, log)
        yield from races.late_threads_and_stalled_loops(clues, log)
        yield from machine.listing_orders(log)
        # A far time zone also changes the hour and the date, so the clock must be cleared first.
        yield from clock.boundaries(clues, log)
        if not log.failures_alone():
            yield from self._steady_suspicions

    @cached_property
    def _steady_suspicions(self) -> list[Suspicion]:
        return [*clock.notorious_moments(self._clues), *machine.far_settings(self._clues)]

    def _take(self, suspicion: Suspicion, only_likely: bool) -> bool:
        """Return whether a suspicion is to be tried now, and if so remember that it was."""
        recipes = (suspicion.suspect, suspicion.control)
        if recipes in self._tried or (only_likely and not suspicion.is_likely):
            return False
        self._tried.add(recipes)
        return True

    def _is_failure_in_question(self, suspicion: Suspicion, result: ExperimentResult) -> bool:
        """Return whether an experiment has failed the test in the way that is to be explained.

        A test may have a second weakness, which has nothing to do with the failure that was seen.
        """
        known = [(failure.error, failure.statement) for failure in self._clues.failures]
        known += [(each.error, each.statement) for each in self._log.failures_alone(with_load=True)]
        if known:
            counts = suspicion.allows_any_error or any(_is_alike(result, *each) for each in known)
        else:
            # A delay can outlast any time limit. That shows a flaw only if it has happened before.
            limits = f"{races.STOPWATCH_WORDS}|{races.TIMEOUT_WORDS}"
            is_delay = suspicion.cause in (Cause.THREAD_RACE, Cause.ASYNCIO_RACE)
            text = f"{result.error} {result.statement}"
            counts = not (is_delay and re.search(limits, text, re.IGNORECASE))
        if not counts:
            reason = "is not the failure in question" if known else "the delay alone may explain"
            self.other_failures.setdefault(
                suspicion.cause,
                f"it failed once {suspicion.condition}, with an error that {reason}: "
                + headline(result.error),
            )
        return counts

    def _confirm(self, suspicion: Suspicion, is_strict: bool = False) -> Diagnosis | None:
        results = self._log.compare(
            suspicion.suspect,
            suspicion.control,
            f"confirming the cause {suspicion.cause}",
            only_clean=suspicion.is_exact,
            is_strict=is_strict,
        )
        if results is None:
            return None
        return Diagnosis(
            suspicion.cause,
            suspicion.suspect,
            count_failures(results.suspect),
            count_failures(results.control),
            culprits=(suspicion.culprit,) if suspicion.culprit else (),
            error=next(result.error for result in results.suspect if result.failed),
            condition=suspicion.condition,
        )


def _is_alike(result: ExperimentResult, error: str, statement: str) -> bool:
    """Return whether two errors have one type, and come from one assertion where that is known."""
    statements = {result.statement, statement} - {""}
    return result.error.partition(":")[0] == error.partition(":")[0] and len(statements) < 2
