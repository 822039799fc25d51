"""Add keys to pytest's configuration file, and leave the rest of that file as it is."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from pytest_quarantine.core.errors import InputError

_BOM = "\ufeff"


def with_keys(
    path: Path, text: str, values: Mapping[str, str | list[str]]
) -> tuple[str, list[str]]:
    """Return the text of the file at `path` with these keys, and the names of those that are new.

    A key that the file has already keeps its value. `text` is empty for a file that is to be made.
    """
    start = _BOM if text.startswith(_BOM) else ""
    edit = _edit_toml if path.suffix == ".toml" else _edit_ini
    has_only_crlf = "\r\n" in text and text.count("\r\n") == text.count("\n")
    has_only_cr = "\r" in text and "\n" not in text
    line_break = "\r\n" if has_only_crlf else "\r" if has_only_cr else "\n"
    new_text, added = edit(path, text.removeprefix(start).replace(line_break, "\n"), values)
    return (start + new_text.replace("\n", line_break) if added else text), added


def _edit_ini(path: Path, text: str, values: Mapping[str, Any]) -> tuple[str, list[str]]:
    name = "tool:pytest" if path.suffix == ".cfg" else "pytest"
    if text and not text.endswith("\n"):
        text += "\n"
    # A section ends at the next line that starts with a bracket.
    section = re.search(rf"(?m)^\[{name}\].*\n((?:(?!\[).*\n)*)", text)
    if section is None:
        return _edit_ini(path, f"{text}[{name}]\n", values)
    added = [key for key in values if not re.search(rf"(?m)^{key}\s*[=:]", section[1])]
    lines = "".join(f"{key} = {''.join(values[key])}\n" for key in added)
    return text[: section.start(1)] + lines + text[section.start(1) :], added


def _edit_toml(path: Path, text: str, values: Mapping[str, Any]) -> tuple[str, list[str]]:
    try:
        document = tomlkit.parse(text)
    except ValueError as error:
        raise InputError(f"{path.name}: {error}") from None
    names = ["pytest"]
    if path.name == "pyproject.toml":
        # pytest 9 also reads keys that are directly in [tool.pytest], and refuses a mix of the two.
        is_native = set(document.get("tool", {}).get("pytest", {})) - {"ini_options"}
        names = ["tool", "pytest"] if is_native else ["tool", "pytest", "ini_options"]
    table: Any = document
    for name in names:
        table = table.get(name) if table is not None else None
    if table is None:
        # A new table at the end is valid wherever the other tables of `tool` are.
        gap = "\n" if text.endswith("\n") else "\n\n" if text else ""
        return f"{text}{gap}[{'.'.join(names)}]\n{tomlkit.dumps(dict(values))}", list(values)
    added = [key for key in values if key not in table]
    for key in added:
        table[key] = values[key]
    return tomlkit.dumps(document), added
