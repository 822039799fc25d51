"""On random histories, the policy settles after one decision and hides no broken test."""

import random

from pytest_quarantine.policy.decide import decide
from pytest_quarantine.policy.steps import RuleGroup

from support.history import Runs, result
from support.policy import CRASH


def test_a_second_decision_finds_nothing_to_do_and_hides_no_steady_failure():
    one_error = ["FP", "FFFp", "FFF", "FFFFFFf"]
    others = [result("FP", **CRASH), result("FP", "KeyError: 'a'"), result("FFF", "KeyError: 'b'")]
    changes = set()
    for seed in range(25):
        rng, runs, groups = random.Random(seed), Runs(), {}
        # Tests share an issue only if they have the same error.
        kinds = one_error if seed % 2 else one_error + others
        for _ in range(6):
            rates = {f"t.py::test_{n}": rng.choice([0, 0, 0.3]) for n in range(7)}
            ruled = {r.test: r for e in groups.values() if e.closed_at is None for r in e.rules}
            for _ in range(25):
                outcome = {
                    t: rng.choice(kinds) if rng.random() < p else "P" for t, p in rates.items()
                }
                outcome = {
                    t: result(d) if isinstance(d, str) else dict(d) for t, d in outcome.items()
                }
                for test, rule in ruled.items():
                    applied = {"test": test, "action": "rerun", "source": ""}
                    outcome[test]["rules"] = [applied | {"rerun_delay": rule.rerun_delay}]
                tags = rng.choice([["linux"], ["linux"], ["macos"]])
                runs.add({**outcome, "t.py::test_steady": "FFF"}, hours=15, tags=tags)
            history = runs.history(
                release_passes=10,
                release_most_passes=10,
                release_ordinary=3,
                group_size=2,
            )
            for step in decide(history, list(groups.values()), runs.now).steps:
                changes.add(step.kind if step.moved_from is None else "move")
                key = step.group.key if step.group else len(groups)
                if step.kind != "release":
                    groups[key] = RuleGroup(key, step.rules)
                elif rest := tuple(r for r in step.group.rules if r not in step.rules):
                    groups[key] = RuleGroup(key, rest)
                else:
                    groups[key] = RuleGroup(key, step.rules, closed_at=runs.now)
                assert all("steady" not in r.test for r in step.rules)
                assert all(r.error for r in step.rules if r.action == "mute")
            assert decide(history, list(groups.values()), runs.now).steps == [], seed
    assert changes == {"open", "change", "release", "reopen", "move"}
