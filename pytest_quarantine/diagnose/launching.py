"""One experiment as it runs: its orders, and all that its pytest has said so far."""

from __future__ import annotations

import time
from typing import Any

from pytest_quarantine.core.arguments import Argument
from pytest_quarantine.core.ids import file_of
from pytest_quarantine.diagnose.interpreter import Interpreter
from pytest_quarantine.diagnose.recipes import Recipe, State
from pytest_quarantine.diagnose.setting import Setting
from pytest_quarantine.process import child, experiment, journal, remains
from pytest_quarantine.process.experiment import Orders


class Launch:
    def __init__(self, setting: Setting, recipe: Recipe, runner: Interpreter, **more: Any) -> None:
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
        self._journal = journal.Reader(runner.folder / child.JOURNAL)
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
        own = experiment.collectable(setting.rootdir, file_of(setting.test))
        return [*words, own]

    def is_over(self) -> bool:
        """Take in what it has said."""
        has_ended = self._runner.process.poll() is not None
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
            self.effects.append((self.at, values[0]))

    @property
    def returncode(self) -> int | None:
        return self._runner.process.returncode

    def last_words(self) -> list[str]:
        lines = remains.tail(self._runner.folder / remains.DUMP).splitlines()
        return [line for line in lines if line.strip()][-15:]

    def close(self) -> None:
        self._journal.close()
        self._runner.close()
