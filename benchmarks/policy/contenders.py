"""The policies. Each gives the rules for a run, hears its results, and may change its rules."""

from collections import defaultdict

from world import DAY, HOUR, TESTS

from pytest_quarantine import Rule
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.history import encoding
from pytest_quarantine.policy.decide import decide
from pytest_quarantine.policy.runs import History, Observation, Run
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.policy.steps import Change, RuleGroup

NAMES = [f"tests/test_{number // 20}.py::test_{number}" for number in range(TESTS)]
NUMBERS = {name: number for number, name in enumerate(NAMES)}
LINUX = frozenset({"linux"})


class Nothing:
    name = "Nothing"
    reruns = fresh_reruns = 0

    def __init__(self):
        # By test.
        self.rules = {}

    def ran(self, at, commit, results):
        """`results` has the verdict and attempts of each test that failed any."""

    def probed(self, at, results):
        """`results` has, for each test with a rule, its passes, its failures and one of those."""

    def sync(self, at):
        """Return the tests that are reported as likely regressions."""
        return []


class Retries(Nothing):
    name = "Two retries"
    reruns = 2


class PyTorch(Nothing):
    name = "PyTorch's policy"
    reruns = fresh_reruns = 2

    def __init__(self):
        super().__init__()
        self._flakes = defaultdict(list)
        self._passes, self._last_failure = {}, {}
        self._commit, self._failed = None, set()

    def ran(self, at, commit, results):
        # A job that is run again, and passes, counts as well.
        flaked = self._failed - results.keys() if commit == self._commit else set()
        flaked |= {test for test, (verdict, _) in results.items() if verdict is Verdict.FLAKY}
        self._commit = commit
        self._failed = {test for test, (verdict, _) in results.items() if verdict.fails_run}
        for test in flaked:
            self._flakes[test] = [each for each in self._flakes[test] if each > at - 6 * HOUR] + [
                at
            ]
            if len(self._flakes[test]) > 2:
                self._passes[test], self._last_failure[test] = 0, at

    def probed(self, at, results):
        for test, (passed, failed, _) in results.items():
            self._passes[test] = 0 if failed else self._passes[test] + passed
            self._last_failure[test] = at if failed else self._last_failure[test]

    def sync(self, at):
        for test, passes in list(self._passes.items()):
            if passes >= 150 and at - self._last_failure[test] >= 14 * DAY:
                del self._passes[test]
        self.rules = {test: (Rule(NAMES[test], "skip"),) for test in self._passes}
        return []


class Causes(encoding.StoredCauses):
    def __init__(self):
        self._bodies = {}
        super().__init__(self._bodies)

    def key(self, failures):
        if hash(failures) not in self._bodies:
            self._bodies[hash(failures)] = encoding.pack_cause(failures)
        return hash(failures)


class Ours(Nothing):
    name = "pytest-quarantine"
    reruns = fresh_reruns = 2

    def __init__(self, policy=None):
        super().__init__()
        self._entries = {}
        self._ordinary = 0
        self._ruled, self._skipped = defaultdict(int), defaultdict(int)
        self._causes = Causes()
        self._runs = []
        self.history = History(
            policy or Policy(),
            NAMES,
            lambda name: self._ordinary & ~self._skipped.get(NUMBERS[name], 0),
            lambda name: self._ruled.get(NUMBERS[name], 0),
            self._causes,
        )

    def ran(self, at, commit, results):
        number = len(self.history.runs) + len(self._runs)
        bare = sum(v.fails_run or test not in self.rules for test, (v, _) in results.items())
        self._runs.append(Run(at, LINUX, str(commit), had_retries=True, tests=TESTS, failed=bare))
        for test, (verdict, attempts) in results.items():
            failed = sum(bool(attempt.failures) for attempt in attempts)
            seen = Observation(
                number,
                failed,
                len(attempts) - failed,
                self._causes.key(attempts[0].failures),
                red=verdict.fails_run,
                muted=verdict is Verdict.MUTED,
                fresh=sum(attempt.fresh for attempt in attempts),
                managed=test in self.rules,
            )
            self.history.observe(NAMES[test], seen)

    def _catch_up(self):
        added = (1 << len(self._runs)) - 1 << len(self.history.runs)
        self.history.extend(self._runs)
        self._runs.clear()
        self._ordinary |= added
        for test, listed in self.rules.items():
            self._ruled[test] |= added
            if any(rule.action == "skip" for rule in listed):
                self._skipped[test] |= added

    def probed(self, at, results):
        self._catch_up()
        number = len(self.history.runs)
        self.history.extend([Run(at, LINUX, job="probe")])
        for test, (passed, failed, failures) in results.items():
            seen = Observation(
                number, failed, passed, self._causes.key(failures), muted=bool(failed), managed=True
            )
            self.history.observe(NAMES[test], seen, repeated=True)

    def sync(self, at):
        self._catch_up()
        decision = decide(self.history, list(self._entries.values()), at)
        for step in decision.steps:
            key = step.entry.key if step.entry else len(self._entries)
            closed = at if step.change is Change.RELEASE else None
            self._entries[key] = RuleGroup(key, step.rules, closed=closed)
        self.rules = {}
        for entry in self._entries.values():
            for rule in entry.rules if entry.closed is None else ():
                self.rules[NUMBERS[rule.test]] = (*self.rules.get(NUMBERS[rule.test], ()), rule)
        return [NUMBERS[each.test] for each in decision.broken if each.is_regression]
