"""The clock, the settings and races are named for simulated tests, and only with good evidence."""

import random
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, Outcome
from pytest_quarantine.diagnose.explanation import Explanation
from pytest_quarantine.diagnose.strategy import Strategy
from pytest_quarantine.experiments.created_files import CreatedFiles, restoring
from pytest_quarantine.experiments.recipes import Recipe
from pytest_quarantine.process.experiment_events import Use, UseKind
from pytest_quarantine.system.local_settings import LocalSettings

from support.diagnosis import CLUES, TEST, SimulatedScheduler, diagnose

THREADS = {TEST: {Use(UseKind.THREAD)}}


def recorded(error="Error", started=0.0, **settings):
    """Return clues with a recorded failure."""
    attempt = Attempt(Outcome.FAILED, 0.001, (Failure("call", error),), started=started)
    return CLUES._replace(failed_attempts=(attempt,), recorded=LocalSettings(**settings))


def at_local_time(fails, clues=CLUES):
    """Return a simulated test that calls `fails` with the local time at which it starts."""

    def run(ran, recipe, luck):
        zone = ZoneInfo(dict(recipe.variables).get("TZ", clues.here.zone))
        return fails(datetime.fromtimestamp(recipe.clock or clues.now, zone))

    return run


def setting(name, fails, default=""):
    return lambda ran, recipe, luck: fails(dict(recipe.variables).get(name, default))


def changes_offset_within_a_day(now):
    berlin = now.astimezone(ZoneInfo("Europe/Berlin"))
    return berlin.utcoffset() != (berlin + timedelta(days=1)).utcoffset()


@pytest.mark.parametrize(
    ("condition", "fails"),
    [
        ("a new second begins", lambda now: now.microsecond > 999_900),
        ("a new minute begins", lambda now: (now.second, now.microsecond > 999_900) == (59, True)),
        ("midnight passes", lambda now: (now + timedelta(milliseconds=1)).day != now.day),
        ("late in the evening", lambda now: now.hour == 23 and now.second < 50),
        ("on a Sunday", lambda now: now.weekday() == 6),
        ("the end of a month", lambda now: now.day > 30),
        ("the end of a year", lambda now: now.month == 12),
        ("the first day of a year", lambda now: now.isocalendar().year < now.year),
        ("a leap day", lambda now: (now.month, now.day) == (2, 29)),
        ("daylight saving time begins", changes_offset_within_a_day),
    ],
)
def test_the_kind_of_moment_is_named(condition, fails):
    diagnosis, _ = diagnose(at_local_time(fails))
    assert (diagnosis.cause, condition in diagnosis.condition) == ("clock", True), diagnosis
    assert (diagnosis.recipe_count, diagnosis.control_count) == ((5, 5), (0, 5))


@pytest.mark.parametrize(
    "fails",
    [
        lambda now: abs(now.timestamp() - CLUES.now) > 60,
        lambda now: now.timestamp() < CLUES.now,
        lambda now: now.timestamp() > CLUES.now,
        lambda now: now.year > 2027,
    ],
)
def test_a_test_that_any_distant_clock_fails_is_not_blamed_on_a_moment(fails):
    clues = recorded(started=CLUES.now - 3600)
    diagnosis, count = diagnose(at_local_time(fails), clues=clues)
    assert (diagnosis.cause, count < 200) == ("not-reproduced", True)


@pytest.mark.parametrize("passing_month", [1, 4, 11])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_test_that_fails_in_most_months_is_blamed_on_the_clock(passing_month, is_recorded):
    now = datetime(2027, passing_month, 12, 10, tzinfo=timezone.utc).timestamp()
    clues = (recorded(started=now - 90 * 86400) if is_recorded else CLUES)._replace(now=now)
    diagnosis, _ = diagnose(at_local_time(lambda at: at.month != passing_month, clues), clues=clues)
    assert (diagnosis.cause, diagnosis.recipe_count) == ("clock", (5, 5))
    assert diagnosis.condition.startswith("in some months")


def test_a_recorded_failure_that_comes_back_without_a_proved_cause_is_no_pass():
    fails = at_local_time(lambda now: now.timestamp() < CLUES.now)
    scheduler = SimulatedScheduler(fails, 0, random.Random(0))
    strategy = Strategy(scheduler, TEST, Recipe(), None, True, recorded(started=CLUES.now - 3600))
    diagnosis = strategy.diagnose()
    assert "the control did not show that to be the cause" in strategy.other_failures[0]
    repeated = strategy.has_repeated_recorded_failure
    assert not Explanation(TEST, diagnosis, None, [], [], 1, False, "Error", repeated).only_passed


def test_the_recorded_moment_comes_first_and_is_tried_in_the_recorded_zone():
    started = datetime(2026, 10, 30, 16, tzinfo=timezone.utc).timestamp()
    clues = recorded(started=started, zone="Asia/Tokyo")
    diagnosis, count = diagnose(at_local_time(lambda now: now.day == 31), clues=clues)
    assert (diagnosis.recipe.clock, count) == (started, 15)
    assert diagnosis.condition.endswith("01:00:00 (Asia/Tokyo), which is at the end of a month")


