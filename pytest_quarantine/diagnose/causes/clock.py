"""List the moments at which a test that reads the clock may fail.

Each moment has an ordinary one as its control. The control is further from the present than the
moment is. A test that any wrong clock fails, such as one that compares the clock with a file's
time, therefore fails its control too, and the clock is not blamed.
"""

from __future__ import annotations

import calendar
import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from pytest_quarantine.diagnose.clues import Clues
from pytest_quarantine.diagnose.evidence import ALONE, Cause, ExperimentLog, Suspicion
from pytest_quarantine.experiments.recipes import Recipe, spans_two_seconds

# An error with one of these words suggests the clock or the time zone.
TIME_WORDS = (
    r"date|today|now\(|time(stamp|delta|zone)|\b(week)?days?\b|month|year|hour|\d{4}-\d\d-\d\d"
)
_HOUR, _DAY = 3600, 86400
# Most of the world that changes its clocks does so on the days on which one of these zones does.
_ZONES_WITH_DAYLIGHT_SAVING = ("America/New_York", "Europe/Berlin")
# A test that is faster than this is too short to aim a boundary at its middle.
_INSTANT_SECONDS = 0.003
_SHORT_SECONDS = 0.15


def recorded_moment(clues: Clues) -> Iterator[Suspicion]:
    """Yield the time of the recorded failure, if it is known."""
    attempt = next((attempt for attempt in clues.failed_attempts if attempt.started), None)
    if attempt and clues.can_set_clock:
        zone = clues.recorded.zone or clues.here.zone
        condition = "at the time of the recorded failure"
        suspicion = _at(clues, attempt.started, zone, condition, attempt.duration)
        yield suspicion._replace(is_likely=True, comes_and_goes=True)


