"""Run one policy through one world, and count the red builds, missed regressions and releases.

No test is really run. The world says which attempts fail, and the plugin's own `Plan` decides the
retries and the verdicts.
"""

import functools
import random
from collections import Counter

from baseline_check import checked_verdict
from world import DAY, HOUR, REGRESSION_VALUE, START, Episode, assertion_failures, make_failures

from pytest_quarantine.core.attempts import Attempt, Outcome
from pytest_quarantine.core.verdicts import NextAttempt, Plan, Verdict

ATTEMPTS_PER_PROBE = 50
SECONDS_PER_ATTEMPT = 1
HOURS_TO_REVERT = 2
# A regression that is not found within this time counts as missed. After twice this time, the
# project's users have found it and it is reverted anyway.
DAYS_TO_FIND = 7


@functools.lru_cache(100_000)
def evaluate(plan, outcomes):
    """Return the next attempt that the plugin would make, its verdict so far, and the attempts.

    `outcomes` has a pair for each attempt: its failures, and whether it ran in a new process.
    """
    attempts = [
        Attempt(Outcome.FAILED if failures else Outcome.PASSED, 0, failures, fresh=fresh)
        for failures, fresh in outcomes
    ]
    return plan.next_step(attempts), plan.conclude(attempts).verdict, attempts


def run_test(plan, steady_failures, episode):
    """Return the verdict and the attempts of a test whose first attempt fails.

    If there are `steady_failures`, every retry fails too. Otherwise the test is flaking.
    """
    outcomes, seconds = ((steady_failures or episode.failures(), False),), 0
    while True:
        next_attempt, verdict, attempts = evaluate(plan, outcomes)
        if next_attempt is NextAttempt.DONE:
            return verdict, attempts
        fresh = next_attempt is NextAttempt.FRESH
        seconds += SECONDS_PER_ATTEMPT + plan.delay_after(attempts[-1])
        outcomes += ((steady_failures or episode.retry(fresh, seconds), fresh),)


