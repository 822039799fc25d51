"""From JUnit's `classname` and `name` back to a test id, which the text alone cannot give."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_quarantine.core.selectors import file_of

_USUAL_FILE = re.compile(r"test_\w*|\w+_test|tests|conftest")
_DEEPEST = 50


def _dotted(path: str) -> str:
    return path.replace("\\", "/").removesuffix(".py").replace("/", ".")


class Ids:
    def __init__(self, rootdir: Path, known: Callable[[], Iterable[str]]) -> None:
        self._rootdir = rootdir
        self._known = known
        self._file = functools.cache(self._find_file)

    @functools.cached_property
    def _known_files(self) -> dict[str, str]:
        files = {file_of(test) for test in self._known()}
        return {_dotted(file): file for file in sorted(files) if file.endswith(".py")}

    def of(self, classname: str, name: str, file: str, may_be_pytest: bool) -> str:
        """Return pytest's id where that can be told, and else `classname::name`."""
        # That is how pytest writes a file that could not be collected.
        holder, names = (classname, [name]) if classname else (name, [])
        found = self._file(holder, file) if may_be_pytest and "::" not in holder else None
        return "::".join([*(found or [holder]), *names])

    def _find_file(self, holder: str, file: str) -> list[str] | None:
        """Return the path of the file, followed by the classes."""
        parts = holder.split(".")[:_DEEPEST]
        # `--junit-prefix` adds a part in front.
        for start in (0, 1):
            for end in range(len(parts), start, -1):
                dotted = ".".join(parts[start:end])
                path = self._known_files.get(dotted) or _on_disk(self._rootdir, parts[start:end])
                # xunit1's `file` is where the test is defined, perhaps by a base class.
                if not path and file.endswith(".py") and _dotted(file) == dotted:
                    path = file.replace("\\", "/")
                if path:
                    return [path, *parts[end:]]
        ends = [end for end, part in enumerate(parts, 1) if _USUAL_FILE.fullmatch(part)]
        if ends and all(part[:1].isupper() for part in parts[ends[-1] :]):
            return ["/".join(parts[: ends[-1]]) + ".py", *parts[ends[-1] :]]
        return None


def _on_disk(folder: Path, parts: list[str]) -> str | None:
    """Find a file by its dotted name, in which some dots may be a folder's own."""
    if not all(parts) or re.search(r"[/\\:\0]", "".join(parts)):
        return None
    if os.path.isfile(folder / (name := ".".join(parts) + ".py")):  # noqa: PTH113 (never raises)
        return name
    for cut in range(1, len(parts)):
        head = ".".join(parts[:cut])
        is_folder = os.path.isdir(folder / head)  # noqa: PTH112 (never raises)
        if is_folder and (rest := _on_disk(folder / head, parts[cut:])):
            return f"{head}/{rest}"
    return None
