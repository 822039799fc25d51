"""Correct the record of a run that fails after its session has ended with exit code 0.

That happens if `pytest_unconfigure` or the terminal summary raises an error, or if pytest's last
garbage collection gives a warning that counts as an error. The run is then red in CI, and without
this module it would be green in the history and in the report.
"""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_quarantine.plugin.reporting import record_files

# The config's stash holds these under this key, if the process writes any record.
RUN_LINES = pytest.StashKey[tuple[pytest.Session, record_files.RunLines]]()


def watch(config: pytest.Config) -> Generator[None, int, int]:
    """Wrap the hook `pytest_cmdline_main`, whose result or exception is the end of the run."""
    try:
        exit_code = yield
    except BaseException as error:
        _correct(config, _exit_code_of(error), record_files.describe_stop(error))
        raise
    _correct(config, exit_code, "")
    return exit_code


def _exit_code_of(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return error.code or 0
    is_usage_error = isinstance(error, pytest.UsageError)
    return pytest.ExitCode.USAGE_ERROR if is_usage_error else pytest.ExitCode.TESTS_FAILED


def _correct(config: pytest.Config, exit_code: int, reason: str) -> None:
    if not exit_code or RUN_LINES not in config.stash:
        return
    session, run_lines = config.stash[RUN_LINES]
    if session.exitstatus:
        return
    run_lines.late_exit_code = int(exit_code)
    run_lines.interruption = run_lines.interruption or reason
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, record_files.RecordWriter | record_files.LastBadRunWriter):
            plugin.correct_the_end()
