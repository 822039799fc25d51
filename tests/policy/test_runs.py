"""The helpers for sets of runs give the same answers as plain lists."""

import random

from pytest_quarantine.policy.runs import (
    earliest_run,
    latest_run,
    newest_first,
    newest_runs,
    run_set,
    runs_before,
    runs_since,
)


def test_run_set_helpers_agree_with_plain_lists():
    rng = random.Random(1)
    for _ in range(300):
        members = sorted(rng.sample(range(200), rng.randrange(30)))
        packed, n = run_set(members), rng.randrange(1, 200)
        assert list(newest_first(packed)) == members[::-1]
        assert (earliest_run(packed), latest_run(packed)) == (
            min(members or [-1]),
            max(members or [-1]),
        )
        assert newest_runs(packed, n % 40 + 1) == run_set(members[-(n % 40 + 1) :])
        assert runs_since(packed, n) == run_set([run for run in members if run >= n])
        assert runs_before(packed, n) == run_set([run for run in members if run < n])
