"""Point the paths in variables, arguments and messages from one folder at another."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

_FLAGS = re.IGNORECASE if sys.platform == "win32" else 0
# A path may follow a separator, `file://` or a short option, as in `-c/app/pytest.ini`. It does not
# start in the middle of another path, or at the host of `http://app`.
_START = r"(?:(?<![\w.~-])(?<!:/)|(?<=^-\w))"
_END = r"(?![\w.+@~-])"
_WORD = re.compile(rf"[^\s=,\"'{os.pathsep}]+")


def relative_to(path: str | Path, folder: Path) -> str | None:
    """Return a path relative to `folder` with forward slashes, or None if it lies outside."""
    text, start = os.path.normcase(path), os.path.normcase(folder)
    if text != start and not text.startswith(start.rstrip(os.sep) + os.sep):
        return None
    return str(path)[len(start) :].replace(os.sep, "/").lstrip("/")


def replace_folder(text: str, old: Path, new: Path, kept: Iterable[Path] = ()) -> str:
    """Replace the folder `old` wherever a path in `text` starts with it, except within `kept`."""
    exceptions = "".join(f"(?!{_spellings(folder)}{_END})" for folder in kept)

    def replacement(match: re.Match[str]) -> str:
        return new.as_posix() if "/" in match[0] else str(new)

    return re.sub(f"{_START}{exceptions}{_spellings(old)}{_END}", replacement, text, flags=_FLAGS)


def _spellings(folder: Path) -> str:
    """Return a pattern for a folder's path. Windows accepts both kinds of slash."""
    return f"(?:{re.escape(str(folder))}|{re.escape(folder.as_posix())})"


class Redirection:
    """Turns paths into the working tree into the same paths in a checkout."""

    def __init__(self, working_tree: Path, checkout: Path, kept: Iterable[Path]) -> None:
        """`kept` are folders in the working tree that both sides share, such as a `.venv`."""
        self.working_tree, self.checkout = working_tree, checkout
        self.kept = sorted({folder for folder in kept if relative_to(folder, working_tree)})

    def in_working_tree(self, real_path: str | Path) -> str | None:
        """Return the path relative to the working tree, or None if it is outside or shared."""
        if any(relative_to(real_path, folder) is not None for folder in self.kept):
            return None
        return relative_to(real_path, self.working_tree)

    def translate(self, text: str) -> str:
        """Redirect every path in an argument or in the value of a variable."""
        text = replace_folder(text, self.working_tree, self.checkout, self.kept)
        return _WORD.sub(self._translate_link, text)

    def _translate_link(self, match: re.Match[str]) -> str:
        """Redirect a path that reaches the working tree through a symbolic link."""
        word = match[0]
        if "\0" in word or word.startswith("//") or not Path(word).is_absolute():
            return word
        inner = self.in_working_tree(os.path.realpath(word))
        is_redirected = relative_to(word, self.checkout) is not None
        return word if inner is None or is_redirected else str(self.checkout / inner)
