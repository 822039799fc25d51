"""Read and write rules as `Field: value` lines.

An issue's body holds such lines, and so does each file in a directory of rules:

    Action: mute
    Platforms: linux, macos

The trackers and `formats.directory` read them with `add_issue` and `parse`. The bot and the
commands that edit rules write them with `with_fields`, on which `issue_writing` builds.

A rule without a field is wider than one with it: without `Platforms:`, it applies everywhere. So
the reader accepts many spellings, and refuses a text rather than overlook a field.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pytest_quarantine.core.errors import InputError, closest_match
from pytest_quarantine.core.markdown import code, handles_in
from pytest_quarantine.core.rules import FIELDS
from pytest_quarantine.formats import base, markdown
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.formats.markdown import MarkdownLine

TITLE = re.compile(r"\s*DISABLED\s+(.*)", re.DOTALL)

# This matches a field's name and colon with any decoration, as in `- [x] **Platforms:** linux`.
_FIELD = re.compile(
    r"(?:\[[ xX]\] )?[\s>#*_`+\u200b\ufeff-]*"
    r"((?i:fresh[ _\\-]{1,2}reruns?|reruns?[ _\\-]{1,2}delays?)|[A-Za-z()]{3,14})"
    r"[\s*_`\\]*[:=\uff1a]"
    r"(?:[*_]{1,2}(?=\s|$))?"
)
_SPELLINGS = {"platform": "platforms", "platform(s)": "platforms"}
# A name of two words may be written as `Fresh reruns`, `fresh-reruns` or `fresh\_reruns`.
_WORD_SEPARATOR = re.compile(r"[ _\\-]+")
_PLATFORMS_WITHOUT_COLON = re.compile(
    r"[\s>#*_`-]{0,12}platforms?\b[\s*_`-]{0,20}([\w.+-]+(\s*,.*)?)?", re.I
)
_PLATFORMS_LABEL = re.compile(r"[*_`]*platform(s|\(s\))?[*_`]*", re.I)
# "Versions" is left out, because bug report templates ask for the whole environment under it.
_FIELD_HEADING = re.compile(
    r"(#*)\s*(platform(?:s|\(s\))?|action|error|params|expires|reruns|owner"
    r"|fresh[ _]reruns|rerun[ _]delay):?(?:\s+#+)?",
    re.I,
)
_PLATFORM_LIST = re.compile(r"[`\w.+-]+(?:,\s*[`\w.+-]+)*")
# GitHub's issue forms write "_No response_" under a heading that was left blank.
_NO_ANSWER = ("#", "_No response_")
# unittest starts a traceback with `ERROR: test_x (module.Class)`, and people paste that line.
_UNITTEST_HEADING = re.compile(r"ERROR: \S+ \([\w.<>]+\)")
_PLACEHOLDER = re.compile(r"<[^<>]*>")
# Each of these fields can only make a rule apply less often.
_CONDITIONS = ("platforms", "error", "expires", "params", "versions")
# If one of these fields is blank and text follows on the next line, the entry is refused.
_SAME_LINE_FIELDS = ("action", "error", "expires", "params", "versions")
# The values of these fields are plain words, so any markup around them is only decoration.
_WORD_FIELDS = ("platforms", "action", "expires", "reruns", "fresh_reruns", "rerun_delay")
# We write these fields as code spans, where they mention nobody and keep their asterisks.
_CODE_FIELDS = ("test", "params", "versions", "error")

# This is the most that GitLab allows in an issue. GitHub allows 65,536 characters.
_MAX_BODY_LENGTH = 1_048_576
# The Markdown parser is slow for each of these. Any body from GitHub is within this limit.
_MAX_LINES_AND_MARKS = 65_536
_MAX_FILE_NAME_LENGTH = 100
# Windows forbids some of these names, and `formats.directory` ignores the others.
_RESERVED_FILE_NAME = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d|readme|thumbs|desktop|__pycache__)(\.|$)", re.I
)


class IssueBody(NamedTuple):
    """The tests, fields and prose of an issue's body."""

    # These are the values of the `Test:` lines.
    tests: list[str]
    # These are the other fields, by their names in lower case.
    fields: dict[str, Any]
    # This is the remaining text, joined into one line.
    prose: str


