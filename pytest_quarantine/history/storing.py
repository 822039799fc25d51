"""Add records to the history, and check the added runs for shards that had different rules.

`ingest` stores each record that it reads. `report` does the same with a database in memory, when it
is given records. A record is stored in one transaction and only once, so an ingest that was killed
can be run again.

A record becomes one run for each set of tags that its workers had. A test that passed costs only a
bit in the run's set of tests. A test gets a row of its own if it failed an attempt, or if it was
repeated on purpose, as in a probe or a stress run.
"""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome, tracebacks_of
from pytest_quarantine.core.text import clip
from pytest_quarantine.core.verdicts import Mode, Verdict
from pytest_quarantine.history import encoding
from pytest_quarantine.history.causes import CauseWriter
from pytest_quarantine.history.database import Database
from pytest_quarantine.history.encoding import FailureDetail, storable
from pytest_quarantine.policy.runs import Observation
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import format_time
from pytest_quarantine.records.reading import Record, RecordedTest, Tags

# Tracebacks and repro commands are kept for this many days.
DETAIL_DAYS = 90
_MAX_ERROR_LENGTH = 2000
_MAX_TRACEBACK_LENGTH = 8000
# This much of a `_completeness` score is given for being a run record and not a JUnit file.
_RECORD_SCORE = 1 << 40
# No rule can cover a failure of one of these kinds.
_KINDS_WITHOUT_RULES = (FailureKind.FINAL, FailureKind.PASSED_UNEXPECTEDLY)
_FAILED_VERDICTS = (Verdict.FAILED, Verdict.MUTED, Verdict.PREEXISTING)
_CUT_OFF = "its record has no end, as when pytest is killed"
# A test that passes against an `xfail` rule fails the run, so we store it as this failed attempt.
_UNEXPECTED_SUCCESS = Attempt(
    Outcome.FAILED,
    0,
    (
        Failure(
            "call",
            "Unexpected success: it passed, but is expected to fail",
            kind=FailureKind.PASSED_UNEXPECTEDLY,
        ),
    ),
)
# Outside a known CI, runs that start within this time of each other may be shards of one run.
_SHARD_SECONDS = 3600


class _ResultToStore(NamedTuple):
    """A future row of `quarantine_results`.

    The run's id is added later, and so is the digest of the cause, which is the test's set of
    distinct failures in that run.
    """

    repeated: bool
    observation: Observation
    packed_cause: bytes


