"""Run one policy through one world, and count the red builds, missed regressions and releases.

No test is really run. The world says which attempts fail, and the plugin's own `Plan` decides the
retries and the verdicts.
"""

import functools
import random
from collections import Counter

from world import DAY, HOUR, START

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome
from pytest_quarantine.core.verdicts import NextAttempt, Plan

ATTEMPTS_PER_PROBE = 50
HOURS_TO_REVERT = 2
# A regression that is not found within this time counts as missed. After twice this time, the
# project's users have found it and it is reverted anyway.
DAYS_TO_FIND = 7


def make_failures(error, kind=FailureKind.ORDINARY):
    return (Failure("call", error, kind=kind),)


def flake_failures(test, flake):
    """Return the failures of an attempt in which a test flakes."""
    if flake.kind == "crash":
        return make_failures("Crash: SIGSEGV", FailureKind.CRASH)
    return make_failures(f"TimeoutError: no reply from service_{test}")


@functools.cache
def evaluate(plan, failures, outcomes):
    """Return the next attempt that the plugin would make, its verdict so far, and the attempts.

    `outcomes` has a pair for each attempt: whether it failed, and whether it ran in a new process.
    """
    attempts = [
        Attempt(Outcome.FAILED, 0, failures, fresh=fresh)
        if failed
        else Attempt(Outcome.PASSED, 0, (), fresh=fresh)
        for failed, fresh in outcomes
    ]
    return plan.next_step(attempts), plan.conclude(attempts).verdict, attempts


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

    def run(self):
        """Simulate the whole world, and return the counts."""
        world, last_sync, day = self.world, 0, 0
        for number, now in enumerate(world.run_times):
            while now > START + (day + 1) * DAY:
                day += 1
                self._nightly_probe(START + day * DAY)
            if self._build(now, number, world.flaking.get(number, ())):
                # Someone runs the red build again, once.
                rng = random.Random(f"{world.seed} again {number}")
                flaky = [test for test in world.flakes if world.active_flake(test, now)]
                flaking = [test for test in flaky if rng.random() < world.flakes[test].rate]
                self._build(now + 0.001, number, flaking, is_first=False)
            if now - last_sync >= HOUR:
                last_sync = now + 0.002
                self._sync(last_sync)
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

    def _mark_found(self, test, now, counter_name):
        """Schedule the revert of a test's regression, and count it if it was found in time."""
        regression = self._regressions[test]
        if regression not in self._found_regressions:
            self._found_regressions.add(regression)
            self._revert_times[test] = now + HOURS_TO_REVERT * HOUR
            if regression.in_flaky_test and now < regression.start + DAYS_TO_FIND * DAY:
                self.counts[counter_name] += 1

    def _regression_failures(self, test):
        regression = self._regressions[test]
        if regression.in_flaky_test and regression.same_error:
            return flake_failures(test, self.world.flakes[test])
        return make_failures("ValueError: wrong total")

    def _build(self, now, commit, flaking, is_first=True):
        """Simulate one build in which the tests in `flaking` flake, and return whether it is red.

        Only the first build of a commit is counted.
        """
        world, policy = self.world, self.policy
        self._update_regressions(now)
        always_failing = {test: self._regression_failures(test) for test in self._regressions}
        if is_outage := world.has_outage(now):
            no_route = make_failures("ConnectionError: no route")
            always_failing |= dict.fromkeys(world.network_tests, no_route)
        results = {}
        for test in sorted({*always_failing, *flaking}):
            rules = policy.rules.get(test, ())
            plan = Plan(rules, reruns=policy.reruns, fresh_reruns=policy.fresh_reruns)
            if not plan.skipped_by:
                rng = random.Random(f"{world.seed} {commit} {test} {is_first}")
                results[test] = self._run_test(plan, test, always_failing.get(test), rng)
        policy.record_build(now, commit, results)
        failed_tests = {test for test, (verdict, _) in results.items() if verdict.fails_run}
        # During an outage, nobody notices a regression among all the other failures.
        if not is_outage:
            for test in failed_tests & self._regressions.keys():
                self._mark_found(test, now, "found by a build")
        if is_first:
            self.counts["builds"] += 1
            if failed_tests - always_failing.keys():
                self.counts["red"] += 1
        return bool(failed_tests)

    def _run_test(self, plan, test, steady_failures, rng):
        """Return the verdict and the attempts of a test whose first attempt fails.

        If there are `steady_failures`, every retry fails too. Otherwise the test is flaking.
        """
        flake = self.world.flakes.get(test)
        failures = steady_failures or flake_failures(test, flake)
        outcomes = ((True, False),)
        while True:
            next_attempt, verdict, attempts = evaluate(plan, failures, outcomes)
            if next_attempt is NextAttempt.DONE:
                return verdict, attempts
            fresh = next_attempt is NextAttempt.FRESH
            failed = bool(steady_failures or flake.retry_fails(rng, fresh))
            outcomes += ((failed, fresh),)

    def _nightly_probe(self, now):
        """Probe every test that has a rule, count a day under that rule, and then sync."""
        self._update_regressions(now)
        results = {}
        for test, rules in self.policy.rules.items():
            self.counts[f"days under {rules[0].action}"] += 1
            flake, failed, failures = self.world.active_flake(test, now), 0, ()
            if test in self._regressions:
                failed, failures = ATTEMPTS_PER_PROBE, self._regression_failures(test)
            elif flake and flake.kind != "order":
                rng = random.Random(f"{self.world.seed} {now} {test}")
                failed = sum(rng.random() < flake.rate for _ in range(ATTEMPTS_PER_PROBE))
                failures = flake_failures(test, flake) if failed else ()
            results[test] = (ATTEMPTS_PER_PROBE - failed, failed, failures)
        self.policy.record_probe(now, results)
        self._sync(now + 1)

    def _sync(self, now):
        """Let the policy change its rules, and count its alarms and releases."""
        had_rule = set(self.policy.rules)
        reported = set(self.policy.sync(now))
        for test in reported & self._regressions.keys():
            self._mark_found(test, now, "found by the bot")
        newly_reported = reported - self._reported_tests
        self.counts["false alarms"] += len(newly_reported - self._regressions.keys())
        self._reported_tests = reported
        for test in had_rule - self.policy.rules.keys():
            self.counts["releases"] += 1
            if self.world.active_flake(test, now):
                self.counts["relapses"] += 1