def add_issue(parsed: ParsedList, place: str, title: str, text: str, url: object) -> None:
    """Add an issue's rules to `parsed`, if the issue's title starts with DISABLED.

    Each `Test:` line gives one rule. If there is none, the title names the test. A body that
    cannot be understood is recorded as a problem at `place`, and gives no rule.
    """
    if not (disabled := TITLE.match(title)):
        return
    parsed.check_time()
    try:
        body = parse(text)
    except InputError as error:
        base.drop_entry(parsed, place, str(error))
        return
    tests = body.tests or [_without_backticks(disabled[1])]
    base.add_group(parsed, place, tests, {"managed": True, **body.fields, "issue": url})


def parse(text: str) -> IssueBody:
    """Read the field lines of a text. Raise InputError if one is misspelt or ambiguous."""
    if not text:
        return IssueBody([], {}, "")
    if len(text) > _MAX_BODY_LENGTH:
        raise InputError(f"its text has more than the limit of {_MAX_BODY_LENGTH:,} characters")
    if sum(map(text.count, "\n\r<&[`|")) - text.count("\r\n") > _MAX_LINES_AND_MARKS:
        raise InputError(
            f"its text has more than the limit of {_MAX_LINES_AND_MARKS:,} lines and Markdown marks"
        )
    lines = markdown.read_lines(text)
    certain = _FieldReader(is_strict=True)
    doubtful = _FieldReader(is_strict=False)
    for line in _headings_as_fields(lines):
        for part in _parts_of(line):
            if part.is_doubtful or _mentions_a_test_in_passing(part, line):
                doubtful.read(part)
            else:
                certain.read(part)
    _add_doubtful_fields(certain, doubtful)
    if certain.has_platforms_cell and "platforms" not in certain.fields:
        raise InputError('platforms in a table are not understood; write "Platforms: a, b"')
    prose = (
        (line.prefix + line.typed).strip()
        for line in lines
        if not line.is_doubtful and line.number in certain.prose_lines
    )
    return IssueBody(certain.tests, certain.fields, " ".join(filter(None, prose)))


def with_fields(text: str, changes: Mapping[str, Any]) -> str:
    """Return `text` with these fields set, or removed where the value is None.

    The value of `test` may be a list. The lines of the tests that stay are then left as they are.
    A new field goes below the last field line, or at the top if there is none, but it goes above a
    list of tests. All other lines stay as they are, including field lines that also hold a comment
    or a tag such as <br>.
    """
    source = markdown.split_lines(text)
    # Each source line is replaced by a list of lines, so that the indexes stay valid.
    replacements = [[line] for line in source]
    tests = changes.get("test")
    field_lines = list(_editable_field_lines(text))
    test_lines = [(line, value) for line, name, value in field_lines if name == "test"]
    unwritten = {
        name: [] if value is None else [field_line(name, value)]
        for name, value in changes.items()
        if not isinstance(value, list) or name != "test"
    }
    has_list = len(test_lines) > 1 or isinstance(tests, list)
    new_fields_at = test_lines[0][0].number if test_lines and has_list else 0
    for line, name, _ in field_lines:
        if name == "test" and has_list and "test" not in unwritten:
            continue
        new_fields_at = line.number + 1
        if name in changes:
            replacements[line.number] = [line.prefix + new for new in unwritten.pop(name, [])]
    new_fields = [new for lines in unwritten.values() for new in lines]
    if isinstance(tests, list):
        written = Counter(parse(text).tests)
        unwanted, missing = written - Counter(tests), Counter(tests) - written
        for line, test in reversed(test_lines):
            if unwanted[test]:
                unwanted[test] -= 1
                replacements[line.number] = []
        # GitLab shows the lines of a paragraph as one line, so several tests are written as a list.
        prefix = test_lines[-1][0].prefix if test_lines else "- " * (len(tests) > 1)
        end_of_list = replacements[test_lines[-1][0].number] if test_lines else new_fields
        end_of_list += [prefix + field_line("test", test) for test in missing.elements()]
    replacements.insert(new_fields_at, new_fields)
    newline = "\r\n" if "\r\n" in text else "\n"
    return newline.join(line for lines in replacements for line in lines).strip(newline) + newline


