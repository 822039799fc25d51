"""Keep an SQLite copy of a history that is in a git remote, and publish new runs through it.

The copy holds only what the remote has. A writer adds its runs to a temporary draft of the copy,
and pushes the difference. The runs then reach the copy like anyone else's, by being fetched. A
command that is killed at any moment therefore leaves nothing half done, and can be run again.
"""

from __future__ import annotations

import contextlib
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import format_age, plural
from pytest_quarantine.history import database
from pytest_quarantine.history.copying import copy_runs
from pytest_quarantine.history.database import Database, NoHistoryError
from pytest_quarantine.history.git.changes import ChangeReader, ChangeTracker
from pytest_quarantine.history.git.remote import (
    REF,
    CommitChain,
    GitRemote,
    RefusedPushError,
    TransferError,
    find_remote,
)
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.history.storing import DETAIL_DAYS, HistoryWriter
from pytest_quarantine.policy.settings import DAY

# A command waits this long for another on the same machine, and tries this long to get its turn
# among the writers on other machines.
_PATIENCE_SECONDS = 600
# A remote also refuses a push while it handles another one. We take a refusal as final once it has
# come this many times with no other writer's commit to explain it.
_MAX_REFUSALS = 3
_TABLES = ("tests", "blobs", "runs", "results", "details", "reached", "families", "copy")


class _CopyState(NamedTuple):
    """The row of the table `quarantine_copy`, which only a local copy has."""

    # The copy holds the changes of all commits up to this one.
    commit: str | None = None
    # The remote was last seen at this time, in seconds since 1970.
    fetched: float = 0.0


