"""Edit a quarantine.toml: under a lock, in one step, and with all else in it left as it was."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock
import tomlkit

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import native, reading
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.system.files import replace_file

_HEADER = re.compile(r"""[ \t]*\[\[\s*["']?rules?["']?\s*\]\]""", re.IGNORECASE)
_POLICY = re.compile(r"""[ \t]*\[\s*["']?policy["']?\s*\]""", re.IGNORECASE)
_LOCK_SECONDS = 60


def table_of(rule: Rule) -> str:
    fields = rules.to_fields(rule)
    if rule.expires:
        fields["expires"] = rule.expires
    return "[[rule]]\n" + tomlkit.dumps(fields)


def text_of(listed: list[Rule], policy: Policy | None = None) -> str:
    usual = Policy._field_defaults
    changed = {k: v for k, v in (policy or Policy())._asdict().items() if v != usual[k]}
    head = [tomlkit.dumps({"policy": changed})] if changed else []
    return "\n".join([f"version = {native.VERSION}\n", *head, *map(table_of, listed)])


class TomlFile:
    """The text is kept as blocks: what comes before the first rule, then one for each rule."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.rules, self.policy = self._read(text)
        lines = text.splitlines(keepends=True)
        starts = [number for number, line in enumerate(lines) if _HEADER.match(line)]
        if len(starts) != len(self.rules):
            raise SourceError("to be edited, each rule must start with a [[rule]] line of its own")
        cuts = [0, *starts, len(lines)]
        self._head, *self._blocks = ("".join(lines[a:b]) for a, b in itertools.pairwise(cuts))

    def _read(self, text: str) -> tuple[list[Rule], Policy | None]:
        listing = ParsedList(self.name, None)
        native.read(reading.parse_toml(text), listing)
        if listing.problems:
            raise InputError(listing.problems[0])
        return listing.rules, listing.policy

    @property
    def text(self) -> str:
        return self._head + "".join(self._blocks)

    def append(self, rule: Rule) -> None:
        last = self.text
        gap = "" if last.endswith("\n\n") else "\n" if last.endswith("\n") else "\n\n"
        self._extend(len(self._blocks), gap)
        self._blocks.append(table_of(rule))
        self.rules.append(rule)

    def change(self, index: int, rule: Rule) -> None:
        own, trailing = _split(self._blocks[index])
        document = tomlkit.parse(own)
        table = next(iter(document.values()))[0]
        keys = {key.strip().lower(): key for key in table}
        before, after = rules.to_fields(self.rules[index]), rules.to_fields(rule)
        for name in rules.FIELDS:
            if name not in after:
                table.pop(keys.get(name, name), None)
            elif after[name] != before.get(name):
                table[keys.get(name, name)] = rule.expires if name == "expires" else after[name]
        self._blocks[index] = document.as_string() + trailing
        self.rules[index] = rule

    def delete(self, index: int) -> None:
        # Comments after its last field are most likely about the next rule.
        trailing = _split(self._blocks.pop(index))[1]
        before = self._blocks[index - 1] if index else self._head
        self._extend(index, trailing.lstrip("\n") if before.endswith("\n\n") else trailing)
        del self.rules[index]

    def _extend(self, index: int, text: str) -> None:
        """Add text to whatever comes before this rule."""
        if index:
            self._blocks[index - 1] += text
        else:
            self._head += text

    def verify(self) -> None:
        if self._read(self.text) != (self.rules, self.policy):
            raise SourceError("its layout is too unusual to edit safely; please edit it by hand")


def _split(block: str) -> tuple[str, str]:
    """Split a rule's lines from the comments, blank lines and `[policy]` that follow them."""
    lines = block.splitlines(keepends=True)
    end = next((n for n, line in enumerate(lines) if _POLICY.match(line)), len(lines))
    while lines[end - 1].strip()[:1] in ("", "#"):
        end -= 1
    return "".join(lines[:end]).rstrip("\n") + "\n", "".join(lines[end:])


@contextlib.contextmanager
def editing(path: Path, name: str) -> Iterator[TomlFile]:
    # The lock is kept out of the repository, where it would show as an untracked file.
    digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:24]
    lock = Path(tempfile.gettempdir(), f"pytest-quarantine-{digest}.lock")
    try:
        with filelock.FileLock(lock, _LOCK_SECONDS):
            data = path.read_bytes() if path.exists() else b""
            before = reading.decode(data)
            file = TomlFile(name, before if before.strip() else text_of([]))
            unchanged = file.text
            yield file
            if file.text != unchanged:
                file.verify()
                encoding = json.detect_encoding(data)
                newline = "\r\n" if "\r\n" in data.decode(encoding) else "\n"
                replace_file(path, file.text.replace("\n", newline).encode(encoding))
    except filelock.Timeout:
        raise InputError(f"{name}: another process has been editing it for a minute") from None
    except OSError as error:
        raise InputError(f"{name}: it cannot be edited: {error.strerror}") from None
    except SourceError as error:
        raise InputError(f"{name}: {error}") from None
