"""Write the files that a run leaves behind: its record, the last bad run, and the repro file.

All three are side jobs. If one cannot be written, the summary has a warning and the run goes on.
`records.writing` builds the lines of a record, and docs/records.md defines their format.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from os import devnull, urandom
from os.path import expanduser, expandvars
from pathlib import Path
from re import match
from typing import Any, Literal, TextIO
from zlib import crc32

import pytest

from pytest_quarantine.core import messages, rule_lists, shell
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import mask_secrets, one_line
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.plugin.reports import rule_id
from pytest_quarantine.plugin.repro import Invocation
from pytest_quarantine.plugin.run_config import ProcessInfo, RunConfig, cache_folder
from pytest_quarantine.records import recent_runs, writing
from pytest_quarantine.records.recent_runs import RecentRuns
from pytest_quarantine.records.rootdirs import path_in_repository
from pytest_quarantine.system import clock, environment
from pytest_quarantine.system.environment import Provenance
from pytest_quarantine.system.files import (
    check_replaceable,
    is_stream,
    relative,
    replace_file,
    repository_root,
)

# This is a result with the id for its rule, or else the id, duration and worker of a plain pass.
_FinishedTest = tuple[Result, str] | tuple[str, float, str]


class RunLines:
    """Builds the lines of a record that describe the run and its workers, and not a test."""

    def __init__(
        self,
        config: pytest.Config,
        run_config: RunConfig,
        process_info: ProcessInfo,
        invocation: Invocation,
        workers: dict[str, dict[str, Any]],
    ) -> None:
        self.config = config
        self._run_config = run_config
        self._process_info = process_info
        self._invocation = invocation
        self._workers = workers
        self.run_id = f"{process_info.started:%Y%m%dT%H%M%SZ}-{urandom(6).hex()}"
        self.started = process_info.started.timestamp()
        self.are_rules_on = run_config.settings.enabled
        # This describes the exception of Ctrl-C or `pytest.exit`, once one has stopped the run.
        self.interruption = ""
        # This replaces the session's exit code if pytest fails after the session has ended.
        self.late_exit_code = 0

    @cached_property
    def provenance(self) -> Provenance:
        return environment.find_provenance(self._process_info.environ, self.config.rootpath)

    @cached_property
    def first_line(self) -> str:
        return writing.run_line(self.run_fields())

    def run_fields(self) -> dict[str, Any]:
        config, settings, invocation = self.config, self._run_config.settings, self._invocation
        return {
            "id": self.run_id,
            "started": writing.timestamp(self._process_info.started),
            **self.provenance._asdict(),
            **self._process_info.for_record(with_packages=True),
            "list_digest": rule_lists.digest(self._run_config.rules),
            "reruns": settings.reruns if settings.enabled else 0,
            "rootdir": path_in_repository(config.rootpath),
            "folder": relative(config.invocation_params.dir, config.rootpath),
            "options": [word for argument in invocation.kept for word in argument.words()],
            "variables": invocation.variables,
        }

    def short_first_line(self, with_packages: bool) -> str:
        """Return a first line without the facts that are slow to find, such as the commit."""
        info = self._process_info
        fields = {"id": self.run_id, "started": writing.timestamp(info.started)}
        return writing.run_line({**fields, **info.for_record(with_packages)})

    def lost_variables_warning(self) -> str | None:
        """Return a warning if the record lacks facts because the CI's variables were dropped."""
        environ = self._process_info.environ
        if not environment.has_lost_ci_variables(environ, self.config.rootpath):
            return None
        lacking = "CI job" if self.provenance.branch else "branch, so the bot will not count it"
        return (
            f"the record names no {lacking}: the CI's variables did not reach pytest; "
            + environment.pass_env_advice(environ)
        )

    def worker_line(self, worker: str, described: set[str]) -> str:
        """Return a worker's line and add the worker to `described`. Return "" if it is there."""
        if worker in described or worker not in self._workers:
            return ""
        fields = dict(self._workers[worker])
        if described:
            # Every worker collects the same files, so only the first line lists them.
            fields.pop("files", None)
        described.add(worker)
        return writing.worker_line(worker, fields)

    def why_stopped(self, session: pytest.Session) -> str:
        """Return the reason that the run stopped early, or "" if it ran all of its tests.

        The exit code does not show this, since `-x` gives 1 and `pytest.exit` may even give 0.
        """
        return one_line(str(session.shouldfail or session.shouldstop or self.interruption))

    def exit_code(self, session: pytest.Session) -> int:
        return self.late_exit_code or int(session.exitstatus)

    def last_line(self, session: pytest.Session) -> str:
        return writing.end_line(self.exit_code(session), clock.now(), self.why_stopped(session))


