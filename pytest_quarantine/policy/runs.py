"""The recorded runs in memory, and the helpers for sets of runs.

`history.loading` fills a `History` from the database, and the rest of this package reads it.

Runs are numbered from 0 in order of time. A set of runs is an int in which bit N is set if run N
is in the set. For example, `0b1010` holds runs 1 and 3. These expressions are used throughout:

    a & b, a | b, a & ~b    the runs in both sets, in either set, and only in `a`
    1 << n                  the set that holds only run n
    a >> n & 1              true if run n is in `a`
    a >> n                  true if `a` holds run n or a later run
    a.bit_count()           the number of runs in `a`
    a.bit_length()          the number of the run that follows the latest run in `a`

One such operation handles thousands of runs at once. An ordinary pass needs no object of its own,
so the work for a test grows with its failures and hardly at all with its passes.
"""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from pytest_quarantine.core import conditions
from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.policy.settings import DAY, Policy

# Every bit of -1 is set, so it is the set of all runs. Intersect it with a real set before
# counting or listing its members.
ALL_RUNS = -1
# Each shift copies the whole int. From this many items on, it is faster to convert between the
# int and its binary digits once.
_MANY_ITEMS = 8


class Run(NamedTuple):
    """One run of the test suite in a CI job.

    If the job's workers had different tags, each set of tags is a run of its own.
    """

    # The start time is in seconds since 1970, like every time in this package.
    started: float
    tags: frozenset[str]
    commit: str = ""
    # The job's name has no shard number, so all shards of a job share it.
    job: str = ""
    # Jobs that were started together, such as the jobs of a matrix, share this value. It is empty
    # if the CI did not report it.
    batch: str = ""
    url: str = ""
    # This maps the name of each installed package to its version.
    packages: Mapping[str, str] = {}
    # Runs with the same packages share this digest, which is quicker to compare.
    packages_digest: int = 0
    had_retries: bool = False
    # These count the tests that ran, and the tests with a failed attempt that no rule took care
    # of. The two numbers decide whether the run is an outage.
    test_count: int = 0
    failed_count: int = 0
    # This is the run's id in the database, which differs from its number in the `History`.
    database_id: int = 0
    # The runs that come from one record share this number.
    record: int = 0
    # This is pytest's exit code. It is None if the run did not finish, or did not record the code.
    exit_code: int | None = None
    # This is the reason that the run ended early, such as `-x` or a kill. Otherwise it is empty.
    stopped: str = ""

    @property
    def job_key(self) -> Hashable:
        """The tags and the job's name, which together identify one job from run to run.

        Two runs of one commit should give the same results if they have the same key. Runs with
        different keys may differ for good reasons, such as another version of Python.
        """
        return self.tags, self.job


class Observation(NamedTuple):
    """The result of one test in one run, kept if an attempt failed or the run was a probe.

    The history stores these fields in this order. `run` comes first, so observations sort by time.
    """

    # This is the run's number in the `History`.
    run: int
    # These two count the test's attempts.
    failed: int
    passed: int
    # `History.causes` returns the failures for this key.
    cause: int = 0
    # The test's verdict was one that fails the run.
    fails_run: bool = False
    muted: bool = False
    # This counts the attempts that were made alone, in a new process.
    fresh_attempts: int = 0
    # This is the time that retrying cost, which is the time of all attempts but the last.
    retry_seconds: float = 0.0
    # This is False for a failure that no rule could cover, such as an unexpected success or an
    # error in the teardown of a fixture that other tests share.
    is_coverable: bool = True
    # A managed rule applied to the test in this run.
    managed: bool = False
    # The test failed in the same way on the merge base, so the failure did not fail the run.
    preexisting: bool = False
    # A rule with a `rerun_delay` applied to the test in this run.
    had_delay: bool = False


