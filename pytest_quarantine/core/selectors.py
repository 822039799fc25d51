"""Parse test ids, and the selectors with which rules name tests.

A test id is pytest's name for one test, such as `tests/test_a.py::TestB::test_c[1-x]`. A selector
is the `test` field of a rule. It may be an id, a path, a dotted name or unittest's
`test_c (module.TestB)`, with or without wildcards. `Rule` calls `parse_selector`, and `matching`
compares the resulting `Selector` with the collected tests.

`wildcard_matches` and the functions that split ids are called while a test's mocks are active.
They therefore use no function of a standard module.
"""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterator
from re import Match, findall, fullmatch, match, search, sub
from typing import Generic, NamedTuple, TypeVar

from pytest_quarantine.core.errors import InputError

T = TypeVar("T")

MAX_LENGTH = 100_000
# A selector with this ending is a test's id, in which only escapes such as `\x0a` are special.
LITERAL_SUFFIX = "@literal"

# `re` matches these explicit classes faster than `\w`, which counts in a list of 30,000 entries.
_WORD = "[A-Za-z0-9_]+"
_FILE_NAME = "[A-Za-z0-9_][A-Za-z0-9_.-]*"
# Long lists consist of two simple forms, `test_c (module.TestB)` and `t/a.py::TestB::test_c[1]`.
# The group in each pattern captures the lookup key.
_SIMPLE_UNITTEST_FORM = rf"([A-Za-z0-9_-]+) \((?!__main__[^.]){_WORD}(?:\.{_WORD})*\)"
# A space or a comma after a `]` may start a remark, as in `test_c[1] FAILED [ 50%]`.
_SIMPLE_PARAMS = r"\[[^\x00-\x1f\]]*\](?:(?![\s,])[^\x00-\x1f\]]*\])*"
_SIMPLE_TEST_ID = rf"({_FILE_NAME}(?:/{_FILE_NAME})*(?<=\.py)(?:::{_WORD})+)(?:{_SIMPLE_PARAMS})?"

# Every pytest run imports this module, so its patterns are compiled only at their first use.
_PYTORCH_FORM = r"(\w+) \(__main__\.(\w+)\)"
_REGEXP_FORM = r'([^\[]+)\[r"(.*)"\]@regexp'
_UNITTEST_FORM = r"(.*\S)\s{1,20}\(([^()]*)\)?"
_UNITTEST_FORM_WITHOUT_SPACE = r"([\w*]+)\(\s*(__main__\s*\.[^()]*)\)"
_TEST_IN_MAIN = r"^test[^:]*\(\s*__main__[^()]*\)$"
_FILE_WITH_EXTENSION = r".*\.[A-Za-z]\w*"
_PARENTHESES = r"\([^()]*\)"
_NAME_SEPARATOR = r"\s{0,20}(?:\.|::)\s{0,20}"
_CONTROL_CHARACTER = r"[\x00-\x08\x0a-\x1f]"
_LITERAL_WORD = r"[^*.:/]+"
# With `--dist=loadgroup`, xdist up to 3.8 appends `@group` to the id of a test function.
_FUNCTION_AND_GROUP = r"([\w:]+(?:\[.*\])?)@(?!regexp$)[\w.:/@+-]+"
_ESCAPE_IN_LITERAL = r"\\x[0-9a-f]{2}|\\u[0-9a-f]{4}"
_NEEDS_ESCAPE_IN_LITERAL = r"^[\s#]|(?<=\s)#|[\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
# The first choice matches an escaped backslash, so that its second half starts no escape.
_ESCAPE_IN_PARAMS = r"\\\\|\\x[89a-f][0-9a-f]|\\u[0-9a-f]{4}|\\U00(?:0[0-9a-f]|10)[0-9a-f]{4}"

# Markdown shows `__main__` as a bold "main", so people who copy from an issue write `main`.
_ANY_MODULE_PREFIXES = ("__main__.", "main.")
# `WildcardIndex` files each pattern under a substring of at most this length.
_PIECE_LENGTH = 4


def file_of(test_id: str) -> str:
    """Return the path at the start of a test id."""
    return test_id.partition("::")[0]


def split_params(text: str) -> tuple[str, str | None]:
    """Split `test_c[1-x]` into `test_c` and `1-x`. Without brackets, the second part is None."""
    start = text.find("[")
    if start < 0 or not text.endswith("]"):
        return text, None
    return text[:start], text[start + 1 : -1]