class RecordWriter:
    """The plugin behind `--quarantine-record`. It writes each test's line as the test ends."""

    def __init__(
        self,
        session: pytest.Session,
        run_config: RunConfig,
        run_lines: RunLines,
        results: ResultCollector,
        faults: Faults,
    ) -> None:
        self._run_lines = run_lines
        self._results = results
        self._session = session
        # This is empty until the line has been written.
        self._last_line = ""
        self._guard = faults.guard(Job.RECORD)
        self._described_workers: set[str] = set()
        first_line = run_lines.first_line
        self._path = Path(run_config.settings.record or "", f"run-{run_lines.run_id}.jsonl")
        self._file = _LineFile(self._path, run_config.warnings)
        self._file.write(first_line)
        if lost_variables := run_lines.lost_variables_warning():
            run_config.warnings.append(lost_variables)
        is_in_git = (repository_root(session.config.rootpath) / ".git").exists()
        if is_in_git and not run_lines.provenance.commit:
            run_config.warnings.append(
                "the record names no commit, so the history can make little of it; "
                "`git rev-parse HEAD` says why"
            )
        results.subscribe(self._guard, self._add_result, self._add_pass)

    def _add_result(self, result: Result, logged: list[Any]) -> None:
        self._write(writing.test_line(result, rule_id(logged)), result.worker)

    def _add_pass(self, test: str, duration: float, worker: str) -> None:
        self._write(writing.passed_line(test, duration, worker), worker)

    def _write(self, line: str, worker: str) -> None:
        self._file.write(self._run_lines.worker_line(worker, self._described_workers) + line)

    # The session's exit code is final only now. `--max-warnings`, for example, sets it after the
    # summary. If pytest fails later still, `late_failure` calls `correct_the_end`.
    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        # A record without its last line counts as that of a run that was cut off. That is the right
        # reading for one that has lost a test, which might have been a failure.
        if not (self._guard.has_failed or self._results.has_lost_a_result()):
            with self._guard:
                self._last_line = self._run_lines.last_line(self._session)
                self._file.write(self._last_line)
        self._file.close()

    def correct_the_end(self) -> None:
        """Replace the last line, if it has been written, because the exit code has changed."""
        with self._guard:
            content, old = self._path.read_bytes(), self._last_line.encode()
            if old and content.endswith(old):
                new = self._run_lines.last_line(self._session).encode()
                replace_file(self._path, content.removesuffix(old) + new)