class FailureCauses(Protocol):
    """Looks up the failures of an observation by its `cause` key."""

    def failures(self, cause: int) -> tuple[Failure, ...]: ...

    def error_pattern(self, cause: int) -> str | None:
        """Return the narrowest exact pattern for these failures, or None if none is known."""

    def kind(self, cause: int) -> str:
        """Return a key that is equal for causes whose errors differ only in their values."""

    def is_covered(self, cause: int, error: str) -> bool:
        """Return whether a rule's `error` matches all of these failures."""

    def first_error(self, cause: int) -> str:
        """Return the error of the first failure, or "" if no error is known."""


class Window(NamedTuple):
    """The recent runs of one platform over which a flake rate is measured."""

    platform: str
    runs: int
    run_count: int


class PackageTests(NamedTuple):
    """The tests of one package of a repository, as that package's own runs name them."""

    # This is the path of the package's rootdir from the top of the repository.
    rootdir: str
    # This maps the id that pytest gave a test to the test's id in the `History`.
    ids: Mapping[str, str]
    # This is like `History.tests_by_selector`, but has the ids that pytest gave.
    tests_by_selector: Mapping[str, Sequence[str]]


class History:
    """The runs of trunk, and the results of each test in those runs.

    A new history is empty. Add the runs with `add_runs`, and then call `add_observation`.
    """

    def __init__(
        self,
        policy: Policy,
        tests: Sequence[str],
        runs_with_result: Callable[[str], int],
        runs_with_rule: Callable[[str], int],
        causes: FailureCauses,
    ) -> None:
        self.policy = policy
        self.tests = tests
        # Given a test, this returns the ordinary runs in which the test passed or failed.
        self.runs_with_result = runs_with_result
        # Given a test, this returns the ordinary runs in which a rule skipped the test, or would
        # have muted or retried a failure.
        self.runs_with_rule = runs_with_rule
        self.causes = causes
        # This maps a rule's selector to the tests that it matched in recorded runs. A selector
        # can match through an alias, which cannot be worked out from the test's id.
        self.tests_by_selector: dict[str, list[str]] = defaultdict(list)
        # This is empty unless some runs had another rootdir than the command has. Rules are then
        # matched in each package separately, as that package's runs would match them.
        self.packages: list[PackageTests] = []
        # Given a rule and a package's rootdir, this returns the `Origin.base` that the rule has in
        # the package's runs, or None if those runs do not read the rule.
        self.base_in_package: Callable[[Rule, str], str | None] = lambda rule, rootdir: ""
        self.runs: list[Run] = []
        # This is the set of runs that were outages.
        self.outages = 0
        # These map each `Run.job_key`, and each platform, to its set of runs.
        self.runs_by_job: dict[Hashable, int] = defaultdict(int)
        self.runs_by_platform: dict[str, int] = defaultdict(int)
        # These map a test to its observations, oldest first. `failures` has the ordinary runs in
        # which an attempt failed, and `repeats` has the probes and stress runs.
        self.failures: dict[str, list[Observation]] = defaultdict(list)
        self.repeats: dict[str, list[Observation]] = defaultdict(list)
        # This maps a test to the set of ordinary runs in which it failed every attempt.
        self.failed_runs: dict[str, int] = defaultdict(int)
        # This is True if some run has a sibling in a matrix, as `matrix_siblings` defines it.
        self.has_matrix_siblings = False
        self._start_times: list[float] = []
        self._runs_by_tags: dict[frozenset[str], int] = defaultdict(int)
        # This lists the runs that share a commit or a batch. A list is turned into a set on its
        # first use, because most lists are never needed.
        self._related_runs: dict[Hashable, list[int]] = defaultdict(list)
        self._related_cache: dict[Hashable, int] = {}
        self._window_cache: dict[tuple[int, float, int], list[Window]] = {}

    def add_runs(self, runs: Iterable[Run]) -> None:
        """Add runs, which must be in order of time and later than the runs already added."""
        numbers_by_job: dict[tuple[frozenset[str], str], list[int]] = defaultdict(list)
        outages, policy = [], self.policy
        for number, run in enumerate(runs, len(self.runs)):
            self.runs.append(run)
            self._start_times.append(run.started)
            numbers_by_job[run.tags, run.job].append(number)
            self._related_runs[run.job_key, run.commit, run.packages_digest].append(number)
            if run.batch:
                siblings = self._related_runs[run.job_key, run.batch]
                if siblings:
                    self.has_matrix_siblings = True
                siblings.append(number)
            failed = run.failed_count
            if failed >= policy.outage_tests and failed > policy.outage_share * run.test_count:
                outages.append(number)
        self.outages |= run_set(outages)
        for (tags, job), numbers in numbers_by_job.items():
            added = run_set(numbers)
            self.runs_by_job[tags, job] |= added
            self._runs_by_tags[tags] |= added
            self.runs_by_platform[platform_of(tags)] |= added
        self._related_cache.clear()
        self._window_cache.clear()

    def add_observation(self, test: str, observation: Observation, repeated: bool = False) -> None:
        """Add a test's next observation. Set `repeated` if it is from a probe or a stress run."""
        if repeated:
            self.repeats[test].append(observation)
            return
        self.failures[test].append(observation)
        if not observation.passed:
            self.failed_runs[test] |= 1 << observation.run

    def observed_tests(self) -> list[str]:
        """Return the sorted ids of the tests that have failed an attempt or have been probed."""
        return sorted(self.failures.keys() | self.repeats.keys())

    @functools.cached_property
    def tests_by_function(self) -> Mapping[str, list[str]]:
        """The tests, grouped by their id without the parameters in brackets."""
        tests = defaultdict(list)
        for test in self.tests:
            tests[test.partition("[")[0]].append(test)
        return tests

    @property
    def latest_start(self) -> float:
        """The time at which the newest run started, or 0 if there are no runs."""
        return self._start_times[-1] if self._start_times else 0.0

    def first_run_after(self, moment: float) -> int:
        """Return the number of the first run that started after `moment`.

        If no run did, the result is the number that the next run will get.
        """
        return bisect.bisect_right(self._start_times, moment)

    def first_run_of_last_days(self, days: float) -> int:
        """Return the number of the first run that started within `days` of the newest run."""
        return self.first_run_after(self.latest_start - days * DAY)

    def runs_on_platforms(self, platforms: Sequence[str]) -> int:
        """Return the set of runs that match a rule's `platforms`. An empty list matches all."""
        wanted = tuple(platforms)
        matching = 0
        for tags, runs in self._runs_by_tags.items():
            if conditions.platforms_hold(wanted, tags):
                matching |= runs
        return matching

    def windows(self, runs: int, end: float, scale: int = 1) -> list[Window]:
        """Return, for each platform, the members of `runs` that count toward a flake rate.

        A window starts `window_days` before the time `end`. If it then has fewer than `window_runs`
        runs, it reaches further back, so that a project with few runs has enough of them too. Both
        numbers are multiplied by `scale`. Outages are left out. The caller must remove any runs
        after `end` from `runs`.
        """
        if (runs, end, scale) not in self._window_cache:
            start = self.first_run_after(end - scale * self.policy.window_days * DAY)
            windows = self._window_cache[runs, end, scale] = []
            for platform, platform_runs in self.runs_by_platform.items():
                if usable := runs & platform_runs & ~self.outages:
                    counted = newest_runs(usable, scale * self.policy.window_runs)
                    counted |= runs_since(usable, start)
                    windows.append(Window(platform, counted, counted.bit_count()))
        return self._window_cache[runs, end, scale]

    def recent_runs(self, now: float) -> int:
        """Return the set of runs in the windows that end at `now`, with the outages among them."""
        recent = runs_since(
            (1 << len(self.runs)) - 1, self.first_run_after(now - self.policy.window_days * DAY)
        )
        for platform_runs in self.runs_by_platform.values():
            recent |= newest_runs(platform_runs, self.policy.window_runs)
        return recent

    def runs_of_same_code(self, number: int) -> int:
        """Return the set of runs with the same commit, job, tags and packages as run `number`.

        The set is empty if the commit is not known.
        """
        run = self.runs[number]
        return self._related((run.job_key, run.commit, run.packages_digest)) if run.commit else 0

    def matrix_siblings(self, number: int) -> int:
        """Return the set of run `number` and the runs that started with it under its `job_key`.

        The jobs of a CI matrix can differ in something that no tag and no job name shows, such as
        the database that they use. Their results may then differ without any test being flaky.
        """
        run = self.runs[number]
        return self._related((run.job_key, run.batch)) if run.batch else 1 << number

    def _related(self, key: Hashable) -> int:
        if key not in self._related_cache:
            self._related_cache[key] = run_set(self._related_runs[key])
        return self._related_cache[key]


