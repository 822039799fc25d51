"""What counts of passes and failures do and do not show."""

from __future__ import annotations

import math

_Z95 = 1.959964


def interval(failed: int, runs: int, z: float = _Z95) -> tuple[float, float]:
    """Return Wilson's interval for a failure rate; 95% unless `z` says otherwise."""
    if not runs:
        return 0.0, 1.0
    middle = failed + z * z / 2
    spread = z * math.sqrt(failed * (runs - failed) / runs + z * z / 4)
    return max((middle - spread) / (runs + z * z), 0.0), min(
        (middle + spread) / (runs + z * z), 1.0
    )


def rate_ruled_out(passes: int) -> float:
    """Return the failure rate at which this many passes in a row would happen one time in 20."""
    return float(1 - 0.05 ** (1 / passes))


def passes_to_rule_out(rate: float, confidence: float) -> int:
    """Return how many passes in a row make it this sure that the rate no longer holds."""
    return 1 if rate >= 1 else math.ceil(math.log(1 - confidence) / math.log(1 - rate))


def percent(rate: float) -> str:
    return f"{rate:.0%}" if rate >= 0.095 or not rate else f"{rate * 100:.2g}%"


def rate_in_words(failed: int, runs: int) -> str:
    low, high = map(percent, interval(failed, runs))
    return f"{percent(failed / max(runs, 1))}, likely {low} to {high}"


def fisher(more: int, fewer: int, runs: int) -> float:
    """Return the chance that two groups of `runs` alike runs would share failures this unevenly."""
    total = more + fewer
    ways = (math.comb(runs, n) * math.comb(runs, total - n) for n in range(more, total + 1))
    return sum(ways) / math.comb(2 * runs, total)