class LastBadRunWriter:
    """The plugin that tells the commands about the latest runs, through pytest's cache.

    A run in which a test failed or was flaky leaves its whole record there, for commands such as
    `add --last-failed` and `replay`. Any other run leaves much less, because green runs must stay
    fast: which of the earlier failures are over, and the results that `remove --passing` needs.
    """

    def __init__(
        self, session: pytest.Session, run_lines: RunLines, results: ResultCollector, faults: Faults
    ) -> None:
        self._session = session
        self._run_lines = run_lines
        self._guard = faults.guard(Job.LAST_BAD_RUN)
        # Most runs are not saved, so the lines are built only at the end.
        self._tests: list[_FinishedTest] = []
        self._is_bad = False
        # This is the run's exit code at the time that we saved it.
        self._saved_exit_code: int | None = None
        results.subscribe(self._guard, self._add_result, self._add_pass)
        # If this run is killed, the commands must know that the older one is not the latest.
        with self._guard, suppress(OSError):
            note_latest_run(run_lines.config, run_lines.run_id, run_lines.started, exit_code=None)

    def _add_result(self, result: Result, logged: list[Any]) -> None:
        self._tests.append((result, rule_id(logged)))
        self._is_bad |= result.verdict.is_noteworthy

    def _add_pass(self, test: str, duration: float, worker: str) -> None:
        self._tests.append((test, duration, worker))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest calls this hook for `pytest.exit` too.
        with self._guard:
            self._run_lines.interruption = describe_stop(excinfo.value)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        # We save the run now, so that the summary can still warn of a fault.
        self._save()

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        self.correct_the_end()

    def correct_the_end(self) -> None:
        """Save the run, unless it has been saved with the exit code that it has now."""
        if self._run_lines.exit_code(self._session) != self._saved_exit_code:
            self._save()

    def _save(self) -> None:
        self._saved_exit_code = self._run_lines.exit_code(self._session)
        # pytest itself warns of a cache that cannot be written, so an OSError needs no warning.
        with self._guard, suppress(OSError):
            if self._is_bad:
                self._save_bad_run()
            else:
                self._save_good_run()

    def _save_bad_run(self) -> None:
        if folder := cache_folder(self._session.config):
            run_lines = self._run_lines
            content = self._record(run_lines.first_line, self._tests)
            replace_file(folder / writing.LAST_RUN, content)
            failing = [
                result.test
                for result in self._results()
                if result.verdict.fails_run or result.verdict is Verdict.PREEXISTING
            ]
            earlier, command = recent_runs.read(folder), _command_checksum(self._session.config)
            is_partial = earlier.is_bad_run_partial
            if command != earlier.bad_run_command:
                is_partial = bool(earlier.without(self._test_ids()).still_failing)
            recent = RecentRuns(run_lines.run_id, command, tuple(failing), is_partial)
            self._note_end(folder, recent)

    def _save_good_run(self) -> None:
        config, are_rules_on = self._session.config, self._run_lines.are_rules_on
        # With `--no-quarantine`, we cannot tell which of the tests have a rule.
        listed = self._tests
        if are_rules_on:
            listed = [
                test for test in listed if len(test) == 2 and _has_passed_with_a_rule(test[0])
            ]
        # `report` must learn of a run that went wrong, even if no test failed in it.
        has_news = listed or self._has_gone_wrong()
        folder = cache_folder(config) if has_news else _existing_cache_folder(config)
        if folder is None:
            return
        if listed:
            applied = (rule for result in self._results() for rule in result.rules)
            needs_versions = not are_rules_on or any(rule.versions for rule in applied)
            first_line = self._run_lines.short_first_line(with_packages=needs_versions)
            content = self._record(first_line, listed)
            (folder / recent_runs.LATEST_RUN).write_bytes(content)
        recent = recent_runs.read(folder)
        if recent.still_failing:
            recent = recent.without(self._tests_that_did_not_fail(recent))
        self._note_end(folder, recent)

    def _tests_that_did_not_fail(self, recent: RecentRuns) -> set[str]:
        """Return the tests whose failure in the last bad run this run has shown to be over."""
        tests = self._test_ids()
        # A failed test that the same command no longer runs has been renamed or deleted.
        is_same_command = recent.bad_run_command == _command_checksum(self._session.config)
        if is_same_command and not self._has_gone_wrong():
            tests.update(recent.still_failing)
        # A test that a rule has skipped or expected to fail is not mended.
        return tests - {result.test for result in self._results() if result.rule}

    def _has_gone_wrong(self) -> bool:
        run = self._run_lines
        return bool(run.exit_code(self._session) or run.why_stopped(self._session))

    def _test_ids(self) -> set[str]:
        return {test[0] if len(test) == 3 else test[0].test for test in self._tests}

    def _results(self) -> Iterator[Result]:
        return (test[0] for test in self._tests if len(test) == 2)

    def _note_end(self, folder: Path, recent: RecentRuns) -> None:
        run = self._run_lines
        ending = (run.exit_code(self._session), run.why_stopped(self._session))
        recent_runs.write(folder, recent.with_latest(run.run_id, run.started, *ending))

    def _record(self, first_line: str, tests: list[_FinishedTest]) -> bytes:
        lines = [first_line]
        described_workers: set[str] = set()
        for test in tests:
            if len(test) == 2:
                worker, line = test[0].worker, writing.test_line(*test)
            else:
                worker, line = test[2], writing.passed_line(*test)
            lines.append(self._run_lines.worker_line(worker, described_workers) + line)
        return "".join([*lines, self._run_lines.last_line(self._session)]).encode()


