"""Add runs to the history. Each record is stored whole or not at all, and once."""

from __future__ import annotations

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind, Outcome, tracebacks_of
from pytest_quarantine.core.text import clip
from pytest_quarantine.core.verdicts import Mode, Verdict
from pytest_quarantine.history import encoding
from pytest_quarantine.history.database import Database
from pytest_quarantine.history.encoding import Detail, storable
from pytest_quarantine.policy.runs import Observation
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.records.reading import Record, RecordedTest, Tags

DETAIL_DAYS = 90
_LONGEST_TRACEBACK = 8000
_NOT_OWN = (FailureKind.FINAL, FailureKind.PASSED_UNEXPECTEDLY)
_SUCCESS = "Unexpected success: it passed, but is expected to fail"
_UNEXPECTED = Attempt(
    Outcome.FAILED, 0, (Failure("call", _SUCCESS, kind=FailureKind.PASSED_UNEXPECTEDLY),)
)


class _Result(NamedTuple):
    repeated: bool
    seen: Observation
    cause: bytes


@dataclass
class _Part:
    """What a record says about the workers that had one set of tags."""

    worker: str = ""
    ran: list[str] = field(default_factory=list)
    ruled: list[str] = field(default_factory=list)
    results: dict[str, _Result] = field(default_factory=dict)
    details: dict[str, Detail] = field(default_factory=dict)
    reached: list[tuple[str, str]] = field(default_factory=list)
    failed: int = 0
    had_retries: bool = False

    def add(self, entry: RecordedTest) -> None:
        self.worker = entry.worker
        test, verdict = entry.test, entry.verdict
        actions = {rule.action for rule in entry.rules}
        self.reached += ((rule.test, test) for rule in entry.rules if rule.test != test)
        if verdict is Verdict.UNEXPECTED_SUCCESS:
            entry = entry._replace(attempts=(_UNEXPECTED,))
        elif "xfail" in actions and verdict not in (Verdict.FAILED, Verdict.MUTED):
            return
        outcomes = [attempt.outcome for attempt in entry.attempts]
        failed, passed = outcomes.count(Outcome.FAILED), outcomes.count(Outcome.PASSED)
        repeated = entry.mode is not Mode.RETRY
        if not repeated:
            self.ran += [test] * bool(failed or passed)
            self.ruled += [test] * bool("skip" in actions or (actions and (failed or passed)))
            self.failed += bool(failed and (verdict.fails_run or not actions))
            self.had_retries |= len(outcomes) > 1
        if failed or (passed and repeated):
            self._observe(entry, failed, passed, repeated)

    def _observe(self, entry: RecordedTest, failed: int, passed: int, repeated: bool) -> None:
        attempts = entry.attempts
        failures = [failure for attempt in attempts for failure in attempt.failures]
        if (earlier := self.results.get(entry.test)) and earlier.seen.failed >= failed:
            return  # As under xdist's `--dist each`.
        seen = Observation(
            0,
            failed,
            passed,
            red=entry.verdict.fails_run,
            muted=entry.verdict is Verdict.MUTED,
            fresh=sum(attempt.fresh for attempt in attempts),
            seconds=0.0 if repeated else sum(attempt.duration for attempt in attempts[:-1]),
            is_own=not any(failure.kind in _NOT_OWN for failure in failures),
            managed=any(rule.managed for rule in entry.rules),
        )
        self.results[entry.test] = _Result(repeated, seen, encoding.pack_cause(failures))
        if failures:
            traceback = tracebacks_of(attempts)
            self.details[entry.test] = Detail(
                failures[0].error[:2000], clip(traceback, _LONGEST_TRACEBACK), entry.repro
            )


def _parts(record: Record) -> dict[Tags, _Part]:
    parts: dict[Tags, _Part] = defaultdict(_Part)
    for worker, tests in record.passes.items():
        part = parts[record.worker(worker).tags]
        part.worker = worker
        part.ran += tests
    for entry in record.entries:
        parts[entry.tags].add(entry)
    return parts or {record.workers[None].tags: _Part()}


def size_of(record: Record) -> int:
    return len(record.entries) + sum(map(len, record.passes.values()))


def _weight(record: Record) -> int:
    """A fuller copy of a run replaces what is stored: a longer one, or one that says where from."""
    told = bool(record.provenance.commit) + bool(record.provenance.branch)
    told += bool(record.workers[None].tags)
    return 4 * size_of(record) + told + (0 if record.is_junit else 1 << 40)


