"""What is installed where this process runs."""

from __future__ import annotations

import importlib.metadata
import platform

from pytest_quarantine.core import versions


def version_of(package: str) -> str | None:
    """Return the version of a package, without importing it. `python` counts as one."""
    if package.lower() == "python":
        return platform.python_version().rstrip("+")
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def packages() -> dict[str, str]:
    """Return the version of every installed package, by its normalised name."""
    found: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # Parsing all of each package's metadata would take a second in a large environment.
        try:
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        except (OSError, ValueError):
            continue
        if (name := _header("Name", text)) and (version := _header("Version", text)):
            found.setdefault(versions.normal_name(name), version)
    return {"python": platform.python_version(), **dict(sorted(found.items()))}


def _header(name: str, metadata: str) -> str:
    return f"\n{metadata}".partition(f"\n{name}:")[2].partition("\n")[0].strip()
