"""The four policies that the simulation compares.

`Simulation` reads a policy's rules and retries before each build, reports the results to it, and
regularly lets it change its rules. A test is identified by its index in `TEST_IDS`.
"""

from collections import defaultdict

from world import DAY, HOUR, TESTS

from pytest_quarantine import Rule
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.history import encoding
from pytest_quarantine.policy.decide import decide
from pytest_quarantine.policy.runs import History, Observation, Run, run_set
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.policy.steps import RuleGroup, StepKind

TEST_IDS = [f"tests/test_{number // 20}.py::test_{number}" for number in range(TESTS)]
TEST_NUMBERS = {test_id: number for number, test_id in enumerate(TEST_IDS)}
LINUX = frozenset({"linux"})


class NoPolicy:
    """Neither retries nor quarantines a test. The other policies override its methods."""

    name = "Nothing"
    reruns = fresh_reruns = 0
    rerun_crashes = True
    has_baseline_check = False

    def __init__(self):
        # This maps a test to the tuple of its rules.
        self.rules = {}

    def record_build(self, now, commit, results):
        """Take a build's results, which map each test that failed to its verdict and attempts."""

    def record_probe(self, now, results):
        """Take a probe's results.

        They map each test that has a rule to its count of passes, its count of failed attempts,
        and the failures of one such attempt.
        """

    def sync(self, now):
        """Update `rules`, and return the tests to report as likely regressions."""
        return []


class RetriesOnly(NoPolicy):
    """Retries every failure twice, and never quarantines a test."""

    name = "Two retries"
    reruns = 2


class PyTorchPolicy(NoPolicy):
    """A model of PyTorch's bot, which skips a test after three flakes in six hours.

    It releases the test after 150 passes in probes and 14 days without a failure.
    """

    name = "PyTorch's policy"
    reruns = fresh_reruns = 2

    def __init__(self):
        super().__init__()
        self._flake_times = defaultdict(list)
        # A test is skipped while it has an entry in `_probe_passes`.
        self._probe_passes, self._last_failure = {}, {}
        self._last_commit, self._failed_in_last_build = None, set()

    def record_build(self, now, commit, results):
        # A test has also flaked if it failed a build and then passed when the build was run again.
        flaked = set()
        if commit == self._last_commit:
            flaked = self._failed_in_last_build - results.keys()
        flaked |= {test for test, (verdict, _) in results.items() if verdict is Verdict.FLAKY}
        self._last_commit = commit
        self._failed_in_last_build = {
            test for test, (verdict, _) in results.items() if verdict.fails_run
        }
        for test in flaked:
            recent = [time for time in self._flake_times[test] if time > now - 6 * HOUR]
            self._flake_times[test] = [*recent, now]
            if len(self._flake_times[test]) >= 3:
                self._probe_passes[test], self._last_failure[test] = 0, now

    def record_probe(self, now, results):
        for test, (passed, failed, _) in results.items():
            if failed:
                self._probe_passes[test], self._last_failure[test] = 0, now
            else:
                self._probe_passes[test] += passed

    def sync(self, now):
        for test, passes in list(self._probe_passes.items()):
            if passes >= 150 and now - self._last_failure[test] >= 14 * DAY:
                del self._probe_passes[test]
        self.rules = {test: (Rule(TEST_IDS[test], "skip"),) for test in self._probe_passes}
        return []


class InMemoryCauses(encoding.StoredCauses):
    """Keeps the failures that the real history keeps in its database."""

    def __init__(self):
        self._bodies = {}
        super().__init__(self._bodies)

    def add(self, failures):
        """Store the failures, and return their key for `Observation.cause`."""
        if hash(failures) not in self._bodies:
            self._bodies[hash(failures)] = encoding.pack_cause(failures)
        return hash(failures)


class OurPolicy(NoPolicy):
    """Runs the bot's real `decide` on a `History` that is filled directly, with no database."""

    name = "pytest-quarantine"
    reruns = 2
    has_baseline_check = True

    def __init__(self, settings=None, fresh_reruns=0):
        super().__init__()
        self.fresh_reruns = fresh_reruns
        self.rerun_crashes = fresh_reruns > 0
        self._groups = {}
        # These are sets of runs: all builds, and for each test the builds in which it had a rule
        # and the builds in which it was skipped.
        self._builds = 0
        self._ruled, self._skipped = defaultdict(int), defaultdict(int)
        self._causes = InMemoryCauses()
        # Builds wait here, because adding several runs to the history at once is faster.
        self._pending_runs = []
        self.history = History(
            settings or Policy(),
            TEST_IDS,
            lambda test_id: self._builds & ~self._skipped.get(TEST_NUMBERS[test_id], 0),
            lambda test_id: self._ruled.get(TEST_NUMBERS[test_id], 0),
            self._causes,
        )

    def record_build(self, now, commit, results):
        number = len(self.history.runs) + len(self._pending_runs)
        uncovered = sum(
            verdict.fails_run or test not in self.rules for test, (verdict, _) in results.items()
        )
        self._pending_runs.append(
            Run(now, LINUX, str(commit), had_retries=True, test_count=TESTS, failed_count=uncovered)
        )
        for test, (verdict, attempts) in results.items():
            failed = sum(bool(attempt.failures) for attempt in attempts)
            failures = tuple(failure for attempt in attempts for failure in attempt.failures)
            observation = Observation(
                number,
                failed,
                len(attempts) - failed,
                self._causes.add(failures),
                fails_run=verdict.fails_run,
                muted=verdict is Verdict.MUTED,
                fresh_attempts=sum(attempt.fresh for attempt in attempts),
                managed=test in self.rules,
                had_delay=any(rule.rerun_delay for rule in self.rules.get(test, ())),
            )
            self.history.add_observation(TEST_IDS[test], observation)

    def record_probe(self, now, results):
        self._add_pending_runs()
        number = len(self.history.runs)
        self.history.add_runs([Run(now, LINUX, job="probe")])
        for test, (passed, failed, failures) in results.items():
            observation = Observation(
                number, failed, passed, self._causes.add(failures), muted=bool(failed), managed=True
            )
            self.history.add_observation(TEST_IDS[test], observation, repeated=True)

    def sync(self, now):
        self._add_pending_runs()
        decision = decide(self.history, list(self._groups.values()), now)
        for step in decision.steps:
            key = step.group.key if step.group else len(self._groups)
            if step.kind is not StepKind.RELEASE:
                self._groups[key] = RuleGroup(key, step.rules)
            elif rest := tuple(rule for rule in step.group.rules if rule not in step.rules):
                self._groups[key] = RuleGroup(key, rest)
            else:
                self._groups[key] = RuleGroup(key, step.rules, closed_at=now)
        self.rules = {}
        for group in self._groups.values():
            if group.closed_at is None:
                for rule in group.rules:
                    test = TEST_NUMBERS[rule.test]
                    self.rules[test] = (*self.rules.get(test, ()), rule)
        return [
            TEST_NUMBERS[streak.test] for streak in decision.broken_streaks if streak.is_regression
        ]

    def _add_pending_runs(self):
        """Move the waiting builds into the history. They all ran under the current rules."""
        first = len(self.history.runs)
        added = run_set(range(first, first + len(self._pending_runs)))
        self.history.add_runs(self._pending_runs)
        self._pending_runs.clear()
        self._builds |= added
        for test, rules in self.rules.items():
            self._ruled[test] |= added
            if any(rule.action == "skip" for rule in rules):
                self._skipped[test] |= added
