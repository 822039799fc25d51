"""Measure what it costs to find one test's rules, by the size of the list.

Usage: python benchmarks/matching.py [LIST ...]. With no list, it makes up two.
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

TESTS = 5000


def made_up(size):
    return [Rule(f"test_op{n // 8}_cpu (__main__.TestOps{n % 200})") for n in range(size)]


def read(path):
    listing = ParsedList(path)
    reading.read(Path(path).read_bytes(), listing)
    return listing.rules


def target(rule, suffix):
    selector = rules.selector(rule)
    if selector.path:
        return Target.from_id(selector.path + suffix)._replace(params=selector.params)
    *module, owner, name = ["test_ops", "test_ops", *selector.name.split(".")]
    return Target("test/test_ops.py", (owner, name + suffix), modules=(".".join(module),))


def microseconds(index, targets):
    best = min(timeit.repeat(lambda: [index.select(t) for t in targets], number=1, repeat=9))
    return best / len(targets) * 1e6


def main():
    lists = [read(path) for path in sys.argv[1:]] or [made_up(549), made_up(32_068)]
    print("| Rules | A listed test | Another test |\n|---|---|---|")
    for listed in lists:
        index = RuleIndex(listed)
        sample = random.Random(0).choices(listed, k=TESTS)
        hit, miss = (microseconds(index, [target(r, end) for r in sample]) for end in ("", "_x"))
        print(f"| {len(listed):,} | {hit:.1f} µs | {miss:.1f} µs |")


if __name__ == "__main__":
    main()