@pytest.mark.parametrize("zone", ["JST-9", "<-0330>+3:30", ":Asia/Tokyo", "../x", "/etc", "?"])
def test_any_recorded_zone_can_be_tried(zone):
    clues = recorded(started=1e9, zone=zone)
    diagnosis, _ = diagnose(lambda ran, recipe, luck: recipe.clock == 1e9, clues=clues)
    assert (diagnosis.cause, diagnosis.recipe.variables) == ("clock", (("TZ", zone),))


def test_an_hour_that_a_far_zone_happens_to_have_is_blamed_on_the_clock():
    assert diagnose(at_local_time(lambda now: now.hour == 0))[0].cause == "clock"


@pytest.mark.parametrize(
    ("cause", "fails"),
    [
        ("time-zone", setting("TZ", lambda zone: zone != "UTC", "UTC")),
        ("locale", setting("PYTHONUTF8", lambda value: value == "0")),
        ("terminal-width", setting("COLUMNS", lambda width: int(width) < 60, "80")),
        ("listing-order", lambda ran, recipe, luck: recipe.listing_order == 2),
    ],
)
def test_a_far_setting_is_found_without_a_record(cause, fails):
    assert diagnose(fails)[0].cause == cause


def test_the_error_chooses_the_first_experiments():
    fails = setting("PYTHONUTF8", lambda value: value == "0" and "UnicodeDecodeError: 0xc3")
    diagnosis, count = diagnose(fails, clues=recorded("UnicodeDecodeError: 0xe2"))
    assert (diagnosis.cause, count) == ("locale", 13)


def test_a_test_that_always_fails_here_is_not_broken_if_the_zone_or_the_date_is_to_blame():
    tokyo = CLUES._replace(here=CLUES.here._replace(zone="Asia/Tokyo"))
    diagnosis, _ = diagnose(at_local_time(lambda now: now.utcoffset(), tokyo), clues=tokyo)
    assert (diagnosis.cause, diagnosis.recipe.variables) == ("time-zone", (("TZ", "Asia/Tokyo"),))
    assert diagnose(at_local_time(lambda now: now.month == 1))[0].cause == "clock"
    assert diagnose(at_local_time(lambda now: now.timestamp() <= CLUES.now))[0].cause == "broken"


def test_a_failure_with_another_error_than_the_recorded_one_names_no_cause():
    fails = setting("TZ", lambda zone: zone != "UTC" and "AssertionError", "UTC")
    assert diagnose(fails, clues=recorded("ConnectionError"))[0].cause == "not-reproduced"


@pytest.mark.parametrize(
    ("error", "is_recorded", "cause"),
    [
        ("KeyError", False, "thread-race"),
        ("TimeoutError", False, "not-reproduced"),
        ("AssertionError: assert elapsed < 0.1", False, "not-reproduced"),
        ("TimeoutError", True, "thread-race"),
    ],
)
def test_a_delay_that_outlasts_a_time_limit_counts_only_if_that_is_on_record(
    error, is_recorded, cause
):
    def fails(ran, recipe, luck):
        return (recipe.thread_delay or 0) > 0 and error

    clues = recorded(error) if is_recorded else CLUES
    assert diagnose(fails, clues=clues, uses=THREADS)[0].cause == cause


@pytest.mark.parametrize("rate", [0.25, 0.8, 1])
def test_a_race_that_is_often_lost_anyway_is_still_named(rate):
    def fails(ran, recipe, luck):
        return recipe.thread_delay > 0 if recipe.thread_delay else luck < rate

    causes = [diagnose(fails, seed=seed, uses=THREADS)[0].cause for seed in range(40)]
    assert causes.count("thread-race") >= 38


def test_the_neighbour_that_overlapped_the_test_is_tried_although_the_record_has_no_order():
    port = {Use(UseKind.BINDS_PORT, "8080")}
    uses = {TEST: port, "t.py::test_0": {Use(UseKind.BINDS_PORT, "9090")}, "u.py::test_b": port}
    clues = recorded()._replace(overlapping_tests=("u.py::test_a", "u.py::test_b"))
    diagnosis, _ = diagnose(lambda ran, recipe, luck: bool(recipe.beside), clues=clues, uses=uses)
    assert diagnosis.condition == "when u.py::test_b uses port 8080 at the same time"


def test_a_test_that_shares_nothing_is_not_blamed_on_a_neighbour():
    uses = {
        TEST: {Use(UseKind.READS_FILE, "/a")},
        "t.py::test_0": {Use(UseKind.CHANGES_FILE, "/b")},
    }
    assert diagnose(lambda ran, recipe, _: bool(recipe.beside), uses=uses)[0].recipe is None


def test_no_file_is_removed_while_it_may_hold_the_only_copy_of_a_user_s_file(tmp_path):
    original, archive = tmp_path / "app.log", tmp_path / "app.log.1"
    original.write_text("mine")
    files = CreatedFiles(tmp_path)
    original.rename(archive)
    files.add_if_new(str(archive))
    files.note_change(str(original))
    files.remove_all()
    assert (archive.read_text(), files.missing_originals()) == ("mine", [original.resolve()])


def test_files_that_overlapping_tests_have_damaged_are_restored(tmp_path):
    changed, removed, log = paths = [tmp_path / name for name in ("changed", "removed", "log")]
    for path in paths:
        path.write_text("mine")
    with restoring(map(str, [*paths, tmp_path, tmp_path / "absent"])):
        changed.write_text("theirs")
        removed.unlink()
        log.write_text("mine and more")
    assert [path.read_text() for path in paths] == ["mine", "mine", "mine and more"]
