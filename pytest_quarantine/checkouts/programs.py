"""Run git and the set-up command within a time limit, under the watchdog of a temporary folder.

If this process is killed, the watchdog stops the program before it removes the folder. A fetch or
a build that went on running would otherwise fill the folder again.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from tempfile import TemporaryFile
from time import monotonic
from typing import NamedTuple

from pytest_quarantine.checkouts.errors import CannotTell
from pytest_quarantine.core.text import without_credentials
from pytest_quarantine.process.orphan_watchdog import GuardedFolder, system

# git sets these for its hooks, and pytest may be run by a hook. They would make git work on the
# user's repository, whichever folder it is started in.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE"),
)


def without_repository(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables, less those that tie git to one repository."""
    return {name: value for name, value in environ.items() if name not in _REPOSITORY_VARIABLES}


def git_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """Return variables with which git asks for no password, and `git status` writes no index."""
    return without_repository(environ) | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}


class ProgramResult(NamedTuple):
    """How a program ended."""

    exit_code: int
    output: bytes
    errors: bytes

    def last_words(self) -> str:
        """Return the line that most likely says why the program failed."""
        lines = (self.errors.strip() or self.output.strip()).decode("utf-8", "replace").splitlines()
        fatal = [line for line in lines if line.startswith("fatal: ")]
        words = fatal[0] if fatal else lines[-1] if lines else f"exit code {self.exit_code}"
        return " ".join(map(without_credentials, words.split()))


class Workspace:
    """A temporary folder, and the time that is left for the programs that fill it."""

    def __init__(self, seconds: float) -> None:
        self._deadline = monotonic() + seconds
        self._guard = GuardedFolder(hide_watchdog=False)
        self.path = self._guard.path

    def close(self) -> None:
        self._guard.close()

    def check_time(self) -> None:
        """Raise CannotTell if the time is used up."""
        if monotonic() > self._deadline:
            raise CannotTell("the time ran out while the base was prepared; raise baseline_budget")

    def run(
        self,
        command: str | Sequence[str],
        folder: Path,
        environ: Mapping[str, str],
        stdin: bytes = b"",
    ) -> ProgramResult:
        """Run a program, or a shell if `command` is a string. What it leaves running is killed."""
        self.check_time()
        # With pipes, we would have to wait for every background process that inherits them.
        with TemporaryFile() as given, TemporaryFile() as output, TemporaryFile() as errors:
            given.write(stdin)
            given.seek(0)
            process = Popen(
                command,
                shell=isinstance(command, str),
                cwd=folder,
                env=environ,
                stdin=given,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
            self._wait(process)
            self.check_time()
            output.seek(0)
            errors.seek(0)
            return ProgramResult(process.returncode, output.read(), errors.read())

    def _wait(self, process: Popen[bytes]) -> None:
        try:
            self._guard.guard_process(process.pid, with_descendants=True)
            process.wait(None if math.isinf(self._deadline) else self._deadline - monotonic())
        except TimeoutExpired:
            pass
        finally:
            system.kill_descendants(process.pid, is_running=process.returncode is None)
            process.kill()
            process.wait()
            self._guard.guard_process(None)