@dataclass
class _RunToStore:
    """The results of those workers of a record that had the same tags."""

    # The run's package versions are taken from this one of the workers.
    worker: str = ""
    # These tests passed or failed. A probe or a stress run does not count.
    tests_with_result: list[str] = field(default_factory=list)
    # A rule skipped these tests, or applied to them while they ran.
    tests_with_rule: list[str] = field(default_factory=list)
    # These tests were skipped, but not by a rule.
    skipped_tests: list[str] = field(default_factory=list)
    xfailed_tests: list[str] = field(default_factory=list)
    results: dict[str, _ResultToStore] = field(default_factory=dict)
    details: dict[str, FailureDetail] = field(default_factory=dict)
    # Each pair is a rule's selector and a test that it matched, unless the two are the same text.
    selector_matches: list[tuple[str, str]] = field(default_factory=list)
    # This many tests failed an attempt, not counting those whose failure a rule covered. The policy
    # uses the number to recognise an outage.
    failed_count: int = 0
    had_retries: bool = False

    def add(self, entry: RecordedTest) -> None:
        """Add one test's result to the sets, counts and rows of this run."""
        self.worker = entry.worker
        test, verdict = entry.test, entry.verdict
        actions = {rule.action for rule in entry.rules}
        self.selector_matches += ((rule.test, test) for rule in entry.rules if rule.test != test)
        if verdict is Verdict.XFAILED:
            self.xfailed_tests.append(test)
        elif verdict is Verdict.SKIPPED and "skip" not in actions:
            self.skipped_tests.append(test)
        if verdict is Verdict.UNEXPECTED_SUCCESS:
            entry = entry._replace(attempts=(_UNEXPECTED_SUCCESS,))
        elif "xfail" in actions and verdict not in _FAILED_VERDICTS:
            # An expected failure says nothing about whether a test is flaky or broken.
            return
        outcomes = [attempt.outcome for attempt in entry.attempts]
        failed, passed = outcomes.count(Outcome.FAILED), outcomes.count(Outcome.PASSED)
        is_preexisting = verdict is Verdict.PREEXISTING
        if is_preexisting:
            # The test would have failed the run, so an attempt that passed shows no flake.
            passed = 0
        repeated = entry.mode is not Mode.RETRY
        if not repeated:
            has_run = failed > 0 or passed > 0
            if has_run:
                self.tests_with_result.append(test)
            if "skip" in actions or (actions and has_run):
                self.tests_with_rule.append(test)
            if failed and (verdict.fails_run or is_preexisting or not actions):
                self.failed_count += 1
            if len(outcomes) > 1:
                self.had_retries = True
        if failed or (passed and repeated):
            self._add_result(entry, failed, passed, repeated)

    def _add_result(self, entry: RecordedTest, failed: int, passed: int, repeated: bool) -> None:
        """Prepare a test's row. `failed` and `passed` are the numbers of such attempts."""
        # A test can have several results in one run, as under xdist's `--dist each`. Two tests can
        # also share an id. A result without any pass wins, so that a broken test never looks flaky.
        # Among the others, we keep the one with the most failed attempts.
        if entry.test in self.results:
            earlier = self.results[entry.test].observation
            if (not earlier.passed, earlier.failed) >= (not passed, failed):
                return
        attempts = entry.attempts
        failures = [failure for attempt in attempts for failure in attempt.failures]
        observation = Observation(
            0,
            failed,
            passed,
            fails_run=entry.verdict.fails_run,
            muted=entry.verdict is Verdict.MUTED,
            fresh_attempts=sum(attempt.fresh for attempt in attempts),
            retry_seconds=0.0 if repeated else sum(attempt.duration for attempt in attempts[:-1]),
            is_coverable=not any(failure.kind in _KINDS_WITHOUT_RULES for failure in failures),
            managed=any(rule.managed for rule in entry.rules),
            preexisting=entry.verdict is Verdict.PREEXISTING,
            had_delay=any(rule.has_delay for rule in entry.rules),
        )
        cause = encoding.pack_cause(failures)
        self.results[entry.test] = _ResultToStore(repeated, observation, cause)
        if failures:
            error = failures[0].error[:_MAX_ERROR_LENGTH]
            traceback = clip(tracebacks_of(attempts), _MAX_TRACEBACK_LENGTH)
            self.details[entry.test] = FailureDetail(error, traceback, entry.repro)


