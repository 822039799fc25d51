"""Facts about the machine that this process runs on."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import sys

from pytest_quarantine.core import platforms, versions
from pytest_quarantine.history import provenance


def built_in_tags() -> set[str]:
    names = [platform.system(), platform.machine(), sys.implementation.name]
    tags = {platforms.tag(re.sub(r"[^\w.-]", "-", name)) for name in names if name}
    tags.add(f"py{sys.version_info.major}.{sys.version_info.minor}")
    if platforms.is_true(os.environ.get("CI")) or provenance.in_ci(os.environ):
        tags.add("ci")
    return tags


def installed(package: str) -> str | None:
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
        name, version = (re.search(rf"^{key}: *(\S+)", text, re.M) for key in ("Name", "Version"))
        if name and version:
            found.setdefault(versions.normal_name(name[1]), version[1])
    return {"python": platform.python_version(), **dict(sorted(found.items()))}
