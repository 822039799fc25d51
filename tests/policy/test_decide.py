"""On random histories, the policy settles after one decision and hides no broken test."""

import random

from pytest_quarantine.policy.decide import decide
from pytest_quarantine.policy.steps import RuleGroup

from support.history import Runs, result
from support.policy import CRASH


def test_a_second_decision_finds_nothing_to_do_and_hides_no_steady_failure():
    kinds = ["FP", "FFFp", "FFF", result("FP", **CRASH), result("FP", "KeyError: 'a'")]
    changes = set()
    for seed in range(25):
        rng, runs, groups = random.Random(seed), Runs(), {}
        for _ in range(6):
            rates = {f"t.py::test_{n}": rng.choice([0, 0, 0.3]) for n in range(7)}
            ruled = {r.test for e in groups.values() if e.closed_at is None for r in e.rules}
            for _ in range(25):
                outcome = {
                    t: rng.choice(kinds) if rng.random() < p else "P" for t, p in rates.items()
                }
                outcome = {
                    t: result(d) if isinstance(d, str) else dict(d) for t, d in outcome.items()
                }
                for test in ruled:
                    outcome[test]["rules"] = [{"test": test, "action": "rerun", "source": ""}]
                tags = rng.choice([["linux"], ["linux"], ["macos"]])
                runs.add({**outcome, "t.py::test_steady": "FFF"}, hours=15, tags=tags)
            history = runs.history(release_passes=10, release_most_passes=10, release_ordinary=3)
            for step in decide(history, list(groups.values()), runs.now).steps:
                changes.add(step.kind)
                key = step.group.key if step.group else len(groups)
                closed = runs.now if step.kind == "release" else None
                groups[key] = RuleGroup(key, step.rules, closed_at=closed)
                assert all("steady" not in r.test for r in step.rules)
                assert all(r.error for r in step.rules if r.action == "mute")
            assert decide(history, list(groups.values()), runs.now).steps == [], seed
    assert changes == {"open", "change", "release", "reopen"}