class HistoryWriter:
    """Writes records to a history. `now` decides which runs are too old to keep tracebacks for.

    The tables refer to a test by a number, counted from 0. This class keeps the numbers in memory.
    Before each record, it reads the numbers that other processes have assigned in the meantime.
    """

    def __init__(self, database: Database, now: float) -> None:
        self._database = database
        self._causes = CauseWriter(database)
        self._keep_details_since = int(now - DETAIL_DAYS * DAY)
        self._test_numbers: dict[str, int] = {}
        self._next_test_number = 0
        self._stored_matches: set[tuple[str, str, str | None]] = set()

    def known_tests(self) -> list[str]:
        """Return the ids of all tests in the history."""
        self._read_new_test_numbers()
        return list(self._test_numbers)

    def add(self, record: Record) -> bool:
        """Store a record, and return False if the history has it already.

        A stored copy of the same run is replaced if this copy is more complete. Otherwise it
        only takes this copy's rootdir, so that a wrong or missing one can be corrected.
        """
        database = self._database
        record_key = encoding.digest(os.fsencode(storable(record.id)))
        completeness = _completeness(record)
        runs = _split_by_tags(record)
        rootdir = storable(record.rootdir) or None
        with database.transaction(writes=True):
            if not self._make_room(record_key, completeness, rootdir):
                return False
            self._read_new_test_numbers()
            for run_id, (tags, run) in enumerate(runs.items(), self._next_run_id()):
                columns = self._run_columns(record, tags, run, rootdir)
                database.insert("runs", [(run_id, record_key, completeness, *columns)])
                self._add_results(run_id, run)
                if run.details and record.started >= self._keep_details_since:
                    self._add_details(run_id, run)
                self._add_selector_matches(run, rootdir)
        return True

    def drop_old_details(self) -> None:
        """Delete the tracebacks and repro commands of runs older than `DETAIL_DAYS`."""
        with self._database.transaction(writes=True):
            self._database.execute(
                "DELETE FROM quarantine_details WHERE run IN "
                "(SELECT id FROM quarantine_runs WHERE started < ?)",
                self._keep_details_since,
            )

    def _make_room(self, record_key: int, completeness: int, rootdir: str | None) -> bool:
        """Delete a less complete copy of a record, and say whether the record is to be stored."""
        database = self._database
        query = "SELECT weight FROM quarantine_runs WHERE record = ?"
        stored_completeness = database.fetch_value(query, record_key)
        if stored_completeness is None:
            return True
        if stored_completeness < completeness:
            delete_record(database, record_key)
            return True
        # A JUnit file's rootdir may be a guess, and must not replace a record's.
        if rootdir and not completeness < _RECORD_SCORE <= stored_completeness:
            update = "UPDATE quarantine_runs SET rootdir = ? WHERE record = ?"
            database.execute(update, rootdir, record_key)
        return False

    def _next_run_id(self) -> int:
        return int(self._database.fetch_value("SELECT max(id) FROM quarantine_runs") or 0) + 1

    def _run_columns(
        self, record: Record, tags: Tags, run: _RunToStore, rootdir: str | None
    ) -> tuple[object, ...]:
        """Store a run's blobs, and return its columns from `started` on."""
        ran = self._number_tests(run.tests_with_result)
        blobs = [
            encoding.pack_json(record.worker(run.worker).packages),
            encoding.pack_set(ran),
            encoding.pack_set(self._number_tests(run.tests_with_rule)),
            encoding.pack_set(self._number_tests(run.skipped_tests)),
            encoding.pack_set(self._number_tests(run.xfailed_tests)),
        ]
        digests = list(map(encoding.digest, blobs))
        self._database.insert("blobs", zip(digests, blobs, strict=True))
        texts = map(storable, (*record.provenance, record.list_digest, " ".join(sorted(tags))))
        had_retries = int(run.had_retries or record.reruns > 0)
        counts = (had_retries, len(ran), run.failed_count)
        ending = (record.exit_code, storable(record.stopped if record.is_complete else _CUT_OFF))
        return (int(record.started), *texts, *counts, *digests[:3], rootdir, *ending, *digests[3:])

    def _add_results(self, run_id: int, run: _RunToStore) -> None:
        tests, results = list(run.results), run.results.values()
        causes = self._causes.store({test: run.results[test].packed_cause for test in tests})
        rows = []
        for test, result, cause in zip(self._number_tests(tests), results, causes, strict=True):
            _, *fields = result.observation._replace(cause=cause)
            row = (run_id, test, result.repeated, *fields)
            # PostgreSQL does not accept True or False for an integer column.
            rows.append([int(value) if isinstance(value, bool) else value for value in row])
        self._database.insert("results", rows)

    def _add_details(self, run_id: int, run: _RunToStore) -> None:
        # The details of a run are compressed together, because its tracebacks are often alike.
        details = {self._test_numbers[test]: detail for test, detail in run.details.items()}
        self._database.insert("details", [(run_id, encoding.pack_json(details))])

    def _add_selector_matches(self, run: _RunToStore, rootdir: str | None) -> None:
        all_matches = ((selector, test, rootdir) for selector, test in run.selector_matches)
        matches = [match for match in all_matches if match not in self._stored_matches]
        self._stored_matches.update(matches)
        numbers = self._number_tests([test for _, test, _ in matches])
        self._insert_selector_matches(
            (storable(selector), number, rootdir)
            for (selector, _, _), number in zip(matches, numbers, strict=True)
        )

    def _insert_selector_matches(self, matches: Iterable[tuple[str, int, str | None]]) -> None:
        """Store each selector with the number of a test that it matched, and with the rootdir."""
        rows = ((encoding.digest(ascii(columns).encode()), *columns) for columns in matches)
        self._database.insert("reached", rows)

    def _read_new_test_numbers(self) -> None:
        query = "SELECT name, id FROM quarantine_tests WHERE id >= ?"
        rows = self._database.execute(query, self._next_test_number).fetchall()
        self._test_numbers.update(rows)
        self._next_test_number += len(rows)

    def _number_tests(self, tests: list[str]) -> list[int]:
        """Return the number of each test. A test that is new to the history gets the next one."""
        look_up = self._test_numbers.__getitem__
        try:
            # Most runs have no new test, and `map` is the quickest way to look up thousands.
            return list(map(look_up, tests))
        except KeyError:
            self._add_new_tests(tests)
            return list(map(look_up, tests))

    def _add_new_tests(self, tests: list[str]) -> None:
        numbers = self._test_numbers
        rows: list[tuple[int, str]] = []
        for test in tests:
            if test in numbers:
                continue
            # An id with unusual characters is stored escaped. We remember it under both spellings.
            stored_name = storable(test)
            if stored_name not in numbers:
                numbers[stored_name] = self._next_test_number + len(rows)
                rows.append((numbers[stored_name], stored_name))
            numbers[test] = numbers[stored_name]
        self._database.insert("tests", rows)
        self._next_test_number += len(rows)


