"""One pytest process of an experiment: start it, follow it, and leave nothing of it behind."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from pytest_quarantine.core.arguments import Argument
from pytest_quarantine.diagnose.recipes import Recipe, State
from pytest_quarantine.diagnose.setting import HASH_SEED, Setting
from pytest_quarantine.process import child, experiment, journal, remains
from pytest_quarantine.process.experiment import Orders


class Launch:
    def __init__(self, setting: Setting, recipe: Recipe, **more: Any) -> None:
        """`more` are further orders."""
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
        self.effects: list[str | None] = []
        # The test that is running, or the file that is being imported.
        self.at: str | None = None
        self.heard = self.started = time.monotonic()
        self._cleanup = contextlib.ExitStack()
        try:
            self._start(more)
        except BaseException:
            self.close()
            raise

    def _start(self, more: dict[str, Any]) -> None:
        setting, recipe, stack = self._setting, self.recipe, self._cleanup
        temporary = tempfile.TemporaryDirectory(prefix="quarantine-", ignore_cleanup_errors=True)
        self._folder = folder = Path(stack.enter_context(temporary)).resolve()
        (folder / child.JOURNAL).touch()
        self._journal = stack.enter_context(
            contextlib.closing(journal.Reader(folder / child.JOURNAL))
        )
        lifeline = child.lifeline(stack)
        files = setting.files_for(recipe)
        orders = Orders(setting.test, files, recipe.before, times=recipe.times, **more)
        orders = orders._replace(seed=recipe.seed, load=recipe.load, lifeline=lifeline)
        (folder / child.ORDERS).write_text(json.dumps(orders._asdict()), "ascii")
        environ = {**os.environ, **setting.variables, experiment.VARIABLE: str(folder)}
        if recipe.hash_seed is not None:
            environ[HASH_SEED] = str(recipe.hash_seed)
        output = (
            None if orders.is_shown else stack.enter_context((folder / remains.DUMP).open("wb"))
        )
        self._is_group = os.name != "nt" and not orders.is_shown
        self._process = subprocess.Popen(
            [sys.executable, "-m", "pytest", "-p", experiment.PLUGIN, *self._arguments(orders)],
            cwd=setting.folder,
            env=environ,
            stdin=None if orders.is_shown else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=lifeline,
            start_new_session=self._is_group,
        )
        stack.callback(self._kill)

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
        own = experiment.collectable(setting.rootdir, setting.test.partition("::")[0])
        return [*words, own]

    def is_over(self) -> bool:
        """Take in what it has said."""
        has_ended = self._process.poll() is not None
        for word, *values in self._journal.read():
            self._note(word, values)
        return has_ended

    def _note(self, word: str, values: list[Any]) -> None:
        if word != experiment.EFFECT:
            self.heard = time.monotonic()
        if word == experiment.READY and self._setting.kept is None:
            setting = self._setting
            given = (Argument(flag, tuple(rest)) for flag, *rest in values[0])
            setting.kept = [each for each in given if each.words()[0] not in setting.seed_options]
            setting.kept_variables = {**setting.variables, **values[1]}
            setting.has_retry_plugin = values[2]
        elif word in (experiment.IMPORTING, experiment.STARTED):
            self.at = values[0]
            self.files += [values[0]] * (word == experiment.IMPORTING)
        elif word == experiment.UNCOLLECTED:
            self.uncollected = (values[0], values[1])
        elif word == experiment.COLLECTED:
            self.at = None
            self.before, self.others, self.tags = values
        elif word == experiment.RAN:
            self.at = None
            self.outcomes.append(values[0])
            self.error = self.error or values[1]
            self.seconds, self.words = max(self.seconds, values[2]), self.words or values[3]
        elif word == experiment.STATE:
            self.state = values[0]
        elif word == experiment.EFFECT:
            self.effects.append(values[0])

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    def last_words(self) -> list[str]:
        lines = remains.tail(self._folder / remains.DUMP).splitlines()
        return [line for line in lines if line.strip()][-15:]

    def _kill(self) -> None:
        if self._is_group:
            # Also whatever its tests have started.
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        elif os.name == "nt" and self._process.poll() is None:
            command = ["taskkill", "/F", "/T", "/PID", str(self._process.pid)]
            subprocess.run(command, capture_output=True, check=False)
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self._cleanup.close()
