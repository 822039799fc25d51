"""Helpers that run the bot's policy on made-up runs, for the tests in tests/policy.

A test's result in one run is written with a letter for each attempt, as `support.history.result`
defines. For example, "FP" is a failure followed by a retry that passed.
"""

from pytest_quarantine import Rule
from pytest_quarantine.core import rules
from pytest_quarantine.policy.decide import decide
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import RuleGroup

from support.history import SIGNATURE, TEST, Runs, result

MAC = ["macos", "py3.12"]
CRASH = {"error": "Crash: SIGSEGV", "kind": "crash"}


def rule(action, test=TEST, **fields):
    """Return a rule that is managed and applies on Linux, unless `fields` says otherwise."""
    return Rule(test, action, **{"platforms": ["linux"], "managed": True, **fields})


# The bot gives this rule to the test in `flaky_runs()`.
RERUN = rule("rerun", error=SIGNATURE, reruns=2)
# The bot tries this rule last, before it mutes a test whose flakes outlast retries.
WAITING = rule("rerun", error=SIGNATURE, reruns=5, fresh_reruns=1, rerun_delay=15)


def under(applied_rule, outcomes, *error, **failure):
    """Return a test's result in a run in which `applied_rule` applied to the test."""
    line = result(outcomes, *error, rule=applied_rule.action, **failure)
    return line | {"rules": [rules.to_shown(applied_rule)]}


def flaky_runs(outcome="FP", **run_fields):
    """Return 58 runs of one test, which has `outcome` in three of them and passes in the rest."""
    runs = Runs().add("P", 40, **run_fields)
    for _ in range(3):
        runs.add(outcome, **run_fields).add("P", 5, **run_fields)
    return runs


def plan(runs, *existing, others=(), forced=None, later=0, **policy):
    """Return the decision that the policy makes `later` days after the last run.

    `existing` are the bot's rules or rule groups, and `others` are rules from other sources.
    `forced` stands for `--action`. The remaining arguments are keys of `[policy]`.
    """
    groups = [
        item if isinstance(item, RuleGroup) else RuleGroup(key, (item,))
        for key, item in enumerate(existing)
    ]
    return decide(runs.history(**policy), groups, runs.now + later * DAY, others, forced)


def steps(runs, *existing, **options):
    """Return each planned step as a tuple of its kind and rules, such as `("open", RERUN)`."""
    return [(step.kind, *step.rules) for step in plan(runs, *existing, **options).steps]