def boundaries(clues: Clues, log: ExperimentLog) -> Iterator[Suspicion]:
    """Yield moments so close to the next second, minute or day that it begins during the test."""
    if not clues.can_set_clock:
        return
    zone = clues.recorded.zone or clues.here.zone
    ordinary = _ordinary_moment(clues.now, zone, direction=1)
    day = datetime.fromtimestamp(ordinary, _zone_info(zone))
    midnight = day.replace(hour=0, minute=0, second=0).timestamp() + _DAY
    spans = [spans_two_seconds(each.started, each.duration) for each in clues.failed_attempts]
    spans += [result.failed_across_seconds for result in log.failures_alone(with_load=True)]
    # A new second often begins during a slow test, so that is a clue only for a short one.
    always_failed_across_seconds = bool(spans) and all(spans) and log.first.seconds < _SHORT_SECONDS
    for suspicion in _crossings(clues, log, ordinary + 1, zone, "a new second begins"):
        is_likely = suspicion.is_likely or always_failed_across_seconds
        yield suspicion._replace(is_likely=is_likely, comes_and_goes=True)
    events = {
        ordinary - day.second + 60: "a new minute begins",
        (ordinary // _DAY + 1) * _DAY: "midnight in UTC passes",
        midnight: "midnight passes",
    }
    for boundary, event in events.items():
        yield from _crossings(clues, log, boundary, zone, event)


def _crossings(
    clues: Clues, log: ExperimentLog, boundary: float, zone: str, event: str
) -> Iterator[Suspicion]:
    """Yield experiments in which a boundary comes at different points of the test."""
    condition = f"when {event} during it"
    # The boundary comes right after the first reading of the clock, by a fixture or by the test.
    at_once = _at(clues, boundary - 1e-6, zone, condition)._replace(is_exact=False)
    yield at_once
    yield at_once._replace(
        suspect=at_once.suspect._replace(clock_skips_setup=True),
        control=at_once.control._replace(clock_skips_setup=True),
    )
    # That reading may not matter, as when it is only for a log. These two depend on some luck.
    if log.first.seconds > _INSTANT_SECONDS:
        for share in (1 / 3, 2 / 3):
            moment = boundary - share * log.first.seconds
            yield _at(clues, moment, zone, condition)._replace(is_exact=False)


def notorious_moments(clues: Clues) -> Iterator[Suspicion]:
    """Yield awkward times of the day, days of the week and of the year, and changes of the clocks.

    The commoner moments come first, so that a test that fails every Sunday is not blamed on the end
    of a month that happens to be a Sunday.
    """
    if not clues.can_set_clock:
        return
    zone = clues.recorded.zone or clues.here.zone
    day = datetime.fromtimestamp(_ordinary_moment(clues.now, zone, direction=1), _zone_info(zone))
    year = day.year + 1
    leap_year = next(filter(calendar.isleap, range(year, year + 9)))
    moments = {
        "late in the evening": day.replace(hour=23, minute=59),
        "just after midnight": day.replace(hour=0, minute=0, second=0),
        "on a Saturday": day + timedelta(days=3),
        "on a Sunday": day + timedelta(days=4),
        "on a Monday": day + timedelta(days=5),
        "at the end of a month": day.replace(year, 5, 31),
        "on the first day of a month": day.replace(year, 3, 1),
        "at the end of a year": day.replace(year, 12, 31),
        "on the first day of a year": day.replace(_year_that_begins_in_an_old_week(year), 1, 1),
        "on a leap day": day.replace(leap_year, 2, 29),
    }
    for condition, moment in moments.items():
        yield _at(clues, moment.timestamp(), zone, condition)
    for name in dict.fromkeys((zone, *_ZONES_WITH_DAYLIGHT_SAVING)):
        for change, goes_forward in _clock_changes(name, clues.now + _DAY, days=365):
            # Late on the eve of a short day, adding 24 hours skips a date.
            for hours in (-0.5, 0.5, -2.5) if goes_forward else (-0.5, 0.5):
                condition = f"when daylight saving time {'begins' if goes_forward else 'ends'}"
                yield _at(clues, change + hours * _HOUR, name, condition)


def present_moment(clues: Clues) -> Iterator[Suspicion]:
    """Yield the present, for a test that always fails now and may pass at an ordinary moment."""
    if clues.can_set_clock:
        zone = clues.here.zone
        suspicion = _at(clues, int(clues.now), zone, "at the present time", duration=0)
        # A test may pass merely because the clock is ahead, so it must pass in the past too.
        earlier = suspicion.control._replace(clock=_ordinary_moment(clues.now, zone, direction=-1))
        yield suspicion._replace(second_control=earlier)


def other_months(clues: Clues, failed_control: Recipe) -> Iterator[Suspicion]:
    """Yield comparisons of an ordinary moment that has failed the test with those of other months.

    These lie still further from the present, so that a pass cannot be due to a more correct clock.
    """
    assert failed_control.clock is not None
    moment = later = failed_control.clock
    zone = dict(failed_control.variables).get("TZ", clues.here.zone)
    direction = -1 if moment < clues.now else 1
    for _ in range(11):
        later = _ordinary_moment(later - direction * 14 * _DAY, zone, direction)
        month = datetime.fromtimestamp(later, _zone_info(zone))
        suspicion = _at(clues, moment, zone, "in some months")
        yield suspicion._replace(
            condition=f"{suspicion.condition}, but not in {month:%B %Y}",
            control=failed_control._replace(clock=later),
        )


def _at(
    clues: Clues, moment: float, zone: str, condition: str, duration: float | None = None
) -> Suspicion:
    """Return the suspicion of a moment. Given a `duration`, it says what is special about it."""
    base: Recipe = ALONE._replace(variables=(("TZ", zone),)) if clues.can_set_zone else ALONE
    direction = -1 if moment < int(clues.now) else 1
    local = datetime.fromtimestamp(moment, _zone_info(zone))
    condition = f"{condition}, as on {local:%A %Y-%m-%d at %H:%M:%S} ({zone})"
    if duration is not None:
        condition = condition.replace(", as on ", ", on ")
        if traits := " and ".join(_traits(local, zone, duration)):
            condition += f", which is {traits}"
    return Suspicion(
        Cause.CLOCK,
        condition,
        base._replace(clock=round(moment, 6)),
        base._replace(clock=_ordinary_moment(moment, zone, direction)),
        is_likely=clues.error_mentions(TIME_WORDS),
    )


def _traits(local: datetime, zone: str, duration: float) -> Iterator[str]:
    """Yield the reasons for which a moment may be awkward for a test that takes `duration`."""
    if (local.month, local.day) == (2, 29):
        yield "a leap day"
    elif local.day > 28 or local.day == 1:
        period = "year" if (local.month, local.day) in ((12, 31), (1, 1)) else "month"
        yield f"at the {'start' if local.day == 1 else 'end'} of a {period}"
    if local.hour in (23, 0):
        yield "near midnight"
    elif local.hour >= 18:
        yield "in the evening"
    if any(_clock_changes(zone, local.timestamp() - _DAY, days=2)):
        yield "near a change of daylight saving time"
    if 0 < duration < 0.5 and spans_two_seconds(local.timestamp(), duration):
        yield "just before a new second"


def _ordinary_moment(start: float, zone: str, direction: int) -> float:
    """Return a Wednesday noon in the middle of a month after (1) or before (-1) `start`."""
    day = datetime.fromtimestamp(start, _zone_info(zone)) + timedelta(days=32 * direction)
    while not (15 <= day.day <= 21 and day.weekday() == calendar.WEDNESDAY):
        day += timedelta(days=direction)
    return day.replace(hour=12, minute=20, second=20, microsecond=0).timestamp()


def _year_that_begins_in_an_old_week(start: int) -> int:
    """Return the next year whose first day belongs to the last ISO week of the year before."""
    years = range(start, start + 9)
    return next(year for year in years if datetime(year, 1, 1).isocalendar().year < year)


def _clock_changes(zone: str, start: float, days: int) -> Iterator[tuple[float, bool]]:
    """Yield each hour in which a zone's clocks change, and whether they go forward."""
    info = _zone_info(zone)

    def offset(moment: float) -> timedelta:
        return (
            datetime.fromtimestamp(moment, timezone.utc).astimezone(info).utcoffset() or timedelta()
        )

    first_hour = int(start) // _HOUR * _HOUR
    for day in range(first_hour, first_hour + days * _DAY, _DAY):
        if (before := offset(day)) != offset(day + _DAY):
            hours = range(day, day + _DAY + 1, _HOUR)
            change = next(hour for hour in hours if offset(hour) != before)
            yield change, offset(change) > before


def _zone_info(zone: str) -> tzinfo:
    """Return the zone for a value of TZ. For a rule such as "JST-9", only its offset is used."""
    try:
        return ZoneInfo(zone.removeprefix(":"))
    except (KeyError, ValueError, OSError):
        rule = re.match(r"(?:<.*?>|[A-Za-z]+)([+-]?)(1?\d)(?::([0-5]\d))?", zone)
    if rule is None:
        return timezone.utc
    offset = timedelta(hours=int(rule[2]), minutes=int(rule[3] or 0))
    return timezone(offset if rule[1] == "-" else -offset)
