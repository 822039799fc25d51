"""Run one experiment in a child pytest, and collect what the child reports.

`experiments.scheduler` uses this for `diagnose`, and `replay` uses it directly. An `Interpreter` is
the process, and a `RunningExperiment` gives that process a recipe and reads its events. If the
recipe names a test to run beside this one, that neighbour is a second `RunningExperiment`.
"""

from __future__ import annotations

import dataclasses
import json
import os
import time
from collections.abc import Sequence
from typing import Any

from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.shell import Argument
from pytest_quarantine.experiments.context import HASH_SEED, ExperimentContext
from pytest_quarantine.experiments.recipes import Recipe, State, spans_two_seconds
from pytest_quarantine.process import experiment_events
from pytest_quarantine.process.experiment_events import ExperimentInstructions, Use, UseKind
from pytest_quarantine.process.launcher import RUN_PYTEST, ChildCommand, ChildMode, ChildProcess

# This program imports pytest, and then waits for pytest's arguments on its stdin.
_IMPORT_PYTEST_AND_WAIT = f"""
import json, sys, pytest
sys.argv[1:] = json.loads(sys.stdin.readline() or sys.exit())
{RUN_PYTEST}
"""
# When the test is over, its neighbour gets this long to finish before it is killed.
_SECONDS_FOR_NEIGHBOUR = 4


class Interpreter:
    """The child process for one experiment, which can be started before the experiment is chosen.

    Starting Python and importing pytest takes longer than many tests do, so the scheduler keeps a
    spare process waiting. A shown process needs the terminal as its stdin, so it cannot wait for
    its arguments there. It starts only when it gets its experiment.
    """

    def __init__(
        self,
        context: ExperimentContext,
        hash_seed: int | None,
        variables: Sequence[tuple[str, str]] = (),
        is_shown: bool = False,
    ) -> None:
        self.hash_seed = hash_seed
        self._is_shown = is_shown
        environ = {**os.environ, **context.recorded_variables, **dict(variables)}
        if hash_seed is not None:
            environ[HASH_SEED] = str(hash_seed)
        mode = ChildMode.SHOWN if is_shown else ChildMode.BACKGROUND
        self.child = ChildProcess(ChildCommand(context.folder, environ), mode)
        if not is_shown:
            try:
                self.child.start(_IMPORT_PYTEST_AND_WAIT)
            except BaseException:
                self.close()
                raise

    def run_pytest(self, instructions: ExperimentInstructions, arguments: Sequence[str]) -> None:
        """Start the experiment, and return without waiting for it."""
        self.child.write_instructions(instructions._replace(is_shown=self._is_shown)._asdict())
        arguments = ["-p", experiment_events.PLUGIN, *arguments]
        if self._is_shown:
            self.child.start(RUN_PYTEST, arguments)
        else:
            self.child.send_input(json.dumps(arguments) + "\n")

    def close(self) -> None:
        self.child.close()