def describe_stop(error: BaseException) -> str:
    """Return one line on the exception that stopped a run, such as `pytest.exit: no database`."""
    name = "pytest.exit" if isinstance(error, pytest.exit.Exception) else type(error).__name__
    return one_line(mask_secrets("", f"{name}: {error}".removesuffix(": ")))


def note_latest_run(
    config: pytest.Config, run_id: str, started: float, exit_code: int | None, stopped: str = ""
) -> None:
    if folder := _existing_cache_folder(config):
        recent = recent_runs.read(folder)
        recent_runs.write(folder, recent.with_latest(run_id, started, exit_code, stopped))


def _existing_cache_folder(config: pytest.Config) -> Path | None:
    """Return our folder in pytest's cache if an earlier run has made it.

    `config.cache` cannot tell us that without making the folder, and is not there before the
    conftests have been loaded.
    """
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    cache = config.rootpath / expandvars(expanduser(config.getini("cache_dir")))  # noqa: PTH111
    folder = cache / "d" / "quarantine"
    return folder if folder.is_dir() else None


def _command_checksum(config: pytest.Config) -> int:
    """Return a number that is equal for two runs with the same folder and arguments."""
    return crc32(ascii([config.invocation_params.dir, config.invocation_params.args]).encode())


def _has_passed_with_a_rule(result: Result) -> bool:
    # A test whose fix is being proved runs with its rules turned off.
    has_rule = bool(result.rules or result.expired) or result.mode is Mode.PROVE
    return has_rule and result.verdict is Verdict.PASSED


class ReproFileWriter:
    """The plugin behind `--quarantine-repro-file`. It writes a comment and a command per test."""

    def __init__(
        self, path: str, results: ResultCollector, warnings: list[str], faults: Faults
    ) -> None:
        try:
            check_replaceable(Path(path), "a repro file", _is_repro_file)
        except InputError as error:
            warnings.append(str(error))
            path = devnull
        self._file = _LineFile(Path(path), warnings)
        results.subscribe(faults.guard(Job.REPRO_FILE), self._add_result)

    def _add_result(self, result: Result, _: object) -> None:
        if result.repro and result.verdict.is_noteworthy:
            error = f": {messages.headline(result.failure.error)}" if result.failure else ""
            comment = f"# {result.verdict} {one_line(result.test, 2000)}{error}"
            if shell.LOCAL_SHELL is shell.Shell.POWERSHELL:
                # Windows PowerShell 5.1 reads the file in a legacy code page. In a two-byte one,
                # the last byte of a UTF-8 comment could join with the line break after it.
                comment = comment.encode("ascii", "backslashreplace").decode()
            self._file.write(f"{comment}\n{result.repro}\n")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._file.close()


def _is_repro_file(content: bytes) -> bool:
    """Say whether a file starts with a comment about a test's verdict, and a command below it.

    Blank lines and other comments may come first, such as a `#!` line that a user has added.
    """
    start = r"(?:#.*\n|\r?\n)*# (?:failed|flaky|muted|unexpected-success) .*\n(?!#).*-m pytest "
    return match(start, content.decode("utf-8-sig", "replace")) is not None


class _LineFile:
    """A file that is flushed after each line, so that a killed run leaves it readable.

    At the first error, such as a full disk, it adds one warning and writes no more.
    """

    def __init__(self, path: Path, warnings: list[str]) -> None:
        self._path = path
        self._warnings = warnings
        self._file: TextIO | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # /dev/stdout may lead to a log, which must keep what it holds.
            mode: Literal["a", "w"] = "a" if is_stream(path) else "w"
            self._file = path.open(mode, encoding="utf-8", newline="\n", buffering=1)
        except OSError as error:
            self._give_up(error)

    def write(self, lines: str) -> None:
        try:
            if self._file is not None:
                self._file.write(lines)
        except OSError as error:
            self._give_up(error)

    def close(self) -> None:
        try:
            if self._file is not None:
                self._file.close()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._warnings.append(f"{self._path} could not be written: {error.strerror}")
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()
