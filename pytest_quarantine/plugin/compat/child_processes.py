"""Access to pytest's capture, terminal and reports, for tests that run in a process that may die.

Call these functions only after `private_names.CHILD_PROCESSES` has been checked.
"""

from __future__ import annotations

import os
from contextlib import suppress
from io import BufferedWriter, FileIO, TextIOWrapper
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from pytest_quarantine.plugin.compat.options import has_ini


class _LossyFile(FileIO):
    """A file that drops what it cannot write, so that a full disk does not end the run."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def report_fields(report: pytest.TestReport) -> dict[str, Any]:
    """Return the arguments from which `TestReport` rebuilds a report that has no traceback."""
    return report._to_json()


def base_temp(config: pytest.Config) -> Path | None:
    """Return the folder that holds this run's `tmp_path` folders, if that plugin is on."""
    factory = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def capture_into(config: pytest.Config, stdout: Path, stderr: Path) -> None:
    """Make pytest capture output into these files, which the parent can read after a crash."""
    manager: Any = config.pluginmanager.get_plugin("capturemanager")
    capturing = getattr(manager, "_global_capturing", None)
    if capturing is None or config.option.capture != "fd":
        return
    for capture, path in ((capturing.out, stdout), (capturing.err, stderr)):
        with path.open("w+b") as file:
            os.dup2(file.fileno(), capture.tmpfile.fileno(), inheritable=False)


def print_into(config: pytest.Config, path: Path) -> None:
    """Send what pytest would show on its terminal to a file."""
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is None:
        return
    file = TextIOWrapper(BufferedWriter(_LossyFile(path, "a")), encoding="utf-8", errors="replace")
    writer: Any = config.get_terminal_writer()
    original = writer._file
    writer._file, writer.hasmarkup = file, False
    # Nobody watches this file for progress, so we save the cost of printing and flushing it.
    # pytest-timeout flushes the writer itself before it ends the process.
    terminal.flush = lambda: None
    terminal.showfspath = terminal._show_progress_info = False
    config.add_cleanup(file.close)
    config.add_cleanup(lambda: setattr(writer, "_file", original))


def dump_fatal_timeouts_into(config: pytest.Config, descriptor: int) -> None:
    """Send the stack dump of `faulthandler_exit_on_timeout` to this file descriptor."""
    from _pytest.faulthandler import fault_handler_stderr_fd_key as key

    name = "faulthandler_exit_on_timeout"
    if has_ini(config, name) and config.getini(name) and key in config.stash:
        os.dup2(descriptor, config.stash[key], inheritable=False)


def announce_collection(config: pytest.Config, selected: int, deselected: int) -> None:
    """Print "collected N items" for tests that only a child process has collected."""
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    if hasattr(terminal, "report_collect"):
        terminal._numcollected = selected + deselected
        if deselected:
            terminal.stats["deselected"] = [SimpleNamespace(nodeid="")] * deselected
        terminal.report_collect(True)
