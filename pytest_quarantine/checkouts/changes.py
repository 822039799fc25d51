"""The files that a change touches, and what may have been installed or built from them.

Nothing records how an environment or an ignored file was made, so we go by names and contents. A
wrong guess must only ever cost an answer: when in doubt, a file counts as made from the change.
"""

from __future__ import annotations

import configparser
import functools
import math
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import translate
from pathlib import Path, PurePosixPath
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class _Names:
    """Patterns for a file's name or, with a final slash, for the name of any folder above it."""

    def __init__(self, patterns: str) -> None:
        def compiled(names: Iterable[str]) -> re.Pattern[str]:
            return re.compile("|".join(map(translate, names)) or "(?!)", re.IGNORECASE)

        self._file = compiled(each for each in patterns.split() if not each.endswith("/"))
        self._folder = compiled(each[:-1] for each in patterns.split() if each.endswith("/"))

    def __contains__(self, path: str) -> bool:
        *folders, name = path.split("/")
        return bool(self._file.match(name)) or any(map(self._folder.match, folders))


# These files decide which packages, programs and variables the tests run with.
_DEPENDENCY_FILES = _Names(
    """
    *requirements*.txt *requirements*.in *requirements*.pip *constraints*.txt *constraints*.in
    *.lock *-lock.* *.lock.* pylock*.toml Pipfile *.whl *.egg *.pth package.json
    setup.py setup.cfg pyproject.toml tox.ini tox.toml noxfile.py hatch.toml pixi.toml uv.toml
    poetry.toml pdm.toml pip.conf pip.ini environment*.y*ml conda*.y*ml .condarc meta.yaml
    .python-version* .tool-versions *mise.toml runtime.txt apt.txt Aptfile Brewfile *.nix
    .env .env.* *.env .envrc Dockerfile* *.dockerfile Containerfile* .dockerignore *compose*.y*ml
    .gitlab-ci*.y*ml *.gitlab-ci.y*ml Jenkinsfile* *pipelines*.y*ml .travis.yml *appveyor.yml
    .cirrus.yml .drone.yml .woodpecker.y*ml action.y*ml buildspec*.y*ml cloudbuild*.y*ml
    .circleci/ .buildkite/ .woodpecker/ .azure-pipelines/ .semaphore/ .teamcity/ .devcontainer/
    .github/ .gitea/ .forgejo/ .gitlab/ .ci/ ci/
    """
)
_REQUIREMENT_LISTS = re.compile(r"(^|/)(requirements|constraints)[^/]*/.*\.(txt|in|pip)$")
_PINNED_PACKAGE = re.compile(rb"^[A-Za-z][\w.\[\],-]* ?([=~<>!]=|<|>) ?\d", re.MULTILINE)
_VERSION_ASSIGNMENT = re.compile(rb"^(?:__version__|VERSION)\b.*=.*\d.*?(?=\r?$)", re.MULTILINE)
# These files say how the project is built.
_BUILD_FILES = _Names(
    """
    Makefile* GNUmakefile *.mk CMakeLists.txt *.cmake meson.build meson.options meson_options.txt
    configure configure.ac SConstruct SConscript *.bazel *.bzl Cargo.toml go.mod go.sum justfile
    Taskfile.y*ml MANIFEST.in .gitattributes
    """
)
_COMPILED_SOURCES = _Names(
    """
    *.c *.h *.cc *.cpp *.cxx *.hh *.hpp *.hxx *.inl *.m *.mm *.s *.asm *.cu *.cuh *.hip *.pyx *.pxd
    *.pxi *.rs *.go *.zig *.nim *.swift *.java *.kt *.scala *.f *.for *.f77 *.f9[05] *.f0[38] *.pyf
    *.i *.y *.l *.proto *.thrift *.fbs *.capnp *.[ch].in *.[ch].src *.pyx.* *.pxi.* *.py.in
    """
)
# In a configuration file, these sections and keys have no bearing on what is installed.
_HARMLESS_KEYS = re.compile(
    r"(tool[.:])?(pytest|quarantine|pytest-quarantine|ruff|black|isort|flake8|pylint|mypy|pyright"
    r"|ty|coverage|codespell|typos|bandit|pycodestyle|pydocstyle|towncrier|importlinter)([.:-].*)?"
    r"|(project|metadata|tool\.poetry)\.(description|readme|authors?|maintainers?|keywords"
    r"|classifiers|urls?|project_urls|license.*|long_description.*|author_email)(\..*)?"
)
# Nothing is installed from these, and seldom is anything generated from them.
_NOTES = _Names(
    """
    README README.md README.rst README.txt CHANGE*.md CHANGE*.rst CHANGE*.txt CHANGELOG CHANGES
    NEWS NEWS.md NEWS.rst HISTORY.md HISTORY.rst LICEN[CS]E LICEN[CS]E.txt LICEN[CS]E.md AUTHORS
    CONTRIBUTING.md CONTRIBUTING.rst CODEOWNERS *_template.md ISSUE_TEMPLATE/ dependabot.y*ml
    .gitignore .editorconfig .pre-commit-config.yaml quarantine.toml pytest.ini pytest.toml
    """
)
_PROSE = _Names("*.md *.rst *.adoc")
_MANUALS = _Names("doc/ docs/ changelog*/ news*/")
_TEST_MODULES = _Names("test_*.py *_test.py")
_TEST_FOLDERS = _Names("test/ tests/ testing/")
_GENERATOR_NAMES = re.compile(r"(^|_)(gen|generate|generator|codegen|build|make|compile)(_|$)")
_SCRIPT_CODE = re.compile(rb"^(if __name__|print\(|with open\()|\.write(_text)?\(", re.MULTILINE)
_COMPILER_CODE = re.compile(rb"\b(set_source|cythonize|pycc|import cython)\b")

