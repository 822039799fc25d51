"""Name the installed packages that an exception has passed through.

When an upgrade breaks many tests, these names say where to look. `importlib.metadata` could find
them too, but it reads the file list of every installed package, and it is not safe to call while a
test's mocks are active.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import FileIO
from os import listdir
from re import fullmatch
from sys import modules
from types import ModuleType, TracebackType

# These packages are in every traceback, or raise errors on behalf of the test.
_RUNNERS = ("_pytest", "pytest", "pluggy", "pytest_quarantine", "xdist", "execnet")


def packages_of(error: BaseException, entries: Sequence[TracebackType]) -> tuple[str, ...]:
    """Return `name==version` for each package in the traceback, starting at the error's source."""
    files = [*_blamed_files(error), *(entry.tb_frame.f_code.co_filename for entry in entries[::-1])]
    return tuple(dict.fromkeys(filter(None, map(_package_of, files))))


def raised_by(error: BaseException, entries: Sequence[TracebackType]) -> str:
    """Return `name==version` of the package that the error comes from, or "" if there is none."""
    innermost = [entry.tb_frame.f_code.co_filename for entry in entries[-1:]]
    return next(filter(None, map(_package_of, [*_blamed_files(error), *innermost])), "")


def _blamed_files(error: BaseException) -> Iterator[str]:
    """Yield the file of the module that lacks a name, or that defines the exception's type."""
    owner: object = None
    if isinstance(error, ImportError):
        # For a module that is gone, its top-level package is still there.
        owner = modules.get(str(error.name).partition(".")[0])
    elif isinstance(error, AttributeError):
        owner = getattr(error, "obj", None)
        if type(owner) is not ModuleType:
            kind = owner if type(owner) is type else type(owner)
            owner = modules.get(kind.__module__)
    for module in (owner, modules.get(type(error).__module__)):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str):
            yield file


@lru_cache(1024)
def _package_of(file: str) -> str:
    place = fullmatch(r"(.*/(?:site|dist)-packages)/(([^/.]+).*)", file.replace("\\", "/"))
    if place is None or place[3] in _RUNNERS:
        return ""
    site, path, top = place.groups()
    try:
        names = listdir(site)  # noqa: PTH208
        folders = [name for name in names if name.endswith(".dist-info")]
        # A package usually has the name of its top-level module, so we read that one's list first.
        folders.sort(key=lambda name: not name.lower().startswith(f"{top.lower()}-"))
        for folder in folders:
            with FileIO(f"{site}/{folder}/RECORD") as record:
                if f"\n{path},".encode() in b"\n" + record.readall():
                    name, _, version = folder.removesuffix(".dist-info").partition("-")
                    return f"{name.lower().replace('_', '-')}=={version}"
    except OSError:
        # A test may have used up the file descriptors, or may have faked the file system.
        pass
    return ""
