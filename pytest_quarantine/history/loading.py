"""Read the stored runs into memory, as the `History` that the policy works on.

The commands `status`, `sync` and `report` open a database and build a `StoredHistory` from it.
Runs and failures are read at once. Tracebacks are large, so they are read only when asked for.

The database holds a set of tests for each run, but the policy wants a set of runs for each test.
`_RunsByTest` converts one into the other.
"""

from __future__ import annotations

import functools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.history import encoding
from pytest_quarantine.history.database import Database
from pytest_quarantine.history.encoding import FailureDetail
from pytest_quarantine.policy import settings
from pytest_quarantine.policy.runs import History, Observation, Run
from pytest_quarantine.policy.settings import DAY, Policy

# We read the runs of this many days before the newest run.
DAYS_READ = 180
# CIs name the shards of a job "test 1/4", "test 2/4" and so on. Tests move between shards, so we
# remove this suffix and treat the shards as one job.
_SHARD_SUFFIX = re.compile(r"\s*\b\d+/\d+$")
# With table n, `bytes.translate` turns each byte into the digit "0" or "1" for its bit n.
_BIT_TO_DIGIT = [bytes(ord("0") + (byte >> bit & 1) for byte in range(256)) for bit in range(8)]
# Databases limit the number of parameters in a statement.
_BLOBS_PER_QUERY = 500


class _RunRow(NamedTuple):
    """The columns of `quarantine_runs` that we read. The field names are used in the query."""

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


class StoredHistory:
    """The recent runs of trunk, read from a database.

    With `include_all`, the runs of other branches and of pull requests are read too.

    The attribute `history` is what the policy works on. A run has two numbers: its id in the
    database, and its index in `history.runs`, which is sorted by start time.
    """

    def __init__(
        self, database: Database, policy: Policy, now: float, include_all: bool = False
    ) -> None:
        self._database = database
        # This counts the runs that were left out, by a reason such as "dated in the future".
        self.left_out_runs: Counter[str] = Counter()
        self._details_of_run = functools.lru_cache(16)(self._read_details)
        with database.transaction(writes=False):
            self._test_numbers: dict[str, int] = dict(
                database.execute("SELECT name, id FROM quarantine_tests")
            )
            rows = self._select_runs(self._read_recent_runs(now), policy, now, include_all)
            blobs = self._read_blobs(
                digest for row in rows for digest in (row.packages, row.ran, row.ruled)
            )
            self._ruled_sets = [blobs[row.ruled] for row in rows]
            self._ran = _RunsByTest([row.ran for row in rows], blobs)
            ruled = _RunsByTest([row.ruled for row in rows], blobs)
            # This is filled in at the end, when the results have shown which causes are needed.
            cause_blobs: dict[int, bytes] = {}
            self.history = History(
                policy,
                [test for test in self._test_numbers if "::" in test],
                self._runs_that_ran,
                lambda test: ruled.runs_with(self._test_numbers[test]),
                encoding.StoredCauses(cause_blobs),
            )
            self.history.add_runs(_make_runs(rows, blobs))
            test_names = {number: name for name, number in self._test_numbers.items()}
            causes = self._load_results(rows, test_names)
            self._load_selector_matches(test_names)
            cause_blobs.update(self._read_blobs(causes))

    @property
    def uncollected_paths(self) -> list[str]:
        """The files and folders that a rule has skipped whole, or that could not be collected."""
        return [test for test in self._test_numbers if "::" not in test]

    def count_tests_with_rules(self, run_indexes: Iterable[int]) -> int:
        """Return how many tests had a rule in at least one of these runs."""
        tests = 0
        for body in {self._ruled_sets[index] for index in run_indexes}:
            tests |= encoding.unpack_set_as_int(body)
        return tests.bit_count()

    def failure_detail(self, test: str, observation: Observation) -> FailureDetail:
        """Return the error, traceback and repro command of a test's failure in one run.

        Only the error is known once the run's details have been dropped. The database must still
        be open.
        """
        details = self._details_of_run(self.history.runs[observation.run].database_id)
        if texts := details.get(str(self._test_numbers[test])):
            return FailureDetail(*texts)
        return FailureDetail(self.history.causes.first_error(observation.cause), "", "")

    def _read_recent_runs(self, now: float) -> list[_RunRow]:
        """Return the runs from `DAYS_READ` days before the newest run onward, oldest first."""
        # A run from a machine whose clock is far ahead must not push all other runs out.
        newest = self._database.fetch_value(
            "SELECT max(started) FROM quarantine_runs WHERE started < ?", _start_of_future(now)
        )
        rows = self._database.execute(
            f"SELECT {', '.join(_RunRow._fields)} FROM quarantine_runs "
            "WHERE started > ? ORDER BY started, id",
            (newest or 0) - DAYS_READ * DAY,
        )
        return list(map(_RunRow._make, rows))

    def _select_runs(
        self, rows: list[_RunRow], policy: Policy, now: float, include_all: bool
    ) -> list[_RunRow]:
        """Return the runs that count, and count the others in `left_out_runs`, by reason."""
        if not policy.repository:
            policy = policy._replace(repository=_most_common_repository(rows))
        why_not_trunk = functools.cache(functools.partial(settings.why_not_trunk, policy))
        future = _start_of_future(now)
        selected = []
        for row in rows:
            if row.started >= future:
                self.left_out_runs["dated in the future"] += 1
            elif not include_all and (why := why_not_trunk(row.repository, row.branch, row.event)):
                self.left_out_runs[why] += 1
            else:
                selected.append(row)
        return selected

    def _read_blobs(self, digests: Iterable[int]) -> dict[int, bytes]:
        wanted = sorted(set(digests))
        blobs: dict[int, bytes] = {}
        for start in range(0, len(wanted), _BLOBS_PER_QUERY):
            batch = wanted[start : start + _BLOBS_PER_QUERY]
            marks = ", ".join("?" * len(batch))
            query = f"SELECT digest, body FROM quarantine_blobs WHERE digest IN ({marks})"
            blobs.update(dict(self._database.execute(query, *batch)))
        return blobs

    def _load_results(self, runs: Sequence[_RunRow], test_names: Mapping[int, str]) -> set[int]:
        """Add the stored results of these runs to the history, and return their causes' digests."""
        lowest_id = min((run.id for run in runs), default=0)
        query = "SELECT * FROM quarantine_results WHERE run >= ?"
        # The history needs results in order of time. Run ids are in order of ingestion instead.
        results_by_run = defaultdict(list)
        for row in self._database.execute(query, lowest_id):
            run_id = row[0]
            results_by_run[run_id].append(row)
        causes = set()
        for index, run in enumerate(runs):
            for _, test, repeated, *fields in results_by_run.get(run.id, ()):
                observation = Observation(index, *fields)
                self.history.add_observation(test_names[test], observation, repeated)
                causes.add(observation.cause)
        return causes

    def _load_selector_matches(self, test_names: Mapping[int, str]) -> None:
        """Tell the history which tests each rule's selector has matched in a run."""
        query = "SELECT selector, test FROM quarantine_reached"
        for selector, test in self._database.execute(query):
            self.history.tests_by_selector[selector].append(test_names[test])

    def _read_details(self, run_id: int) -> Any:
        """Return the texts of a run's failures. The keys are test numbers, as strings."""
        query = "SELECT body FROM quarantine_details WHERE run = ?"
        body = self._database.fetch_value(query, run_id)
        return {} if body is None else encoding.unpack_json(body)

    def _runs_that_ran(self, test: str) -> int:
        """Return the runs in which a test passed or failed, as the bits of an int."""
        runs = self._ran.runs_with(self._test_numbers[test])
        # A file or folder has a result of its own only when it is not collected. It also counts as
        # having run in each run that has a result for a test below it.
        if "::" not in test:
            for number in self._tests_below.get(test, ()):
                runs |= self._ran.runs_with(number)
        return runs

    @functools.cached_property
    def _tests_below(self) -> dict[str, list[int]]:
        """The numbers of the tests in each file and below each folder."""
        tests_below = defaultdict(list)
        for test, number in self._test_numbers.items():
            path = file_of(test)
            while path:
                tests_below[path].append(number)
                path = path.rpartition("/")[0]
        return tests_below


