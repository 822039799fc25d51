"""Recognise the text that people paste into a list along with a test's id.

Files and tests can have almost any name, so `- "tests/test_a.py::test_b",` is a valid selector. It
just never matches. The plain-text reader takes the test out of a line that pytest has printed or
would accept as an argument. For any other decoration, `formats.base` gives a warning. We do not
guess there, because an entry of a YAML or Markdown list may have a condition on another line.
"""

from __future__ import annotations

import re

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_OPTION = re.compile(r"""--(deselect|ignore)(?:=|\s+)(["']?)([\w.].*?)\2(?: ?\\)?""")
# This starts a line of the short summary, and a line of `-v` under xdist.
_FAILURE_PREFIX = re.compile(r"(?:\[gw\d+\] (?:\[[ \d%/]+\] )?)?(?:FAILED|ERROR) +")
_PYTHON_TEST = re.compile(r"[\w./\\-]*\.py(?:::\w+)*|(?:::\w+)+")
_MESSAGE = re.compile(r"(?:@[\w.-]+)?(?: - .*)?")
_VERBOSE_OUTCOME = re.compile(r"(?: <- \S+)? (?:FAILED|ERROR)(?: +\[[ \d%/]+\])?")
_BRACKET = re.compile(r"[\[\]]")

_USUAL_FOLDER_OR_FILE = re.compile(r"[\w*.](?:[\w*.-]*[\w*])?|\.\.|")
# A generated method can have a name such as `test_dtype_<i4` or `test_shape_(2x3)`.
_USUAL_NAME = re.compile(r"[^\s,;#|]*(?:[\w*]|(?<!\()\))")
_UNITTEST_CLASS = re.compile(r"\(\s*__main__|\s\([^()]*\)?$")
# One of these follows the id in pytest's output, or separates it from the next id.
_REMARK = (
    r"\s(?:PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN|MUTED|FLAKY)\b"
    r"|\s<- |\s- (?:assert |Failed: |[\w.]{0,99}(?:Error|Exception|\.\.\.))"
)
_REMARK_IN_NAME = re.compile(_REMARK)
_REMARK_AFTER_PARAMS = re.compile(rf"{_REMARK}|\s- |[\s,]+[\w./-]+\.py::")
_SEPARATOR_AT_END = re.compile(r"[,;|\\]$")
_ID_INSIDE = re.compile(r"(?<![\w./-])[\w.][\w./-]*\.py(?:::\w+)*(?:\[[^\[\]]*\])?")
_MAX_QUOTED_LENGTH = 200
# A longer line is not searched for an id.
_MAX_LINE_LENGTH = 10_000


def selector_in_pytest_line(line: str) -> str | None:
    """Return the selector in a line of pytest's output or arguments, or None for any other line.

    Of the output, only lines about a failure or an error count. Otherwise a pasted log would turn
    off the tests that passed.
    """
    if len(line) > _MAX_LINE_LENGTH:
        return None
    line = _COLOUR_CODE.sub("", line).strip()
    if option := _OPTION.fullmatch(line):
        return _selector_in_option(option[1], option[3])
    prefix = _FAILURE_PREFIX.match(line)
    start = prefix.end() if prefix else 0
    test = _PYTHON_TEST.match(line, start)
    if test is None:
        return None
    end = _end_of_brackets(line, test.end())
    # In `test_a[q] - z] - message`, we cannot tell which bracket ends the id.
    if line.count("]", end) > line.count("[", end):
        return None
    rest = _MESSAGE if prefix else _VERBOSE_OUTCOME
    return line[start:end] if end == len(line) or rest.fullmatch(line, end) else None


def odd_path(selector_path: str) -> str | None:
    """Return a selector's path up to its last unusual part, or None if no part is unusual.

    The result for `my tests/test_a.py::test_b` is `my tests`. Only the file system can tell whether
    that is a folder, or a word and then a path, as in `pytest tests/test_a.py::test_b`.
    """
    path, separator, _ = selector_path.partition("::")
    if separator and re.fullmatch(r"[\w-]+", path):
        # This is either a file without an extension, or prose such as `std::sort is slow`.
        return path
    parts = path.split("/")
    while parts and _USUAL_FOLDER_OR_FILE.fullmatch(parts[-1]):
        parts.pop()
    return "/".join(parts) or None


def has_extra_ending(selector: str) -> bool:
    """Say whether a selector seems to go on after the test's name or its parameters have ended."""
    path, separator, rest = selector.partition("::")
    if not separator and _UNITTEST_CLASS.search(selector[-_MAX_QUOTED_LENGTH:]):
        # This is unittest's form, in which PyTorch's generated methods can have any name.
        return False
    if not separator and "/" in path.replace("\\", "/"):
        # This is a file or a folder, which `odd_path` checks.
        return False
    test = rest if separator else selector
    joined_names = test.partition("[")[0]
    if _REMARK_AFTER_PARAMS.match(test, _end_of_brackets(test, len(joined_names))):
        return True
    is_bold = selector.startswith("**") and selector.endswith("**")
    if is_bold or _SEPARATOR_AT_END.search(test) or not joined_names.isprintable():
        return True
    if separator and "." in path and not path.endswith(".py"):
        # A plugin has named this test, and it may have used any text.
        return _REMARK_IN_NAME.search(test) is not None
    names = [name.strip() for name in joined_names.split("::")]
    if separator and re.match(r"Test\w*\.test", names[0]):
        return True
    is_function = not separator or names[0].lower().startswith("test")
    is_usual = all(map(_USUAL_NAME.fullmatch, names))
    return not is_usual if is_function else _REMARK_IN_NAME.search(joined_names) is not None


def advice(selector: str) -> str:
    """Return the warning for a selector that seems to have other text around the test's id."""
    shown = selector[:_MAX_QUOTED_LENGTH] + ("..." if len(selector) > _MAX_QUOTED_LENGTH else "")
    # An invisible character may be the very problem, so it is shown as an escape.
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown)
    found = _ID_INSIDE.search(selector, 0, _MAX_QUOTED_LENGTH)
    example = f', as in "{found[0]}"' if found and found[0] != selector else ""
    return f'"{shown}" probably matches no test; write only the test\'s id or path{example}'


def _selector_in_option(option: str, value: str) -> str | None:
    """Return the selector for the value of `--deselect` or `--ignore`."""
    # pytest reads no wildcards here, and a space outside brackets starts another argument.
    test = value.partition("[")[0]
    if "*" in test or " " in test or " --" in value or (option == "ignore" and "::" in test):
        return None
    # Without a slash, a folder would be read as the name of a test.
    return value if "::" in value or "/" in value or value.endswith(".py") else f"{value}/"


def _end_of_brackets(text: str, start: int) -> int:
    """Return the position after the `]` that closes a `[` at `start`, or else `start` itself."""
    if text.startswith("[", start):
        depth = 0
        for bracket in _BRACKET.finditer(text, start):
            depth += 1 if bracket[0] == "[" else -1
            if depth == 0:
                return bracket.end()
    return start
