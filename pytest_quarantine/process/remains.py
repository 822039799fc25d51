"""The files in which a process leaves its output, and the failure that they add up to."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterable
from pathlib import Path

from pytest_quarantine.core.attempts import Failure, Kind
from pytest_quarantine.core.text import clip

# What pytest had captured in the phase that was running.
STDOUT = "stdout"
STDERR = "stderr"
# The process's own stderr, where faulthandler writes.
DUMP = "dump"
# What pytest would have shown on its terminal, where pytest-timeout writes.
TERMINAL = "terminal"

_LONGEST = 10_000
_TIMEOUT_BANNER = re.compile(r"\++ Timeout \++\n")


def tail(path: Path, start: int = 0, limit: int = _LONGEST) -> str:
    """Return the end of a file, or "" if there is none."""
    try:
        with path.open("rb") as file:
            file.seek(max(start, file.seek(0, 2) - limit))
            return file.read(limit).decode("utf-8", "replace").replace("\r\n", "\n")
    except OSError:
        return ""


def cause(returncode: int | None) -> str:
    if returncode is None:
        return "the worker died"
    if returncode > 0xFFFF:  # A Windows status, such as an access violation.
        return f"exit 0x{returncode:08X}"
    if returncode >= 0:
        return f"exit {returncode}"
    try:
        return signal.Signals(-returncode).name
    except ValueError:
        return f"signal {-returncode}"


def crash(
    folder: Path, returncode: int | None, phase: str, earlier: Iterable[list[str]], dump_from: int
) -> Failure:
    """Describe a death. `earlier` is the output of the test's finished phases, by title."""
    error = f"Crash: {cause(returncode)}"
    hint = " (was it out of memory?)" if error.endswith("SIGKILL") else ""
    dump = clip(tail(folder / DUMP, dump_from, 1 << 20), _LONGEST)
    sections = [
        ("Stack dump", dump),
        ("pytest-timeout", _timeout_report(folder)),
        *earlier,
        ("Captured stdout", tail(folder / STDOUT)),
        ("Captured stderr", tail(folder / STDERR)),
    ]
    parts = [f"{f' {title} ':-^60}\n{text.strip()}" for title, text in sections if text.strip()]
    return Failure(phase, error, "\n".join([error + hint, *parts]), Kind.CRASH)


def _timeout_report(folder: Path) -> str:
    # pytest-timeout frames its report with two banners, and exits right after the second.
    *pieces, after = _TIMEOUT_BANNER.split(tail(folder / TERMINAL, limit=1 << 20))
    return clip(pieces[-1], _LONGEST) if pieces and not after.strip() else ""
