"""Find the lines of a Markdown text that are not in a fenced code block or an HTML comment.

`formats.issue_body` looks for `Field: value` lines in them, and `trackers.pull_requests` looks for
closing keywords such as `Fixes #12`. To miss either one could turn a red run green.

markdown-it-py decides where code, comments and tags begin and end. We use only those positions
and cut up the source ourselves, because rendering would change values such as `__main__`.
Markdown is written by `core.markdown`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

# A text needs the parser only if it may hold a fence, a tag, a comment, an entity, a link, or a
# row of dashes, which underlines a heading or the head of a table.
_NEEDS_PARSER = re.compile(r"```|~~~|<|&#?\w+;|\]\(|^[ \t>|:]*[-=][-=|: \t]*$", re.MULTILINE)
# This matches the indentation, quote marks and list markers that start a line.
_PREFIX = re.compile(r"(?:[\s>]|[-*+]\s|\d{1,9}[.)]\s)*")
_FENCE_MARKER = re.compile(r"`{3,}[^`]*|~{3,}.*")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_TAG_NAME = re.compile(r"</?(\w+)")
_LINE_BREAKING_TAGS = re.compile(r"br|hr|p|div|pre|details|summary|blockquote|h\d|[oud]l|li|d[dt]")
_TABLE_TAGS = re.compile(r"table|thead|tbody|t[rdh]")
_STYLE_TAGS = re.compile(r"a|b|i|u|em|strong|code|tt|kbd|samp|span|sub|sup|ins|mark|img")
_EMPHASIS_OR_ESCAPE = re.compile(r"\*+|(?<![\w/])_+|(?<!_)_+(?![\w/#])|\\(?=[#:])")
# This character stands for a code span, so that the words around the span do not join up.
_CODE_SPAN = "\N{OBJECT REPLACEMENT CHARACTER}"


class MarkdownLine(NamedTuple):
    """One line of the source, or one cell of a table."""

    # This is the line's index in `split_lines(text)`.
    number: int
    # These are the indentation, quote marks and list markers before the text, such as "> - ".
    prefix: str
    # This is the rest of the line as it was typed, without HTML comments.
    typed: str
    # This is `typed` with tags, links and entities resolved. A tag such as <br> becomes "\n".
    shown: str
    # This is `shown` without its code spans.
    shown_outside_code: str
    # The markup is broken, so we cannot tell whether the author meant this line to count.
    is_doubtful: bool = False
    # The line has no text, and marks the place of a fenced code block.
    is_fence: bool = False
    # The line is a whole heading, and the next line is its underline.
    is_underlined: bool = False
    is_table_cell: bool = False


def split_lines(text: str) -> list[str]:
    """Split at the line ends that Markdown knows, which are fewer than `str.splitlines` knows."""
    return re.split(r"\r\n?|\n", text)


def split_prefix(line: str) -> tuple[str, str]:
    """Split a line such as `> - text` into its quote marks and list markers, and its text."""
    found = _PREFIX.match(line)
    end = found.end() if found else 0
    return line[:end], line[end:]


def read_lines(text: str) -> list[MarkdownLine]:
    """Return the lines outside fenced code and HTML comments, and the doubtful lines inside.

    A fence or comment that is never closed swallows the text after it, which its author hardly
    intended. Such lines are returned with `is_doubtful` set, and the caller chooses the safe
    reading. Indented code counts as text, because people indent lines without meaning code.
    """
    lines = split_lines(text)
    if _NEEDS_PARSER.search("\n".join(lines)):
        return _Document(lines).read()
    return [_plain_line(number, line) for number, line in enumerate(lines)]


def outside_code(text: str) -> Iterator[str]:
    """Yield the lines that a reader may take for prose, without code spans and emphasis marks.

    Doubtful lines are included.
    """
    for line in _Document(split_lines(text)).read():
        prose = line.shown_outside_code.replace("\N{NO-BREAK SPACE}", " ")
        yield from _EMPHASIS_OR_ESCAPE.sub("", prose).split("\n")


def _plain_line(number: int, line: str) -> MarkdownLine:
    prefix, text = split_prefix(line)
    return MarkdownLine(number, prefix, text, text, text)


class _Document:
    """Turns the blocks that markdown-it-py finds in one text into `MarkdownLine`s."""

    def __init__(self, lines: list[str]) -> None:
        self._source = lines
        self._plain = [_plain_line(number, line) for number, line in enumerate(lines)]
        # markdown-it-py keeps link definitions here, and our inline rules add their findings.
        self._env: dict[str, Any] = {}
        # This holds the result for each source line. A line that no block claims stays plain.
        self._result = [[line] for line in self._plain]
        self._doubtful: set[int] = set()
        self._fences: list[range] = []
        self._has_stray_fence = False
        # The last comment that was left open is taken to end before this line.
        self._open_comment_end = 0
        self._last_comment_end = max(
            (n for n, line in enumerate(lines) if "-->" in line), default=0
        )

    def read(self) -> list[MarkdownLine]:
        tokens = _markdown_parser().parse("\n".join(self._source) + "\n", self._env)
        for token in tokens:
            if token.map:
                self._read_block(token, range(token.map[0], min(token.map[1], len(self._source))))
        for numbers in self._fences:
            self._read_fence(numbers)
        return [
            line._replace(is_doubtful=True) if line.number in self._doubtful else line
            for lines in self._result
            for line in lines
        ]

    def _read_block(self, token: Token, numbers: range) -> None:
        if token.type == "fence":
            self._fences.append(numbers)
            # A closed fence has two lines besides its content.
            if len(numbers) < token.content.count("\n") + 2:
                self._has_stray_fence = True
        elif token.type == "tr_open":
            self._read_table_row(numbers[0])
        elif token.type == "code_block":
            # In an indented code block, `<!--` is plain text and hides no line below it.
            for number in numbers:
                self._read_text(range(number, number + 1))
            self._doubt_stray_fences(numbers)
        elif token.type in ("paragraph_open", "heading_open", "html_block"):
            self._read_text(numbers, is_html=token.type == "html_block")
            self._doubt_stray_fences(numbers)
            if token.type == "heading_open" and len(numbers) == 2:
                (heading,) = self._result[numbers[0]]
                self._result[numbers[0]] = [heading._replace(is_underlined=True)]

    def _read_fence(self, numbers: range) -> None:
        """Replace a fenced block with one marker line, unless the text's fences are broken.

        One stray marker makes the others pair up wrongly, so that prose is rendered as code. We
        cannot tell which marker is the stray one, so the content of every fence is then doubtful.
        """
        self._result[numbers[0]] = [MarkdownLine(numbers[0], "", "", "", "", is_fence=True)]
        for number in numbers[1:]:
            self._result[number] = []
        if self._has_stray_fence and len(numbers) > 1:
            self._doubtful.update(numbers[1:])
            for number in numbers[1:]:
                self._read_text(range(number, number + 1))

    def _doubt_stray_fences(self, numbers: range) -> None:
        """Doubt the lines between fence markers that have no effect, as right below <details>."""
        is_inside = False
        for number in numbers:
            if _FENCE_MARKER.fullmatch(self._result[number][0].typed):
                is_inside = not is_inside
            elif is_inside:
                self._doubtful.add(number)
        if is_inside:
            self._has_stray_fence = True

    def _read_table_row(self, number: int) -> None:
        row = self._plain[number]
        cells = _CELL_BORDER.split(row.typed)
        if ":" in cells[0]:
            # A line such as `Error: a|b` right below a table must keep its whole value.
            cells = [row.typed]
        self._result[number] = []
        label = ""
        for cell in filter(None, map(str.strip, cells)):
            if not label and cell.rstrip("*_`").endswith(":"):
                label = f"{cell} "
            else:
                self._add_cell(number, label + cell)
                label = ""
        if label:
            self._add_cell(number, label)

    def _add_cell(self, number: int, cell: str) -> None:
        typed, shown, outside = _resolve(cell, _find_markup(cell, _markdown_parser(), self._env))
        self._result[number].append(
            MarkdownLine(number, "", typed[0], shown[0], outside[0], is_table_cell=True)
        )

    def _read_text(self, numbers: range, is_html: bool = False) -> None:
        """Resolve the comments, tags, links and code spans in the lines of one block."""
        text = "\n".join(self._plain[number].typed for number in numbers)
        markup = _find_markup(text, _html_parser() if is_html else _markdown_parser(), self._env)
        # Outside an HTML block, a comment that spans paragraphs is shown as text. But if a `-->`
        # follows, its author most likely meant to hide it.
        if is_html or numbers[-1] < self._last_comment_end:
            markup = self._doubt_open_comment(text, markup, numbers[0])
        for number, typed, shown, outside in zip(numbers, *_resolve(text, markup), strict=True):
            prefix = self._plain[number].prefix if typed else ""
            self._result[number] = [MarkdownLine(number, prefix, typed, shown, outside)]

    def _doubt_open_comment(self, text: str, markup: list[_Markup], first: int) -> list[_Markup]:
        """Doubt the lines after a comment that a block leaves open, up to any `-->`.

        The result is `markup` with the `<!--` added.
        """
        position = 0
        for found in [*markup, _Markup(len(text), len(text), "")]:
            start = text.find("<!--", position, found.start)
            if start >= 0:
                break
            position = found.end
        else:
            return markup
        opening_line = first + text.count("\n", 0, start)
        self._doubtful.add(opening_line + 1)
        if not text[text.rfind("\n", 0, start) + 1 : start].strip():
            self._doubtful.add(opening_line)
        for number in range(max(opening_line + 1, self._open_comment_end), len(self._source)):
            self._doubtful.add(number)
            self._open_comment_end = number + 1
            if "-->" in self._source[number]:
                break
        return sorted([*markup, _Markup(start, start + len("<!--"), "\n")])


class _Markup(NamedTuple):
    """A stretch of a block's text that is not shown as it was typed."""

    start: int
    end: int
    shown: str
    is_comment: bool = False
    is_code: bool = False


