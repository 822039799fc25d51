"""Pass a child's stderr on a little late, so that a dying dump goes into the result instead."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import pytest

_DELAY = 1.0


class Relay:
    def __init__(self, config: pytest.Config, path: Path) -> None:
        self._config = config
        self._path = path
        self._at_once = config.getoption("capture", "") == "no"
        self._waiting_since: float | None = None
        self._shown = 0
        # Up to here, the text has been shown and is too old to be about a crash.
        self.position = 0

    def pass_on(self) -> None:
        if self._path.stat().st_size == self.position:
            return
        self._waiting_since = self._waiting_since or time.monotonic()
        is_old = time.monotonic() - self._waiting_since >= _DELAY
        if is_old or self._at_once:
            self.show(self.rest())
        if is_old:
            self.position, self._waiting_since = self._shown, None

    def rest(self) -> str:
        with self._path.open("rb") as file:
            file.seek(self._shown)
            data = file.read()
        self._shown += len(data)
        return data.decode("utf-8", "replace")

    def show(self, text: str) -> None:
        if text and not self._at_once and self._config.pluginmanager.has_plugin("terminalreporter"):
            writer = self._config.get_terminal_writer()
            writer.write("\n" if writer.width_of_current_line else "", flush=True)
        sys.stderr.write(text)
        sys.stderr.flush()