def platform_of(tags: frozenset[str]) -> str:
    """Return the platform that a rule would name for a run with these tags.

    The platform is the operating system plus the project's own tags. For example, the tags
    `linux`, `x86_64`, `py3.12` and `rocm` give "linux+rocm".
    """
    own_tags = sorted(tag for tag in tags if not conditions.is_built_in_tag(tag))
    return "+".join([*sorted(tags & conditions.SYSTEMS), *own_tags])


def observations_in(observations: Sequence[Observation], runs: int) -> list[Observation]:
    """Return the observations that were made in the set `runs`. They must be sorted by run."""
    if not runs:
        return []
    if len(observations) >= _MANY_ITEMS:
        first = earliest_run(runs)
        start = bisect.bisect_left(observations, (first,))
        end = bisect.bisect_left(observations, (runs.bit_length(),), start)
        observations = observations[start:end]
        if len(observations) >= _MANY_ITEMS:
            # After the reversal, `digits[i]` is the bit of run `first + i`.
            digits = bin(runs >> first)[::-1]
            return [result for result in observations if digits[result.run - first] == "1"]
    return [result for result in observations if runs >> result.run & 1]


def run_set(numbers: Collection[int]) -> int:
    """Return the set of the runs with these numbers. For example, `[1, 3]` gives `0b1010`."""
    if len(numbers) < _MANY_ITEMS:
        return sum(1 << number for number in set(numbers))
    first, one = min(numbers), ord("1")
    digits = bytearray(b"0") * (max(numbers) - first + 1)
    for number in numbers:
        digits[number - first] = one
    return int(digits[::-1], 2) << first


def earliest_run(runs: int) -> int:
    """Return the number of the earliest run in a set, or -1 if the set is empty."""
    # `runs & -runs` keeps only the lowest bit that is set.
    return (runs & -runs).bit_length() - 1


def latest_run(runs: int) -> int:
    """Return the number of the latest run in a set, or -1 if the set is empty."""
    return runs.bit_length() - 1


def runs_since(runs: int, start: int) -> int:
    """Return the part of a set from run `start` on, including `start`."""
    return runs >> start << start


def runs_before(runs: int, end: int) -> int:
    """Return the part of a set before run `end`, not including `end`."""
    return runs & ((1 << end) - 1)


def newest_runs(runs: int, count: int) -> int:
    """Return the set of the `count` latest runs in a set."""
    # A binary search finds the first position that has at most `count` runs from there on.
    low, high = 0, runs.bit_length()
    while low < high:
        middle = (low + high) // 2
        if (runs >> middle).bit_count() > count:
            low = middle + 1
        else:
            high = middle
    return runs_since(runs, low)


def newest_first(runs: int) -> Iterator[int]:
    """Yield the numbers of the runs in a set, starting with the latest."""
    while runs:
        number = latest_run(runs)
        yield number
        runs ^= 1 << number
