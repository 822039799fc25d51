"""The process of one experiment. It can be started early, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.shell import Argument
from pytest_quarantine.experiments.context import HASH_SEED, ExperimentContext
from pytest_quarantine.experiments.recipes import Recipe, State
from pytest_quarantine.process import crashes, events, experiment_events, launcher
from pytest_quarantine.process.experiment_events import Orders

# `python -m pytest`, which has imported pytest by the time that it is told its arguments.
_STANDING_BY = """
import os, sys
if sys.path[0] == "": sys.path[0] = os.getcwd()
import json, runpy, pytest
sys.argv[1:] = json.loads(sys.stdin.readline() or sys.exit())
runpy.run_module("pytest", run_name="__main__", alter_sys=True)
"""


class Interpreter:
    def __init__(
        self, setting: ExperimentContext, hash_seed: int | None, is_shown: bool = False
    ) -> None:
        self.hash_seed = hash_seed
        self._is_shown = is_shown
        self._cleanup = stack = contextlib.ExitStack()
        temporary = tempfile.TemporaryDirectory(prefix="quarantine-", ignore_cleanup_errors=True)
        self.folder = Path(stack.enter_context(temporary)).resolve()
        (self.folder / launcher.JOURNAL).touch()
        self._lifeline = launcher.lifeline(stack)
        self._start_in = setting.folder
        self._environ = {
            **os.environ,
            **setting.variables,
            experiment_events.VARIABLE: str(self.folder),
        }
        if hash_seed is not None:
            self._environ[HASH_SEED] = str(hash_seed)
        # One that a person watches keeps the terminal, for Ctrl-C and a debugger.
        self._is_group = os.name != "nt" and not is_shown
        if not is_shown:
            self._start(["-c", _STANDING_BY])

    def _start(self, words: Sequence[str]) -> None:
        with (self.folder / crashes.DUMP).open("wb") as dump:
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
        (self.folder / launcher.ORDERS).write_text(json.dumps(orders._asdict()), "ascii")
        words = ["-p", experiment_events.PLUGIN, *arguments]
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


# FORMER MODULE: One experiment as it runs: its orders, and all that its pytest has said so far.


class RunningExperiment:
    def __init__(
        self, setting: ExperimentContext, recipe: Recipe, runner: Interpreter, **more: Any
    ) -> None:
        """`more` are further orders. Closing this closes `runner`."""
        self.recipe = recipe
        self._setting = setting
        self.outcomes: list[str] = []
        self.error = ""
        self.seconds = 0.0
        self.state: State | None = None
        self.words = ""
        self.tags: list[str] = []
        # The earlier tests that were found; None until collection is over.
        self.before: list[str] | None = None
        self.files: list[str] = []
        # If the test is not there: the others of its file, and why that was not collected.
        self.others: list[str] | None = None
        self.uncollected: tuple[bool, str] | None = None
        # Each with the test or file that had it.
        self.effects: list[tuple[str | None, str | None]] = []
        # The test that is running, or the file that is being imported.
        self.at: str | None = None
        self.heard = self.started = time.monotonic()
        self._runner = runner
        self._journal = events.JournalReader(runner.folder / launcher.JOURNAL)
        orders = Orders(setting.test, setting.files_for(recipe), recipe.before, **more)
        orders = orders._replace(times=recipe.times, seed=recipe.seed, load=recipe.load)
        runner.give(orders, self._arguments(orders))

    def _arguments(self, orders: Orders) -> list[str]:
        setting = self._setting
        words = [f"--rootdir={setting.rootdir}", *setting.options_for(self.recipe)]
        if orders.whole_suite or setting.kept is None:
            words += [*setting.recorded_options, *setting.typed]
        else:
            words += (word for each in setting.kept for word in each.words(secretly=False))
        if orders.whole_suite:
            return words
        # The paths decide which conftests may add options, and so must be those of the command.
        own = experiment_events.collectable(setting.rootdir, file_of(setting.test))
        return [*words, own]

    def is_over(self) -> bool:
        """Take in what it has said."""
        has_ended = self._runner.process.poll() is not None
        for word, *values in self._journal.read():
            self._note(word, values)
        return has_ended

    def _note(self, word: str, values: list[Any]) -> None:
        if word != experiment_events.EFFECT:
            self.heard = time.monotonic()
        if word == experiment_events.READY and self._setting.kept is None:
            setting = self._setting
            given = (Argument(flag, tuple(rest)) for flag, *rest in values[0])
            setting.kept = [each for each in given if each.words()[0] not in setting.seed_options]
            setting.kept_variables = {**setting.variables, **values[1]}
            setting.has_retry_plugin = values[2]
        elif word in (experiment_events.IMPORTING, experiment_events.STARTED):
            self.at = values[0]
            self.files += [values[0]] * (word == experiment_events.IMPORTING)
        elif word == experiment_events.UNCOLLECTED:
            self.uncollected = (values[0], values[1])
        elif word == experiment_events.COLLECTED:
            self.at = None
            self.before, self.others, self.tags = values
        elif word == experiment_events.RAN:
            self.at = None
            self.outcomes.append(values[0])
            self.error = self.error or values[1]
            self.seconds, self.words = max(self.seconds, values[2]), self.words or values[3]
        elif word == experiment_events.STATE:
            self.state = values[0]
        elif word == experiment_events.EFFECT:
            self.effects.append((self.at, values[0]))

    @property
    def returncode(self) -> int | None:
        return self._runner.process.returncode

    def last_words(self) -> list[str]:
        lines = crashes.tail(self._runner.folder / crashes.DUMP).splitlines()
        return [line for line in lines if line.strip()][-15:]

    def close(self) -> None:
        self._journal.close()
        self._runner.close()
