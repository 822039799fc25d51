"""Recover pytest's test ids from the `classname` and `name` of JUnit testcases.

pytest writes the test `tests/test_io.py::TestRead::test_utf16` with the classname
`tests.test_io.TestRead`. That text does not say where the path ends and the classes begin, nor
which dots were slashes. The JUnit reader needs the real id, because rules and records use it.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_quarantine.core.selectors import file_of

# Test modules usually have one of these names.
_USUAL_MODULE_NAME = re.compile(r"test_\w*|\w+_test|tests|conftest")
_TEXT_FILE_NAME = re.compile(r"[\w .-]+\.(rst|txt|md|doctest)")
# The search tries every way to split a classname, so we limit the number of parts.
_MAX_PARTS = 50


class JUnitIdResolver:
    """Finds the test id for a JUnit testcase.

    The test's file is looked for among the tests that the history has, and on disk below `rootdir`.
    If it is in neither place, we guess from the usual names of test modules. `known_tests` returns
    the history's test ids. It is called at most once, when the ids are first needed.
    """

    def __init__(self, rootdir: Path, known_tests: Callable[[], Iterable[str]]) -> None:
        self._rootdir = rootdir
        self._known_tests = known_tests
        self._cached_split = functools.cache(self._split_classname)

    def resolve(self, classname: str, name: str, file: str, may_be_pytest: bool) -> str:
        """Return pytest's id for a testcase, or `classname::name` if no test file fits.

        `file` is the testcase's attribute of that name, or "" if it has none.
        """
        if classname:
            dotted_name, test_names = classname, [name]
        else:
            # For a file that could not be collected, pytest puts the dotted path in `name`.
            dotted_name, test_names = name, []
        file_and_classes = None
        if may_be_pytest and "::" not in dotted_name:
            file_and_classes = (
                self._cached_split(dotted_name, file)
                or _guess_for_doctest(classname, name)
                or _guess_from_names(dotted_name)
            )
        return "::".join([*(file_and_classes or [dotted_name]), *test_names])

    def _split_classname(self, classname: str, file: str) -> list[str] | None:
        """Return the path of the test's file followed by its classes, or None if no file fits."""
        parts = classname.split(".")[:_MAX_PARTS]
        # The second round leaves out the first part, which `--junit-prefix` may have added.
        for start in (0, 1):
            for end in range(len(parts), start, -1):
                if path := self._find_file(parts[start:end], file):
                    return [path, *parts[end:]]
        return None

    def _find_file(self, parts: list[str], file: str) -> str | None:
        """Return the path of the test file whose dotted name has these parts, if there is one."""
        dotted_name = ".".join(parts)
        if path := self._known_files.get(dotted_name) or _find_on_disk(self._rootdir, parts):
            return path
        # The xunit1 format has a `file` attribute, which says where the test is defined. An
        # inherited test is defined in another file, so the attribute must agree with the classname.
        if file and _dotted_name(file) == dotted_name:
            return file.replace("\\", "/")
        return None

    @functools.cached_property
    def _known_files(self) -> dict[str, str]:
        """The paths of the history's test files, by their dotted names."""
        files = {file_of(test) for test in self._known_tests()}
        # An id with neither of these marks may be a classname that could not be resolved.
        paths = (file for file in sorted(files) if file.endswith(".py") or "/" in file)
        return {_dotted_name(path): path for path in paths if "." in path.rpartition("/")[2]}


def has_file_for(folder: Path, classname: str) -> bool:
    """Say whether a classname starts with the dotted name of a file below `folder`."""
    parts = classname.split(".")[:_MAX_PARTS]
    return any(_find_on_disk(folder, parts[:end]) for end in range(len(parts), 0, -1))


def _dotted_name(path: str) -> str:
    """Turn `tests/test_io.py` into `tests.test_io`, as pytest does. Any other suffix stays."""
    return path.replace("\\", "/").removesuffix(".py").replace("/", ".")


def _find_on_disk(folder: Path, parts: list[str]) -> str | None:
    """Return the path below `folder` of the file whose dotted name has these parts.

    A dot may stand for a slash or belong to a name, so `a.b.c` could be `a/b/c.py` or `a.b/c.py`.
    It could also be `a/b.c`, because pytest keeps a suffix such as that of a doctest's `guide.rst`.
    """
    # The parts come from an input file, and must not lead out of the folder.
    if not all(parts) or re.search(r"[/\\:\0]", "".join(parts)):
        return None
    # We use `os.path` because pathlib can raise an error, for example for a name that is too long.
    name = ".".join(parts)
    for file_name in [f"{name}.py", name] if "." in name else [f"{name}.py"]:
        if os.path.isfile(folder / file_name):  # noqa: PTH113
            return file_name
    for end in range(1, len(parts)):
        subfolder = ".".join(parts[:end])
        is_folder = os.path.isdir(folder / subfolder)  # noqa: PTH112
        if is_folder and (rest := _find_on_disk(folder / subfolder, parts[end:])):
            return f"{subfolder}/{rest}"
    return None


def _guess_for_doctest(classname: str, name: str) -> list[str] | None:
    """Return the path of a doctest's file in a list, or None if the names are not a doctest's.

    The name of a doctest repeats the end of its classname. It is `guide.rst` for the text file
    `docs.guide.rst`, and `shop.cart.total` for a function in the module `src.shop.cart`.
    """
    if _TEXT_FILE_NAME.fullmatch(name) and f".{classname}".endswith(f".{name}"):
        return [classname.removesuffix(name).replace(".", "/") + name]
    module, names = classname.removesuffix(".__init__").split("."), name.split(".")
    is_dotted = all(map(str.isidentifier, names)) and (len(names) > 1 or "__init__" in classname)
    ends = (module[-count:] for count in range(1, min(len(module), _MAX_PARTS) + 1))
    if is_dotted and any(end == names[: len(end)] for end in ends):
        return [classname.replace(".", "/") + ".py"]
    return None


@functools.lru_cache(1024)
def _guess_from_names(classname: str) -> list[str] | None:
    """Split a classname after the last part that is named like a test module.

    The remaining parts must start with a capital, as class names do. Otherwise we return None.
    """
    parts = classname.split(".")[:_MAX_PARTS]
    ends = [end for end, part in enumerate(parts, 1) if _USUAL_MODULE_NAME.fullmatch(part)]
    if not ends:
        return None
    path, classes = parts[: ends[-1]], parts[ends[-1] :]
    if all(name[:1].isupper() for name in classes):
        return ["/".join(path) + ".py", *classes]
    return None
