"""A file that a run leaves as a side job. When writing it fails, it warns and the run goes on."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TextIO


class Output:
    """Gives up, with one warning, at its first error."""

    def __init__(self, path: Path, warnings: list[str]) -> None:
        self._path = path
        self._warnings = warnings
        self._file: TextIO | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("w", encoding="utf-8", newline="\n", buffering=1)
        except OSError as error:
            self._give_up(error)

    def write(self, lines: str) -> None:
        """Write whole lines at once, so that a killed run leaves a readable file."""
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
            with contextlib.suppress(OSError):
                file.close()
