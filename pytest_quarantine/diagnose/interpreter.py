"""The process of one experiment. It can be started early, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest_quarantine.diagnose.setting import HASH_SEED, Setting
from pytest_quarantine.process import child, experiment, remains
from pytest_quarantine.process.experiment import Orders

# `python -m pytest`, which has imported pytest by the time that it is told its arguments.
_STANDING_BY = """
import os, sys
if sys.path[0] == "": sys.path[0] = os.getcwd()
import json, runpy, pytest
sys.argv[1:] = json.loads(sys.stdin.readline() or sys.exit())
runpy.run_module("pytest", run_name="__main__", alter_sys=True)
"""


class Interpreter:
    def __init__(self, setting: Setting, hash_seed: int | None, is_shown: bool = False) -> None:
        self.hash_seed = hash_seed
        self._is_shown = is_shown
        self._cleanup = stack = contextlib.ExitStack()
        temporary = tempfile.TemporaryDirectory(prefix="quarantine-", ignore_cleanup_errors=True)
        self.folder = Path(stack.enter_context(temporary)).resolve()
        (self.folder / child.JOURNAL).touch()
        self._lifeline = child.lifeline(stack)
        self._start_in = setting.folder
        self._environ = {**os.environ, **setting.variables, experiment.VARIABLE: str(self.folder)}
        if hash_seed is not None:
            self._environ[HASH_SEED] = str(hash_seed)
        # One that a person watches keeps the terminal, for Ctrl-C and a debugger.
        self._is_group = os.name != "nt" and not is_shown
        if not is_shown:
            self._start(["-c", _STANDING_BY])

    def _start(self, words: Sequence[str]) -> None:
        with (self.folder / remains.DUMP).open("wb") as dump:
            self.process = subprocess.Popen(
                [sys.executable, *words],
                cwd=self._start_in,
                env=self._environ,
                stdin=None if self._is_shown else subprocess.PIPE,
                stdout=None if self._is_shown else dump,
                stderr=None if self._is_shown else dump,
                pass_fds=self._lifeline,
                start_new_session=self._is_group,
            )
        self._cleanup.callback(self._kill)

    def give(self, orders: Orders, arguments: Sequence[str]) -> None:
        orders = orders._replace(lifeline=self._lifeline, is_shown=self._is_shown)
        (self.folder / child.ORDERS).write_text(json.dumps(orders._asdict()), "ascii")
        words = ["-p", experiment.PLUGIN, *arguments]
        if self._is_shown:
            self._start(["-m", "pytest", *words])
        elif pipe := self.process.stdin:
            # If it has died, its output says why.
            with contextlib.suppress(OSError), pipe:
                pipe.write(json.dumps(words).encode() + b"\n")

    def _kill(self) -> None:
        process = self.process
        if self._is_group:
            # Also whatever its tests have started.
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        elif os.name == "nt" and process.poll() is None:
            command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
            subprocess.run(command, capture_output=True, check=False)
        process.kill()
        process.wait()
        if process.stdin:
            process.stdin.close()

    def close(self) -> None:
        self._cleanup.close()