def field_line(name: str, value: Any) -> str:
    """Return the line for one field, such as `Platforms: linux, macos`."""
    if isinstance(value, bool):
        value = "yes" if value else "no"
    text = ", ".join(value) if isinstance(value, list | tuple) else str(value)
    if name in _CODE_FIELDS or (name == "owner" and _has_more_than_names(text)):
        return f"{_label(name)}: {code(text)}"
    # The value must stay on one line, and must not open a comment that hides later fields.
    text = " ".join(text.replace("<!--", "< !--").split())
    return f"{_label(name)}: {text}"


def _has_more_than_names(owner: str) -> bool:
    """Say whether an owner's text has a word that is not a handle, but could mention or link."""
    words = re.split(r"[\s,]+", owner)
    return any(re.search(r"(?<![A-Za-z0-9])@|[#!<\[]", w) and handles_in(w) != [w] for w in words)


def does_not_count(url: str) -> str:
    """Return the message for an issue that we opened, but that runs will ignore."""
    return (
        f"{url} was opened, but does not count: its author needs write access, or a place "
        "in trusted_authors, and the right to set its label"
    )


def file_name(test: str, taken: Collection[str]) -> str:
    """Return a name for a test's file in a directory of rules.

    The name is valid on Windows, and is not in `taken`, which holds names in lower case. A hash
    of the test's id is appended if the readable name had to be altered or is taken.
    """
    readable = test.partition("::")[2].replace("::", ".") or test
    stem = re.sub(r"[^A-Za-z0-9_.=,+-]+", "_", readable).strip(".")[:_MAX_FILE_NAME_LENGTH]
    if _RESERVED_FILE_NAME.match(stem):
        stem = f"test-{stem}"
    if stem == readable and stem.lower() not in taken:
        return stem
    digest = test
    while True:
        digest = hashlib.sha256(digest.encode(errors="replace")).hexdigest()
        name = f"{stem}-{digest[:8]}"
        if name.lower() not in taken:
            return name


class _FieldReader:
    """Collects fields line by line, and remembers when a value may follow on a later line.

    A strict reader refuses misspelt and repeated fields. The other kind reads doubtful lines,
    which may be a pasted log, so it ignores misspellings and keeps a field's first value.
    """

    def __init__(self, is_strict: bool) -> None:
        self._is_strict = is_strict
        self.tests: list[str] = []
        self.fields: dict[str, Any] = {}
        # These are the numbers of the lines that hold something other than a field.
        self.prose_lines: set[int] = set()
        self.has_platforms_cell = False
        # The previous line named this field, but gave no value.
        self._blank_field: str | None = None
        # This is the `Platforms:` line or heading whose values are expected next.
        self._platforms_label: MarkdownLine | None = None
        # A further platform may follow in a list item that has this prefix.
        self._platforms_item_prefix: str | None = None

    def read(self, line: MarkdownLine) -> None:
        text = line.typed.strip()
        if self._blank_field and (line.is_fence or (text and self._split(text)[0] is None)):
            # The value seems to be on this line. A blank value makes the rule be refused later.
            self.fields.setdefault(self._blank_field, "")
        self._blank_field = None
        if line.is_fence and self._platforms_label and self._is_strict:
            raise InputError(
                'platforms in a code block are not understood; write "Platforms: a, b"'
            )
        if not text or self._read_listed_platform(line):
            return
        if line.is_table_cell and _PLATFORMS_LABEL.fullmatch(text):
            self.has_platforms_cell = True
            return
        name, value = self._split(text)
        if name is None:
            self.prose_lines.add(line.number)
        elif value:
            self._set(name, value)
        elif name in _SAME_LINE_FIELDS:
            self._blank_field = name
        elif name == "platforms" and (text.startswith("#") or name not in self.fields):
            self._platforms_label = line

    def _split(self, text: str) -> tuple[str | None, str]:
        try:
            return _split_field(text)
        except InputError:
            if self._is_strict:
                raise
            return None, ""

    def _set(self, name: str, value: str) -> None:
        if self._is_strict and _PLACEHOLDER.fullmatch(value):
            raise InputError(f'"{_label(name)}:" still holds the placeholder of a template')
        if name == "test":
            self.tests.append(value)
        elif self.fields.setdefault(name, value) != value and self._is_strict:
            raise InputError(f'"{_label(name)}:" is given twice; keep one line')

    def _read_listed_platform(self, line: MarkdownLine) -> bool:
        """Take the line as a value of the `Platforms:` line above it, and say whether it is one."""
        label, item_prefix = self._platforms_label, self._platforms_item_prefix
        self._platforms_label = self._platforms_item_prefix = None
        if label is None and item_prefix is None:
            return False
        text = line.typed.strip()
        # All bullets count as the same marker, and so do all numbers.
        prefix = re.sub(r"\d+[.)]", "1", re.sub(r"[*+]", "-", "".join(line.prefix.split())))
        if label is None:
            is_value = prefix == item_prefix and ":" not in text
        elif label.typed.startswith("#"):
            is_value = not text.startswith(_NO_ANSWER)
        elif prefix.endswith("-"):
            is_value = ":" not in text
        else:
            is_value = bool(_PLATFORM_LIST.fullmatch(text))
        if is_value:
            earlier = self.fields.get("platforms", "")
            self.fields["platforms"] = f"{earlier},{_without_backticks(text)}"
            self._platforms_item_prefix = prefix if prefix.endswith(("-", "1")) else f"{prefix}-"
        return is_value