def split_id(test_id: str) -> tuple[str, tuple[str, ...], str | None]:
    """Split a test id into its path, its class and function names, and the text in its brackets."""
    path, _, rest = test_id.partition("::")
    names, params = split_params(rest)
    return path, tuple(names.split("::")) if names else (), params


def unescaped(params: str) -> str:
    r"""Undo pytest's escaping of the characters outside ASCII. `caf\xe9` becomes `café`."""
    return sub(_ESCAPE_IN_PARAMS, _character_of, params) if "\\" in params else params


def _character_of(escape: Match[str]) -> str:
    digits = escape[0][2:]
    return chr(int(digits, 16)) if digits else escape[0]


class Selector(NamedTuple):
    """A parsed selector, which has a path, a dotted name, or both.

    A selector has both if it is ambiguous. For example, `notes.txt` may be a file, or the method
    `txt` of the class `notes`.
    """

    # The path looks like `tests`, `tests/test_a.py` or `tests/test_a.py::TestB::test_c`.
    path: str = ""
    # The name looks like `test_c`, `TestB.test_c` or `pkg.mod.TestB.test_c`.
    name: str = ""
    # The text in a test's brackets must equal `params`, and its start must match `regex`.
    params: str | None = None
    regex: re.Pattern[str] | None = None
    # This is true if the module was written as `__main__`, which stands for any module.
    any_module: bool = False
    # This is true if the path has a `*` that stands for itself.
    has_literal_star: bool = False

    @property
    def has_wildcard(self) -> bool:
        return "*" in self.name or ("*" in self.path and not self.has_literal_star)


def parse_selector(text: str) -> Selector:
    """Parse a selector of any form. Raise InputError with the reason if the text names no test."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a selector may have at most {MAX_LENGTH:,} characters")
    if pytorch_form := fullmatch(_PYTORCH_FORM, text):
        method, test_class = pytorch_form.groups()
        return Selector(name=f"{test_class}.{method}", any_module=True)
    text = text.strip()
    if not text:
        raise InputError("the test is empty")
    if search(_CONTROL_CHARACTER, text):
        raise _names_no_test(text, "it holds a line break or control character")
    if text.endswith(LITERAL_SUFFIX):
        return _parse_literal(text)
    if text.startswith("!"):
        raise _names_no_test(text, "a list cannot make exceptions; name the tests that it is for")
    if text.endswith("@regexp") and (regexp_form := fullmatch(_REGEXP_FORM, text)):
        test, pattern = regexp_form.groups()
        return parse_selector(test)._replace(regex=_compile(pattern))
    if _is_test_in_main(text):
        # The name of a generated method may contain a slash, which does not make it a path.
        selector = _parse_unittest_form(text) or _parse_path(text) or _parse_name(text, text)
    else:
        selector = _parse_path(text) or _parse_without_path(text)
    if selector.params is None and not search(r"[^*.:/\s]", selector.path + selector.name):
        raise InputError(f'"{text}" would cover every test; name a folder, a file or a test')
    return selector


def selector_for(test_id: str) -> str:
    """Return the selector that names the test, file or folder with this id, and nothing else.

    That is nearly always the id itself. But an id can hold any characters, and a selector would
    read the `*` in `sums.yaml::2 * 3` as a wildcard. Such an id is written in the literal form.
    """
    # A run without a list does not need this module.
    from pytest_quarantine.core import decoration

    path, names, params = split_id(test_id)
    exact = Selector(path="::".join([path, *names]), params=params)
    # Without the slash, `tests` and `Makefile::check` would be read as names of tests.
    for text in (test_id, f"./{test_id}" if names else f"{test_id}/"):
        try:
            is_exact = parse_selector(text) == exact and not exact.has_wildcard
        except InputError:
            continue
        is_plain = text.isprintable() and text == text.strip()
        if is_exact and is_plain and not decoration.has_extra_ending(text):
            return text
    return sub(_NEEDS_ESCAPE_IN_LITERAL, _escape, test_id) + LITERAL_SUFFIX


def _escape(character: Match[str]) -> str:
    code = ord(character[0])
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def lookup_key(text: str) -> str | None:
    """Return the key under which a simple selector can wait unparsed, or None for any other text.

    A simple selector has no wildcards, and `parse_selector` is certain to accept it. The key of
    `test_c (module.TestB)` is `test_c`. The key of a test id is the id without its brackets.
    """
    if len(text) > MAX_LENGTH:
        return None
    form = _SIMPLE_TEST_ID if "::" in text else _SIMPLE_UNITTEST_FORM
    simple = _compiled(form).fullmatch(text)
    return simple[1] if simple else None


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern once. For a long list, the cache inside `re` is too slow."""
    return re.compile(pattern)


