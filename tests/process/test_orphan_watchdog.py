"""A guarded folder is always removed, and its watchdog disturbs neither the run nor any file."""

import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.process.orphan_watchdog import GuardedFolder

from support import posix_only

# Each of these options makes a run use a guarded folder.
MODES = ["-n1", "--quarantine-survive-crashes", "--quarantine-fresh-reruns=1"]


@posix_only
@pytest.mark.parametrize("mode", MODES)
def test_a_run_has_no_child_process_left_when_its_session_finishes(project, mode):
    project.write(
        "conftest.py",
        """
        import os, tally
        def pytest_sessionfinish():
            # If a child is still running, a loop over `os.wait()` never ends.
            try:
                while os.waitpid(-1, os.WNOHANG) != (0, 0):
                    pass
                tally.note("a child is running")
            except ChildProcessError:
                tally.note("no child")
        """,
    )
    project.tests("def test_it(): assert False")
    run = project.run(mode)
    assert (run.exit, run.counts) == (1, {"failed": 1})
    # Both the parent and its child or worker run the hook.
    assert project.events == ["no child", "no child"]


@pytest.mark.parametrize("mode", MODES)
def test_a_run_finishes_although_its_temporary_directory_is_missing(project, tmp_path, mode):
    project.write("conftest.py", f"import tempfile\ntempfile.tempdir = {str(tmp_path / 'gone')!r}")
    project.tests("def test_it(): assert False")
    run = project.run(mode, f"--basetemp={tmp_path / 'base'}")
    assert (run.exit, run.counts) == (1, {"failed": 1})
    assert list(project.path.glob("pytest-quarantine-*")) == []


@posix_only
def test_having_no_place_for_the_folder_is_a_clear_error(monkeypatch, tmp_path):
    gone = tmp_path / "gone"
    gone.mkdir()
    with monkeypatch.context() as patches:
        patches.setattr(tempfile, "tempdir", str(gone))
        patches.chdir(gone)
        gone.rmdir()
        with pytest.raises(InputError, match=r"could not be created .*gone.*set TMPDIR"):
            GuardedFolder()


@posix_only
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


def test_a_folder_with_a_read_only_file_is_removed():
    # Windows refuses to delete such a file, so there the watchdog has to finish the job.
    folder = GuardedFolder()
    (folder.path / "file").touch()
    (folder.path / "file").chmod(0o400)
    folder.close()
    assert not folder.path.exists()


@posix_only
def test_a_forked_copy_neither_removes_the_folder_nor_delays_its_removal():
    program = """
import os, sys
from pytest_quarantine.process.orphan_watchdog import GuardedFolder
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