# Tools write these as they run, and do without them.
_CACHES = _Names(
    """
    __pycache__ __pycache__/ .*_cache .*_cache/ .coverage .coverage.* .DS_Store
    .tox .tox/ .nox .nox/
    """
)
# These are made by an installer, from files that count as dependency files, or by the tests.
_INSTALLED = _Names("*.egg-info *.egg-info/ *.dist-info/ .eggs/ node_modules/ .hypothesis/")
_COMPILED = _Names("*.so *.so.* *.pyd *.dylib *.dll *.mo")
_VERSION_FILES = _Names("_version.py version.py __version__.py _version_*.py VERSION version.txt")
_LOCAL_SETTINGS = _Names(".env .env.* local_settings.py")
_GENERATED_SOURCES = _Names("*.c *.h *.cc *.cpp *.hpp *.rs *.pyx *.pxi")


def is_cache(path: str) -> bool:
    return path in _CACHES


def is_compiled(path: str) -> bool:
    return path in _COMPILED


def is_installers_output(path: str) -> bool:
    return path in _INSTALLED


def content_of(file: Path) -> bytes | None:
    """Return the content of a regular file, or None if there is none that can be read."""
    try:
        return file.read_bytes() if file.is_file() else None
    except OSError:
        return None


@dataclass
class Change:
    """How the working tree differs from a commit. Paths are relative, with forward slashes."""

    working_tree: Path
    # This folder has the commit's version of each changed file.
    checkout: Path
    # These files were edited, added or deleted. They include the untracked ones.
    paths: set[str] = field(default_factory=set)
    untracked: set[str] = field(default_factory=set)
    unchanged: set[str] = field(default_factory=set)
    # These files and folders of the working tree are ignored by git.
    ignored: set[str] = field(default_factory=set)
    # The change's tests began to run at this time.
    tests_started_at: float = math.inf

    def include(self, folder: str, inner: Change) -> None:
        """Add the change within the submodule in `folder`."""
        self.paths |= {f"{folder}/{path}" for path in inner.paths}
        self.untracked |= {f"{folder}/{path}" for path in inner.untracked}
        self.unchanged |= {f"{folder}/{path}" for path in inner.unchanged}
        self.ignored |= {f"{folder}/{path}" for path in inner.ignored}

    def is_ignored(self, path: str) -> bool:
        """Say whether a path is among the ignored ones, or lies in an ignored folder."""
        return any(str(each) in self.ignored for each in (path, *PurePosixPath(path).parents))

    def is_fresh(self, path: str) -> bool:
        """Say whether a file of the working tree was written while the change's tests ran."""
        try:
            return (self.working_tree / path).stat().st_mtime >= self.tests_started_at
        except OSError:
            return False

    def old(self, path: str) -> bytes | None:
        return content_of(self.checkout / path)

    def new(self, path: str) -> bytes | None:
        return content_of(self.working_tree / path)

    def dependency_file(self) -> str | None:
        """Return a changed file that may have changed what is installed, if there is one."""
        return next(filter(self._may_change_dependencies, self._inputs), None)

    def build_file(self) -> str | None:
        """Return a changed file that only takes effect through a build, if there is one."""
        for path in self._inputs:
            if path in _BUILD_FILES or path in _COMPILED_SOURCES:
                return path
            # A generator may write anywhere, also outside the repository where we cannot see it.
            if self._is_script(path) and _GENERATOR_NAMES.search(_stem(path)):
                return path
        return None

    def source_of(self, built: str) -> str | None:
        """Return a changed file from which a file that is not in git may have been made."""
        if built in _INSTALLED:
            return None
        if self.is_fresh(built):
            return next(iter(self._inputs or sorted(self.paths)), None)
        if built in _VERSION_FILES or built in _LOCAL_SETTINGS:
            named = (path for path in self._inputs if re.search("version|release", path.lower()))
            return next((path for path in named if not _is_module(path)), self._generator)
        # `rates.py` may come from `rates.md`, and `fast.abi3.so` from `fast.py`.
        for path in sorted(self.paths):
            if _stem(path) == _stem(built) != "" and not is_cache(path):
                return path
        if built in _COMPILED and "mypyc" not in built and not self._has_generated_sources:
            return self.build_file() or self.input_of_generators
        # A test module may have been made from the examples in the README.
        return min(self.paths, default=None) if built in _TEST_MODULES else self._any_source

    @functools.cached_property
    def _any_source(self) -> str | None:
        """A changed file that any program may have read. Only notes that no code names are not."""
        others = sorted(path for path in self.paths if path not in _NOTES)
        if others:
            return (self._inputs or others)[0]
        for code in self.unchanged:
            if code.endswith((".py", ".sh")) or code in _BUILD_FILES or code in _DEPENDENCY_FILES:
                text = self.new(code) or b""
                for note in map(PurePosixPath, sorted(self.paths)):
                    names = (note.stem, f"*{note.suffix or note.name}")
                    if any(name.encode("utf-8", "replace") in text for name in names):
                        return str(note)
        return None

    @functools.cached_property
    def input_of_generators(self) -> str | None:
        """A changed file that looks like a generator, or like data that a generator could read."""
        data = (
            path
            for path in self._inputs
            if not path.endswith((".py", ".pyi"))
            and not (path in _PROSE or path in _TEST_FOLDERS or path in _MANUALS)
            and (path not in self.untracked or path in _COMPILED_SOURCES)
        )
        return self._generator or next(data, None)

    @functools.cached_property
    def _inputs(self) -> list[str]:
        """The changed files from which something may be installed or generated."""
        return sorted(
            path
            for path in self.paths
            if not (path in _NOTES or path in _TEST_MODULES or is_cache(path))
            and not (path in _PROSE and (path in _MANUALS or path.startswith(".git")))
            and not self._has_only_harmless_edits(path)
        )

    @functools.cached_property
    def _generator(self) -> str | None:
        return next(filter(self._may_be_generator, self._inputs), None)

    def _may_be_generator(self, path: str) -> bool:
        if not path.endswith((".py", ".sh")) or path in _TEST_FOLDERS or path in _MANUALS:
            return False
        code = b"\n".join(self._both_versions(path))
        if _GENERATOR_NAMES.search(_stem(path)) or _COMPILER_CODE.search(code):
            return True
        return self._is_script(path) and (
            path.endswith(".sh") or bool(_SCRIPT_CODE.search(code)) or self._is_named(path)
        )

    def _is_script(self, path: str) -> bool:
        """Say whether a file is code that belongs to no package, test suite or manual."""
        if not path.endswith((".py", ".sh")) or path in _TEST_FOLDERS or path in _MANUALS:
            return False
        file = self.working_tree / path
        return file.name != "conftest.py" and not file.with_name("__init__.py").exists()

    @functools.cached_property
    def _has_generated_sources(self) -> bool:
        """Whether the compiler may have read generated code, other than what Cython wrote."""
        cython = {_stem(path) for path in self.unchanged if path.endswith(".pyx")}
        return any(
            path in _GENERATED_SOURCES and _stem(path) not in cython for path in self.ignored
        )

    def _may_change_dependencies(self, path: str) -> bool:
        if path in _DEPENDENCY_FILES or _REQUIREMENT_LISTS.search(path):
            return True
        if path.endswith(".py"):
            # An installer copies the version into the package's metadata.
            old, new = map(_VERSION_ASSIGNMENT.findall, self._both_versions(path))
            return bool(old) and old != new
        if path in self.untracked or path in _BUILD_FILES or path in _COMPILED_SOURCES:
            return False
        may_be_list = path.endswith((".txt", ".in")) and path not in _TEST_FOLDERS
        if may_be_list and any(map(_PINNED_PACKAGE.search, self._both_versions(path))):
            return True
        # A workflow may run `install.sh`, or pyproject.toml may take its version from `VERSION`.
        return path not in _PROSE and self._is_named(path)

    def _both_versions(self, path: str) -> tuple[bytes, bytes]:
        return self.old(path) or b"", self.new(path) or b""

    def _is_named(self, path: str) -> bool:
        """Say whether a file's name occurs in a file that sets the environment up."""
        return path.rpartition("/")[2].encode("utf-8", "replace") in self._words_of_recipes

    @functools.cached_property
    def _words_of_recipes(self) -> set[bytes]:
        words: set[bytes] = set()
        for path in self.unchanged | self.paths:
            if path in _DEPENDENCY_FILES and "lock" not in path and path not in _NOTES:
                words.update(re.findall(rb"[\w.+-]+", self.new(path) or b""))
        return words

    def _has_only_harmless_edits(self, path: str) -> bool:
        """Say whether a configuration file changed only in settings such as those of a linter."""
        if PurePosixPath(path).name not in ("pyproject.toml", "setup.cfg", "tox.ini"):
            return False
        try:
            return _settings(path, self.old(path)) == _settings(path, self.new(path))
        except (ValueError, configparser.Error):
            return False


def _is_module(path: str) -> bool:
    """Say whether a path is a Python module, other than one that just holds a version."""
    return path.endswith(".py") and path not in _VERSION_FILES


def _stem(path: str) -> str:
    """Return "fast" for `src/_fast.abi3.so`, and the package's name for its `__init__.py`."""
    name = re.sub(r"/__init__\.[^/]*$", "", path).rpartition("/")[2]
    return name.partition(".")[0].strip("_").lower()


def _settings(path: str, content: bytes | None) -> dict[str, Any]:
    """Return the settings in a TOML or INI file that may bear on what is installed."""
    text = (content or b"").decode("utf-8-sig")
    if path.endswith(".toml"):
        tables = tomllib.loads(text)
    else:
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(text)
        tables = {name: dict(section) for name, section in parser.items()}
    return {key: value for key, value in _flatten(tables, "") if not _HARMLESS_KEYS.fullmatch(key)}


def _flatten(table: dict[str, Any], prefix: str) -> Iterable[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
            # An empty table such as `[tool.setuptools_scm]` switches a tool on.
            if prefix and not value:
                yield prefix + key, value
        else:
            yield prefix + key, value
