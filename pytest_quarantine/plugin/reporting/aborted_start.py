"""Leave a trace of a run that ends before its session begins, as it does at a broken conftest.

None of our reporters exists at that point. Without this module, such a run would be red in CI and
missing from the history, whose latest run would still be a green one.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_quarantine.plugin.reporting import record_files
from pytest_quarantine.plugin.repro import Invocation
from pytest_quarantine.plugin.run_config import ProcessInfo, RunConfig, read_settings
from pytest_quarantine.records import writing
from pytest_quarantine.system import clock

# Only a child pytest of ours imports this package.
_CHILD_PACKAGE = "pytest_quarantine.plugin.children"


class AbortedStartWriter:
    """The plugin that writes a record without tests, and a note in the cache, for such a run."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # This is the exit code and the exception, if a hook has told us of them.
        self._ending: tuple[int, BaseException] | None = None
        # A cleanup is the only code of a plugin that pytest runs after every kind of early error.
        config.add_cleanup(self._write_if_aborted)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest calls this hook for `pytest.exit` too.
        code = getattr(excinfo.value, "returncode", None)
        self._ending = (pytest.ExitCode.INTERRUPTED if code is None else code, excinfo.value)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._ending = (pytest.ExitCode.INTERNAL_ERROR, excinfo.value)

    def _write_if_aborted(self) -> None:
        # A usage error, and the error of a conftest, are still on their way to pytest's `main`.
        error = sys.exc_info()[1]
        if error and not self._ending:
            codes, is_ctrl_c = pytest.ExitCode, isinstance(error, KeyboardInterrupt)
            self._ending = (codes.INTERRUPTED if is_ctrl_c else codes.USAGE_ERROR, error)
        # pytest is about to report the user's own error, which no fault of ours may replace.
        with suppress(Exception):
            if self._ending and self._is_unreported_run():
                exit_code, cause = self._ending
                self._write(int(exit_code), record_files.describe_stop(cause))

    def _is_unreported_run(self) -> bool:
        """Say whether this is the first process of a test run, and has no reporter of its own."""
        given, plugins = self._config.known_args_namespace, self._config.pluginmanager.get_plugins()
        return not (
            "PYTEST_XDIST_WORKER" in os.environ
            or _CHILD_PACKAGE in sys.modules
            or any(getattr(given, option, False) for option in ("collectonly", "setuponly"))
            or any(isinstance(plugin, record_files.LastBadRunWriter) for plugin in plugins)
        )

    def _write(self, exit_code: int, reason: str) -> None:
        config = self._config
        record_files.note_latest_run(config, "", clock.timestamp(), exit_code, reason)
        # pytest may not have got as far as to fill in `config.option`.
        vars(config.option).update(vars(config.known_args_namespace))
        settings, _job = read_settings(config, warnings=[])
        if settings.record:
            info = ProcessInfo(config, settings)
            invocation = Invocation(config, settings, info.environ)
            run = RunConfig(settings, clock.now().date())
            lines = record_files.RunLines(config, run, info, invocation, workers={})
            # The rules were never read, so this run must not be compared with other shards.
            first_line = writing.run_line({**lines.run_fields(), "list_digest": None})
            path = Path(settings.record, f"run-{lines.run_id}.jsonl")
            path.parent.mkdir(parents=True, exist_ok=True)
            end_line = writing.end_line(exit_code, clock.now(), reason)
            path.write_bytes((first_line + end_line).encode())