def wildcard_matches(pattern: str, text: str) -> bool:
    """Say whether the whole text matches a pattern in which `*` stands for any characters.

    No other character is special. Unlike a regular expression, this never backtracks, so a pattern
    with many stars cannot make a run hang.
    """
    first, *others = pattern.split("*")
    if not others:
        return text == first
    if not text.startswith(first):
        return False
    position = len(first)
    last = others.pop()
    for piece in others:
        found = text.find(piece, position)
        if found < 0:
            return False
        position = found + len(piece)
    return len(text) - len(last) >= position and text.endswith(last)


class WildcardIndex(Generic[T]):
    """Narrows many wildcard patterns down to the few that a text could match.

    Each pattern is filed under one short piece of its literal text. A text can match the pattern
    only if it contains that piece. Of a pattern's pieces, we choose the one with the fewest
    patterns so far, so that the patterns spread evenly.
    """

    def __init__(self) -> None:
        self._by_piece: dict[str, list[T]] = {}
        self._piece_lengths: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._by_piece)

    def add(self, pattern: str, value: T) -> None:
        """File `value`, so that `candidates` yields it for every text that `pattern` matches."""
        pieces = [
            word[start : start + _PIECE_LENGTH]
            for word in findall(_LITERAL_WORD, pattern)
            for start in range(max(len(word) - _PIECE_LENGTH, 0) + 1)
        ]
        # The end of a pattern distinguishes tests better than its start, so later pieces win ties.
        best = min(
            reversed(pieces),
            key=lambda piece: (len(self._by_piece.get(piece, ())), -len(piece)),
            default="",
        )
        self._by_piece.setdefault(best, []).append(value)
        self._piece_lengths.add(len(best))

    def candidates(self, text: str) -> Iterator[T]:
        """Yield the values whose patterns may match the text. The caller must check each one."""
        # Both branches find the same pieces. We take the one with the shorter loop.
        if len(self._by_piece) < len(text):
            found = {piece for piece in self._by_piece if piece in text}
        else:
            found = self._by_piece.keys() & {
                text[start : start + length]
                for length in self._piece_lengths
                for start in range(len(text))
            }
        for piece in found:
            yield from self._by_piece[piece]


def _is_test_in_main(text: str) -> bool:
    """Say whether the text looks like `test... (__main__...)`, as PyTorch's entries do."""
    return "__main__" in text and search(_TEST_IN_MAIN, text) is not None


def _parse_literal(text: str) -> Selector:
    test_id = sub(_ESCAPE_IN_LITERAL, _character_of, text.removesuffix(LITERAL_SUFFIX))
    file, names, params = split_id(test_id)
    path = "::".join([file and posixpath.normpath(file), *names])
    if not path.strip("./"):
        raise InputError(f'"{text}" would cover every test; name a folder, a file or a test')
    return Selector(path=path, params=params, has_literal_star="*" in path)


def _parse_path(text: str) -> Selector | None:
    """Parse a path or a test id. Return None if the text does not start with a path."""
    head, _, tail = text.partition("::")
    head = head.strip().replace("\\", "/")
    # A slash between brackets or parentheses belongs to a test's name or parameters.
    bare_head = sub(_PARENTHESES, "", head.partition("[")[0])
    is_python = head.endswith(".py")
    # pytest prints `::test_c` or `..::test_c` for a file outside the rootdir that it was given.
    is_surely_path = "/" in bare_head or is_python or (head in ("", "..") and tail != "")
    if head.count("[") != head.count("]") and "/" not in bare_head and text.endswith("]"):
        # The `::` or the `.py` is inside the parameters of a name, as in `test_c[a.py::b]`.
        return None
    if not is_surely_path and not fullmatch(_FILE_WITH_EXTENSION, head):
        return None
    if not tail and head.endswith("]"):
        raise _names_no_test(text, 'a test with parameters needs "::" after its file')
    if search(r"\s/|/\s|\.py[\s:]|://", head):
        raise _names_no_test(text, "it is not a path or a test id")
    if match(r"/|[A-Za-z]:/", head):
        raise _names_no_test(text, "paths are relative to the rootdir")
    names, params = _parse_names_after_path(tail.strip(), is_python, text)
    path = "::".join([head and posixpath.normpath(head), *names])
    if is_surely_path:
        return Selector(path=path, params=params)
    # What is left looks like `notes.txt`, which may be a file or a dotted name. With a wildcard or
    # an unusual character it gets only one meaning: a path if it has "::", and otherwise a name.
    if "*" in head or search(r"^\W|[\s/\[]|\.\.|[.:]$", head + "".join(names)):
        return Selector(path=path, params=params) if names else None
    return _parse_name(text, text)._replace(path=path)