def _editable_field_lines(text: str) -> Iterator[tuple[MarkdownLine, str, str]]:
    """Yield each line that holds one field and nothing else, with that field's name and value."""
    source = markdown.split_lines(text)
    for line in markdown.read_lines(text):
        if line.is_doubtful or line.prefix + line.typed != source[line.number]:
            continue
        first = _parts_of(line)[0]
        name, value = _split_field(first.typed)
        shares_its_line = "\n" in line.shown and first.typed != line.typed
        if name and not shares_its_line and not _mentions_a_test_in_passing(first, line):
            yield line, name, value


def _mentions_a_test_in_passing(part: MarkdownLine, line: MarkdownLine) -> bool:
    """Say whether this is a `Test:` field in a numbered step, a table cell or an HTML tag.

    People write such text to describe a failure. It must not move the rule to another test.
    """
    found = _FIELD.match(part.typed)
    if not found or _field_name(found[1]) != "test":
        return False
    is_numbered = any(character.isdigit() for character in line.prefix)
    return is_numbered or line.is_table_cell or not _FIELD.match(line.typed)


def _add_doubtful_fields(certain: _FieldReader, doubtful: _FieldReader) -> None:
    """Take from doubtful lines the fields that narrow the rule and are not given elsewhere.

    `Action:` and `Test:` could make the rule wider or narrower, so neither reading is safe.
    """
    for name in _CONDITIONS:
        if doubtful.fields.get(name):
            certain.fields.setdefault(name, doubtful.fields[name])
    if doubtful.tests and not certain.tests:
        unclear = "Test"
    elif doubtful.fields.get("action") and "action" not in certain.fields:
        unclear = "Action"
    else:
        return
    raise InputError(
        f'it is unclear whether "{unclear}:" counts; put it on a line of its own, '
        "and close every code fence and comment"
    )


