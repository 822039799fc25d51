"""Compute the three bar charts under the report's heading "Over time".

The charts show flaky or muted results, tests in quarantine, and time lost to retries. A bar stands
for a day, or for one run if all runs lie within two days. The template draws the bars as SVG.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pytest_quarantine.core.text import format_duration, plural
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.packages import members
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.settings import DAY

_MAX_BARS = 90


class ChartBar(NamedTuple):
    """One bar of a chart. Its label is a date or a time of day."""

    label: str
    value_text: str
    # The height goes from 0 to 100. It is None for a day that had no runs.
    height: float | None


class BarChart(NamedTuple):
    """One chart, with all of its text ready for the template."""

    title: str
    # This text is shown below the title. It is the latest value, or the total.
    headline: str
    # This is the value at the top of the vertical axis.
    maximum_text: str
    bars: list[ChartBar]


class _Period(NamedTuple):
    """The runs that one bar stands for, as indexes into `History.runs`."""

    label: str
    runs: list[int]


def build_charts(stored: StoredHistory, shown_runs: int) -> list[BarChart]:
    """Return the three charts for a set of runs, or none if it has fewer than two."""
    history = stored.history
    runs = history.runs
    if shown_runs.bit_count() < 2:
        return []
    flakes_in_run, retry_seconds_in_run = [0] * len(runs), [0.0] * len(runs)
    for failures in history.failures.values():
        for failure in failures:
            if failure.passed or failure.muted:
                flakes_in_run[failure.run] += 1
            retry_seconds_in_run[failure.run] += failure.retry_seconds

    def flakes_per_thousand(indexes: Sequence[int]) -> float:
        # An outage is left out, because its failures are not the fault of the tests.
        counted = [index for index in indexes if not history.outages >> index & 1]
        results = sum(runs[index].test_count for index in counted)
        return 1000 * sum(flakes_in_run[index] for index in counted) / max(results, 1)

    def retry_seconds(indexes: Sequence[int]) -> float:
        return sum(retry_seconds_in_run[index] for index in indexes)

    periods = _split_into_periods({index: runs[index].started for index in members(shown_runs)})
    total_seconds = retry_seconds([index for period in periods for index in period.runs])
    time_lost = _build_chart("Time lost to retries", periods, retry_seconds, format_duration)
    return [
        _build_chart("Flaky or muted results", periods, flakes_per_thousand, _format_rate),
        _build_chart("Tests in quarantine", periods, stored.count_tests_with_rules, _format_tests),
        time_lost._replace(headline=f"{format_duration(total_seconds)} since {periods[0].label}"),
    ]


def _build_chart(
    title: str,
    periods: Sequence[_Period],
    measure: Callable[[Sequence[int]], float],
    format_value: Callable[[float], str],
) -> BarChart:
    """Return a chart with one bar for each period. `measure` computes a value from some runs."""
    values = [measure(period.runs) if period.runs else None for period in periods]
    maximum = max(1, *(value or 0 for value in values))
    bars = []
    for period, value in zip(periods, values, strict=True):
        if value is None:
            bars.append(ChartBar(period.label, "no runs", None))
        else:
            bars.append(ChartBar(period.label, format_value(value), 100 * value / maximum))
    latest = bars[-1]
    return BarChart(title, f"{latest.value_text} at {latest.label}", format_value(maximum), bars)


def _split_into_periods(start_times: Mapping[int, float]) -> list[_Period]:
    """Return the latest periods, oldest first, given each run's start time in order."""
    first_day = int(min(start_times.values()) // DAY)
    last_day = int(max(start_times.values()) // DAY)
    if last_day - first_day < 2:
        single_runs = [
            _Period(f"{steps.to_datetime(started):%H:%M}", [index])
            for index, started in start_times.items()
        ]
        return single_runs[-_MAX_BARS:]
    runs_by_day = defaultdict(list)
    for index, started in start_times.items():
        runs_by_day[int(started // DAY)].append(index)
    days = range(max(first_day, last_day - _MAX_BARS + 1), last_day + 1)
    return [_Period(steps.format_date(day * DAY), runs_by_day[day]) for day in days]


def _format_rate(per_thousand: float) -> str:
    three_digits = float(f"{per_thousand:.3g}")
    return f"{three_digits:,g} in 1,000"


def _format_tests(count: float) -> str:
    return plural(int(count), "test")
