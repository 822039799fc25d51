"""Let only one command at a time read, change and replace a list of rules.

The lock is at the list's own place. Jobs that share a checkout may have different temporary
folders, home folders or containers, so a lock anywhere else would not be shared between them.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.core.errors import InputError

_TIMEOUT_SECONDS = 60
_SECONDS_BETWEEN_TRIES = 0.05


@contextlib.contextmanager
def edit_lock(path: Path, name: str) -> Iterator[None]:
    """Wait until no other command is editing `path`, and keep the others out during the block.

    `path` need not exist. The lock covers its whole folder, so a block must not take a second lock.
    After a minute of waiting, this raises an InputError that calls the path `name`.
    """
    real_path = Path(os.path.realpath(path))
    folder = next(filter(Path.is_dir, real_path.parents), real_path)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_lock_folder(folder))
        except TimeoutError:
            raise InputError(f"{name}: another process has been editing it for a minute") from None
        yield


if sys.platform == "win32":
    import filelock

    def _lock_folder(folder: Path) -> contextlib.AbstractContextManager[object]:
        """Lock a file in the folder. On Windows, filelock removes that file after use."""
        return filelock.FileLock(folder / ".pytest-quarantine.lock", _TIMEOUT_SECONDS)

else:
    import fcntl

    @contextlib.contextmanager
    def _lock_folder(folder: Path) -> Iterator[None]:
        """Lock the folder itself. On Unix, filelock would leave its file in the user's checkout."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            while not _try_to_lock(descriptor):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(_SECONDS_BETWEEN_TRIES)
            yield
        finally:
            os.close(descriptor)

    def _try_to_lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