def _headings_as_fields(lines: Iterable[MarkdownLine]) -> Iterator[MarkdownLine]:
    """Join a heading such as `### Action` and the answer below it into one field line.

    GitHub's issue forms write fields in this way. A heading for platforms becomes the line
    `# Platforms:`, because its answer may be a list of several lines.
    """
    name = None
    is_heading_doubtful = False
    underline = -1
    for line in lines:
        if line.number == underline:
            continue
        text = line.typed.strip()
        heading = _FIELD_HEADING.fullmatch(text)
        if name and line.is_fence:
            yield line._replace(typed=f"{name}:", shown=f"{name}:", is_fence=False)
            name = None
        elif name and text:
            if not text.startswith(_NO_ANSWER) and not (heading and line.is_underlined):
                heading = None
                found = _FIELD.match(line.shown)
                if found and _field_name(found[1]) in set(_CONDITIONS) - {name.lower()}:
                    # The heading may have been left blank, so this line also counts by itself.
                    yield line
                line = line._replace(
                    typed=f"{name}: {text}",
                    shown=f"{name}: {line.shown}",
                    is_doubtful=line.is_doubtful or is_heading_doubtful,
                )
            name = None
        if not heading or not (heading[1] or line.is_underlined):
            yield line
            continue
        if line.is_underlined:
            underline = line.number + 1
        if heading[2].lower().startswith("platform"):
            yield line._replace(typed="# Platforms:", shown="# Platforms:")
        else:
            name, is_heading_doubtful = heading[2], line.is_doubtful


def _parts_of(line: MarkdownLine) -> list[MarkdownLine]:
    """Return the lines that a reader sees in one source line, each with its text in `typed`.

    For example, `<b>Action:</b> mute<br>Platforms: linux` holds two fields. A line that starts
    with a free-text field such as `Error:` is kept whole, because its value must stay as typed.
    What follows a <br> in that value is also returned, as doubtful.
    """
    if line.shown == line.typed:
        return [line]
    parts = []
    for shown in filter(str.strip, line.shown.split("\n")):
        prefix, text = markdown.split_prefix(shown)
        parts.append(line._replace(prefix=line.prefix + prefix, typed=text))
    found = _FIELD.match(line.typed)
    if found and (name := _field_name(found[1])) in FIELDS:
        is_placeholder = _PLACEHOLDER.fullmatch(line.typed[found.end() :].strip())
        if name not in _WORD_FIELDS or is_placeholder:
            return [line, *(part._replace(is_doubtful=True) for part in parts[1:])]
    return parts or [line._replace(typed="")]


def _split_field(text: str) -> tuple[str | None, str]:
    """Return a field line's name and value, or `(None, "")` for any other line.

    Raise InputError if the line looks like a field that was mistyped.
    """
    text = text.strip()
    found = _FIELD.match(text)
    if not found:
        if _PLATFORMS_WITHOUT_COLON.fullmatch(text):
            raise InputError(f'"{text}" is not understood; write "Platforms: a, b"')
        return None, ""
    name = _field_name(found[1])
    if name not in FIELDS:
        if guess := _field_meant_by(name):
            raise InputError(f'unknown field "{found[1]}"; did you mean "{_label(guess)}"?')
        return None, ""
    if _UNITTEST_HEADING.fullmatch(text):
        return None, ""
    label, value = text[: found.end()], text[found.end() :]
    for mark in ("**", "*", "__", "_", "`") if name in _WORD_FIELDS else ("**",):
        if label.startswith(mark) and mark not in label[len(mark) :]:
            # The mark encloses the whole line, as in `**Platforms: linux**`.
            value = value.removesuffix(mark)
    if name in _WORD_FIELDS and value.strip("#\\ "):
        # Markdown does not show a heading's closing hashes, or the backslash of a line break.
        value = value.rstrip("#\\")
    return name, _without_backticks(value)


def _field_name(written: str) -> str:
    name = _WORD_SEPARATOR.sub("_", written.lower())
    return _SPELLINGS.get(name, name)


def _label(name: str) -> str:
    return name.capitalize().replace("_", " ")


@functools.lru_cache(maxsize=256)
def _field_meant_by(word: str) -> str | None:
    """Return the field of which `word` is probably a misspelling, if there is one."""
    return "expires" if word.startswith("expir") else closest_match(word, FIELDS, cutoff=0.8)


def _without_backticks(value: str) -> str:
    """Return a value without the code span around it, or around each item of a list."""
    value = value.strip()
    if value.startswith("`") and value.endswith("`"):
        is_list = re.fullmatch(r"`[^`]*`(,\s*`[^`]*`)+", value)
        return value.replace("`", "") if is_list else value.strip("`").strip()
    return value
