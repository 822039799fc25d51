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
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array, Item

from pytest_quarantine.core import rule_lists, rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import native, reading
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.formats.editing import RuleEditor, StoredGroup
from pytest_quarantine.policy.settings import Policy
from pytest_quarantine.system.files import replace_file
from pytest_quarantine.system.locking import edit_lock

_RULE_HEADER = re.compile(r"""[ \t]*\[\[\s*["']?rules?["']?\s*\]\]""", re.IGNORECASE)
_POLICY_HEADER = re.compile(r"""[ \t]*\[\s*["']?policy["']?\s*\]""", re.IGNORECASE)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# This matches a line that has one test, either in a list or after `test =`, and then a comment.
_COMMENTED_TEST = re.compile(
    r"""^[ \t]*(?:["']?test["']?[ \t]*=[ \t]*)?"""
    r"""(?P<test>'''.*?'''|'[^'\n]*'|"(?:[^"\\\n]|\\.)*"),?(?P<comment>[ \t]*#.*)""",
    re.IGNORECASE | re.MULTILINE,
)


def text_of(all_rules: list[Rule], policy: Policy | None = None) -> str:
    """Return the text of a new TOML list. Policy settings at their defaults are left out."""
    sections = [f"version = {native.VERSION}\n"]
    settings = (policy or Policy())._asdict()
    defaults = Policy._field_defaults
    changed = {name: value for name, value in settings.items() if value != defaults[name]}
    if changed:
        sections.append(tomlkit.dumps({"policy": changed}))
    tables = (_format_table(group, {}) for group in rule_lists.as_written(all_rules))
    return "\n".join([*sections, *tables])


class _BlockState(enum.Enum):
    """What has happened to a block since the file was read."""

    KEPT = enum.auto()
    APPENDED = enum.auto()
    # The block's rule is gone, and its text is only what followed that rule.
    DELETED = enum.auto()


class _Block(StoredGroup):
    """The text from one `[[rule]]` line up to the next, and the rules of that table."""

    def __init__(self, text: str, group: Sequence[Rule], state: _BlockState) -> None:
        self.text = text
        self.rules = list(group)
        self.state = state

    def check(self, group: Sequence[Rule]) -> None:
        check_writable(group)

    def rewrite(self, group: Sequence[Rule]) -> None:
        self.check(group)
        table_text, trailing = _split_block(self.text)
        self.text = _edit_table(table_text, self.rules, group) + trailing
        self.rules = list(group)

    def remove(self) -> None:
        # Comments below the last field stay, because they most likely describe the next rule.
        _, self.text = _split_block(self.text)
        self.rules = []
        self.state = _BlockState.DELETED


class TomlFile(RuleEditor):
    """The text of a TOML list, which is edited through the methods of `RuleEditor`.

    The text is kept in pieces. The head is everything before the first `[[rule]]` line, and each
    table has a block that runs up to the next such line. An edit parses only the block of its own
    table, because tomlkit would be slow with a whole long file.
    """

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        all_rules, self.policy = self._read(text)
        groups = rule_lists.as_written(all_rules)
        lines = text.splitlines(keepends=True)
        starts = [number for number, line in enumerate(lines) if _RULE_HEADER.match(line)]
        if len(starts) != len(groups):
            raise SourceError("to be edited, each rule must start with a [[rule]] line of its own")
        cuts = [0, *starts, len(lines)]
        self._head, *pieces = ("".join(lines[start:end]) for start, end in itertools.pairwise(cuts))
        self._blocks = [
            _Block(piece, group, _BlockState.KEPT)
            for piece, group in zip(pieces, groups, strict=True)
        ]
        super().__init__(name, self._blocks)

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

    def _check_new(self, group: Sequence[Rule]) -> None:
        check_writable(group)

    def _create(self, group: Sequence[Rule], moved_from: StoredGroup | None) -> list[StoredGroup]:
        comments = _comments_of_tests(moved_from.text) if isinstance(moved_from, _Block) else {}
        block = _Block(_format_table(group, comments), group, _BlockState.APPENDED)
        self._blocks.append(block)
        return [block]

    def verify(self) -> None:
        """Raise SourceError unless the edited text parses to exactly the intended rules."""
        written, policy = self._read(self.text)
        if (Counter(written), policy) != (Counter(self.rules), self.policy):
            raise SourceError("its layout is too unusual to edit safely; please edit it by hand")


