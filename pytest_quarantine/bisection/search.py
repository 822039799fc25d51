"""Find where in a sequence a failure begins, although the test may fail only some of the time.

The sequence may be of commits, of versions or of anything else. Position 0 is its good end, and the
last position is its bad end. The caller asks for a position, runs the test there, and reports the
result, until there is an answer. This module has no I/O, clock or randomness.

We keep a probability for each explanation of the results, and update it by Bayes' rule. An
explanation has a culprit, the test's failure rate from the culprit on, and a lower rate before it,
which is most likely 0. Further explanations have no culprit, and one rate everywhere. The next run
is the one whose result is expected to tell the most about the culprit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from math import ceil, exp, floor, log
from operator import mul
from typing import NamedTuple

from pytest_quarantine.core.values import StrEnum

CONFIDENCE = 0.99
# A test that fails 5% of the time passes this many runs in fewer than 1 of 100 cases.
RUNS_TO_REPRODUCE = 100

# These are our beliefs before the first run. Many failures are steady, and the rest have any rate.
_FLAKY_RATES = (0.93, 0.82, 0.7, 0.55, 0.4, 0.28, 0.18, 0.11, 0.065, 0.04, 0.02)
_RATES = {1.0: 0.5} | dict.fromkeys(_FLAKY_RATES, 0.5 / len(_FLAKY_RATES))
# The rate before the culprit is this share of the rate from the culprit on.
_EARLIER_SHARES = {0.0: 0.87, 0.12: 0.11, 0.45: 0.02}
_CHANCE_OF_NO_CULPRIT = 0.15
_LATER = [rate for rate in _RATES for _ in _EARLIER_SHARES]
_EARLIER = [rate * share for rate in _RATES for share in _EARLIER_SHARES]
_PRIOR = [one * other for one in _RATES.values() for other in _EARLIER_SHARES.values()]

# Our beliefs may not suit a project. So we also blame nobody until the results are this many times
# likelier with a culprit than with any one rate everywhere. By Ville's inequality, that limits the
# chance of blaming someone for an old flake to 1 in so many, whatever its rate is.
_EVIDENCE_FOR_CULPRIT = 50
# Blaming nobody does less harm than a wrong culprit, so that answer needs less confidence.
_CONFIDENCE_IN_NOBODY = 0.95
# Positions that must be passed over tend to be neighbours. This is the chance that an untried one
# can be used, if none, one or both of the nearest tried ones were passed over.
_CHANCE_OF_USE = (1.0, 0.5, 0.05)
# Once this many tried positions in a row were passed over, we give up on those between them.
_MAX_PASSED_OVER = 16
# Moving on takes a checkout or an install, so another position must tell this many times more.
_WORTH_OF_STAYING = 1.05
_NEGLIGIBLE = 1e-9


class Found(StrEnum):
    """What a search has found."""

    CULPRIT = "culprit"
    # The positions that would tell more had to be passed over.
    RANGE = "range"
    # The test fails as often at the oldest position that could be tried.
    NOBODY = "nobody"
    NOT_REPRODUCED = "not-reproduced"
    # The caller has stopped before there was an answer.
    UNFINISHED = "unfinished"


class SearchAnswer(NamedTuple):
    """With the probability `confidence`, the culprit is after `good`, and at or before `bad`.

    For NOBODY, `bad` is the oldest position that could be tried, and `good` is the same.
    """

    finding: Found
    good: int
    bad: int
    confidence: float


class _Stretch:
    """The positions after one tried position, up to and including the next.

    No result has told them apart, so each is as likely to be the culprit as the others.
    """

    def __init__(self, after: int, last: int, weights: list[float]) -> None:
        self.after, self.last = after, last
        # For each pair of rates, this is the probability of one position as the culprit.
        self.weights = weights
        self.weight = sum(weights)
        self.probability = self.weight * (last - after)


class BayesianSearch:
    """One search among `length` positions, of which there must be at least two."""

    def __init__(self, length: int) -> None:
        self._last = self._latest = length - 1
        self.runs: Counter[int] = Counter()
        self.failures: Counter[int] = Counter()
        self.passed_over: set[int] = set()
        self._forget()

    def _forget(self) -> None:
        each = (1 - _CHANCE_OF_NO_CULPRIT) / self._last
        self._stretches = [_Stretch(0, self._last, [each * weight for weight in _PRIOR])]
        # For each rate, this is the probability that the test has that rate everywhere.
        self._no_culprit = [_CHANCE_OF_NO_CULPRIT * weight for weight in _RATES.values()]
        # This is the logarithm of the number by which all the weights have been divided.
        self._log_scale = 0.0

    def record(self, position: int, failed: bool) -> None:
        """Take in the result of one run."""
        self._latest = position
        self.runs[position] += 1
        self.failures[position] += failed
        self._update(position, failed)

    def pass_over(self, position: int) -> None:
        """Never choose this position again, and forget any results from there."""
        self.passed_over.add(position)
        self.failures.pop(position, 0)
        if self.runs.pop(position, 0):
            self._forget()
            for tried, runs in self.runs.items():
                for number in range(runs):
                    self._update(tried, number < self.failures[tried])
        for each in self.passed_over:
            self._split_at(each)

    def _split_at(self, position: int) -> None:
        for index, stretch in enumerate(self._stretches):
            if stretch.after < position < stretch.last:
                self._stretches[index : index + 1] = [
                    _Stretch(stretch.after, position, stretch.weights),
                    _Stretch(position, stretch.last, stretch.weights),
                ]
                return

    def _update(self, position: int, failed: bool) -> None:
        self._split_at(position)
        # Dividing by the last total keeps the weights from shrinking to nothing.
        total = self._total()
        self._log_scale += log(total)
        later, earlier, everywhere = (
            [(rate if failed else 1 - rate) / total for rate in rates]
            for rates in (_LATER, _EARLIER, _RATES)
        )
        for index, old in enumerate(self._stretches):
            chances = later if old.last <= position else earlier
            weights = list(map(mul, old.weights, chances))
            self._stretches[index] = _Stretch(old.after, old.last, weights)
        self._no_culprit = list(map(mul, self._no_culprit, everywhere))

    def _total(self) -> float:
        return sum(self._no_culprit) + sum(stretch.probability for stretch in self._stretches)

    def answer(self) -> SearchAnswer | None:
        """Return the answer, or None if more runs are needed."""
        if not self.failures[self._last]:
            is_hopeless = self._last in self.passed_over
            if is_hopeless or self.runs[self._last] >= RUNS_TO_REPRODUCE:
                return SearchAnswer(Found.NOT_REPRODUCED, 0, self._last, 0.0)
            return None
        total, no_culprit = self._total(), sum(self._no_culprit)
        for good, bad, probability in self._closed_gaps():
            if good in self.passed_over:
                # We have seen no position before this gap, so it may not have a culprit at all.
                if (both := (probability + no_culprit) / total) >= _CONFIDENCE_IN_NOBODY:
                    return SearchAnswer(Found.NOBODY, bad, bad, both)
            elif probability / total >= CONFIDENCE and self._rules_out_one_rate():
                finding = Found.CULPRIT if bad - good == 1 else Found.RANGE
                return SearchAnswer(finding, good, bad, probability / total)
        if self.runs[0] and no_culprit / total >= _CONFIDENCE_IN_NOBODY:
            return SearchAnswer(Found.NOBODY, 0, 0, no_culprit / total)
        return None

    def _rules_out_one_rate(self) -> bool:
        runs, failures = self.runs.total(), self.failures.total()
        with_culprit = sum(each.probability for each in self._stretches)
        log_with_culprit = log(with_culprit / (1 - _CHANCE_OF_NO_CULPRIT)) + self._log_scale
        log_with_best_rate = -runs * _entropy(failures / runs)
        return log_with_culprit - log_with_best_rate >= log(_EVIDENCE_FOR_CULPRIT)

    def answer_so_far(self) -> SearchAnswer:
        """Return the answer, or else the range that holds the culprit if there is one."""
        if answer := self.answer():
            return answer
        likely = list(self._stretches)
        spare = (1 - CONFIDENCE) * sum(stretch.probability for stretch in likely)
        while True:
            end = 0 if likely[0].probability < likely[-1].probability else -1
            spare -= likely[end].probability
            if spare <= 0:
                break
            del likely[end]
        confidence = sum(stretch.probability for stretch in likely) / self._total()
        confidence *= bool(self.failures[self._last])
        return SearchAnswer(Found.UNFINISHED, likely[0].after, likely[-1].last, confidence)

    def _gaps(self) -> Iterator[list[_Stretch]]:
        """Yield the stretches from each usable position to the next one that has been tried."""
        gap: list[_Stretch] = []
        for stretch in self._stretches:
            gap.append(stretch)
            if stretch.last not in self.passed_over:
                yield gap
                gap = []

    def _given_up(self) -> list[_Stretch]:
        """Return the stretches that lie amid so many unusable positions that we do not try them."""
        long_gaps = (gap for gap in self._gaps() if len(gap) > _MAX_PASSED_OVER)
        return [each for gap in long_gaps for each in gap if self._ends_passed_over(each) == 2]

    def _closed_gaps(self) -> Iterator[tuple[int, int, float]]:
        """Yield the ends and the probability of each gap that no further position can divide."""
        given_up = self._given_up()
        for gap in self._gaps():
            if all(each.last - each.after == 1 or each in given_up for each in gap):
                yield gap[0].after, gap[-1].last, sum(each.probability for each in gap)

    def _ends_passed_over(self, stretch: _Stretch) -> int:
        return (stretch.after in self.passed_over) + (stretch.last in self.passed_over)

    def next_position(self) -> int:
        """Return where the test should run next. Call this only while there is no answer."""
        if not self.failures[self._last]:
            return self._last
        is_good_end_untried = not (self.runs[0] or 0 in self.passed_over)
        if is_good_end_untried and sum(self._no_culprit) > self._total() / 2:
            return 0
        needed = CONFIDENCE * self._total()
        for good, bad, probability in self._closed_gaps():
            if probability >= needed and good not in self.passed_over:
                # It remains to show that the rates differ, which takes runs on both sides.
                before = sum(runs for position, runs in self.runs.items() if position <= good)
                return good if 2 * before <= self.runs.total() else bad
        given_up = {at for each in self._given_up() for at in range(each.after, each.last)}
        choices = [
            (worth * (_WORTH_OF_STAYING if position == self._latest else 1), position)
            for worth, position in self._choices()
            if position not in self.passed_over and position not in given_up
        ]
        return max(choices, default=(0, self._last))[1]

    def _choices(self) -> Iterator[tuple[float, int]]:
        """Yield the positions that are worth a thought, each with what a run there would tell.

        That is the mutual information of the result and the culprit: the entropy of the result,
        less the entropy that would remain if we knew the culprit. Both are sums over the culprits,
        each of which has its later rate at the position if it is not after it, or else its earlier.
        """
        total = self._total()
        # For each stretch, these are the probability of one of its positions, and its mean rates.
        rows = [
            (each, each.weight / total, _mean(_EARLIER, each.weights), _mean(_LATER, each.weights))
            for each in self._stretches
            if each.probability > _NEGLIGIBLE * total
        ]
        no_culprit = sum(self._no_culprit) / total
        rate = _mean(list(_RATES), self._no_culprit) if no_culprit else 0.0
        chance, remaining = no_culprit * rate, no_culprit * _entropy(rate)
        for stretch, weight, earlier, _ in rows:
            chance += weight * (stretch.last - stretch.after) * earlier
            remaining += weight * (stretch.last - stretch.after) * _entropy(earlier)
        yield _entropy(chance) - remaining, 0
        for stretch, weight, earlier, later in rows:
            width, passed_over = stretch.last - stretch.after, self._ends_passed_over(stretch)
            more_chance = weight * (later - earlier)
            more_remaining = weight * (_entropy(later) - _entropy(earlier))
            offsets = {width: 1.0}
            if width > 1 and passed_over:
                offsets[width // 2] = _CHANCE_OF_USE[passed_over]
            elif width > 1 and more_chance > 1e-12:
                # The information is highest where its derivative is 0.
                best_chance = 1 / (1 + exp(more_remaining / more_chance))
                best = min(max((best_chance - chance) / more_chance, 1), width - 1)
                offsets |= {floor(best): 1.0, ceil(best): 1.0}
            for offset, usable in offsets.items():
                entropy = _entropy(chance + offset * more_chance)
                worth = entropy - remaining - offset * more_remaining
                yield worth * usable, stretch.after + offset
            chance += width * more_chance
            remaining += width * more_remaining


def _mean(rates: list[float], weights: list[float]) -> float:
    total: float = sum(map(mul, rates, weights))
    return total / sum(weights)


def _entropy(chance: float) -> float:
    """Return the entropy of a run that fails with this probability."""
    if not 0 < chance < 1:
        return 0.0
    return -chance * log(chance) - (1 - chance) * log(1 - chance)
