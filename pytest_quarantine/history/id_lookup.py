"""Look up a test's number and its runs by the id under which the commands show the test.

The database numbers each id as pytest gave it, and holds a set of those numbers for each run. In a
monorepo, one number can stand for a test in each of several packages. `loading` chooses one of the
two `TestIds` classes, which hide that difference.
"""

from __future__ import annotations

import abc
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from pytest_quarantine.history import encoding
from pytest_quarantine.history.packages import members, union
from pytest_quarantine.policy.runs import History, PackageTests, run_set

# With table n, `bytes.translate` turns each byte into the digit "0" or "1" for its bit n.
_BIT_TO_DIGIT = [bytes(ord("0") + (byte >> bit & 1) for byte in range(256)) for bit in range(8)]
# A row of `quarantine_reached` has a selector, a test's number, and the rootdir if it is known.
SelectorMatch = tuple[str, int, str | None]


class RunsByTest:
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


class TestIds(abc.ABC):
    """Converts between the ids that are shown, and pairs of a rootdir and a test's number."""

    # These are all the ids that are shown.
    all: Collection[str]

    @abc.abstractmethod
    def ids_in(self, rootdir: str) -> Mapping[int, str]:
        """Return the id for each number that a package has."""

    @abc.abstractmethod
    def places_of(self, test: str) -> list[tuple[str, int]]:
        """Return the rootdir of each package that ran a test, with the test's number there."""

    @abc.abstractmethod
    def runs_with(self, test: str, table: RunsByTest) -> int:
        """Return the set of runs that have this test in `table`."""

    @abc.abstractmethod
    def count(self, tests_by_package: Mapping[str, int]) -> int:
        """Return how many different tests are in these sets of numbers."""

    @abc.abstractmethod
    def describe_to(self, history: History, matches: Iterable[SelectorMatch]) -> None:
        """Give the history what it needs to match rules to its tests."""


class OwnTestIds(TestIds):
    """The ids of a history that has only the command's own package. Each number is one test."""

    def __init__(self, rootdir: str, recorded_ids: Mapping[int, str]) -> None:
        self._rootdir = rootdir
        self._ids = recorded_ids
        self.all = self._numbers = dict(zip(recorded_ids.values(), recorded_ids, strict=True))

    def ids_in(self, rootdir: str) -> Mapping[int, str]:
        return self._ids

    def places_of(self, test: str) -> list[tuple[str, int]]:
        return [(self._rootdir, self._numbers[test])]

    def runs_with(self, test: str, table: RunsByTest) -> int:
        return table.runs_with(self._numbers[test])

    def count(self, tests_by_package: Mapping[str, int]) -> int:
        return union(tests_by_package.values()).bit_count()

    def describe_to(self, history: History, matches: Iterable[SelectorMatch]) -> None:
        for selector, number, _ in matches:
            history.tests_by_selector[selector].append(self._ids[number])


class PackageTestIds(TestIds):
    """The ids of a history with other packages. A number is a test only within a package."""

    def __init__(
        self,
        ids_by_package: Mapping[str, Mapping[int, str]],
        recorded_ids: Mapping[int, str],
        rootdir_of_each_run: Sequence[str],
    ) -> None:
        self._ids_by_package = ids_by_package
        self._recorded_ids = recorded_ids
        # A test has two places if it was run both in its package and from a folder above it.
        self._places: dict[str, list[tuple[str, int]]] = {}
        for rootdir, ids in ids_by_package.items():
            for number, test in ids.items():
                self._places.setdefault(test, []).append((rootdir, number))
        self.all = self._places
        indexes = defaultdict(list)
        for index, rootdir in enumerate(rootdir_of_each_run):
            indexes[rootdir].append(index)
        self._runs_of_package = {rootdir: run_set(its) for rootdir, its in indexes.items()}

    def ids_in(self, rootdir: str) -> Mapping[int, str]:
        return self._ids_by_package[rootdir]

    def places_of(self, test: str) -> list[tuple[str, int]]:
        return self._places[test]

    def runs_with(self, test: str, table: RunsByTest) -> int:
        runs = 0
        for rootdir, number in self._places[test]:
            runs |= table.runs_with(number) & self._runs_of_package[rootdir]
        return runs

    def count(self, tests_by_package: Mapping[str, int]) -> int:
        tests = {
            self._ids_by_package[rootdir].get(number)
            for rootdir, numbers in tests_by_package.items()
            for number in members(numbers)
        }
        return len(tests - {None})

    def describe_to(self, history: History, matches: Iterable[SelectorMatch]) -> None:
        matches = list(matches)
        package_counts = Counter(number for ids in self._ids_by_package.values() for number in ids)
        for rootdir, ids in self._ids_by_package.items():
            tests_by_selector = defaultdict(list)
            for selector, number, where in matches:
                # A match with no rootdir is used only if it can be meant for no other package.
                is_here = where == rootdir if where else package_counts[number] == 1
                if is_here and number in ids:
                    tests_by_selector[selector].append(self._recorded_ids[number])
            shown_ids = {self._recorded_ids[number]: test for number, test in ids.items()}
            history.packages.append(PackageTests(rootdir, shown_ids, tests_by_selector))
