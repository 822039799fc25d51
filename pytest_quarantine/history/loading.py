"""Read the history back, in the form that the policy takes."""

from __future__ import annotations

import functools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.history import encoding
from pytest_quarantine.history.database import Database
from pytest_quarantine.history.encoding import Detail
from pytest_quarantine.policy import settings
from pytest_quarantine.policy.runs import History, Observation, Run
from pytest_quarantine.policy.settings import DAY, Policy

# How far back from the newest run is read.
DAYS_READ = 180
# How CIs name the shards of one job. Tests move between those.
_SHARD = re.compile(r"\s*\b\d+/\d+$")
_DIGIT_OF_BIT = [bytes(48 + (byte >> bit & 1) for byte in range(256)) for bit in range(8)]
_AT_ONCE = 500


class _Row(NamedTuple):
    id: int
    started: int
    repository: str
    commit_id: str
    branch: str
    event: str
    ci_url: str
    job: str
    pipeline: str
    tags: str
    had_retries: int
    tests: int
    failed: int
    packages: int
    ran: int
    ruled: int


class _Sets:
    """A set of tests for each run, turned into a set of runs for each test."""

    def __init__(self, digests: Sequence[int], blobs: Mapping[int, bytes]) -> None:
        places = {digest: place for place, digest in enumerate(dict.fromkeys(digests))}
        rows = [encoding.unpack_set(blobs[digest]) for digest in places]
        self._width = max(map(len, rows), default=0)
        self._table = b"".join(row.ljust(self._width, b"\0") for row in rows)
        newest_first = [places[digest] for digest in reversed(digests)]
        is_one_each = len(places) == len(digests)
        self._spread = None if is_one_each else operator.itemgetter(*newest_first)
        self._known: dict[bytes, int] = {}

    def runs_with(self, test: int) -> int:
        if test >> 3 >= self._width:
            return 0
        column = self._table[test >> 3 :: self._width].translate(_DIGIT_OF_BIT[test & 7])
        if column not in self._known:
            digits = bytes(self._spread(column)) if self._spread else column[::-1]
            self._known[column] = int(digits, 2)
        return self._known[column]


class StoredHistory:
    """The runs that count. With `everything`, so do those that are not of trunk."""

    def __init__(
        self, database: Database, policy: Policy, now: float, everything: bool = False
    ) -> None:
        self._database = database
        # How many runs do not count, by the words that say why.
        self.left_out: Counter[str] = Counter()
        self._details = functools.lru_cache(16)(self._read_details)
        with database.transaction(writes=False):
            self._ids: dict[str, int] = dict(database.run("SELECT name, id FROM quarantine_tests"))
            rows = self._rows(policy, now, everything)
            blobs = self._blobs(digest for row in rows for digest in row[-3:])
            self._ruled = [blobs[row.ruled] for row in rows]
            self._ran = _Sets([row.ran for row in rows], blobs)
            ruled = _Sets([row.ruled for row in rows], blobs)
            causes: dict[int, bytes] = {}
            self.history = History(
                policy,
                [test for test in self._ids if "::" in test],
                self._runs_with,
                lambda test: ruled.runs_with(self._ids[test]),
                encoding.StoredCauses(causes),
            )
            self.history.extend(_runs(rows, blobs))
            causes |= self._blobs(self._observe({row.id: n for n, row in enumerate(rows)}))

    def _rows(self, policy: Policy, now: float, everything: bool) -> list[_Row]:
        run, ahead = self._database.run, int(now + DAY)
        latest = run("SELECT max(started) FROM quarantine_runs WHERE started < ?", ahead).fetchone()
        query = f"SELECT {', '.join(_Row._fields)} FROM quarantine_runs WHERE started > ?"
        found = run(f"{query} ORDER BY started, id", (latest[0] or 0) - DAYS_READ * DAY)
        rows = list(map(_Row._make, found))
        if not policy.repository:
            seen = Counter(
                settings.repository_name(row.repository) for row in rows if row.repository
            )
            policy = policy._replace(repository=max(seen, key=seen.__getitem__, default=""))
        why_not = functools.cache(functools.partial(settings.why_not_trunk, policy))
        counted = []
        for row in rows:
            why = None if everything else why_not(row.repository, row.branch, row.event)
            if why := "dated in the future" if row.started >= ahead else why:
                self.left_out[why] += 1
            else:
                counted.append(row)
        return counted

    def _blobs(self, digests: Iterable[int]) -> dict[int, bytes]:
        wanted, found = sorted(set(digests)), {}
        for start in range(0, len(wanted), _AT_ONCE):
            some = wanted[start : start + _AT_ONCE]
            marks = ", ".join("?" * len(some))
            query = f"SELECT digest, body FROM quarantine_blobs WHERE digest IN ({marks})"
            found.update(dict(self._database.run(query, *some)))
        return found

    def _observe(self, numbers: dict[int, int]) -> set[int]:
        """Return the causes that came up."""
        history, names = self.history, {number: name for name, number in self._ids.items()}
        query = "SELECT * FROM quarantine_results WHERE run >= ?"
        by_run = defaultdict(list)
        for row in self._database.run(query, min(numbers, default=0)):
            by_run[row[0]].append(row)
        for key, number in numbers.items():
            for row in by_run.get(key, ()):
                history.observe(names[row[1]], Observation(number, *row[3:]), row[2])
        for selector, test in self._database.run("SELECT selector, test FROM quarantine_reached"):
            history.reached[selector].append(names[test])
        return {row[5] for key in numbers for row in by_run.get(key, ())}

    def _runs_with(self, test: str) -> int:
        runs = self._ran.runs_with(self._ids[test])
        # A file or folder has a result of its own only when it cannot be collected.
        for each in () if "::" in test else self._below.get(test, ()):
            runs |= self._ran.runs_with(each)
        return runs

    @functools.cached_property
    def _below(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for test, number in self._ids.items():
            path = file_of(test)
            while path:
                found[path].append(number)
                path = path.rpartition("/")[0]
        return found

    @property
    def paths(self) -> list[str]:
        """Return the files and folders that have been skipped, or could not be collected."""
        return [test for test in self._ids if "::" not in test]

    def count_ruled(self, runs: Iterable[int]) -> int:
        """Return how many tests had a rule in any of these runs."""
        sets = (encoding.unpack_set(body) for body in {self._ruled[number] for number in runs})
        members = (int.from_bytes(each, "little") for each in sets)
        return functools.reduce(operator.or_, members, 0).bit_count()

    def detail(self, test: str, seen: Observation) -> Detail:
        """Return a failure's traceback and repro command, or just its error once they are gone."""
        if kept := self._details(self.history.runs[seen.run].key).get(str(self._ids[test])):
            return Detail(*kept)
        return Detail(self.history.causes.error(seen.cause), "", "")

    def _read_details(self, run: int) -> Any:
        row = self._database.run(
            "SELECT body FROM quarantine_details WHERE run = ?", run
        ).fetchone()
        return encoding.unpack_json(row[0]) if row else {}


def _runs(rows: Iterable[_Row], blobs: Mapping[int, bytes]) -> Iterable[Run]:
    packages = functools.cache(lambda digest: encoding.unpack_json(blobs[digest]))
    tags = functools.cache(lambda text: frozenset(text.split()) - {"ci"})
    for row in rows:
        yield Run(
            row.started,
            tags(row.tags),
            row.commit_id,
            _SHARD.sub("", row.job),
            f"{row.ci_url} {row.pipeline}".strip(),
            row.ci_url,
            packages(row.packages),
            row.packages,
            bool(row.had_retries),
            row.tests,
            row.failed,
            row.id,
        )
