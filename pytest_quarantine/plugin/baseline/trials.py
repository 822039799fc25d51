"""Run a batch of tests once on one side, in a child process, and read how each has ended.

Both sides get the same arguments, options and treatment, so that their results can be compared. For
the base, the checkout redirects the command, and must then show that the base's own code has run.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from random import SystemRandom
from time import monotonic
from typing import NamedTuple

import pytest

import pytest_quarantine
from pytest_quarantine.checkouts import CommitCheckout
from pytest_quarantine.core.attempts import Attempt, Failure, FailureKind
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.plugin import run_config
from pytest_quarantine.plugin.baseline import protocol
from pytest_quarantine.plugin.baseline.protocol import TrialEvent, TrialInstructions
from pytest_quarantine.plugin.crashes import spawn
from pytest_quarantine.plugin.run_config import RunConfig
from pytest_quarantine.process import crashes
from pytest_quarantine.process.crashes import AttemptsBeforeCrash, ChildProgress
from pytest_quarantine.process.launcher import ChildCommand, ChildMode, ChildProcess
from pytest_quarantine.system.files import DEFAULT_FILE, relative

_CHILD_PROGRAM = "from pytest_quarantine.plugin.children.baseline import main; main()"
# The base's own Python may have another release of this package, or none. It gets this one.
_LOAD_THIS_PACKAGE = f"""\
import importlib.util, sys
spec = importlib.util.spec_from_file_location("pytest_quarantine", {pytest_quarantine.__file__!a})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
"""
_SECONDS_FOR_TEARDOWN = 3
# This finds the innermost function in faulthandler's dump of the thread that crashed.
_CRASHED_FUNCTION = r"Current thread .*\n +File .*, line \d+ (in .*)"

_INSTALLED_PACKAGES = r"""[^\s'"(]{0,300}[/\\](?:site|dist)-packages"""
_ADDRESS = r"(?<= at )0x[0-9a-fA-F]+(?=>|;|, file )|(?<= id=')\d{7,}(?='>)"
# These are the line numbers in a traceback that a command has printed, and in a `SyntaxError`.
_LINE_NUMBER = r"""(?<=\.py", line )\d+|(?<=\.py, line )\d+(?=\))|(?<=detected at line )\d+"""
# The base has a few variables of its own, which the `repr` of `os.environ` would show.
_ALL_VARIABLES = r"(?<=\benviron\()\{.*?\}(?=\))"


class TrialTarget(NamedTuple):
    """A test, or a file or folder that could not be collected."""

    test: str
    fingerprint: str
    is_collector: bool


class Trial(NamedTuple):
    """One run of one target."""

    attempt: Attempt
    # Each failure has its full text here, with placeholders for the folders of its side.
    texts: list[str]
    is_tolerated: bool
    is_deselected: bool


class Batch:
    """What became of the targets that were to run together, by their positions."""

    def __init__(self) -> None:
        self.trials: dict[int, Trial] = {}
        # These targets are not on this side. Each has one of the words from `protocol`.
        self.absent: dict[int, str] = {}
        # If a target is in neither table, either the time ran out or this says what went wrong.
        self.is_out_of_time = False
        self.problem = ""


class TrialStarter:
    """Starts the check's children as this pytest was started."""

    def __init__(self, config: pytest.Config, run: RunConfig) -> None:
        self._config = config
        self._run = run
        self._argv = list(sys.argv)
        command = spawn.startup_command(config)
        sys_path = list(command.sys_path or ())
        # pytest has already added the ini key `pythonpath`. Each side must use its own ini file.
        for folder in map(str, config.getini("pythonpath")):
            if folder in sys_path:
                sys_path.remove(folder)
        self._command = command._replace(sys_path=sys_path)
        self._first_hash_seed = SystemRandom().randrange(1 << 24)

    @property
    def environ(self) -> dict[str, str]:
        """The variables that this process had before any conftest could change them."""
        return dict(self._command.environ)

    def why_base_may_differ(self, checkout: CommitCheckout) -> str:
        """Return how the change may have shaped the command that the base gets, or else ""."""
        config, tree, changed = self._config, checkout.working_tree, sorted(checkout.change.paths)
        modules = map(sys.modules.get, config.stash[run_config.STARTUP_MODULES])
        files = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
        early = {Path(file).resolve().as_posix() for file in files if isinstance(file, str)}
        installed = tuple(f"/{f.partition('-packages/')[2]}" for f in early if "-packages/" in f)
        start = config.invocation_params.dir
        given = [(start / file_of(argument)).resolve() for argument in config.args]
        for path in changed:
            file = tree / path
            if file.as_posix() in early or f"/{path}".endswith(installed):
                return (
                    f"the change edits {path}, which ran before pytest's conftests, "
                    "and so may have set variables that the base would inherit"
                )
            is_test = any(fnmatch(file.name, glob) for glob in config.getini("python_files"))
            is_ours = is_test and file.is_relative_to(config.rootpath.resolve())
            # A pattern in the shell, such as `tests/*/`, would have found the file on the base.
            is_unnamed = not any(map(file.is_relative_to, given))
            has_arguments = config.args_source is pytest.Config.ArgsSource.ARGS
            if is_ours and has_arguments and is_unnamed and not file.exists():
                return (
                    f"the change removes {path}, whose tests may have run first on the base, "
                    "and pytest's arguments do not lead to it"
                )
        return ""

    def run(
        self,
        targets: Sequence[TrialTarget],
        checkout: CommitCheckout | None,
        runs_all_files: bool,
        number: int,
        deadline: float,
    ) -> Batch:
        """Run the targets once: on the base if `checkout` is given, and otherwise on the change.

        `number` counts the runs on this side. After a crash, a new child runs the tests that are
        left. Raises CannotTell if the results on the base may have come from the change's code.
        """
        invocation = self._config.invocation_params
        translate: Callable[[str], str] = checkout.translate if checkout else str
        # Each run has another hash seed, so that a failure that depends on the seed shows as flaky.
        hash_seed = self.environ.get("PYTHONHASHSEED") or str(self._first_hash_seed + number)
        command = self._command._replace(environ=self.environ | {"PYTHONHASHSEED": hash_seed})
        command = checkout.command(command) if checkout else command
        changed_sources = _changed_sources(checkout, invocation.dir) if checkout else ()
        instructions = TrialInstructions(
            pytest_args=[translate(str(argument)) for argument in invocation.args],
            plugin_names=[name for name in invocation.plugins or () if isinstance(name, str)],
            argv=[translate(argument) for argument in self._argv],
            process_state=self._config.stash[run_config.STARTUP_STATE],
            run_config=run_config.pack(self._run.for_baseline_check(changed_sources)),
            is_base=checkout is not None,
            targets=list(targets),
            runs_all_files=runs_all_files,
            options=spawn.seed_options(self._config),
            done=[],
            earlier_attempts={},
        )
        series = _ChildSeries(command, instructions, checkout)
        while series.run_child(deadline):
            pass
        if checkout:
            checkout.verify()
        return series.batch


class _ChildSeries:
    """The child that runs one batch, and those that take over if it crashes."""

    def __init__(
        self,
        command: ChildCommand,
        instructions: TrialInstructions,
        checkout: CommitCheckout | None,
    ) -> None:
        self._command = command
        self._instructions = instructions
        self._checkout = checkout
        self._earlier = AttemptsBeforeCrash()
        self.batch = Batch()

    def run_child(self, deadline: float) -> bool:
        """Run one child to its end or to the deadline, and return whether another must follow."""
        with ChildProcess(self._command, ChildMode.BACKGROUND) as child:
            self._start(child)
            progress = ChildProgress(child.folder, self._earlier)
            try:
                for name, *values in child.events(deadline - monotonic()):
                    progress.handle_event(name, *values)
                    if name == protocol.DONE:
                        progress.mark_reported(values[0])
                        self._instructions.done.append(values[0])
                    elif name == protocol.ABSENT:
                        self.batch.absent.setdefault(values[0], values[1])
                    elif name == protocol.TRIAL:
                        trial = self._trial_of(TrialEvent(*values[1:]), child.folder)
                        self.batch.trials.setdefault(values[0], trial)
            finally:
                if not child.has_ended():
                    self.batch.is_out_of_time = True
                    child.interrupt()
                    child.wait(_SECONDS_FOR_TEARDOWN)
            spawn.raise_if_events_were_lost(child)
            answered = self.batch.trials.keys() | self.batch.absent.keys()
            if self.batch.is_out_of_time or len(answered) == len(self._instructions.targets):
                return False
            self.batch.problem = _last_words(child)
            # A test that has ended its session twice would do so for ever.
            is_repeat = progress.test in self._earlier.tests
            crash = progress.describe_crash(child.returncode)
            return not is_repeat and progress.record_crash(crash)

    def _start(self, child: ChildProcess) -> None:
        instructions = self._instructions._replace(earlier_attempts=self._earlier.to_data())
        child.write_instructions(instructions._asdict())
        variables = {"COVERAGE_FILE": str(child.folder / "coverage")}
        if "GITHUB_STEP_SUMMARY" in self._command.environ:
            variables["GITHUB_STEP_SUMMARY"] = os.devnull
        preamble = "" if self._command.python == sys.executable else _LOAD_THIS_PACKAGE
        child.start(preamble + _CHILD_PROGRAM, variables=variables)
        child.send_input("")

    def _trial_of(self, event: TrialEvent, child_folder: Path) -> Trial:
        attempt = Attempt.from_data(event.attempt)
        texts = [
            self._without_places(_full_text(failure, details), child_folder)
            for failure, details in zip(attempt.failures, event.details, strict=True)
        ]
        return Trial(attempt, texts, event.is_tolerated, event.is_deselected)

    def _without_places(self, text: str, child_folder: Path) -> str:
        """Replace the parts that differ between the sides and say nothing of the failure."""
        # The `repr` of a Windows path doubles its backslashes.
        text = text.replace(os.sep * 2, os.sep) if os.sep == "\\" else text
        text = text.replace(os.path.normpath(self._command.python), "<python>")
        text = self._checkout.translate_back(text) if self._checkout else text
        text = re.sub(rf"{re.escape(child_folder.name)}(?:[/\\]tmp[/\\]\w+)?", "<tmp>", text)
        if "-packages" in text:
            text = re.sub(_INSTALLED_PACKAGES, "<site-packages>", text)
        return re.sub(f"{_ADDRESS}|{_LINE_NUMBER}|{_ALL_VARIABLES}", "<left out>", text)


def _changed_sources(checkout: CommitCheckout, start: Path) -> set[str]:
    """Return the names of the files whose rules are part of the change, as rules spell them.

    The base must not get those rules, since skipping one test may be what breaks another. It does
    get those of a list that git does not track, which a CI job has most likely downloaded.
    """
    change = checkout.change
    paths = (p for p in change.paths if p not in change.untracked or p.endswith(DEFAULT_FILE))
    return {relative(checkout.working_tree / path, start) for path in paths}


def _full_text(failure: Failure, details: str) -> str:
    lines = [text.text for leaf in failure.leaves for text in leaf] or [failure.error]
    if failure.kind is FailureKind.CRASH:
        lines += re.findall(_CRASHED_FUNCTION, failure.traceback)[:1]
    elif not failure.leaves:
        # A plugin has failed the test without an exception, so its report is all that we know.
        lines.append(failure.traceback)
    return "\n".join([failure.subtest, *lines, details])


def _last_words(child: ChildProcess) -> str:
    """Return the line of a child's output that is most likely to say why it ended early."""
    lines = [line.strip() for line in child.last_output()]
    errors = [line for line in lines if re.search(r"(?i)error|exit:", line)]
    return (errors or lines or [crashes.describe_exit(child.returncode)])[-1]