class LocalCopy:
    """This machine's copy of a remote's history. Get one from `open_copy`."""

    def __init__(
        self, name: str, remote: GitRemote, folder: Path, connection: Database, now: float
    ) -> None:
        self.database = connection
        self.remote_url = remote.url
        # This is the copy's age in seconds if it could not be brought up to date, and else None.
        self.stale_seconds: float | None = None
        # This is true if the remote lacks runs that this machine has fetched from it before.
        self.has_lost_runs = False
        self.warnings: list[str] = []
        self._name = name
        self._folder = folder
        self._now = now
        self._lock = filelock.FileLock(folder / "lock", _PATIENCE_SECONDS)
        with self._locked():
            self._commits = CommitChain(remote, folder / "commits.git")
            connection.execute(
                "CREATE TABLE IF NOT EXISTS quarantine_copy (commit_id TEXT, fetched REAL)"
            )

    def prepare_to_read(self, stale_ok: bool) -> None:
        """Bring the copy up to date, or raise NoHistoryError if the remote has no history.

        If the remote cannot be reached, the copy is used as it is, provided that `stale_ok` is set.
        The same goes for a remote that has lost runs, since they may be a rule's latest failures.
        """
        with self._locked():
            try:
                self._update()
            except TransferError as error:
                state = self._state()
                if not (stale_ok and state.commit):
                    raise self._fetch_error(error) from None
                self.stale_seconds = self._now - state.fetched
                self.warnings.append(
                    f"{self._name} could not be fetched, so this uses a copy that is "
                    f"{format_age(self.stale_seconds)} old ({error})"
                )
            self._warn_of_lost_runs()
            if self.has_lost_runs and not stale_ok:
                raise InputError(f"nothing was done: {'; '.join(self.warnings)}")
            if not self._state().commit:
                empty = f"{self._name}: it holds no history yet"
                raise NoHistoryError("; ".join(self.warnings) or empty)

    @contextlib.contextmanager
    def draft(self) -> Iterator[Database]:
        """Yield a database with the current history, and push what the block has added to it."""
        with self._locked():
            try:
                self._update()
                with database.temporary_copy(self.database) as draft:
                    changes = ChangeTracker(draft)
                    yield draft
                    self._publish(draft, changes)
            except TransferError as error:
                raise self._fetch_error(error) from None
            self._warn_of_lost_runs()

    def _publish(self, draft: Database, changes: ChangeTracker) -> None:
        """Push a draft's changes, and go on trying for as long as other writers come first."""
        records = changes.changed_records()
        if not records or self._try_to_push(changes):
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        longest_pause = 0.1
        while time.monotonic() < deadline:
            # The other writer has taken the numbers that our tests and runs had in the draft. So we
            # copy our runs into a new draft, which gives them new ones.
            with database.temporary_copy(self.database) as new_draft:
                changes = ChangeTracker(new_draft)
                copy_runs(draft, new_draft, self._now, records)
                if not changes.changed_records() or self._try_to_push(changes):
                    return
            time.sleep(random.uniform(0, longest_pause))
            longest_pause = min(2 * longest_pause, 5)
            self._update()
        raise self._push_error(f"other writers came first for {format_age(_PATIENCE_SECONDS)}")

    def _try_to_push(self, changes: ChangeTracker) -> bool:
        """Return True once the remote has the changes, or False if another writer came first."""
        parent = self._state().commit
        commit = self._commits.commit(parent, changes.files())
        self._check_readable(parent, commit)
        refusals = 0
        while True:
            failure = None
            try:
                self._commits.push(commit)
            except TransferError as error:
                failure = error
            # We ask the remote instead of trusting the push's result. A connection can break after
            # the remote has taken the commit, and a `pushurl` can lead to another repository.
            try:
                newest = self._update()
            except TransferError:
                if failure:
                    raise self._push_error(failure) from None
                return True
            if newest and self._commits.leads_to(commit, newest):
                return True
            if not failure:
                raise self._push_error(
                    "the push went to another repository than the one that is fetched, so delete "
                    "that ref there, and write the URL of the history's repository after git:"
                )
            if newest != parent:
                return False
            refusals += 1
            if refusals == _MAX_REFUSALS or not isinstance(failure, RefusedPushError):
                raise self._push_error(failure)
            time.sleep(random.uniform(0, 0.5 * refusals))

    def _check_readable(self, parent: str | None, commit: str) -> None:
        """Raise InputError for a new commit that readers would refuse, since a push is for good."""
        with database.temporary_copy(self.database) as trial, trial.transaction(writes=True):
            reader = ChangeReader(trial, keep_details_since=0)
            for _, content in self._commits.read_files(parent, commit):
                reader.read(content, f"{self._name}: nothing was pushed, because the new data")

    def _update(self) -> str | None:
        """Fetch the new commits, add them to the copy in one transaction, and return the newest."""
        newest, known = self._commits.fetch(), self._state().commit
        if known and not (newest and self._commits.leads_to(known, newest)):
            self._set_aside(known)
            known = None
        with self.database.transaction(writes=True):
            if newest and newest != known:
                reader = ChangeReader(self.database, self._now - DETAIL_DAYS * DAY)
                for commit, content in self._commits.read_files(known, newest):
                    reader.read(content, f"{self._name}: commit {commit[:10]} of {REF}")
            self.database.execute("DELETE FROM quarantine_copy")
            self.database.insert("copy", [(newest, self._now)])
        if newest != known:
            HistoryWriter(self.database, self._now).drop_old_details()
        return newest

    def _set_aside(self, commit: str) -> None:
        """Empty a copy whose commits the remote has lost, and keep its runs in another file."""
        path = self._folder / f"history-{commit[:10]}.db"
        with database.connect(str(path), creates=True) as kept:
            self.database.connection.backup(kept.connection)
        with self.database.transaction(writes=True):
            for table in _TABLES:
                self.database.execute(f"DELETE FROM quarantine_{table}")

    def _warn_of_lost_runs(self) -> None:
        """Warn of each file that was set aside, for as long as the remote lacks some of its runs.

        A single warning would not do. It may end up in a log that nobody reads, and every later
        command would then take what is left for the whole history.
        """
        for path in sorted(self._folder.glob("history-*.db")):
            with database.connect(str(path), creates=True) as kept:
                lost = _records_in(kept) - _records_in(self.database)
            if lost:
                self.has_lost_runs = True
                self.warnings.append(
                    f"{self._name}: {REF} was deleted or replaced on the remote, which has lost "
                    f"{plural(len(lost), 'run')}; give the last copy to `ingest` to put them back, "
                    f"or delete it to do without them. That copy was saved as {path}"
                )

    def _state(self) -> _CopyState:
        row = self.database.execute("SELECT commit_id, fetched FROM quarantine_copy").fetchone()
        return _CopyState(*row or ())

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except filelock.Timeout:
            waited = format_age(_PATIENCE_SECONDS)
            raise InputError(f"{self._name}: another command has used it for {waited}") from None

    def _fetch_error(self, reason: object) -> InputError:
        return InputError(f"{self._name} could not be fetched, so nothing was done: {reason}")

    def _push_error(self, reason: object) -> InputError:
        return InputError(
            f"{self._name}: the runs were not stored, because {REF} could not be pushed: {reason}"
        )


def _records_in(history: Database) -> set[int]:
    return {record for (record,) in history.execute("SELECT record FROM quarantine_runs")}


@contextlib.contextmanager
def open_copy(location: HistoryLocation, now: float) -> Iterator[LocalCopy]:
    """Open this machine's copy of a history in git. It is empty if it was never fetched."""
    try:
        remote = find_remote(location.git_remote, location.rootdir)
    except InputError as error:
        raise InputError(f"{location.shown}: {error}") from None
    with contextlib.ExitStack() as stack:
        # In `.git`, the copy is out of the working tree, and all worktrees of a clone share it.
        home = remote.git_folder / "quarantine" if remote.git_folder else location.own_folder
        folder = home / remote.key
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            # The clone is read-only, so the copy lasts only as long as this command.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        name = f"{folder}, which is only a copy of {location.shown} and may be deleted"
        path = str(folder / "history.db")
        connection = stack.enter_context(database.connect(path, creates=True, name=name))
        yield LocalCopy(location.shown, remote, folder, connection, now)
