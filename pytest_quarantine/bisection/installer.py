"""Ask uv or pip which versions a package has, and install one version into a folder of its own.

The installer is never pointed at an environment, so it cannot change the user's. It runs in the
user's folder and with the user's variables, so that it finds the index that it is set up for.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from tempfile import mkdtemp
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pytest_quarantine.checkouts.programs import ProgramResult, Workspace
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import one_line, without_credentials

# These would refuse every version but the one that the project has pinned.
_PINNING_VARIABLES = (
    *("PIP_CONSTRAINT", "PIP_REQUIRE_HASHES"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_REQUIRE_HASHES"),
)
_UV_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
# This finds a setting that names an index, in the output of `pip config list`.
_PIP_INDEX_SETTING = rb"\.((extra-)?index-url|no-index|find-links)="


class CannotInstall(Exception):
    """A version cannot be installed. The message says which, and why."""


class PackageIndex(NamedTuple):
    """Where the user has told us to look, beyond what the installer is set up for."""

    url: str | None = None
    find_links: Sequence[str] = ()


class InstalledPackage(NamedTuple):
    """One version of a package, without its dependencies, and the folder that holds it."""

    folder: Path
    distribution: Distribution


class Installer:
    """uv if it is there, and otherwise pip."""

    def __init__(self, index: PackageIndex, workspace: Workspace) -> None:
        self._workspace = workspace
        self._environ = {k: v for k, v in os.environ.items() if k not in _PINNING_VARIABLES}
        self._environ |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
        self._environ |= {"NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        self._options = [f"--find-links={place}" for place in index.find_links]
        self._options += [f"--index-url={index.url}"] if index.url else []
        self._results: dict[str, InstalledPackage | CannotInstall] = {}
        uv, pip = which("uv"), _pip_command()
        if uv and not (pip and self._is_only_pip_set_up(pip)):
            self.name, self._program = "uv", [uv, "pip"]
            self._options.append(f"--python={sys.executable}")
        elif pip:
            self.name, self._program = "pip", pip
        else:
            raise InputError("trying other versions of a package needs uv or pip; install either")

    def _is_only_pip_set_up(self, pip: list[str]) -> bool:
        """Say whether uv would miss the user's index, since it does not read pip's settings.

        It would then ask PyPI, where a stranger's package may have the name of a private one.
        """
        has_url = any(option.startswith("--index-url") for option in self._options)
        if has_url or any(map(self._environ.get, _UV_INDEX_VARIABLES)):
            return False
        return bool(re.search(_PIP_INDEX_SETTING, self._run([*pip, "config", "list"]).output))

    def _run(self, command: list[str], stdin: str = "") -> ProgramResult:
        return self._workspace.run(command, Path.cwd(), self._environ, stdin.encode())

    def versions(self, package: str, wanted: SpecifierSet) -> list[Version]:
        """Return the wanted versions that this Python can use, oldest first, with pre-releases."""
        found = self._ask_uv(package, wanted) if self.name == "uv" else self._ask_pip(package)
        return sorted({each for each in found if wanted.contains(each, prereleases=True)})

    def _ask_pip(self, package: str) -> Iterator[Version]:
        result = self._run([*self._program, "index", "versions", "--pre", *self._options, package])
        listed = re.search(rb"Available versions: (.*)", result.output)
        if not listed:
            raise InputError(f"pip cannot list the versions of {package}: {_reason(result)}")
        return (Version(each) for each in listed[1].decode().split(",") if is_version(each))

    def _ask_uv(self, package: str, wanted: SpecifierSet) -> Iterator[Version]:
        """uv has no command that lists versions, so we ask for the newest again and again."""
        options = ["--no-deps", "--prerelease=allow", "--resolution=highest", "--no-header"]
        command = [*self._program, "compile", "-", *options, *self._options]
        below, last = SpecifierSet(), b""
        while True:
            result = self._run(command, f"{package}{wanted & below}")
            pinned = re.search(rb"(?m)^[\w.-]+==([\w.!+-]+)", result.output)
            if not pinned and b"No solution found" in result.errors:
                return
            if not pinned or pinned[1] == last:
                reason = f"its settings pin it to {last.decode()}" if pinned else _reason(result)
                raise InputError(f"uv cannot list the versions of {package}: {reason}")
            last = pinned[1]
            yield (version := Version(last.decode()))
            # `<2.0` would also leave out 2.0rc1.
            below = SpecifierSet(f"<={version.public},!={version.public}")

    def install(self, package: str, wanted: SpecifierSet) -> InstalledPackage:
        """Install the newest wanted version, unless we have done so before."""
        requirement = f"{package}{wanted}"
        if requirement not in self._results:
            self._results[requirement] = self._install(requirement, wanted)
        result = self._results[requirement]
        if isinstance(result, CannotInstall):
            raise result
        return result

    def _install(self, requirement: str, wanted: SpecifierSet) -> InstalledPackage | CannotInstall:
        folder = Path(mkdtemp(prefix="package-", dir=self._workspace.path))
        options = ["--no-deps", f"--target={folder}", *self._options]
        options += ["--compile-bytecode"] if self.name == "uv" else ["--no-user"]
        result = self._run([*self._program, "install", *options, "--", requirement])
        installed = next(iter(distributions(path=[str(folder)])), None)
        if result.exit_code or installed is None:
            return CannotInstall(f"{requirement} cannot be installed: {_reason(result)}")
        if not wanted.contains(installed.version, prereleases=True):
            return CannotInstall(f"{self.name} installs {installed.version} for {requirement}")
        return InstalledPackage(folder, installed)


def _pip_command() -> list[str] | None:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    other = which("pip")
    return [other, f"--python={sys.executable}"] if other else None


def is_version(text: str) -> bool:
    """Say whether a version follows PEP 440. An old pip also lists those that do not."""
    try:
        Version(text)
    except ValueError:
        return False
    return True


def _reason(result: ProgramResult) -> str:
    """Return the installer's message from its first error on. Both spread it over many lines."""
    text = result.errors.decode("utf-8", "replace")
    error = re.search(r"(?ims)^\W*(error\b|failed\b|no solution).*", text)
    words = error[0].split() if error else result.last_words().split()
    return one_line(" ".join(map(without_credentials, words)), 300)