def _find_markup(text: str, parser: MarkdownIt, env: dict[str, Any]) -> list[_Markup]:
    found: list[_Markup] = []
    if re.search(r"[`<&]|\][(\[]", text):
        parser.inline.parse(text, parser, {**env, "markup": found}, [])
    return sorted(found)


def _resolve(text: str, markup: list[_Markup]) -> tuple[list[str], list[str], list[str]]:
    """Return `typed`, `shown` and `shown_outside_code` for each line of a block's text."""
    typed, shown, outside_code = [""], [""], [""]

    def add_text(plain: str) -> None:
        first, *others = plain.split("\n")
        for lines in (typed, shown, outside_code):
            lines[-1] += first
            lines += others

    position = 0
    for found in markup:
        add_text(text[position : found.start])
        position = found.end
        source = text[found.start : found.end]
        if found.is_comment:
            add_text("\n" * source.count("\n"))
        elif "\n" in source:
            # Two stray backticks or brackets must not hide the lines between them.
            add_text(source)
        else:
            typed[-1] += source
            shown[-1] += found.shown
            outside_code[-1] += _CODE_SPAN if found.is_code else found.shown
    add_text(text[position:])
    return typed, shown, outside_code


@functools.cache
def _markdown_parser() -> MarkdownIt:
    """Return a parser whose `parse` finds blocks, and whose `inline.parse` records `_Markup`."""
    parser = _recording_parser("backticks", "link", "autolink", "html_inline", "entity")
    blocks = ["blockquote", "code", "fence", "heading", "hr", "html_block", "lheading", "list"]
    return parser.enable([*blocks, "reference", "table", "escape"]).disable("inline")