class _RunsByTest:
    """Takes a set of tests for each run, and returns the set of runs for a test.

    We put the bitmaps of the distinct sets one after another, as the rows of a table. The answer
    for a test is then one column of bits. Slicing and `bytes.translate` extract that column without
    a Python loop over the runs, which matters with thousands of runs and tests.
    """

    def __init__(self, digests: Sequence[int], blobs: Mapping[int, bytes]) -> None:
        """`digests` names the blob of each run's set of tests, oldest run first."""
        row_of_digest = {digest: row for row, digest in enumerate(dict.fromkeys(digests))}
        bitmaps = [encoding.unpack_set(blobs[digest]) for digest in row_of_digest]
        self._row_width = max(map(len, bitmaps), default=0)
        self._table = b"".join(bitmap.ljust(self._row_width, b"\0") for bitmap in bitmaps)
        # If some runs share a row, this function picks each run's digit from a column.
        self._pick_digits = None
        if len(row_of_digest) < len(digests):
            rows_newest_first = [row_of_digest[digest] for digest in reversed(digests)]
            self._pick_digits = operator.itemgetter(*rows_newest_first)
        # Most tests ran in the same runs as many others, and so have the same column.
        self._runs_of_column: dict[bytes, int] = {}

    def runs_with(self, test_number: int) -> int:
        """Return an int in which bit n is set if the set of run n has this test."""
        byte, bit = divmod(test_number, 8)
        if byte >= self._row_width:
            return 0
        column = self._table[byte :: self._row_width].translate(_BIT_TO_DIGIT[bit])
        if column not in self._runs_of_column:
            # The newest run is the highest bit, so its digit must come first.
            digits = bytes(self._pick_digits(column)) if self._pick_digits else column[::-1]
            self._runs_of_column[column] = int(digits, 2)
        return self._runs_of_column[column]


def _start_of_future(now: float) -> int:
    """Return the time from which a run's date must be wrong. Clocks may be up to a day ahead."""
    return int(now + DAY)


def _most_common_repository(rows: Iterable[_RunRow]) -> str:
    """Return the name of the repository that has the most runs, or "" if no run names one."""
    counts = Counter(settings.repository_name(row.repository) for row in rows if row.repository)
    return max(counts, key=lambda name: counts[name], default="")


def _make_runs(rows: Iterable[_RunRow], blobs: Mapping[int, bytes]) -> Iterator[Run]:
    """Convert rows to the policy's runs. Runs with equal packages or tags share one object."""
    packages = functools.cache(lambda digest: encoding.unpack_json(blobs[digest]))
    tags = functools.cache(lambda text: frozenset(text.split()) - {"ci"})
    for row in rows:
        job = _SHARD_SUFFIX.sub("", row.job)
        batch = f"{row.ci_url} {row.pipeline}".strip()
        yield Run(
            row.started,
            tags(row.tags),
            row.commit_id,
            job,
            batch,
            row.ci_url,
            packages(row.packages),
            row.packages,
            bool(row.had_retries),
            row.tests,
            row.failed,
            row.id,
        )