class Store:
    def __init__(self, database: Database, now: float) -> None:
        self._database = database
        self._oldest_detail = int(now - DETAIL_DAYS * DAY)
        self._ids: dict[str, int] = {}
        self._count = 0
        self._reached: set[tuple[str, str]] = set()

    def tests(self) -> list[str]:
        self._catch_up()
        return list(self._ids)

    def _catch_up(self) -> None:
        query = "SELECT name, id FROM quarantine_tests WHERE id >= ?"
        added = self._database.run(query, self._count).fetchall()
        self._ids.update(added)
        self._count += len(added)

    def add(self, record: Record) -> bool:
        """Return False if the history had it already."""
        database = self._database
        key, weight = encoding.digest(os.fsencode(storable(record.id))), _weight(record)
        parts = _parts(record)
        with database.transaction(writes=True):
            query = "SELECT id, weight FROM quarantine_runs WHERE record = ?"
            stored = database.run(query, key).fetchall()
            if stored and stored[0][1] >= weight:
                return False
            for (run, _), table in itertools.product(stored, ("results", "details")):
                database.run(f"DELETE FROM quarantine_{table} WHERE run = ?", run)
            database.run("DELETE FROM quarantine_runs WHERE record = ?", key)
            self._catch_up()
            last = database.run("SELECT max(id) FROM quarantine_runs").fetchone()[0] or 0
            for run, (tags, part) in enumerate(parts.items(), last + 1):
                self._add_run((run, key, weight), record, tags, part)
                self._add_results(run, record, part)
        return True

    def _add_run(self, keys: tuple[int, int, int], record: Record, tags: Tags, part: _Part) -> None:
        ran = self._numbers(part.ran)
        blobs = [
            encoding.pack_json(record.worker(part.worker).packages),
            encoding.pack_set(ran),
            encoding.pack_set(self._numbers(part.ruled)),
        ]
        digests = list(map(encoding.digest, blobs))
        self._database.insert("blobs", zip(digests, blobs, strict=True))
        texts = (*record.provenance, record.list_digest, " ".join(sorted(tags)))
        counts = (int(part.had_retries or record.reruns > 0), len(ran), part.failed)
        row = (*keys, int(record.started), *map(storable, texts), *counts, *digests)
        self._database.insert("runs", [row])

    def _add_results(self, run: int, record: Record, part: _Part) -> None:
        database = self._database
        causes = {result.cause: encoding.digest(result.cause) for result in part.results.values()}
        database.insert("blobs", ((digest, body) for body, digest in causes.items()))
        numbered = zip(self._numbers(list(part.results)), part.results.values(), strict=True)
        rows = (
            (run, test, repeated, *seen._replace(cause=causes[cause])[1:])
            for test, (repeated, seen, cause) in numbered
        )
        # PostgreSQL takes no True for an integer.
        database.insert("results", ([+value for value in row] for row in rows))
        if part.details and record.started >= self._oldest_detail:
            details = {self._ids[test]: detail for test, detail in part.details.items()}
            database.insert("details", [(run, encoding.pack_json(details))])
        reached = [pair for pair in part.reached if pair not in self._reached]
        self._reached.update(reached)
        tests = self._numbers([test for _, test in reached])
        pairs = [(storable(pair[0]), test) for pair, test in zip(reached, tests, strict=True)]
        database.insert("reached", ((encoding.digest(ascii(p).encode()), *p) for p in pairs))

    def _numbers(self, tests: list[str]) -> list[int]:
        ids = self._ids
        try:
            return list(map(ids.__getitem__, tests))
        except KeyError:
            added: list[tuple[int, str]] = []
        for test in tests:
            if test not in ids:
                if (name := storable(test)) not in ids:
                    ids[name] = self._count + len(added)
                    added.append((ids[name], name))
                ids[test] = ids[name]
        self._database.insert("tests", added)
        self._count += len(added)
        return self._numbers(tests)

    def drop_old_details(self) -> None:
        with self._database.transaction(writes=True):
            self._database.run(
                "DELETE FROM quarantine_details WHERE run IN "
                "(SELECT id FROM quarantine_runs WHERE started < ?)",
                self._oldest_detail,
            )


# FORMER MODULE: Notice when the shards of one run did not have the same rules.


# Outside a known CI, runs this close together may be shards of one.
_CLOSE_SECONDS = 3600


def disagreements(database: Database, since: float) -> Iterator[str]:
    """Yield a warning for each such run that started at `since` or later."""
    groups = defaultdict(list)
    for pipeline, url, commit, job, tags, *shard in database.run(
        "SELECT pipeline, ci_url, commit_id, job, tags, started, list_digest, ran "
        "FROM quarantine_runs WHERE started >= ? AND list_digest <> '' ORDER BY started",
        int(since) - _CLOSE_SECONDS,
    ).fetchall():
        # Other platforms and jobs may rightly have other sources.
        groups[pipeline or url, commit, tags].append((*shard, job, url))
    for (build, commit, _), shards in groups.items():
        lists = {digest for _, digest, *_ in shards}
        if len(lists) > 1 and shards[-1][0] >= since and (build or _split(database, shards)):
            when = time.strftime("%Y-%m-%d %H:%M", time.gmtime(shards[0][0]))
            about = ", ".join(filter(None, (when, commit[:10], shards[0][-1])))
            yield (
                f"the shards of one run ({about}) used {len(lists)} different lists; "
                "let one job run `export`, and hand its file to every shard"
            )


def _split(database: Database, runs: Sequence[tuple[int, str, int, str, str]]) -> bool:
    """Say whether two runs with different lists look like shards: close, and of other tests."""

    def tests(digest: int) -> int:
        row = database.run("SELECT body FROM quarantine_blobs WHERE digest = ?", digest).fetchone()
        return int.from_bytes(encoding.unpack_set(row[0]), "little")

    for one, other in itertools.pairwise(runs):
        if one[1] != other[1] and other[0] - one[0] < _CLOSE_SECONDS:
            first, second = tests(one[2]), tests(other[2])
            if first and second and not first & second:
                return True
    return False
