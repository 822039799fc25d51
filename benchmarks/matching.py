"""Measure how long it takes to find one test's rules, in lists of different sizes.

Usage: python benchmarks/matching.py [LIST ...]

Without arguments, the script generates two lists of the size of PyTorch's real ones. All rules are
parsed before the timing starts, so the figures are for the lookup alone.
"""

import random
import sys
import timeit
from pathlib import Path

from pytest_quarantine import Rule
from pytest_quarantine.core import rules
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import ParsedList

LOOKUPS = 5000


def generate_rules(size):
    return [Rule(f"test_op{n // 8}_cpu (__main__.TestOps{n % 200})") for n in range(size)]


def read_rules(path):
    parsed = ParsedList(path)
    reading.read(Path(path).read_bytes(), parsed)
    return parsed.rules


def target_for(rule, suffix):
    """Return a test that the rule selects. A suffix on its name makes it an unlisted test."""
    selector = rules.selector(rule)
    if selector.path:
        return Target.from_id(selector.path + suffix)._replace(params=selector.params)
    *module, test_class, name = ["test_ops", "test_ops", *selector.name.split(".")]
    return Target("test/test_ops.py", (test_class, name + suffix), modules=(".".join(module),))


def microseconds_per_lookup(index, targets):
    best = min(timeit.repeat(lambda: [index.select(test) for test in targets], number=1, repeat=9))
    return best / len(targets) * 1e6


def main():
    lists = [read_rules(path) for path in sys.argv[1:]] or [
        generate_rules(549),
        generate_rules(32_068),
    ]
    print("| Rules | A listed test | Another test |\n|---|---|---|")
    for listed in lists:
        index = RuleIndex(listed)
        sample = random.Random(0).choices(listed, k=LOOKUPS)
        hit = microseconds_per_lookup(index, [target_for(rule, "") for rule in sample])
        miss = microseconds_per_lookup(index, [target_for(rule, "_x") for rule in sample])
        print(f"| {len(listed):,} | {hit:.1f} µs | {miss:.1f} µs |")


if __name__ == "__main__":
    main()
