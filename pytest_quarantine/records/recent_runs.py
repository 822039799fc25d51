"""Keep track of what has happened since the last bad run, in a small file in pytest's cache.

The record of the last bad run stays in the cache until another run has a failure. Without this
file, `add --last-failed` would write rules for tests that were fixed long ago. The plugin updates
the file when a run starts and when it ends, and the commands read it.
"""

from __future__ import annotations

from collections.abc import Collection

# A conftest may have mocked these. Importing them by name keeps the real ones for us.
from json import dumps, loads
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.selectors import file_of

_FILE = "recent-runs.json"
# If the latest run had no failure, this short record holds its tests that passed with a rule.
LATEST_RUN = "latest-run.jsonl"


class RecentRuns(NamedTuple):
    """The last bad run and the latest run of one rootdir, which may be the same run."""

    # This is the id of the last bad run. It is empty if we did not see that run end.
    bad_run: str = ""
    # This is a checksum of the command that started the last bad run.
    bad_run_command: int = 0
    # These tests failed in the last bad run, and no later run has shown otherwise.
    still_failing: tuple[str, ...] = ()
    # This is true if the last bad run lacked tests that had failed before it, as with `-k`.
    is_bad_run_partial: bool = False
    # This is the id of the latest run. It is empty if pytest stopped before the session began.
    latest_run: str = ""
    # The time is in seconds since 1970.
    latest_started: float = 0.0
    # There is no exit code while the run is going on, or if it was killed.
    latest_exit: int | None = None
    # This is the reason that the latest run stopped early, if it did.
    latest_stopped: str = ""

    def with_latest(
        self, run_id: str, started: float, exit_code: int | None, stopped: str = ""
    ) -> RecentRuns:
        return self._replace(
            latest_run=run_id, latest_started=started, latest_exit=exit_code, latest_stopped=stopped
        )

    def without(self, tests: Collection[str]) -> RecentRuns:
        """Return the value after a run in which these tests ran and did not fail.

        A file or folder that could not be collected is mended once a test inside it has run.
        """
        if not self.still_failing:
            return self
        mended = set(tests)
        for path in set(map(file_of, tests)):
            while path and path not in mended:
                mended.add(path)
                path = path.rpartition("/")[0]
        failing = (test for test in self.still_failing if test not in mended)
        return self._replace(still_failing=tuple(failing))


def read(folder: Path) -> RecentRuns:
    """Read the file in our cache folder. A missing or damaged file gives the empty value."""
    try:
        values = loads((folder / _FILE).read_bytes())
        bad_run, command, failing, is_partial, latest, started, code, *stopped = values
        known = RecentRuns(str(bad_run), int(command), tuple(map(str, failing)), bool(is_partial))
        exit_code = None if code is None else int(code)
        return known.with_latest(str(latest), float(started), exit_code, "".join(stopped))
    except (OSError, ValueError, TypeError):
        return RecentRuns()


def write(folder: Path, recent: RecentRuns) -> None:
    """Write the file. Green runs do this too, so it does not wait for the disk."""
    (folder / _FILE).write_bytes(dumps(recent).encode())
