"""Count the test runs and the wrong blames of `bisect`'s search, in seeded simulations.

    python benchmarks/bisect_search.py [--cases N] [--commits N] [--peer]

Each case has a random culprit, and each run fails at random with the rate of its commit. With
`--peer`, the same cases go to git-bayesect instead, which must be installed. It is driven as its
command `run` drives it, with its default priors.
"""

import argparse
import random
from collections import defaultdict
from statistics import mean

from pytest_quarantine.bisection.search import BayesianSearch, Found

# Each pair has the rate before the culprit, and the rate from the culprit on.
RISES = [(0, 1), (0, 0.8), (0, 0.5), (0, 0.2), (0, 0.1), (0, 0.05), (0.05, 0.5)]
NO_CULPRIT = [(0.5, 0.5), (0.1, 0.1)]
# This stands for `--budget`.
MAX_RUNS = 3000


def ours(length, fails):
    """Yield a name, the blamed position or None, and the positions at which the test ran."""
    search, tried = BayesianSearch(length), []
    while not (answer := search.answer()) and len(tried) < MAX_RUNS:
        tried.append(search.next_position())
        search.record(tried[-1], fails(tried[-1]))
    yield "bisect", answer.bad if answer and answer.finding is Found.CULPRIT else None, tried


def peer(length, fails):
    """Yield the same at the peer's default confidence, and then at ours."""
    import numpy
    from git_bayesect import Bisector

    numpy.seterr(all="ignore")
    # Its index 0 is the newest commit.
    bisector, tried = Bisector(numpy.ones(length)), []
    for confidence in (0.95, 0.99):
        while bisector.distribution.max() < confidence and len(tried) < MAX_RUNS:
            index = bisector.select()
            tried.append(length - 1 - index)
            bisector.record(index, fails(tried[-1]))
        blamed = length - 1 - int(bisector.distribution.argmax())
        is_sure = bisector.distribution.max() >= confidence
        yield f"git-bayesect at {confidence:.0%}", blamed if is_sure else None, list(tried)


def measure(search, length, before, after, culprits):
    rows = defaultdict(list)
    for number, culprit in enumerate(culprits):
        chance = random.Random(f"{before} {after} {number}").random

        def fails(position, culprit=culprit, chance=chance):
            return chance() < (after if position >= culprit else before)

        for name, blamed, tried in search(length, fails):
            is_wrong = blamed is not None and (blamed != culprit or before == after)
            rows[name].append((is_wrong, blamed is None, len(tried), len(set(tried))))
    for name, cases in rows.items():
        wrong, unnamed, runs, steps = zip(*cases, strict=True)
        print(
            f"{before:.0%} to {after:.0%}, {name}: {sum(wrong)} wrong and {sum(unnamed)} unnamed "
            f"of {len(runs)}; runs: mean {mean(runs):.1f}, most {max(runs)}; "
            f"commits tried: mean {mean(steps):.1f}, most {max(steps)}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300, help="A rare failure gets a third.")
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--peer", action="store_true")
    args = parser.parse_args()
    length = args.commits + 1
    # The peer assumes that there is a culprit, so without one it would only use up the runs.
    for before, after in RISES if args.peer else RISES + NO_CULPRIT:
        cases = args.cases if after > 0.25 else args.cases // 3
        # An answer comes quickly in these cases, so we can afford a closer estimate of the errors.
        if before == after == 0.5:
            cases *= 10
        culprits = random.Random(f"{before} {after}").choices(range(1, length), k=cases)
        # A steady failure has no randomness, so we try it at every commit.
        culprits = range(1, length) if after == 1 else culprits
        measure(peer if args.peer else ours, length, before, after, culprits)


if __name__ == "__main__":
    main()
