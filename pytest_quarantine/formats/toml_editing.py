"""Write a quarantine.toml, and edit one without disturbing its comments or layout.

The `add` and `remove` commands and the bot open a file with `editing` and change its rules through
`TomlFile`. The file is locked during the edit and replaced atomically afterwards.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import tomlkit

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import native, reading
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.system.files import replace_file
from pytest_quarantine.system.locking import edit_lock

_RULE_HEADER = re.compile(r"""[ \t]*\[\[\s*["']?rules?["']?\s*\]\]""", re.IGNORECASE)
_POLICY_HEADER = re.compile(r"""[ \t]*\[\s*["']?policy["']?\s*\]""", re.IGNORECASE)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def text_of(all_rules: list[Rule], policy: Policy | None = None) -> str:
    """Return the text of a new TOML list. Policy settings at their defaults are left out."""
    sections = [f"version = {native.VERSION}\n"]
    settings = (policy or Policy())._asdict()
    defaults = Policy._field_defaults
    changed = {name: value for name, value in settings.items() if value != defaults[name]}
    if changed:
        sections.append(tomlkit.dumps({"policy": changed}))
    return "\n".join([*sections, *map(_format_rule, all_rules)])


class _BlockState(enum.Enum):
    """What has happened to a block since the file was read."""

    KEPT = enum.auto()
    APPENDED = enum.auto()
    # The block's rule is gone, and its text is only what followed that rule.
    DELETED = enum.auto()


class _Block:
    """The text from one `[[rule]]` line up to the next."""

    def __init__(self, text: str, state: _BlockState = _BlockState.KEPT) -> None:
        self.text = text
        self.state = state


class TomlFile:
    """The text of a TOML list, with methods to append, change and delete its rules.

    The text is kept in pieces. The head is everything before the first `[[rule]]` line, and each
    rule has a block that runs up to the next such line. An edit touches only the block of its own
    rule, so its cost does not grow with the file.
    """

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.rules, self.policy = self._read(text)
        lines = text.splitlines(keepends=True)
        starts = [number for number, line in enumerate(lines) if _RULE_HEADER.match(line)]
        if len(starts) != len(self.rules):
            raise SourceError("to be edited, each rule must start with a [[rule]] line of its own")
        cuts = [0, *starts, len(lines)]
        self._head, *pieces = ("".join(lines[start:end]) for start, end in itertools.pairwise(cuts))
        self._blocks = [_Block(piece) for piece in pieces]
        # `_rule_blocks[n]` is the block of `rules[n]`. Deleted blocks are only in `_blocks`.
        self._rule_blocks = list(self._blocks)

    def _read(self, text: str) -> tuple[list[Rule], Policy | None]:
        """Parse the text, and raise InputError for its first bad rule."""
        parsed = ParsedList(self.name, None)
        native.read(reading.parse_toml(text), parsed)
        if parsed.problems:
            raise InputError(parsed.problems[0])
        return parsed.rules, parsed.policy

    @property
    def text(self) -> str:
        """The whole text, with one blank line where a rule was deleted and before a new rule."""
        pieces = [self._head]
        ending = self._head[-2:]
        for block in self._blocks:
            piece = block.text
            if block.state is _BlockState.DELETED and ending == "\n\n":
                piece = piece.lstrip("\n")
            elif block.state is _BlockState.APPENDED and ending != "\n\n":
                piece = ("\n" if ending.endswith("\n") else "\n\n") + piece
            pieces.append(piece)
            ending = (ending + piece)[-2:]
        return "".join(pieces)

    def append(self, rule: Rule) -> None:
        """Add a rule at the end of the file. Raise InputError if TOML cannot hold its values."""
        _check_writable(rule)
        block = _Block(_format_rule(rule), _BlockState.APPENDED)
        self._blocks.append(block)
        self._rule_blocks.append(block)
        self.rules.append(rule)

    def change(self, index: int, rule: Rule) -> None:
        """Replace the rule at `index`. Only the fields that differ are rewritten."""
        _check_writable(rule)
        block = self._rule_blocks[index]
        rule_text, trailing = _split_block(block.text)
        document = tomlkit.parse(rule_text)
        # The document holds one array of tables, and this rule is the only table in that array.
        table = next(iter(document.values()))[0]
        written_keys = {key.strip().lower(): key for key in table}
        before, after = rules.to_fields(self.rules[index]), rules.to_fields(rule)
        for name in rules.FIELDS:
            if name not in after:
                table.pop(written_keys.get(name, name), None)
            elif after[name] != before.get(name):
                value = rule.expires if name == "expires" else after[name]
                table[written_keys.get(name, name)] = value
        block.text = document.as_string() + trailing
        self.rules[index] = rule

    def delete(self, index: int) -> None:
        """Remove the rule at `index`.

        Comments below the rule's last field stay, because they most likely describe the next rule.
        """
        block = self._rule_blocks.pop(index)
        _, block.text = _split_block(block.text)
        block.state = _BlockState.DELETED
        del self.rules[index]

    def verify(self) -> None:
        """Raise SourceError unless the edited text parses to exactly the intended rules."""
        if self._read(self.text) != (self.rules, self.policy):
            raise SourceError("its layout is too unusual to edit safely; please edit it by hand")


@contextlib.contextmanager
def editing(path: Path, name: str) -> Iterator[TomlFile]:
    """Lock a TOML list, yield it for editing, and save it afterwards if its text has changed.

    A missing file starts as an empty list. The saved file keeps its encoding and its line ends.
    Every failure is raised as an InputError whose message starts with `name`.
    """
    try:
        with edit_lock(path, name):
            data = _content_of(path)
            text = reading.decode(data)
            file = TomlFile(name, text if text.strip() else text_of([]))
            original_text = file.text
            yield file
            if file.text != original_text:
                file.verify()
                encoding = json.detect_encoding(data)
                newline = "\r\n" if "\r\n" in data.decode(encoding) else "\n"
                # A text editor, for example, does not take our lock.
                if _content_of(path) != data:
                    raise SourceError("another program changed it during the edit; try again")
                replace_file(path, file.text.replace("\n", newline).encode(encoding))
    except OSError as error:
        raise InputError(f"{name}: it cannot be edited: {error.strerror}") from None
    except SourceError as error:
        raise InputError(f"{name}: {error}") from None


def _content_of(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _check_writable(rule: Rule) -> None:
    """Raise InputError for a lone surrogate, which Python makes of a byte that is not UTF-8."""
    for name, value in rules.to_fields(rule).items():
        if isinstance(value, str) and _SURROGATE.search(value):
            raise InputError(f'its "{name}" is not valid Unicode, so TOML cannot hold it')


def _format_rule(rule: Rule) -> str:
    fields = rules.to_fields(rule)
    if rule.expires:
        # TOML has a type for dates, so the date is written without quotes.
        fields["expires"] = rule.expires
    return "[[rule]]\n" + tomlkit.dumps(fields)


def _split_block(block: str) -> tuple[str, str]:
    """Split a rule's own lines from the comments, blank lines and `[policy]` that follow them."""
    lines = block.splitlines(keepends=True)
    policy_starts = (number for number, line in enumerate(lines) if _POLICY_HEADER.match(line))
    end = next(policy_starts, len(lines))
    while not lines[end - 1].strip() or lines[end - 1].lstrip().startswith("#"):
        end -= 1
    return "".join(lines[:end]).rstrip("\n") + "\n", "".join(lines[end:])