def _parse_names_after_path(tail: str, is_python: bool, text: str) -> tuple[list[str], str | None]:
    """Split what follows the first `::` of `text` into the names and the text in brackets.

    Outside a Python file, a plugin may give a test any name, such as `upload [big] twice`.
    """
    if "::" not in text:
        return [], None
    if is_python and "@" in tail and (grouped := fullmatch(_FUNCTION_AND_GROUP, tail)):
        tail = grouped[1]
    if not tail.endswith("]") and match(r"[\w:*]+\[", tail):
        is_closed = "]::" in tail if is_python else "]" in tail
        if not is_closed:
            raise _names_no_test(text, 'it does not end with the "]" of its parameters')
    joined_names, params = split_params(tail)
    names = [name.strip() for name in joined_names.split("::")]
    if not all(names):
        raise _names_no_test(text, 'a name is missing next to "::"')
    if not is_python:
        # The space in `upload [big]` is part of the name.
        names[-1] = joined_names.split("::")[-1].lstrip()
    return names, params


def _parse_unittest_form(text: str) -> Selector | None:
    """Parse `test_c (module.TestB)`. Return None if the text has another form."""
    form = fullmatch(_UNITTEST_FORM, text) or fullmatch(_UNITTEST_FORM_WITHOUT_SPACE, text)
    if not form:
        return None
    method, test_class = form.groups()
    if "[" in method and not method.endswith("]"):
        # The parentheses are inside the test's parameters.
        return None
    test_class = sub(_NAME_SEPARATOR, ".", test_class.strip())
    if not fullmatch(r"[\w*<>.-]+", test_class) or match(r"__main__[^.]", test_class):
        raise _names_no_test(text, 'the form is "test_name (module.Class)"')
    # Since Python 3.11, unittest prints `test_c (module.TestB.test_c)`.
    test_class = test_class.removesuffix(f".{method}")
    # People also write `TestB.test_c (module.TestB)`.
    method = method.removeprefix(test_class.rpartition(".")[2] + ".")
    # A method that PyTorch generates can have any name, such as `test_mm_backends_ATen, Triton`.
    return _parse_name(f"{test_class}.{method}", text, allow_any_name=_is_test_in_main(text))


def _parse_without_path(text: str) -> Selector:
    """Parse a name, or else an id whose file has no extension, such as `Makefile::build it`."""
    try:
        return _parse_unittest_form(text) or _parse_name(text, text)
    except InputError:
        if match(r"(?!Test)[\w-]+::", text) and (selector := _parse_path(f"./{text}")):
            return selector
        raise


def _parse_name(dotted: str, written: str, allow_any_name: bool = False) -> Selector:
    """Parse a name such as `TestB.test_c[1]`. Errors quote `written`, which the user wrote.

    Text with spaces or slashes is refused as prose, unless `allow_any_name` is true.
    """
    name, params = split_params(dotted)
    name = sub(_NAME_SEPARATOR, ".", name.strip())
    if "[" in name:
        raise _names_no_test(written, 'it does not end with the "]" of its parameters')
    is_prose = not allow_any_name and search(r"[\s/]|:$", sub(_PARENTHESES, "", name))
    if is_prose or not match(r"[\w*]", name) or not all(name.split(".")):
        raise _names_no_test(written, "it is not a test id, a path or a name")
    if name.startswith(_ANY_MODULE_PREFIXES):
        return Selector(name=name.partition(".")[2], params=params, any_module=True)
    return Selector(name=name, params=params)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f'"{pattern}" is not a regular expression: {error}') from None


def _names_no_test(text: str, reason: str) -> InputError:
    return InputError(f'"{text}" names no test: {reason}')
