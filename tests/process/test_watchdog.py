"""A guarded folder is removed even when the quick way fails, and nothing outside it is touched."""

import os
import select
import subprocess
import sys
import time
from pathlib import Path

from pytest_quarantine.process.watchdog import GuardedFolder

from support import posix_only

pytestmark = posix_only


def test_a_folder_is_removed_while_the_functions_of_os_are_mocked(monkeypatch, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").touch(0o400)
    folder = GuardedFolder()
    (folder.path / "link").symlink_to(outside)
    (folder.path / "read-only").mkdir()
    (folder.path / "read-only" / "file").touch()
    (folder.path / "read-only").chmod(0o500)
    with monkeypatch.context() as patches:
        patches.setattr(os, "unlink", lambda *_, **__: None)
        patches.setattr(os, "lstat", None)
        folder.close()
    assert not folder.path.exists()
    assert (outside / "kept").stat().st_mode & 0o777 == 0o400


def test_a_forked_copy_neither_removes_the_folder_nor_delays_its_removal():
    program = """
import os, sys
from pytest_quarantine.process.watchdog import GuardedFolder
folder = GuardedFolder()
if os.fork() == 0:
    folder.close()
    print(folder.path, flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as owner:
        folder = Path(owner.stdout.readline().strip())
        assert folder.name.startswith("pytest-quarantine-") and folder.is_dir()
        owner.kill()
        deadline = time.monotonic() + 60
        while folder.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not folder.exists()
        copy_has_ended, _, _ = select.select([owner.stdout], [], [], 0)
        assert not copy_has_ended