@functools.cache
def _html_parser() -> MarkdownIt:
    """Return a parser for the inside of an HTML block, where backticks mean nothing."""
    return _recording_parser("html_inline", "entity")


def _recording_parser(*rule_names: str) -> MarkdownIt:
    # The import takes longer than reading most lists, so it waits until a text needs it.
    from markdown_it import MarkdownIt, rules_inline

    parser = MarkdownIt("zero", {"html": True}).enable(rule_names)
    for name in rule_names:
        rule = getattr(rules_inline, "backtick" if name == "backticks" else name)
        parser.inline.ruler.at(name, functools.partial(_run_and_record, name, rule))
    return parser


def _run_and_record(
    name: str, rule: Callable[[StateInline, bool], bool], state: StateInline, silent: bool
) -> bool:
    """Run one of markdown-it-py's inline rules and record what it matched.

    The library's inline tokens do not say where in the source they came from.
    """
    start = state.pos
    if not rule(state, silent):
        return False
    if not silent:
        state.env["markup"] += _describe_match(name, state, start)
    return True


def _describe_match(rule_name: str, state: StateInline, start: int) -> list[_Markup]:
    end = state.pos
    source = state.src[start:end]
    if rule_name == "backticks":
        # The rule also consumes backticks that open no span.
        return [_Markup(start, end, source, is_code=True)] if source.strip("`") else []
    if rule_name == "link":
        label_end = state.md.helpers.parseLinkLabel(state, start)
        return [_Markup(start, start + 1, ""), _Markup(label_end, end, "")]
    if rule_name == "autolink":
        return [_Markup(start, end, source[1:-1])]
    if rule_name == "entity":
        return [_Markup(start, end, state.tokens[-1].content)]
    if source.startswith("<!--"):
        return [_Markup(start, end, "", is_comment=True)]
    return [_Markup(start, end, _shown_for_tag(source))]


def _shown_for_tag(tag: str) -> str:
    """Return the text that stands for a tag. An unknown one, such as `<locals>`, is kept."""
    found = _TAG_NAME.match(tag)
    name = found[1].lower() if found else ""
    if name == "li" and not tag.startswith("</"):
        return "\n- "
    if _LINE_BREAKING_TAGS.fullmatch(name) or _TABLE_TAGS.fullmatch(name):
        return "\n"
    return "" if _STYLE_TAGS.fullmatch(name) else tag
