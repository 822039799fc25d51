"""Read the stored runs into memory, as the `History` that the policy works on.

The commands `status`, `sync` and `report` open a database and build a `StoredHistory` from it.
Runs and failures are read at once. Tracebacks are large, so they are read only when asked for.

The database holds a set of tests for each run, but the policy wants a set of runs for each test.
`history.id_lookup` converts one into the other.
"""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core.selectors import file_of, split_params
from pytest_quarantine.history import encoding
from pytest_quarantine.history.database import Database
from pytest_quarantine.history.encoding import FailureDetail
from pytest_quarantine.history.id_lookup import OwnTestIds, PackageTestIds, RunsByTest, TestIds
from pytest_quarantine.history.packages import RecordedPackages, members, union
from pytest_quarantine.policy import settings
from pytest_quarantine.policy.runs import History, Observation, Run, run_set
from pytest_quarantine.policy.settings import DAY, Policy

# We read the runs of this many days before the newest run.
DAYS_READ = 180
# CIs name the shards of a job "test 1/4", "test 2/4" and so on. Tests move between shards, so we
# remove this suffix and treat the shards as one job.
_SHARD_SUFFIX = re.compile(r"\s*\b\d+/\d+$")
# These are two of the reasons in `left_out_runs`.
OF_OTHER_PACKAGES = "of other packages"
OF_UNKNOWN_PACKAGE = "of an unknown package"
# This digest stands for a set of tests that was not stored.
_NO_TESTS = 0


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
    record: int
    exit_code: int | None
    stopped: str
    # These two are None in a run that an earlier release stored.
    skipped: int | None
    xfailed: int | None
    # This is "" if the run named no rootdir, until `_select_shown_packages` has filled it in.
    rootdir: str

    @property
    def sets_of_tests(self) -> tuple[int, ...]:
        return self.ran, self.ruled, self.skipped or _NO_TESTS, self.xfailed or _NO_TESTS


