"""The charts: a value for each day, or for each run where the history is short."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_quarantine.core.text import format_duration, plural
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.settings import DAY

_MOST_BARS = 90


class Bar(NamedTuple):
    label: str
    shown: str
    # From 0 to 100; None where nothing ran.
    height: float | None


class Chart(NamedTuple):
    title: str
    headline: str
    top: str
    bars: list[Bar]


def charts(loaded: StoredHistory) -> list[Chart]:
    history = loaded.history
    runs = history.runs
    if len(runs) < 2:
        return []
    flakes, seconds = [0] * len(runs), [0.0] * len(runs)
    for seen in (each for listed in history.failures.values() for each in listed):
        flakes[seen.run] += bool(seen.passed or seen.muted)
        seconds[seen.run] += seen.seconds
    buckets = _buckets([run.started for run in runs])

    def chart(
        title: str, measure: Callable[[Sequence[int]], float], form: Callable[[float], str]
    ) -> Chart:
        values = [measure(numbers) if numbers else None for _, numbers in buckets]
        top = max(1, *(value or 0 for value in values))
        bars = [
            Bar(label, "no runs", None)
            if value is None
            else Bar(label, form(value), 100 * value / top)
            for (label, _), value in zip(buckets, values, strict=True)
        ]
        return Chart(title, f"{bars[-1].shown} at {bars[-1].label}", form(top), bars)

    def rate(numbers: Sequence[int]) -> float:
        counted = [n for n in numbers if not history.outages >> n & 1]
        return 1000 * sum(flakes[n] for n in counted) / max(sum(runs[n].tests for n in counted), 1)

    lost = chart(
        "Time lost to retries", lambda numbers: sum(seconds[n] for n in numbers), format_duration
    )
    total = sum(seconds[n] for _, numbers in buckets for n in numbers)
    return [
        chart("Flaky or muted results", rate, lambda value: f"{float(f'{value:.3g}'):,g} in 1,000"),
        chart("Tests in quarantine", loaded.count_ruled, lambda value: plural(int(value), "test")),
        lost._replace(headline=f"{format_duration(total)} in all"),
    ]


def _buckets(times: Sequence[float]) -> list[tuple[str, list[int]]]:
    first, last = int(times[0] // DAY), int(times[-1] // DAY)
    if last - first < 2:
        each_run = [(f"{steps.format_utc(when):%H:%M}", [n]) for n, when in enumerate(times)]
        return each_run[-_MOST_BARS:]
    by_day = defaultdict(list)
    for number, when in enumerate(times):
        by_day[int(when // DAY)].append(number)
    days = range(max(first, last - _MOST_BARS + 1), last + 1)
    return [(steps.format_date(day * DAY), by_day[day]) for day in days]