def delete_record(database: Database, record_key: int) -> None:
    """Delete a record's runs with their results. Blobs stay, since other runs may use them."""
    query = "SELECT id FROM quarantine_runs WHERE record = ?"
    for (run_id,) in database.execute(query, record_key).fetchall():
        database.execute("DELETE FROM quarantine_results WHERE run = ?", run_id)
        database.execute("DELETE FROM quarantine_details WHERE run = ?", run_id)
    database.execute("DELETE FROM quarantine_runs WHERE record = ?", record_key)


def count_results(record: Record) -> int:
    """Return the number of test results in a record."""
    return len(record.entries) + sum(map(len, record.plain_passes.values()))


def _completeness(record: Record) -> int:
    """Return a score that says which of two copies of one run the history should keep.

    A run record beats a JUnit file. Among files of one kind, the one with more results wins. If
    those are equal too, the one that gives more of the commit, the branch and the tags wins.
    A record that lacks only its last line loses to the whole one.
    """
    origin = (record.provenance.commit, record.provenance.branch, record.workers[None].tags)
    score = 4 * count_results(record) + sum(1 for part in origin if part)
    if not record.is_complete:
        score -= 1
    if not record.is_junit:
        score += _RECORD_SCORE
    return score


def _split_by_tags(record: Record) -> dict[Tags, _RunToStore]:
    """Group a record's results into one run for each set of tags."""
    runs: dict[Tags, _RunToStore] = defaultdict(_RunToStore)
    for worker, tests in record.plain_passes.items():
        run = runs[record.worker(worker).tags]
        run.worker = worker
        run.tests_with_result += tests
    for entry in record.entries:
        runs[entry.tags].add(entry)
    # A record without results is stored as one empty run.
    return runs or {record.workers[None].tags: _RunToStore()}


class _PossibleShard(NamedTuple):
    """A stored run that may be one shard of a larger run."""

    started: int
    list_digest: str
    # This is the digest of the set of tests that ran.
    ran: int
    ci_url: str


def shard_warnings(database: Database, since: float) -> Iterator[str]:
    """Yield a warning for each sharded run whose shards did not all have the same rules.

    That can happen when each shard fetches a list for itself and the list changes meanwhile. We
    check only the runs that have a shard which started at `since` or later.
    """
    rows = database.execute(
        "SELECT pipeline, ci_url, commit_id, tags, rootdir, started, list_digest, ran "
        "FROM quarantine_runs WHERE started >= ? AND list_digest <> '' ORDER BY started",
        int(since) - _SHARD_SECONDS,
    ).fetchall()
    groups = defaultdict(list)
    for pipeline, ci_url, commit, tags, rootdir, started, list_digest, ran in rows:
        # Another platform or another package may use other sources, so its runs are not compared.
        build = pipeline or ci_url
        shard = _PossibleShard(started, list_digest, ran, ci_url)
        groups[build, commit, tags, rootdir].append(shard)
    for (build, commit, *_), shards in groups.items():
        list_count = len({shard.list_digest for shard in shards})
        first, last = shards[0], shards[-1]
        if list_count > 1 and last.started >= since and (build or _are_shards(database, shards)):
            when = format_time(first.started)
            run_name = ", ".join(filter(None, (when, commit[:10], first.ci_url)))
            yield (
                f"the shards of one run ({run_name}) used {list_count} different lists; "
                "let one job run `export`, and hand its file to every shard"
            )


def _are_shards(database: Database, runs: Sequence[_PossibleShard]) -> bool:
    """Guess whether runs with different rules are shards, when no CI links them to each other.

    We take two consecutive runs for shards if they started close together and share no test.
    """

    def tests_of(run: _PossibleShard) -> int:
        body = database.fetch_value("SELECT body FROM quarantine_blobs WHERE digest = ?", run.ran)
        return encoding.unpack_set_as_int(body)

    for earlier, later in itertools.pairwise(runs):
        is_close = later.started - earlier.started < _SHARD_SECONDS
        if is_close and earlier.list_digest != later.list_digest:
            earlier_tests, later_tests = tests_of(earlier), tests_of(later)
            if earlier_tests and later_tests and not earlier_tests & later_tests:
                return True
    return False
