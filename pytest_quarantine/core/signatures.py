"""Describe an exception in one line, and match such a line against an exact pattern.

That line is the exception's *signature*. It keeps the values that tell one failure from another,
and leaves out what depends on the run, such as paths and pytest's verbosity:

    AssertionError: assert 0 == 6 <at> assert total([1, 2, 3]) == 6
    RuntimeError: no reply in <duration> <from> ConnectionResetError: [Errno 104] Reset by peer

An *exact pattern* is a rule's `error` that starts with `exactly: `. It lists signatures, in which
wildcards such as `<number>` may stand for values. docs/errors.md describes the format for users.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

# This module runs while a test's mocks are active. Importing by name keeps the real functions.
from re import Pattern, escape, match, search, split, sub
from re import compile as compile_regex

from pytest_quarantine.core.noise import Places, digest, without_machine_noise, without_noise
from pytest_quarantine.core.text import encodable

# No text of an error starts like this, so release 3.0 matches nothing with an exact pattern.
EXACT = "exactly: "
# These words join the parts of a signature: the failing statement, a cause, and a subtest's label.
AT, FROM, IN = " <at> ", " <from> ", " <in> "
# This word joins the signatures of a pattern.
OR = " <or> "
ANY, NUMBER, WORD, STRING = "<*>", "<number>", "<word>", "<string>"
# This matches a whole number and never a part of one, so that a search has nothing to retry.
NUMBER_REGEX = r"(?:(?<!\w)-)?(?<!\d)\d+(?:\.\d+)?(?:e[+-]?\d+)?(?!\d|\.\d|e[+-]?\d)"
STRING_REGEX = r"""(?<!\w)b?(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
# A wildcard also matches itself and those that are narrower, so that patterns can be compared.
_WILDCARDS = {
    NUMBER: f"(?:{NUMBER}|{NUMBER_REGEX})",
    WORD: rf"(?:{WORD}|{NUMBER}|(?<!\w)\w+(?!\w))",
    STRING: f"(?:{STRING}|{STRING_REGEX})",
}
_WILDCARD = f"({NUMBER}|{WORD}|{STRING})"

# Of a longer text, only this many characters are searched for noise.
_MAX_SEARCHED_LENGTH = 20_000
# A signature shows this many words of a text, and a digest of the rest. We count words rather than
# characters, so that the cut stays in the same place when a value gets longer.
_SHOWN_WORDS = r"(?s)(?:\W{0,40}\w{1,64}(?!\w)){0,32}\W{0,40}"
# A pattern is written into issues and logs. There a backtick would end a code span, `<!--` would
# start a comment, and a control character could end the line. Our own words must stay ours.
_NEEDS_ESCAPE = (
    r"[`\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff]|<(?=!--|(?:at|from|in|or|number|word|string|\*)>)"
)
_COMPARISON = r"(?s)(.+?) (==|!=|<=|>=|<|>|not in|in|is not|is) (.+)"
# JUnit has no statement. Release 3.0 recorded only the first line of some statements, and for a
# mock it recorded a line of the mock's own code.
_UNKNOWN_STATEMENT = r"""$|raise |.*(?:\\$|'{3}|"{3})"""
_ABSOLUTE_PATH = r"""(?<![\w/:.>])(?:[A-Za-z]:[\\/]|/|<tmp>)[^\s'"()]*[\\/][^\s'"()]*"""


def of_message(type_name: str, message: str, places: Places = ()) -> str:
    """Return the signature of an exception that has nothing but a type and a message."""
    left, differs, right = message.partition("\n")[0].partition(" != ")
    if type_name == "AssertionError" and differs:
        # unittest's `assertEqual` shortens the two sides in this line, and then shows a diff.
        sides = without_noise([_searchable(left), _searchable(right)], places)
        rest = without_noise([_searchable(message[len(left + differs + right) :])], places)
        text = _shortened(differs.join(sides) + rest[0].rstrip())
    else:
        text = describe(message.strip(), places)
    return f"{_escaped(type_name)}: {text}" if text else _escaped(type_name)


def of_comparison(left: str, operator: str, right: str, places: Places = ()) -> str:
    """Return the signature of a failed comparison, given the `repr` of its two sides."""
    left, right = describe_pair(left, right, places)
    return f"AssertionError: assert {left} {operator} {right}"


def describe(text: str, places: Places = ()) -> str:
    """Return a text as a part of a signature: without its noise, short, and on one line."""
    return _shortened(without_noise([_searchable(text)], places)[0])


def describe_pair(left: str, right: str, places: Places = ()) -> list[str]:
    """Do what `describe` does for the two sides of a comparison."""
    return [*map(_shortened, without_noise([_searchable(left), _searchable(right)], places))]


def at(statement: str, places: Sequence[int] = ()) -> str:
    """Return the part of a signature that names the failing statement, if that is known.

    A test may have the same statement several times, or call the same helper several times.
    `places` says which of those calls and statements failed, counting from 1.
    """
    place = f" <place {'.'.join(map(str, places))}>" if max(places, default=1) > 1 else ""
    return AT + _shortened(statement) + place if statement else ""


def is_cut_by_unittest(message: str) -> bool:
    """Say whether the message of `assertEqual` omits a part of its values, or lists a set."""
    return (
        search(r"^.*\[\d+ chars\]|^Items in the (first|second) set|\nDiff is \d+ char", message)
        is not None
    )


def in_subtest(label: str) -> str:
    """Return the part of a signature that names a subtest.

    A time or an address in a label is most likely the subtest's input, so it is kept. Quotes are
    dropped, because xdist adds more of them.
    """
    if not label:
        return ""
    return IN + _shortened(
        sub(r"""['"\\]""", "", without_machine_noise(_searchable(label))).strip()
    )


def from_text(error: str, statement: str = "", traceback: str = "") -> str:
    """Work out a signature from `Type: message`, for a failure whose exception we never saw.

    Such failures come from JUnit files, from records of release 3.0 and from other plugins. What
    the text does not tell, such as an operand that pytest has cut short, becomes `<*>`. The result
    can then serve as a pattern for the same failure in a later run.
    """
    type_name, _, message = error.strip().partition(": ")
    message, was_cut, _ = message.partition("\n[... ")
    message = sub(r"\n\(and \d+ more\)$", "", message)
    if type_name == "DocTestFailure":
        source, gave, got = f"{message} ".partition(" gave ")
        place = at(" ".join(source.split()))
        signature = f"gave {describe(got.strip())}{place}" if gave else f"gave {ANY}{place}{ANY}"
        signature = f"{type_name}: {signature}"
    elif type_name == "AssertionError" and (
        statement.startswith(("assert ", "assert(")) or match(r"(?s)(.*\n)?assert ", message)
    ):
        signature = _from_explanation(message)
    elif type_name == "AssertionError" and is_cut_by_unittest(message):
        signature = f"{type_name}: {ANY}"
    else:
        signature = of_message(type_name, message)
        # The signature of a failed command goes on with its output.
        if was_cut or type_name == "CalledProcessError":
            signature = sub(r"<more \w+>$", "", signature) + ANY
    if type_name == "AssertionError" or match(r"Failed: DID NOT (RAISE|WARN)", error):
        signature += AT + ANY if match(_UNKNOWN_STATEMENT, statement) else at(statement)
    if "was the direct cause of the following exception" in traceback:
        signature += FROM + ANY
    # We do not know the folders of the machine on which this failure happened.
    return signature if type_name == "Crash" else _with_any_path(signature)


def alternatives(pattern: str) -> list[str]:
    """Return the signatures that an exact pattern lists."""
    return [signature.strip() for signature in pattern.removeprefix(EXACT).split(OR)]


def matches(wanted: str, signature: str) -> bool:
    """Say whether the whole signature fits one alternative of an exact pattern.

    Each piece between two `<*>` is searched for once, so no pattern can make a run hang.
    """
    if wanted == signature or not any(wildcard in wanted for wildcard in (ANY, *_WILDCARDS)):
        return wanted == signature
    position = 0
    for piece in _pieces(wanted):
        found = piece.search(signature, position)
        if found is None:
            return False
        position = found.end()
    return True


@lru_cache(256)
def _pieces(wanted: str) -> list[Pattern[str]]:
    pieces = [
        "".join(_WILDCARDS.get(part) or escape(part) for part in split(_WILDCARD, piece))
        for piece in wanted.split(ANY)
    ]
    pieces[0] = r"\A" + pieces[0]
    pieces[-1] += r"\Z"
    return [compile_regex(piece) for piece in pieces]


def _from_explanation(message: str) -> str:
    """Return what pytest's explanation of an `assert` statement tells of its signature."""
    custom, _, explanation = f"\n{message}".partition("\nassert ")
    line = explanation.partition("\n")[0]
    sides = match(_COMPARISON, line)
    if not sides or match(r"not |\(.* (and|or) ", line):
        return f"AssertionError: {ANY}"
    left, right = describe_pair(sides[1], sides[3])
    # pytest leaves out the middle of a long value, and may show `(2 * 3)` where the value is 6.
    unknown = r"\.\.\..*|<more \w+>$|^\(.* [-+*/%&|@]+ .*\)$"
    left, right = (sub(unknown, ANY, side) for side in (left, right))
    return f"AssertionError: assert {left} {sides[2]} {right}{f', {ANY}' if custom else ''}"


def _with_any_path(signature: str) -> str:
    parts = split(f"({AT}|{FROM})", signature)
    # An escaped line break or character must not be taken for a part of a Windows path.
    lines = split(r"((?<!\\)\\(?:n|x[0-9a-f]{2}))", parts[0])
    return "".join([*(sub(_ABSOLUTE_PATH, ANY, line) for line in lines), *parts[1:]])


def _searchable(text: str) -> str:
    if len(text) <= _MAX_SEARCHED_LENGTH:
        return text
    return f"{text[:_MAX_SEARCHED_LENGTH]} {digest(text[_MAX_SEARCHED_LENGTH:])}"


def _shortened(text: str) -> str:
    shown = match(_SHOWN_WORDS, text)
    end = shown.end() if shown else 0
    if end == len(text):
        return _escaped(text)
    return f"{_escaped(text[:end])}<more {digest(text[end:])}>"


def _escaped(text: str) -> str:
    text = encodable(text).replace("\n", r"\n")
    return sub(_NEEDS_ESCAPE, lambda found: f"\\x{ord(found[0]):02x}", text)
