"""Statistics on counts of passes and failures.

The bot's policy uses these functions to decide how many passes a release needs, and `diagnose`
uses them to tell a real difference from chance. All of them assume that runs are independent.
"""

from __future__ import annotations

import math

# 95% of a normal distribution lies within this many standard deviations of its mean.
_Z_95 = 1.959964


def interval(failed: int, runs: int, z: float = _Z_95) -> tuple[float, float]:
    """Return the lower and upper bounds of Wilson's confidence interval for a failure rate.

    The default `z` gives the 95% interval. For example, 3 failures in 100 runs give a rate between
    1.0% and 8.5%.
    """
    if not runs:
        return 0.0, 1.0
    middle = failed + z * z / 2
    spread = z * math.sqrt(failed * (runs - failed) / runs + z * z / 4)
    total = runs + z * z
    return max((middle - spread) / total, 0.0), min((middle + spread) / total, 1.0)


def rate_ruled_out(passes: int) -> float:
    """Return the lowest failure rate that `passes` passes in a row rule out, with 95% confidence.

    For example, 10 passes give 26%. A test that fails in 26% of its runs would pass 10 times in a
    row only one time in 20.
    """
    return float(1 - 0.05 ** (1 / passes))


def passes_to_rule_out(rate: float, confidence: float) -> int:
    """Return how many passes in a row show that a test no longer fails as often as `rate`.

    For example, ruling out a rate of 1% with a confidence of 0.999 takes 688 passes.
    """
    if rate >= 1:
        return 1
    return math.ceil(math.log(1 - confidence) / math.log(1 - rate))


def fisher(more: int, fewer: int, runs: int) -> float:
    """Return the one-sided p-value of Fisher's exact test for two groups of equal size.

    Each group has `runs` runs. The first group had `more` failures and the second had `fewer`.
    The result is the chance that the first group would get at least `more` of these failures if
    both groups had the same failure rate.
    """
    total = more + fewer
    ways = (math.comb(runs, n) * math.comb(runs, total - n) for n in range(more, total + 1))
    return sum(ways) / math.comb(2 * runs, total)


def percent(rate: float) -> str:
    """Format a rate with up to two significant digits, such as "25%", "4.2%" or "0.31%"."""
    if rate >= 0.095 or not rate:
        return f"{rate:.0%}"
    return f"{rate * 100:.2g}%"


def describe_rate(failed: int, runs: int) -> str:
    """Format a failure rate with its 95% interval, such as "3%, likely 1% to 8.5%"."""
    low, high = map(percent, interval(failed, runs))
    return f"{percent(failed / max(runs, 1))}, likely {low} to {high}"
