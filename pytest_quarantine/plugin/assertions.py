"""Find the statement and the values of a failed assertion.

pytest's own explanation of an assertion cannot identify a failure, because `-v`, the variable `CI`
and the terminal's width change it, and because it leaves out the middle of a long value. So we look
at the values ourselves. For a comparison, pytest hands us the two sides when it fails. For any
other `assert` statement, we read the values from the frame in which it failed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from linecache import getlines
from re import findall, finditer, fullmatch, match, search, sub
from sys import _getframe, stdlib_module_names
from types import FrameType, ModuleType, TracebackType
from typing import Any

from pytest_quarantine.core import signatures
from pytest_quarantine.core.noise import Places
from pytest_quarantine.core.stable_repr import stable_repr
from pytest_quarantine.core.text import encodable

# pytest gives each module whose assertions it has rewritten this global name.
_REWRITTEN = "@pytest_ar"
# A rewritten assertion keeps the value of each part of its expression in a variable named so.
_PART = "@py_assert"
_EXPLANATION = "@py_format"
# We keep a frame's last comparison among its variables, so that it lives as long as the traceback
# does. pytest does not show a variable whose name starts with "@".
_COMPARISON = "@quarantine"

_MAX_STATEMENT_LINES = 200
_MAX_OBJECT_LENGTH = 240
# A text in JSON looks much like an object, but has double quotes.
_REPR_OF_OBJECT = r"""[\w.]*[\[({<](?![\[{]*").*[\])}>]|b'.*'|b".*\""""
_STRING = r"""(?:"{3}(?:\\.|.)*?"{3}|'{3}(?:\\.|.)*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""


def note_comparison(operator: str, left: object, right: object) -> None:
    """Keep the two sides of a comparison. Call this from `pytest_assertrepr_compare`.

    The sides are turned into text at once, because a `finally` block may yet change them.
    """
    frame: FrameType | None = _getframe()
    while frame is not None and not _is_asserting(frame):
        frame = frame.f_back
    if frame is not None:
        frame.f_locals[_COMPARISON] = None
        sides = (stable_repr(left), operator, stable_repr(right))
        frame.f_locals[_COMPARISON] = (frame.f_lineno, frame.f_lasti, sides)


def signature_of(
    error: BaseException, message: str, entries: Sequence[TracebackType], places: Places
) -> str:
    """Return the signature of an `AssertionError`, given its message and its traceback."""
    innermost = entries[-1]
    statement, module = statement_at(innermost), innermost.tb_frame.f_globals
    if match(r"assert\b", statement) and module.get("__name__") != "_pytest._code.code":
        signature = _signature_of_statement(statement, message, innermost, places)
    elif module.get("__name__") == "_pytest.raises" and not message.startswith("Regex pattern"):
        # The message of `pytest.raises` is then a diff, which depends on the verbosity.
        signature = signatures.of_message("AssertionError", f"got {error.__context__!r}", places)
    elif signatures.is_cut_by_unittest(message) and (sides := _sides_in_unittest(entries)):
        left, right = signatures.describe_pair(stable_repr(sides[0]), stable_repr(sides[1]), places)
        signature = f"AssertionError: {left} != {right}"
    else:
        # A helper such as `assertEqual` has written the message, and has put the values in it.
        message = message.partition("pytest introspection follows:")[0]
        signature = signatures.of_message("AssertionError", message, places)
    return signature + where(entries)


def where(entries: Sequence[TracebackType]) -> str:
    """Return the part of a signature that names the last statement of the project's own code."""
    visible = [entry for entry in entries if not is_hidden(entry)]
    own = [entry for entry in visible if not _is_library(entry.tb_frame)] or visible
    if not own:
        return ""
    # We count the earlier calls of each helper, and then the earlier copies of the statement.
    following = dict(pairwise(entries))
    calls = [(entry, f"{following[entry].tb_frame.f_code.co_name}(") for entry in own[:-1]]
    places = [
        _place(entry, call) for entry, call in calls if _REWRITTEN in entry.tb_frame.f_globals
    ]
    return signatures.at(statement_at(own[-1]), [*places, _place(own[-1], "")])


def is_hidden(entry: TracebackType) -> bool:
    """Say whether an entry is inside a helper that pytest leaves out of its tracebacks."""
    frame = entry.tb_frame
    return bool("__unittest" in frame.f_globals or frame.f_locals.get("__tracebackhide__"))


def statement_at(entry: TracebackType) -> str:
    """Return the source of the statement at a traceback's entry, on one line, without comments."""
    return _statement_in(getlines(entry.tb_frame.f_code.co_filename), (entry.tb_lineno or 1) - 1)


def _statement_in(lines: list[str], start: int) -> str:
    return _whole_statement("".join(lines[start : start + _MAX_STATEMENT_LINES]))


def _place(entry: TracebackType, call: str) -> int:
    """Count the lines of a function, up to this entry's, that make `call` or else start alike."""
    code, number = entry.tb_frame.f_code, entry.tb_lineno or 1
    lines = getlines(code.co_filename)
    earlier = range(code.co_firstlineno - 1, min(number - 1, len(lines)))
    if call:
        return 1 + sum(call in lines[index] for index in earlier)
    statement = statement_at(entry)
    start = statement.partition(" ")[0]
    alike = (index for index in earlier if lines[index].lstrip().startswith(start))
    return 1 + sum(_statement_in(lines, index) == statement for index in alike)


def _sides_in_unittest(entries: Sequence[TracebackType]) -> tuple[object, object] | None:
    """Return the first two arguments of the `assertEqual`, or the like, in a traceback."""
    for frame in (entry.tb_frame for entry in entries):
        if "__unittest" in frame.f_globals and fullmatch(r"assert\w*Equal", frame.f_code.co_name):
            left, right = (frame.f_locals.get(name) for name in frame.f_code.co_varnames[1:3])
            return left, right
    return None


def _signature_of_statement(
    statement: str, message: str, entry: TracebackType, places: Places
) -> str:
    frame = entry.tb_frame
    line, instruction, sides = frame.f_locals.get(_COMPARISON) or (0, 0, None)
    # The comparison may be of another statement, whose failure was caught. For a statement of
    # several lines, Python 3.10 gives the comparison the last line, and the traceback the first.
    is_of_statement = line >= (entry.tb_lineno or 0) and instruction < entry.tb_lasti
    if sides and is_of_statement and _is_comparison(statement):
        signature = signatures.of_comparison(sides[0], sides[1], sides[2], places)
    else:
        values = signatures.describe(", ".join(_values_in(frame, statement)), places)
        signature = f"AssertionError: with {values or 'no values'}"
    if _REWRITTEN in frame.f_globals:
        message = _own_message(message, statement, frame)
    message = message.strip()
    return f"{signature}, {signatures.describe(message, places)}" if message else signature


def _is_library(frame: FrameType) -> bool:
    """Say whether a frame runs code whose source may change with an upgrade."""
    name = f"{frame.f_globals.get('__name__')}".partition(".")[0]
    is_installed = name in stdlib_module_names or "-packages" in frame.f_code.co_filename
    return is_installed and _REWRITTEN not in frame.f_globals


def _is_asserting(frame: FrameType) -> bool:
    """Say whether this frame is in an `assert` statement that pytest is explaining."""
    return _REWRITTEN in frame.f_globals and "_call_reprcompare" in frame.f_code.co_names


@lru_cache(16)
def _whole_statement(source: str) -> str:
    """Return the first statement of `source`. Parsing its whole file would cost milliseconds."""
    pieces: list[str] = []
    depth = 0
    for token in finditer(rf"(?s){_STRING}|#[^\n]*|\\\n|\w+|.", source):
        piece = token[0]
        if piece == "\n" and depth <= 0:
            break
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "assert" and "assert" not in pieces:
            # This drops what comes before the statement on its line, such as `if slow:`.
            pieces = []
        if not piece.startswith("#"):
            pieces.append("\n" if piece == "\\\n" else piece)
    return encodable(sub(r"\s*\n\s*", " ", "".join(pieces)).strip())


@lru_cache(16)
def _is_comparison(statement: str) -> bool:
    """Say whether an `assert` statement tests one comparison, and nothing else."""
    text = sub(_STRING, "_", statement).removeprefix("assert").strip()
    outer, inner, depth = "", "", 0
    for character in text:
        depth -= character in ")]}"
        if depth == 0 and character == ",":
            break
        outer += character * (depth == 0)
        inner += character * (depth == 1)
        depth += character in "([{"
    # A long assertion is often wrapped in parentheses.
    test = inner if outer.strip() == "()" else outer
    test = sub(r"\bnot in\b|\bis not\b", "==", test)
    return bool(search(r"[=!]=|[<>]|\bi[ns]\b", test)) and not search(r"\b(and|or|not|if)\b", test)


def _values_in(frame: FrameType, statement: str) -> list[str]:
    """Return the values of the variables that an assertion names, and of its expression's parts."""
    variables, code = frame.f_locals, sub(_STRING, "", statement)
    names = findall(r"(?<![\w.])[^\W\d]\w*", code)
    parts = [name for name in variables if f"{name}".startswith(_PART)]
    names += sorted(parts, key=lambda name: (len(name), name))
    values = [variables.get(name, frame.f_globals.get(name)) for name in names]
    # For `and` and `or`, pytest keeps a list of its own explanations among the parts.
    explanations = [id(variables[name]) for name in variables if f"{name}".startswith(_EXPLANATION)]
    texts = dict.fromkeys(stable_repr(value) for value in values if _may_tell(value, explanations))
    telling = [text for text in texts if _tells(text, statement)]
    if search(r"\b(and|or)\b", code):
        # These show which of several conditions has failed.
        telling += [repr(value) for value in values if type(value) is bool]
    return telling


def _may_tell(value: Any, explanations: list[int]) -> bool:
    kind = type(value)
    if kind is list and value and id(value[-1]) in explanations:
        return False
    return not (value is None or kind is bool or kind is ModuleType or callable(value))


def _tells(text: str, statement: str) -> bool:
    """Say whether a value's text says more than the statement's source does."""
    if text.startswith("'") and (text in statement or f'"{text[1:-1]}"' in statement):
        return False
    return not fullmatch(r"<[^=]* at 0x\w+>", text)


def _own_message(explanation: str, statement: str, frame: FrameType) -> str:
    """Return the message that follows the comma in an `assert` statement, or "" if it has none."""
    if explanation.startswith("assert "):
        return ""
    message = explanation.partition("\nassert ")[0].replace("\n  ", "\n")
    variable = search(r", ?(\w+)$", statement)
    value = frame.f_locals.get(variable[1], message) if variable else message
    if not isinstance(value, str):
        return stable_repr(value)
    # pytest shortens a large object unless it is verbose, and we do not have the object itself.
    is_large = len(message) >= _MAX_OBJECT_LENGTH or message.count(",") >= 4 or "..." in message
    is_object = value is message and fullmatch(_REPR_OF_OBJECT, message)
    return "<object>" if is_large and is_object else message
