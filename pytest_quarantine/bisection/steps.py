"""Prepare a step, run the test there, and keep the results of all the steps."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

from pytest_quarantine.bisection.child import RunEnding, run_once
from pytest_quarantine.bisection.environments import EnvironmentMaker, UserPackages
from pytest_quarantine.bisection.failure import FailureInQuestion
from pytest_quarantine.bisection.installer import CannotInstall, Installer, PackageIndex
from pytest_quarantine.checkouts import CannotTell, CommitCheckout
from pytest_quarantine.checkouts.programs import Workspace
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.text import plural
from pytest_quarantine.experiments.created_files import CreatedFiles
from pytest_quarantine.process.launcher import ChildCommand
from pytest_quarantine.project.loading import Project

# The search for a flaky test goes back and forth between a few steps, so we keep so many ready.
_STEPS_KEPT_READY = 4
# A run counts as hung if it takes this many times as long as the slowest so far, and a minute more.
_HANG_FACTOR, _HANG_SECONDS = 10, 60
_RUNS_BETWEEN_NOTES = 20


class OutOfBudget(Exception):
    """The time that `--budget` allows is used up."""


@dataclass(frozen=True)
class BisectStep:
    """A state of the code and the packages. Steps that differ only in their labels are the same."""

    # None stands for the working tree.
    commit: str | None = None
    # These versions replace the installed ones. None stands for a package that is taken out.
    pins: frozenset[tuple[str, str | None]] = frozenset()
    # This package's version may change other packages, if it needs that.
    subject: str = ""
    label: str = field(default="", compare=False)


@dataclass
class StepLog:
    """What has happened at one step."""

    label: str
    # Each run that counts has an entry, which is true if it had the failure in question.
    results: list[bool] = field(default_factory=list)
    # So many runs did not count, because they had another error or no result.
    other_runs: int = 0
    # If the step is passed over, this is the reason.
    problem: str = ""
    # These versions differ from the installed ones.
    versions: Mapping[str, str | None] = field(default_factory=dict)
    # The commit ran with the installed packages, although this file may ask for others there.
    dependency_file: str | None = None

    @property
    def summary(self) -> str:
        if self.problem:
            return f"passed over: {self.problem}"
        if failures := sum(self.results):
            return f"failed {failures} of {plural(len(self.results), 'run')}"
        return f"passed {plural(len(self.results), 'run')}"


class _ReadyStep(NamedTuple):
    command: ChildCommand
    checkout: CommitCheckout | None
    cleanup: contextlib.ExitStack


class StepRunner:
    """Runs one test at any step. Closing this removes all the checkouts and environments."""

    def __init__(
        self,
        project: Project,
        test: str,
        pytest_args: Sequence[str],
        index: PackageIndex,
        seconds: float,
        show_progress: Callable[[str], None],
    ) -> None:
        self._project, self._pytest_args, self._index = project, pytest_args, index
        self.show_progress = show_progress
        self.test = test
        # This is what a rule would have to name: the test, or a file that cannot be collected.
        self.failed_id = test
        self.failure = FailureInQuestion()
        self.logs: dict[BisectStep, StepLog] = {}
        self.run_count = 0
        # The runs in the working tree have written to these files, which were there before.
        self.changed_files: set[Path] = set()
        self._deadline = monotonic() + seconds
        self._slowest_run = 0.0
        self._ready: dict[BisectStep, _ReadyStep] = {}
        self._workspace = Workspace(seconds)

    def close(self) -> None:
        for ready in self._ready.values():
            ready.cleanup.close()
        self._workspace.close()

    @functools.cached_property
    def user_packages(self) -> UserPackages:
        return UserPackages()

    @functools.cached_property
    def installer(self) -> Installer:
        return Installer(self._index, self._workspace)

    @functools.cached_property
    def _created_files(self) -> CreatedFiles:
        return CreatedFiles(self._project.rootdir)

    def seconds_left(self) -> float:
        """Return the time that is left, or raise OutOfBudget."""
        if (seconds := self._deadline - monotonic()) <= 0:
            raise OutOfBudget
        return seconds

    def run(self, step: BisectStep, bad_end: BisectStep) -> None:
        """Run the test once, and add the result to the step's log.

        `bad_end` is the step that shows what the failure in question is. It may get runs too.
        """
        log = self.logs.get(step) or StepLog(step.label)
        try:
            ending = self._run_once(step, log)
        except (CannotTell, CannotInstall) as error:
            # These are also raised when the time runs out, and then say nothing about the step.
            self.seconds_left()
            log.problem = str(error)
        else:
            if step == bad_end:
                self._learn_from(ending, step)
            else:
                while (
                    self.failure.may_come_to_cover(ending.failures)
                    and not self.logs[bad_end].problem
                ):
                    self.run(bad_end, bad_end)
            self._count(ending, log)
        is_new = step not in self.logs
        self.logs[step] = log
        if is_new or log.problem or self.run_count % _RUNS_BETWEEN_NOTES == 0:
            number = list(self.logs).index(step) + 1
            self.show_progress(f"step {number}, run {self.run_count}: {log.label} {log.summary}")

    def _learn_from(self, ending: RunEnding, bad_end: BisectStep) -> None:
        is_first = not self.failure.examples
        self.failure.learn(ending.failures, dict(bad_end.pins))
        if is_first and self.failure.examples:
            self.failed_id = ending.failed_id
            # If the user has named a file or a test with many cases, we go on with the failed one.
            if self.failure.examples[0].phase != "collect":
                self.test = ending.failed_id

    def _count(self, ending: RunEnding, log: StepLog) -> None:
        if not ending.problem and (not ending.failures or self.failure.find(ending.failures)):
            log.results.append(bool(ending.failures))
            return
        log.other_runs += 1
        # One stray error is no reason to give up a step at which the test has worked. Nor is it
        # a reason to give up the bad end, while we wait for a failure that we were told of.
        is_waiting = bool(ending.failures) and not self.failure.examples
        if log.other_runs > 2 * len(log.results) + 4 * is_waiting:
            log.problem = ending.problem or f"another error: {headline(ending.failures[0].error)}"

    def _run_once(self, step: BisectStep, log: StepLog) -> RunEnding:
        ready = self._ready.pop(step, None) or self._prepare(step, log)
        self._ready[step] = ready
        translate: Callable[[str], str] = ready.checkout.translate if ready.checkout else str
        rootdir = Path(translate(str(self._project.rootdir.resolve())))
        arguments = list(map(translate, self._pytest_args))
        seconds, start = self.seconds_left(), monotonic()
        if self._slowest_run:
            seconds = min(seconds, _HANG_FACTOR * self._slowest_run + _HANG_SECONDS)
        with contextlib.nullcontext() if ready.checkout else self._tidying_up() as note_write:
            ending = run_once(ready.command, rootdir, self.test, arguments, seconds, note_write)
        self.run_count += 1
        if ending.problem:
            self.seconds_left()
            return ending
        self._slowest_run = max(self._slowest_run, monotonic() - start)
        if ready.checkout:
            ready.checkout.verify()
        return ending

    @contextlib.contextmanager
    def _tidying_up(self) -> Iterator[Callable[[str], None]]:
        """Remove the files that a run in the working tree creates.

        A file that a good version has made, such as a cached result, could let a bad version pass,
        both in the search and in the user's own runs.
        """
        created, rootdir = self._created_files, self._project.rootdir.resolve()
        written: list[str] = []
        try:
            yield written.append
        finally:
            for path in written:
                created.add_if_new(path)
                created.note_change(path)
            created.remove_all()
            self.changed_files |= {
                file.relative_to(rootdir)
                for file in (Path(path).resolve() for path in written)
                if file.is_relative_to(rootdir) and file.is_file()
            }

    def _prepare(self, step: BisectStep, log: StepLog) -> _ReadyStep:
        if len(self._ready) >= _STEPS_KEPT_READY:
            self._ready.pop(next(iter(self._ready))).cleanup.close()
        command, checkout = ChildCommand(Path.cwd(), dict(os.environ)), None
        with contextlib.ExitStack() as cleanup:
            if step.commit:
                settings = self._project.settings
                checkout = CommitCheckout(self._project.rootdir, os.environ, self.seconds_left())
                cleanup.callback(checkout.close)
                checkout.select(step.commit)
                setup, python = settings.baseline_setup or "", settings.baseline_python or ""
                checkout.prepare(setup, python, is_among_commits=True)
                command = checkout.command(command)
                if not (python or step.pins):
                    log.dependency_file = checkout.change.dependency_file()
            if step.pins:
                folder = cleanup.enter_context(
                    TemporaryDirectory(dir=self._workspace.path, ignore_cleanup_errors=True)
                )
                maker = EnvironmentMaker(self.user_packages, self.installer)
                environment = maker.make(Path(folder), dict(step.pins), step.subject)
                log.versions = environment.versions
                command = environment.command(command)
                command = checkout.with_stand_ins(command) if checkout else command
            return _ReadyStep(command, checkout, cleanup.pop_all())
