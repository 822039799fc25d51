"""Find the time zone, locale, encoding and terminal width with which a process has started.

A run's record stores them, so that `diagnose` can try a test with the settings that it failed with.
"""

from __future__ import annotations

import locale
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

# Python assumes this width where it finds no terminal.
DEFAULT_WIDTH = 80


class LocalSettings(NamedTuple):
    """The settings of one process. An empty text or a width of 0 means that it is not known."""

    # This is a value for the variable TZ, such as "Europe/Berlin".
    zone: str = ""
    # This is a value for the variable LC_ALL, such as "de_DE.UTF-8".
    locale: str = ""
    # `open` uses this encoding if it is given none.
    encoding: str = ""
    # `shutil.get_terminal_size` reports this many columns.
    width: int = 0


def read(environ: Mapping[str, str], terminal_width: int = 0) -> LocalSettings:
    """Return the settings of a process on this machine that has these environment variables."""
    columns = environ.get("COLUMNS", "")
    stated_width = int(columns) if columns.isdecimal() and len(columns) < 6 else 0
    return LocalSettings(
        environ.get("TZ") or _SYSTEM_ZONE,
        environ.get("LC_ALL") or environ.get("LANG") or "C",
        _ENCODING,
        stated_width or terminal_width or DEFAULT_WIDTH,
    )


def _system_zone() -> str:
    """Return the name of the machine's zone, or else its offset from UTC in the syntax of TZ."""
    try:
        name = os.readlink("/etc/localtime").partition("zoneinfo/")[2]  # noqa: PTH115 (is faster)
    except OSError:
        name = ""
    if name:
        return name
    seconds_east = time.localtime().tm_gmtoff
    hours, minutes = divmod(abs(seconds_east) // 60, 60)
    # TZ counts the offset westward, so its sign is the opposite of the one in the zone's label.
    usual_sign, sign = "+-" if seconds_east > 0 else "-+"
    label = f"<{usual_sign}{hours:02}{minutes:02}>"
    return f"{label}{sign}{hours}:{minutes:02}" if seconds_east else "UTC"


def _terminal_width() -> int:
    try:
        return os.get_terminal_size(1).columns
    except OSError:
        return 0


# We ask at import, before pytest captures the output and before a conftest can mock anything.
_SYSTEM_ZONE = _system_zone()
_ENCODING = locale.getpreferredencoding(False).lower()
TERMINAL_WIDTH = _terminal_width()