@contextlib.contextmanager
def editing(path: Path, name: str, *, dry_run: bool = False) -> Iterator[TomlFile]:
    """Lock a TOML list, yield it for editing, and save it afterwards if its text has changed.

    A missing file starts as an empty list. The saved file keeps its encoding and its line ends.
    Every failure is raised as an InputError whose message starts with `name`. With `dry_run`, the
    edits are made and checked, but not saved.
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
                if dry_run:
                    return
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


def check_writable(group: Sequence[Rule]) -> None:
    """Raise InputError for a lone surrogate, which Python makes of a byte that is not UTF-8."""
    for rule in group:
        for name, value in rules.to_fields(rule).items():
            if isinstance(value, str) and _SURROGATE.search(value):
                raise InputError(f'its "{name}" is not valid Unicode, so TOML cannot hold it')


def _format_table(group: Sequence[Rule], comments: Mapping[str, str]) -> str:
    """Return a new table. `comments` has the comment that goes after each test, if it has one."""
    lines = [_format_field(name, value) for name, value in _shared_values(group[0]).items()]
    if len(group) > 1:
        # The tests go last, so that a reader need not scroll past them to see what the rule does.
        lines.append(_format_tests(group, comments))
    else:
        lines.insert(0, _format_field("test", group[0].test, comments.get(group[0].test, "")))
    return "".join(["[[rule]]\n", *lines])


def _format_field(name: str, value: object, comment: str = "") -> str:
    return f"{name} = {_as_item(value).as_string()}{comment}\n"


def _format_tests(group: Sequence[Rule], comments: Mapping[str, str]) -> str:
    lines = (
        f"    {_as_item(rule.test).as_string()},{comments.get(rule.test, '')}\n" for rule in group
    )
    return f"tests = [\n{''.join(lines)}]\n"


def _shared_values(rule: Rule) -> dict[str, Any]:
    """Return the fields that are set, apart from `test`."""
    fields = rules.to_fields(rule)
    del fields["test"]
    if rule.expires:
        # TOML has a type for dates, so the date is written without quotes.
        fields["expires"] = rule.expires
    return fields


def _as_item(value: Any) -> Item:
    """Return a value for TOML. Text with quotes or backslashes needs no escapes in a literal."""
    if isinstance(value, str) and ('"' in value or "\\" in value) and value.isprintable():
        if "'" not in value:
            return tomlkit.string(value, literal=True)
        if "'''" not in value:
            return tomlkit.string(value, literal=True, multiline=True)
    item: Item = tomlkit.item(value)
    return item


def _comments_of_tests(block: str) -> dict[str, str]:
    """Return the comment at the end of each test's line, so that it can move with the test."""
    comments = {}
    for line in _COMMENTED_TEST.finditer(block):
        # The line may be part of a long string, and then need not be valid by itself.
        with contextlib.suppress(ValueError):
            comments[str(tomlkit.value(line["test"])).strip()] = line["comment"]
    return comments


def _edit_table(text: str, old: Sequence[Rule], new: Sequence[Rule]) -> str:
    """Return the text of a table with only those fields and tests rewritten that differ."""
    document = tomlkit.parse(text)
    # The document holds one array of tables, and this is the only table in that array.
    table = next(iter(document.values()))[0]
    written_keys = {key.strip().lower(): key for key in table}
    before, after = _shared_values(old[0]), _shared_values(new[0])
    added = ""
    for name in rules.FIELDS[1:]:
        if name not in after:
            table.pop(written_keys.get(name, name), None)
        elif name not in written_keys:
            added += _format_field(name, after[name])
        elif after[name] != before.get(name):
            table[written_keys[name]] = _as_item(after[name])
    if "tests" in written_keys:
        array = table[written_keys["tests"]]
        _edit_tests(array, [rule.test for rule in new])
        # New fields go above the tests.
        text = document.as_string()
        position = text.rindex("\n", 0, text.index(array.as_string())) + 1
        return text[:position] + added + text[position:]
    if len(new) > 1:
        del table[written_keys["test"]]
        added += _format_tests(new, _comments_of_tests(text))
    elif new[0].test != old[0].test:
        table[written_keys["test"]] = _as_item(new[0].test)
    return document.as_string() + added


def _edit_tests(array: Array, tests: Sequence[str]) -> None:
    """Make an array hold these tests. Those that it has already keep their place and comment."""
    missing = Counter(tests)
    unwanted = []
    for position, written in enumerate(array):
        if missing[written.strip()]:
            missing[written.strip()] -= 1
        else:
            unwanted.append(position)
    for position in reversed(unwanted):
        del array[position]
    # tomlkit may omit a comma if it appends below a comment, so we then go above the last test.
    ends_with_comment = bool(re.search(r"\n[ \t]*#.*\s*\]\Z", array.as_string()))
    for test in missing.elements():
        array.insert(max(len(array) - ends_with_comment, 0), _as_item(test))


def _split_block(block: str) -> tuple[str, str]:
    """Split a rule's own lines from the comments, blank lines and `[policy]` that follow them."""
    lines = block.splitlines(keepends=True)
    policy_starts = (number for number, line in enumerate(lines) if _POLICY_HEADER.match(line))
    end = next(policy_starts, len(lines))
    while not lines[end - 1].strip() or lines[end - 1].lstrip().startswith("#"):
        end -= 1
    return "".join(lines[:end]).rstrip("\n") + "\n", "".join(lines[end:])
