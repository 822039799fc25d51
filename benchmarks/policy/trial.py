"""Take one policy through one world, and count what it costs. Verdicts are the plugin's own."""

import functools
import random
from collections import Counter

from world import DAY, HOUR, START

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.verdicts import NextAttempt, Plan

PROBES = 50
HOURS_TO_REVERT = 2
# A regression that is not found in this time is missed. Users find it after twice as long.
DAYS_TO_FIND = 7


def failure(error, kind=FailureKind.ORDINARY):
    return (Failure("call", error, kind=kind),)


def flake_failure(test, flake):
    if flake.kind == "crash":
        return failure("Crash: SIGSEGV", FailureKind.CRASH)
    return failure(f"TimeoutError: no reply from service_{test}")


@functools.cache
def judge(plan, failures, made):
    attempts = [
        Attempt(Outcome.FAILED if failed else Outcome.PASSED, 0, failures * failed, fresh=alone)
        for failed, alone in made
    ]
    return plan.next_step(attempts), plan.conclude(attempts).verdict, attempts


class Trial:
    def __init__(self, world, contender):
        self.world, self.contender = world, contender
        self.counts = Counter()
        self._coming = sorted(world.regressions, reverse=True)
        # By test: the regression that is in it, and when that will be gone.
        self._present, self._until = {}, {}
        self._found = set()
        self._alarmed = set()

    def run(self):
        world, synced, day = self.world, 0, 0
        for number, at in enumerate(world.times):
            while at > START + (day + 1) * DAY:
                day += 1
                self._night(START + day * DAY)
            if self._build(at, number, world.flaking.get(number, ())):
                # Someone clicks on "re-run", once.
                dice = random.Random(f"{world.seed} again {number}")
                flaky = [test for test in world.flakes if world.flake_of(test, at)]
                again = [test for test in flaky if dice.random() < world.flakes[test].rate]
                self._build(at + 0.001, number, again, is_first=False)
            if at - synced >= HOUR:
                self._sync(synced := at + 0.002)
        return self.counts

    def _advance(self, at):
        for test in [test for test, until in self._until.items() if until <= at]:
            del self._present[test], self._until[test]
        while self._coming and self._coming[-1].start <= at:
            regression = self._coming.pop()
            is_early = regression.start < START + (self.world.days - DAYS_TO_FIND) * DAY
            if is_early and regression.test not in self._present:
                self._present[regression.test] = regression
                self._until[regression.test] = regression.start + 2 * DAYS_TO_FIND * DAY
                self.counts["regressions"] += regression.in_flaky_test

    def _find(self, test, at, how):
        regression = self._present[test]
        if regression not in self._found:
            self._found.add(regression)
            self._until[test] = at + HOURS_TO_REVERT * HOUR
            self.counts[how] += (
                regression.in_flaky_test and at < regression.start + DAYS_TO_FIND * DAY
            )

    def _regression_failure(self, test):
        regression = self._present[test]
        if regression.in_flaky_test and regression.same_error:
            return flake_failure(test, self.world.flakes[test])
        return failure("ValueError: wrong total")

    def _build(self, at, commit, flaking, is_first=True):
        """Return whether it is red."""
        world, contender = self.world, self.contender
        self._advance(at)
        steady = {test: self._regression_failure(test) for test in self._present}
        if is_down := world.has_outage(at):
            steady |= dict.fromkeys(world.networked, failure("ConnectionError: no route"))
        results = {}
        for test in sorted({*steady, *flaking}):
            listed = contender.rules.get(test, ())
            plan = Plan(listed, reruns=contender.reruns, fresh_reruns=contender.fresh_reruns)
            if not plan.skipped_by:
                dice = random.Random(f"{world.seed} {commit} {test} {is_first}")
                results[test] = self._attempt(plan, test, steady.get(test), dice)
        contender.ran(at, commit, results)
        red = {test for test, (verdict, _) in results.items() if verdict.fails_run}
        for test in red & self._present.keys() if not is_down else ():
            self._find(test, at, "found by a build")
        self.counts["builds"] += is_first
        self.counts["red"] += is_first and bool(red - steady.keys())
        return bool(red)

    def _attempt(self, plan, test, steady, dice):
        flake = self.world.flakes.get(test)
        failures = steady or flake_failure(test, flake)
        # For each attempt: whether it failed, and whether it was made alone.
        made = ((True, False),)
        while (judged := judge(plan, failures, made))[0] is not NextAttempt.DONE:
            alone = judged[0] is NextAttempt.FRESH
            made += ((bool(steady or flake.retry_fails(dice, alone)), alone),)
        return judged[1:]

    def _night(self, at):
        self._advance(at)
        results = {}
        for test, listed in self.contender.rules.items():
            self.counts[f"days under {listed[0].action}"] += 1
            flake, failed, failures = self.world.flake_of(test, at), 0, ()
            if test in self._present:
                failed, failures = PROBES, self._regression_failure(test)
            elif flake and flake.kind != "order":
                dice = random.Random(f"{self.world.seed} {at} {test}")
                failed = sum(dice.random() < flake.rate for _ in range(PROBES))
                failures = flake_failure(test, flake) if failed else ()
            results[test] = (PROBES - failed, failed, failures)
        self.contender.probed(at, results)
        self._sync(at + 1)

    def _sync(self, at):
        before = set(self.contender.rules)
        alarmed = set(self.contender.sync(at))
        for test in alarmed & self._present.keys():
            self._find(test, at, "found by the bot")
        self.counts["false alarms"] += len(alarmed - self._alarmed - self._present.keys())
        self._alarmed = alarmed
        for test in before - self.contender.rules.keys():
            self.counts["releases"] += 1
            self.counts["relapses"] += self.world.flake_of(test, at) is not None
