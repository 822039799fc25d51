"""The parts of a test id."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from pytest_quarantine.core.errors import InputError


def file_of(test_id: str) -> str:
    return test_id.partition("::")[0]


def split_params(text: str) -> tuple[str, str | None]:
    """Split `test_c[1-x]` into `test_c` and `1-x`."""
    start = text.find("[")
    if start < 0 or not text.endswith("]"):
        return text, None
    return text[:start], text[start + 1 : -1]


def split_id(test_id: str) -> tuple[str, tuple[str, ...], str | None]:
    """Return the path, the names below it, and the text between the brackets."""
    path, _, rest = test_id.partition("::")
    names, params = split_params(rest)
    return path, tuple(names.split("::")) if names else (), params


def all_names(test_ids: Iterable[str]) -> set[str]:
    """Return the names in many ids at once."""
    below = (test_id.partition("::")[2] for test_id in test_ids)
    bare = {split_params(rest)[0] if "[" in rest else rest for rest in below}
    return {name for names in bare for name in names.split("::")}


# FORMER MODULE: Patterns in which `*` stands for any run of characters, and nothing else is special.


T = TypeVar("T")

_GRAM = 4
_WORD = re.compile(r"[^*.:/]+")


def wildcard_matches(pattern: str, text: str) -> bool:
    """Say whether all of `text` fits. Unlike a regex, this never backtracks."""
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
    """Narrows many patterns down to the few that a text could fit.

    Each pattern is filed under a short piece of its literal text: the piece with the
    fewest patterns so far. A text can only fit patterns filed under a piece that it holds.
    """

    def __init__(self) -> None:
        self._by_piece: dict[str, list[T]] = {}
        self._lengths: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._by_piece)

    def add(self, pattern: str, value: T) -> None:
        pieces = [
            word[start : start + _GRAM]
            for word in _WORD.findall(pattern)
            for start in range(max(len(word) - _GRAM, 0) + 1)
        ]
        # The end of a pattern tells tests apart better than its start, so it wins ties.
        piece = min(
            reversed(pieces), key=lambda p: (len(self._by_piece.get(p, ())), -len(p)), default=""
        )
        self._by_piece.setdefault(piece, []).append(value)
        self._lengths.add(len(piece))

    def candidates(self, text: str) -> Iterator[T]:
        if len(self._by_piece) < len(text):
            found = {piece for piece in self._by_piece if piece in text}
        else:
            found = self._by_piece.keys() & {
                text[start : start + length]
                for length in self._lengths
                for start in range(len(text))
            }
        for piece in found:
            yield from self._by_piece[piece]


# FORMER MODULE: Selectors: the ways in which a rule names tests.


MAX_LENGTH = 100_000

_COMMON = re.compile(r"(\w+) \(__main__\.(\w+)\)")
_REGEXP = re.compile(r'([^\[]+)\[r"(.*)"\]@regexp')
_UNITTEST = re.compile(r"(.*\S)\s{1,20}\(([^()]*)\)?")
_UNITTEST_TIGHT = re.compile(r"([\w*]+)\(\s*(__main__\s*\.[^()]*)\)")
_IN_MAIN = re.compile(r"^test[^:]*\(\s*__main__[^()]*\)$")
_FILE = re.compile(r".*\.[A-Za-z]\w*")
_PARENTHESES = re.compile(r"\([^()]*\)")
_DOT = re.compile(r"\s{0,20}(?:\.|::)\s{0,20}")
# Markdown shows `__main__` as a bold "main", which is how people then copy it.
_ANY_MODULE = ("__main__.", "main.")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f]")


class Selector(NamedTuple):
    """A parsed selector. `notes.txt` has both a `path` and a `name`: it may be either."""

    # `tests`, `tests/test_a.py` or `tests/test_a.py::TestB::test_c`; empty if it has no path.
    path: str = ""
    # `test_c`, `TestB.test_c` or `pkg.mod.TestB.test_c`; empty if it cannot be a name.
    name: str = ""
    # The literal text between the brackets, or a regex for its start.
    params: str | None = None
    regex: re.Pattern[str] | None = None
    # It was written with `__main__`.
    any_module: bool = False


def parse_selector(text: str) -> Selector:
    """Parse any form of selector, or say why the text names no test."""
    if common := _COMMON.fullmatch(text):
        return Selector("", f"{common[2]}.{common[1]}", None, None, True)
    text = text.strip()
    if not text:
        raise InputError("the test is empty")
    if len(text) > MAX_LENGTH:
        raise InputError(f"a selector may have at most {MAX_LENGTH:,} characters")
    if _CONTROL.search(text):
        raise _no_test(text, "it holds a line break or control character")
    if text.startswith("!"):
        raise _no_test(text, "a list cannot make exceptions; name the tests that it is for")
    if regexp := _REGEXP.fullmatch(text):
        return parse_selector(regexp[1])._replace(regex=_compile(regexp[2]))
    first, second = (_unittest, _with_path) if _IN_MAIN.search(text) else (_with_path, _unittest)
    selector = first(text) or second(text) or _named(text, text)
    if selector.params is None and not re.search(r"[^*.:/\s]", selector.path + selector.name):
        raise InputError(f'"{text}" would cover every test; name a folder, a file or a test')
    return selector


def _with_path(text: str) -> Selector | None:
    head, _, tail = text.partition("::")
    head = head.strip().replace("\\", "/")
    outside = _PARENTHESES.sub("", head.partition("[")[0])
    is_path = "/" in outside or head.endswith(".py")
    if head.count("[") != head.count("]") or not (is_path or _FILE.fullmatch(head)):
        return None
    if not tail and head.endswith("]"):
        raise _no_test(text, 'a test with parameters needs "::" after its file')
    if re.search(r"\s/|/\s", head) or re.search(r"\.py[\s:]", head) or "://" in head:
        raise _no_test(text, "it is not a path or a test id")
    if re.match(r"/|[A-Za-z]:/", head):
        raise _no_test(text, "paths are relative to the rootdir")
    if tail.count("[") and not tail.endswith("]"):
        raise _no_test(text, 'it does not end with the "]" of its parameters')
    names, params = split_params(tail.strip())
    parts = [part.strip() for part in names.split("::")] if "::" in text else []
    if not all(parts):
        raise _no_test(text, 'a name is missing next to "::"')
    path = "::".join([posixpath.normpath(head), *parts])
    if is_path:
        return Selector(path=path, params=params)
    if "*" in head or re.search(r"^\W|[\s/]", head + "".join(parts)):
        return Selector(path=path, params=params) if parts else None
    return _named(text, text)._replace(path=path)


def _unittest(text: str) -> Selector | None:
    form = _UNITTEST.fullmatch(text) or _UNITTEST_TIGHT.fullmatch(text)
    if not form or ("[" in form[1] and not form[1].endswith("]")):
        return None
    method, owner = form[1], _DOT.sub(".", form[2].strip())
    if not re.fullmatch(r"[\w*<>.-]+", owner) or re.match(r"__main__[^.]", owner):
        raise _no_test(text, 'the form is "test_name (module.Class)"')
    # Python 3.11 prints the method again after the class, and people repeat the class before it.
    owner = owner.removesuffix(f".{method}")
    method = method.removeprefix(owner.rpartition(".")[2] + ".")
    # Generated methods have any name: `test_mm_backends_ATen, Triton`.
    return _named(f"{owner}.{method}", text, any_name=bool(_IN_MAIN.search(text)))


def _named(dotted: str, text: str, any_name: bool = False) -> Selector:
    name, params = split_params(dotted)
    name = _DOT.sub(".", name.strip())
    if "[" in name:
        raise _no_test(text, 'it does not end with the "]" of its parameters')
    is_prose = not any_name and re.search(r"[\s/]|:$", _PARENTHESES.sub("", name))
    if is_prose or not re.match(r"[\w*]", name) or not all(name.split(".")):
        raise _no_test(text, "it is not a test id, a path or a name")
    if name.startswith(_ANY_MODULE):
        return Selector(name=name.partition(".")[2], params=params, any_module=True)
    return Selector(name=name, params=params)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f'"{pattern}" is not a regular expression: {error}') from None


def _no_test(text: str, why: str) -> InputError:
    return InputError(f'"{text}" names no test: {why}')