class Simulation:
    """Plays a world's builds and nightly probes in order of time, under one policy."""

    def __init__(self, world, policy):
        self.world, self.policy = world, policy
        self.counts = Counter()
        # The next regression to begin is at the end of this list.
        self._future_regressions = sorted(world.regressions, reverse=True)
        # These map a test to its current regression, and to the time when that will be reverted.
        self._regressions, self._revert_times = {}, {}
        self._found_regressions = set()
        # These are the tests that the last sync reported as likely regressions.
        self._reported_tests = set()
        # These regressions were in the previous commit, which is the base of the baseline check.
        self._regressions_on_base = {}
        # These hold the regressions in flaky tests that no build has shown, with the baseline check
        # or without it, and those that began while a rule skipped their test.
        self._green_with_check, self._in_skipped_tests = set(), set()

    def run(self):
        """Simulate the whole world, and return the counts."""
        world, last_sync, day = self.world, 0, 0
        for number, now in enumerate(world.run_times):
            while now > START + (day + 1) * DAY:
                day += 1
                self._nightly_probe(START + day * DAY)
            if self._build(now, number, world.flaking.get(number, ())) and not world.lasting:
                # Someone runs the red build again, once.
                rng = random.Random(f"{world.seed} again {number}")
                flaky = [test for test in world.flakes if world.active_flake(test, now)]
                flaking = [test for test in flaky if rng.random() < world.flakes[test].rate]
                self._build(now + 0.001, number, flaking, is_first=False)
            if now - last_sync >= HOUR:
                last_sync = now + 0.002
                self._sync(last_sync)
        self.counts["green with the check"] = len(self._green_with_check)
        self.counts["green and skipped"] = len(self._green_with_check & self._in_skipped_tests)
        return self.counts

    def _update_regressions(self, now):
        """Revert the regressions whose time is over, and start those whose time has come."""
        for test in [test for test, time in self._revert_times.items() if time <= now]:
            del self._regressions[test], self._revert_times[test]
        while self._future_regressions and self._future_regressions[-1].start <= now:
            regression = self._future_regressions.pop()
            # A regression in the last days is left out, as there is too little time to find it.
            has_time = regression.start < START + (self.world.days - DAYS_TO_FIND) * DAY
            if has_time and regression.test not in self._regressions:
                self._regressions[regression.test] = regression
                self._revert_times[regression.test] = regression.start + 2 * DAYS_TO_FIND * DAY
                if regression.in_flaky_test:
                    self.counts["regressions"] += 1
                    self._green_with_check.add(regression)
                    if Plan(self.policy.rules.get(regression.test, ())).skipped_by:
                        self._in_skipped_tests.add(regression)

    def _mark_found(self, test, now, counter_name):
        """Schedule the revert of a test's regression, and count it if it was found in time."""
        regression = self._regressions[test]
        if regression not in self._found_regressions:
            self._found_regressions.add(regression)
            self._revert_times[test] = now + HOURS_TO_REVERT * HOUR
            if regression.in_flaky_test and now < regression.start + DAYS_TO_FIND * DAY:
                self.counts[counter_name] += 1
                if counter_name == "found by a build":
                    self._green_with_check.discard(regression)

    def _build(self, now, commit, flaking, is_first=True):
        """Simulate one build in which the tests in `flaking` flake, and return whether it is red.

        Only the first build of a commit is counted.
        """
        world, policy = self.world, self.policy
        self._update_regressions(now)
        always_failing = {
            test: world.regression_failures(regression)
            for test, regression in self._regressions.items()
        }
        if is_outage := world.has_outage(now):
            no_route = make_failures("ConnectionError: no route")
            always_failing |= dict.fromkeys(world.network_tests, no_route)
        results, episodes = {}, {}
        for test in sorted({*always_failing, *flaking}):
            rules = policy.rules.get(test, ())
            plan = Plan(
                rules,
                reruns=policy.reruns,
                fresh_reruns=policy.fresh_reruns,
                rerun_crashes=policy.rerun_crashes,
            )
            if plan.skipped_by:
                continue
            flake = world.flakes[test] if test in flaking else world.active_flake(test, now)
            if flake:
                rng = random.Random(f"{world.seed} {commit} {test} {is_first}")
                episodes[test] = Episode(test, flake, test in flaking, rng)
            results[test] = run_test(plan, always_failing.get(test), episodes.get(test))
        policy.record_build(now, commit, results)
        failed_tests = {test for test, (verdict, _) in results.items() if verdict.fails_run}
        if is_first:
            self._count_build(now, "red", failed_tests - always_failing.keys())
            self._count_build(now, "builds", True)
            if policy.has_baseline_check:
                self._check_against_base(now, results, episodes, always_failing, is_outage)
        # During an outage, nobody notices a regression among all the other failures.
        if not is_outage:
            for test in failed_tests & self._regressions.keys():
                self._mark_found(test, now, "found by a build")
        return bool(failed_tests)

    def _count_build(self, now, name, holds):
        if holds:
            self.counts[name] += 1
            if now >= START + (self.world.days - 7) * DAY:
                self.counts[f"{name} in the last week"] += 1

    def _check_against_base(self, now, results, episodes, always_failing, is_outage):
        """Count what the baseline check would have made of this build, as a pull request's build.

        The check changes nothing that happens later. So one simulation gives the figures with and
        without the check, for the very same builds.
        """
        is_red = False
        for test, (verdict, attempts) in results.items():
            if verdict not in (Verdict.FAILED, Verdict.MUTED):
                continue
            if test not in always_failing:
                is_red |= checked_verdict(verdict, attempts, (), episodes[test]).fails_run
                continue
            regression = self._regressions.get(test)
            is_new = regression is not self._regressions_on_base.get(test)
            if regression and regression.in_flaky_test and is_new and not is_outage:
                steady = always_failing[test]
                if checked_verdict(verdict, attempts, steady, episodes.get(test)).fails_run:
                    self._green_with_check.discard(regression)
                elif verdict.fails_run:
                    self.counts["wrongly excused"] += 1
        self._count_build(now, "red with the check", is_red)
        self._regressions_on_base = dict(self._regressions)

    def _nightly_probe(self, now):
        """Probe every test that has a rule, count a day under that rule, and then sync."""
        self._update_regressions(now)
        results = {}
        for test, rules in self.policy.rules.items():
            self.counts[f"days under {rules[0].action}"] += 1
            flake, failed, failures = self.world.active_flake(test, now), 0, ()
            if test in self._regressions:
                failed, failures = (
                    ATTEMPTS_PER_PROBE,
                    self.world.regression_failures(self._regressions[test]),
                )
            elif flake and flake.shows_in_probes:
                rng = random.Random(f"{self.world.seed} {now} {test}")
                failed = sum(rng.random() < flake.rate for _ in range(ATTEMPTS_PER_PROBE))
                failures = Episode(test, flake, True, rng).failures() if failed else ()
            results[test] = (ATTEMPTS_PER_PROBE - failed, failed, failures)
        self.policy.record_probe(now, results)
        self._sync(now + 1)

    def _sync(self, now):
        """Let the policy change its rules, and count its alarms and releases."""
        old_rules = dict(self.policy.rules)
        reported = set(self.policy.sync(now))
        for test in reported & self._regressions.keys():
            self._mark_found(test, now, "found by the bot")
        newly_reported = reported - self._reported_tests
        self.counts["false alarms"] += len(newly_reported - self._regressions.keys())
        self._reported_tests = reported
        for test in old_rules.keys() - self.policy.rules.keys():
            self.counts["releases"] += 1
            if self.world.active_flake(test, now):
                self.counts["relapses"] += 1
        for test, rules in self.policy.rules.items():
            # The error of a steady flake has one value, so any other came from a regression.
            flake = self.world.flakes.get(test)
            if rules != old_rules.get(test) and (not flake or flake.values == "steady"):
                (failure,) = assertion_failures(test, REGRESSION_VALUE)
                if any(rule.error and failure.matches(rule.error) for rule in rules):
                    self.counts["widened to a regression"] += 1