class StoredHistory:
    """The recent runs of trunk, read from a database.

    With `include_all`, the runs of other branches, pull requests and packages are read too.

    `rootdir` is the path of the command's rootdir in the repository. In a monorepo it decides which
    packages are read, and where their test ids start. `history.packages` has the rules.

    The attribute `history` is what the policy works on. A run has two numbers: its id in the
    database, and its index in `history.runs`, which is sorted by start time.
    """

    def __init__(
        self,
        database: Database,
        policy: Policy,
        now: float,
        include_all: bool = False,
        rootdir: str | None = None,
    ) -> None:
        self._database = database
        # This counts the runs that were left out, by a reason such as "dated in the future".
        self.left_out_runs: Counter[str] = Counter()
        # This counts those of them that are recent, went wrong, and may belong to trunk after all.
        self.red_runs_left_out: Counter[str] = Counter()
        self._recent_since = now - policy.window_days * DAY
        # `opening` sets these three for a history in git. The second is the age of this machine's
        # copy, if the remote could not be reached. The third is true if the remote has lost runs.
        self.fetch_warnings: Sequence[str] = ()
        self.stale_seconds: float | None = None
        self.has_lost_runs = False
        self._details_of_run = functools.lru_cache(16)(self._read_details)
        with database.transaction(writes=False):
            # The database numbers the ids as pytest gave them, so two packages may share a number.
            self._recorded_ids: dict[int, str] = dict(
                database.execute("SELECT id, name FROM quarantine_tests")
            )
            rows = self._select_runs(self._read_recent_runs(now), policy, now, include_all)
            self._blobs = blobs = database.read_blobs(
                digest for row in rows for digest in (row.packages, *row.sets_of_tests)
            )
            blobs[_NO_TESTS] = encoding.pack_set(())
            self.packages = RecordedPackages(
                ((row.rootdir, row.ran) for row in rows), self._tests_in_blob, rootdir, include_all
            )
            self._results = self._read_results(rows)
            self._selector_matches = database.execute(
                "SELECT selector, test, rootdir FROM quarantine_reached"
            ).fetchall()
            self._rows_by_package: dict[str, list[_RunRow]] = defaultdict(list)
            self._rows = rows = self._select_shown_packages(rows)
            self._tests = self._identify_tests()
            self._ran = RunsByTest([row.ran for row in rows], blobs)
            ruled = RunsByTest([row.ruled for row in rows], blobs)
            # This is filled in at the end, when the results have shown which causes are needed.
            cause_blobs: dict[int, bytes] = {}
            self.history = History(
                policy,
                [test for test in self._tests.all if "::" in test],
                self._runs_that_ran,
                lambda test: self._tests.runs_with(test, ruled),
                encoding.StoredCauses(cause_blobs),
            )
            self.history.add_runs(_make_runs(rows, blobs))
            causes = self._add_results()
            self._tests.describe_to(self.history, self._selector_matches)
            cause_blobs.update(database.read_blobs(causes))

    @property
    def uncollected_paths(self) -> list[str]:
        """The files and folders that a rule has skipped whole, or that could not be collected."""
        return [test for test in self._tests.all if "::" not in test]

    def recorded_ids(self, test: str) -> list[tuple[str, str]]:
        """Return the rootdir of each package that ran a test, with the id that it had there."""
        places = self._tests.places_of(test)
        return [(rootdir, self._recorded_ids[number]) for rootdir, number in places]

    def packages_with(self, recorded_id: str) -> list[str]:
        """Return the packages, shown or not, that have a test which this id selects."""
        if len(self.packages.rootdirs) == 1:
            return self.packages.rootdirs
        tests = run_set(self._numbers_by_selector[recorded_id])
        return [rootdir for rootdir, known in self._tests_by_package.items() if known & tests]

    def count_tests_with_rules(self, run_indexes: Iterable[int]) -> int:
        """Return how many tests had a rule in at least one of these runs."""
        digests_by_package = defaultdict(set)
        for index in run_indexes:
            row = self._rows[index]
            digests_by_package[row.rootdir].add(row.ruled)
        return self._tests.count(
            {
                rootdir: union(map(self._tests_in_blob, digests))
                for rootdir, digests in digests_by_package.items()
            }
        )

    def runs_that_skipped(self, test: str) -> int:
        """Return the set of runs in which a test was skipped, other than by a rule."""
        return self._tests.runs_with(test, self._skipped)

    def runs_that_xfailed(self, test: str) -> int:
        """Return the set of runs in which a test failed as it was expected to."""
        return self._tests.runs_with(test, self._xfailed)

    @functools.cached_property
    def _skipped(self) -> RunsByTest:
        return RunsByTest([row.skipped or _NO_TESTS for row in self._rows], self._blobs)

    @functools.cached_property
    def _xfailed(self) -> RunsByTest:
        return RunsByTest([row.xfailed or _NO_TESTS for row in self._rows], self._blobs)

    def failure_detail(self, test: str, observation: Observation) -> FailureDetail:
        """Return the error, traceback and repro command of a test's failure in one run.

        Only the error is known once the run's details have been dropped. The database must still
        be open.
        """
        row = self._rows[observation.run]
        number = dict(self._tests.places_of(test))[row.rootdir]
        if texts := self._details_of_run(row.id).get(str(number)):
            return FailureDetail(*texts)
        return FailureDetail(self.history.causes.first_error(observation.cause), "", "")

    def _read_recent_runs(self, now: float) -> list[_RunRow]:
        """Return the runs from `DAYS_READ` days before the newest run onward, oldest first."""
        # A run from a machine whose clock is far ahead must not push all other runs out.
        newest = self._database.fetch_value(
            "SELECT max(started) FROM quarantine_runs WHERE started < ?", _start_of_future(now)
        )
        rows = self._database.execute(
            f"SELECT {', '.join(_RunRow._fields[:-1])}, coalesce(rootdir, '') "
            "FROM quarantine_runs WHERE started > ? ORDER BY started, id",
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
            why: str | None = "dated in the future"
            if row.started < future:
                why = None if include_all else why_not_trunk(row.repository, row.branch, row.event)
            if why:
                # A repository may have been renamed, and a detached checkout names no branch.
                may_be_trunk = not why_not_trunk("", row.branch or policy.branches[0], row.event)
                self._leave_out(row, why, may_be_trunk)
            else:
                selected.append(row)
        return selected

    def _leave_out(self, row: _RunRow, reason: str, may_be_trunk: bool) -> None:
        self.left_out_runs[reason] += 1
        # A JUnit file has no exit code, so there a failed test is the only sign of a red run.
        is_red = row.failed if row.exit_code is None else row.exit_code
        if may_be_trunk and row.started >= self._recent_since and (is_red or row.stopped):
            self.red_runs_left_out[reason] += 1

    def _select_shown_packages(self, rows: list[_RunRow]) -> list[_RunRow]:
        """Return the runs of the packages that are shown, and count the others as left out."""
        selected = []
        for row in rows:
            rootdir = self.packages.rootdir_of_run(row.rootdir, row.ran)
            if rootdir is None:
                self._leave_out(row, OF_UNKNOWN_PACKAGE, may_be_trunk=True)
                continue
            self._rows_by_package[rootdir].append(row)
            if rootdir in self.packages.shown:
                selected.append(row._replace(rootdir=rootdir))
            else:
                self.left_out_runs[OF_OTHER_PACKAGES] += 1
        return selected

    def _identify_tests(self) -> TestIds:
        packages = self.packages
        if packages.rootdirs == [packages.own_rootdir]:
            return OwnTestIds(packages.own_rootdir, self._recorded_ids)
        ids_by_package: dict[str, dict[int, str]] = {}
        for rootdir in packages.shown:
            ids = ids_by_package[rootdir] = {}
            for number in members(self._tests_by_package[rootdir]):
                if shown_id := packages.shown_id(rootdir, self._recorded_ids[number]):
                    ids[number] = shown_id
        return PackageTestIds(
            ids_by_package, self._recorded_ids, [row.rootdir for row in self._rows]
        )

    @functools.cached_property
    def _tests_by_package(self) -> dict[str, int]:
        """The set of all tests that each package is known to have."""
        tests_by_package = {}
        for rootdir, rows in self._rows_by_package.items():
            digests = {digest for row in rows for digest in row.sets_of_tests}
            # A probed test is in none of a run's sets.
            others = {result[1] for row in rows for result in self._results.get(row.id, ())}
            others.update(test for _, test, where in self._selector_matches if where == rootdir)
            tests_by_package[rootdir] = union(map(self._tests_in_blob, digests)) | run_set(others)
        return tests_by_package

    @functools.cached_property
    def _numbers_by_selector(self) -> dict[str, list[int]]:
        """The numbers of the tests that each recorded id selects, as `f` selects `f` and `f[1]`."""
        numbers = defaultdict(list)
        for number, test in self._recorded_ids.items():
            numbers[test].append(number)
            numbers[split_params(test)[0]].append(number)
        return numbers

    def _tests_in_blob(self, digest: int) -> int:
        return encoding.unpack_set_as_int(self._blobs[digest])

    def _read_results(self, runs: Sequence[_RunRow]) -> dict[int, list[Any]]:
        """Return the rows of `quarantine_results` for these runs, by the run's id."""
        lowest_id = min((run.id for run in runs), default=0)
        query = "SELECT * FROM quarantine_results WHERE run >= ?"
        results_by_run = defaultdict(list)
        for row in self._database.execute(query, lowest_id):
            run_id = row[0]
            results_by_run[run_id].append(row)
        return results_by_run

    def _add_results(self) -> set[int]:
        """Add the results to the history in order of time, and return their causes' digests."""
        causes = set()
        for index, run in enumerate(self._rows):
            ids = self._tests.ids_in(run.rootdir)
            for _, number, repeated, *fields in self._results.pop(run.id, ()):
                if number in ids:
                    observation = Observation(index, *fields)
                    self.history.add_observation(ids[number], observation, repeated)
                    causes.add(observation.cause)
        return causes

    def _read_details(self, run_id: int) -> Any:
        """Return the texts of a run's failures. The keys are test numbers, as strings."""
        query = "SELECT body FROM quarantine_details WHERE run = ?"
        body = self._database.fetch_value(query, run_id)
        return {} if body is None else encoding.unpack_json(body)

    def _runs_that_ran(self, test: str) -> int:
        """Return the runs in which a test passed or failed, as the bits of an int."""
        runs = self._tests.runs_with(test, self._ran)
        # A file or folder has a result of its own only when it is not collected. It also counts as
        # having run in each run that has a result for a test below it.
        if "::" not in test:
            for below in self._tests_below.get(test, ()):
                runs |= self._tests.runs_with(below, self._ran)
        return runs

    @functools.cached_property
    def _tests_below(self) -> dict[str, list[str]]:
        """The tests in each file and below each folder."""
        tests_below = defaultdict(list)
        for test in self._tests.all:
            path = file_of(test)
            while path:
                tests_below[path].append(test)
                path = path.rpartition("/")[0]
        return tests_below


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
            row.record,
            row.exit_code,
            row.stopped,
        )