class RunningExperiment:
    """One experiment that has been started. Its attributes hold what the child has reported so far.

    "The test" is the one under investigation, which is `context.test`.
    """

    def __init__(
        self, context: ExperimentContext, recipe: Recipe, process: Interpreter, **fields: Any
    ) -> None:
        """Start `recipe` in `process`, which `close` will also close.

        `fields` are further fields of `ExperimentInstructions`.
        """
        self.recipe = recipe
        self._context = context
        self._child = process.child
        # The test has one outcome for each of its runs.
        self.outcomes: list[str] = []
        # This is false if the test could not be shown to have the parameters that the record has.
        self.is_recorded_case = True
        # These three describe the test's first failure, as `ExperimentResult` does.
        self.error = ""
        self.statement = ""
        self.failed_across_seconds = False
        # This is the duration of the test's slowest run.
        self.slowest_seconds = 0.0
        # If `watch` was set, these hold the global variables before the test, and then the test's
        # source and traceback.
        self.state: State | None = None
        self.source_and_traceback = ""
        # These are the child's platform tags.
        self.tags: list[str] = []
        # These are the earlier tests that were found. The value is None until collection is over.
        self.earlier_tests: list[str] | None = None
        # These are the test files that the child has started to import, in order.
        self.imported_files: list[str] = []
        # If the test was not found, these are the tests that its file does have.
        self.tests_in_file: list[str] | None = None
        # If a collector above the test did not pass, this says whether it failed, and why.
        self.collection_problem: tuple[bool, str] | None = None
        # Each side effect is the test or file that caused it, and the path that it created, if any.
        self.side_effects: list[tuple[str | None, str | None]] = []
        # These are the things that each test has used.
        self.uses: dict[str, set[Use]] = {}
        # This runs the test that the recipe's `beside` names.
        self.neighbour: RunningExperiment | None = None
        # This is the test that is running, or the file that is being imported.
        self.in_progress: str | None = None
        self.start_time = time.monotonic()
        # This is when the child last made progress. A side effect does not count as progress.
        self.last_progress_time = self.start_time
        instructions = ExperimentInstructions(
            context.test,
            context.files_for(recipe),
            recipe.before,
            fingerprint=context.fingerprint,
            times=recipe.times,
            seed=recipe.seed,
            load=recipe.load,
            clock=recipe.clock,
            clock_skips_setup=recipe.clock_skips_setup,
            listing_order=recipe.listing_order,
            thread_delay=recipe.thread_delay,
            loop_stall=recipe.loop_stall,
            pauses_at_resources=recipe.beside is not None,
            waits_for_neighbour=bool(recipe.beside),
            **fields,
        )
        try:
            process.run_pytest(instructions, self._pytest_arguments(instructions.whole_suite))
            if recipe.beside:
                self.neighbour = self._start_neighbour(recipe.beside)
        except BaseException:
            self.close()
            raise

    def is_over(self) -> bool:
        """Read the child's new events, and return whether the child has ended."""
        has_ended = self._child.has_ended()
        for name, *values in self._child.new_events():
            self._handle_event(name, values)
        if self.neighbour is None:
            return has_ended
        neighbour_has_ended = self.neighbour.is_over()
        if neighbour_has_ended or self.neighbour.uses or self.neighbour.outcomes:
            (self._child.folder / experiment_events.START_FILE).touch()
        if has_ended:
            # The neighbour may finish its run, so that it leaves no more files than usual.
            (self.neighbour._child.folder / experiment_events.STOP_FILE).touch()
        has_waited_enough = time.monotonic() - self.last_progress_time > _SECONDS_FOR_NEIGHBOUR
        return has_ended and (neighbour_has_ended or has_waited_enough)

    @property
    def returncode(self) -> int | None:
        return self._child.returncode

    def output_tail(self) -> list[str]:
        """Return the last lines of the child's output, for an error message."""
        return self._child.last_output()

    def close(self) -> None:
        with self._child:
            if self.neighbour:
                self.neighbour.close()

    def _start_neighbour(self, test: str) -> RunningExperiment:
        context = dataclasses.replace(self._context, test=test, ids_by_seeds={})
        if test != self._context.test:
            context.recorded_test = None
        recipe = Recipe(hash_seed=self.recipe.hash_seed, seed=self.recipe.seed, beside="")
        return RunningExperiment(
            context, recipe, Interpreter(context, recipe.hash_seed), is_neighbour=True
        )

    def _pytest_arguments(self, whole_suite: bool) -> list[str]:
        context = self._context
        arguments = [f"--rootdir={context.rootdir}", *context.seed_options_for(self.recipe)]
        if whole_suite or context.repro_options is None:
            arguments += [*context.recorded_options, *context.pytest_args]
        else:
            for option in context.repro_options:
                arguments += option.words(secretly=False)
        if whole_suite:
            return arguments
        # The paths among the arguments decide which conftests may add options. We pass only the
        # test's own file, as the command that we print for the user does.
        own_file = experiment_events.argument_to_collect(context.rootdir, file_of(context.test))
        return [*arguments, own_file]

    def _handle_event(self, name: str, values: list[Any]) -> None:
        if name not in (experiment_events.EFFECT, experiment_events.USED):
            self.last_progress_time = time.monotonic()
        if name == experiment_events.READY and self._context.repro_options is None:
            self._remember_options(*values)
        elif name == experiment_events.IMPORTING:
            self.in_progress = values[0]
            self.imported_files.append(values[0])
        elif name == experiment_events.STARTED:
            self.in_progress = values[0]
        elif name == experiment_events.IDENTIFIED:
            id_in_child, self.is_recorded_case = values
            self._context.ids_by_seeds[self.recipe.hash_seed, self.recipe.seed] = id_in_child
        elif name == experiment_events.UNCOLLECTED:
            has_failed, reason = values
            self.collection_problem = (has_failed, reason)
        elif name == experiment_events.COLLECTED:
            self.in_progress = None
            self.earlier_tests, self.tests_in_file, self.tags = values
        elif name == experiment_events.RAN:
            outcome, error, statement, started, seconds, source_and_traceback = values
            self.in_progress = None
            self.outcomes.append(outcome)
            if error and not self.error:
                self.error, self.statement = error, statement
                self.failed_across_seconds = spans_two_seconds(started, seconds)
            self.slowest_seconds = max(self.slowest_seconds, seconds)
            self.source_and_traceback = self.source_and_traceback or source_and_traceback
        elif name == experiment_events.STATE:
            self.state = values[0]
        elif name == experiment_events.EFFECT:
            self.side_effects.append((self.in_progress, values[0]))
        elif name == experiment_events.USED and self.in_progress:
            self.uses.setdefault(self.in_progress, set()).add(Use(UseKind(values[0]), values[1]))

    def _remember_options(
        self, options: list[list[str]], variables: dict[str, str], has_retry_plugin: bool
    ) -> None:
        """Store the options and variables that the first child reports, for later experiments.

        Only a running pytest knows all options of the project's plugins, so the child parses them.
        """
        context = self._context
        parsed = (Argument(flag, tuple(values)) for flag, *values in options)
        context.repro_options = [
            option for option in parsed if option.words()[0] not in context.seed_options
        ]
        context.repro_variables = {**context.recorded_variables, **variables}
        context.has_retry_plugin = has_retry_plugin
