"""Derive the `error` field of a rule from failures that have been seen.

A pattern starts as narrow as it can be: it is the failure's signature (see `signatures`), with all
its values. A value becomes a wildcard only when the same test has been seen to fail in the same
way with another value there. The commands, the history and the bot all write patterns through this
module.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from re import findall, fullmatch, split, sub

from pytest_quarantine.core import signatures
from pytest_quarantine.core.attempts import ErrorText, Failure, mark_statement_end
from pytest_quarantine.core.signatures import (
    ANY,
    AT,
    EXACT,
    FROM,
    IN,
    NUMBER,
    NUMBER_REGEX,
    OR,
    STRING,
    STRING_REGEX,
    WORD,
)

# Beyond this many signatures, subtests that fail alike share one, whatever their labels are.
_MAX_SEPARATE_SIGNATURES = 20
_JOINING_WORD = f"({AT}|{FROM}|{IN})"
_PLACEHOLDER = r"<[\w*-]+(?: \w+)?>"
_TOKEN = rf"{_PLACEHOLDER}|(?:{NUMBER_REGEX})(?!\w)|\w+|."
# Two strings that share this many words at their ends keep those words when they are widened.
_MIN_SHARED_WORDS = 3
_QUOTED = r"""(?<!\w)b?(?:'(?:\\.|[^'\\])*(?:'|$)|"(?:\\.|[^"\\])*(?:"|$))"""
_OPERATOR = r"( (?:==|!=|<=|>=|<|>|not in|in|is not|is) )"
# A signature like this one would cover every failed assertion.
_SAYS_NOTHING = (f"AssertionError: {ANY}{AT}{ANY}", f"AssertionError{AT}{ANY}", "failed", "")


def error_pattern(failures: Sequence[Failure]) -> str | None:
    """Return the narrowest pattern that covers these failures of one test.

    The result is None if there is no failure, or if too little is known about one of them.
    """
    signed = [failure.signed() for failure in failures]
    if not signed or any(signature in _SAYS_NOTHING for each in signed for signature in each):
        return None
    return merge(EXACT + OR.join(each) for each in signed)


def merge(patterns: Iterable[str]) -> str:
    """Return one pattern that covers all these exact patterns, which must be of one test.

    Where two of them are the same error with other values, the values become wildcards.
    """
    merged: list[str] = []
    for pattern in dict.fromkeys(patterns):
        merged += _absorb(merged, signatures.alternatives(pattern))
        if len(merged) > _MAX_SEPARATE_SIGNATURES:
            merged = _one_of_each_kind(merged)
    return EXACT + OR.join(merged)


def widen(pattern: str, other: str) -> str | None:
    """Return `pattern` widened to cover `other`, or None if that is a different error."""
    if covers(pattern, other):
        return pattern
    if not (is_exact(pattern) and is_exact(other)):
        return None
    known = signatures.alternatives(pattern)
    new = _absorb(known, signatures.alternatives(other))
    # Another subtest may fail in the same way, or one more exception may be raised with the rest.
    kinds = set(map(_kind, known))
    if new and not any(_kind(signature) in kinds for signature in signatures.alternatives(other)):
        return None
    return merge([EXACT + OR.join(known + new)])


def differs_only_in_values(pattern: str, failures: Sequence[Failure]) -> bool:
    """Say whether `pattern` misses these failures, but could be widened to cover them."""
    seen = error_pattern(failures) if is_exact(pattern) else None
    return seen is not None and widen(pattern, seen) not in (None, pattern)


def covers(wide: str, narrow: str) -> bool:
    """Say whether every failure that the pattern `narrow` matches is also matched by `wide`.

    The answer may wrongly be no, for example if only `narrow` is not exact.
    """
    if wide == narrow or not is_exact(narrow):
        return wide == narrow
    covered = signatures.alternatives(narrow)
    if is_exact(wide):
        wanted = signatures.alternatives(wide)
        return all(_is_covered(signature, wanted) for signature in covered)
    return all(any(text.matches(wide) for text in _texts_of(signature)) for signature in covered)


def alternatives(pattern: str) -> list[str]:
    """Return each signature of an exact pattern as a pattern of its own."""
    if not is_exact(pattern):
        return [pattern]
    return [EXACT + signature for signature in signatures.alternatives(pattern)]


def is_exact(pattern: str) -> bool:
    return pattern.startswith(EXACT)


def shown(pattern: str) -> str:
    """Return a pattern as it is shown in a message."""
    return pattern.removeprefix(EXACT)


def kind_of(pattern: str) -> str:
    """Return a key that is equal for two patterns that differ only in their values."""
    if not is_exact(pattern):
        return pattern
    return OR.join(sorted(set(map(_kind, signatures.alternatives(pattern)))))


def _is_covered(signature: str, wanted: Iterable[str]) -> bool:
    return any(signatures.matches(each, signature) for each in wanted)


def _absorb(known: list[str], seen: list[str]) -> list[str]:
    """Widen items of `known` to cover those of `seen`, and return those that none is like.

    Signatures that were seen together are separate exceptions, and not one that varies. So each
    known signature can stand for only one of them.
    """
    new = [signature for signature in dict.fromkeys(seen) if not _is_covered(signature, known)]
    free = [
        index
        for index, old in enumerate(known)
        if not any(signatures.matches(old, signature) for signature in seen)
    ]
    unlike = []
    for signature in new:
        alike = (index for index in free if _identity(known[index]) == _identity(signature))
        index = next(alike, None)
        if index is None:
            unlike.append(signature)
        else:
            free.remove(index)
            known[index] = _widened(known[index], signature)
    return unlike


def _one_of_each_kind(listed: list[str]) -> list[str]:
    by_kind: dict[str, str] = {}
    for signature in listed:
        kind = _kind(signature)
        by_kind[kind] = _widened(by_kind.get(kind, signature), signature)
    return list(by_kind.values())


def _identity(signature: str) -> tuple[str, str]:
    return _kind(signature), signature.partition(IN)[2]


def _kind(signature: str) -> str:
    """Return a signature without its values, and without the label of its subtest."""
    exceptions, subtest, _label = signature.partition(IN)
    kinds = []
    for exception in exceptions.split(FROM):
        error, _, statement = exception.partition(AT)
        type_name, _, message = error.partition(": ")
        if statement and statement != ANY:
            kinds.append(f"{type_name}{AT}{statement}")
        elif type_name == "Crash":
            kinds.append(error)
        else:
            kinds.append(f"{type_name}: {_words_of(message)}{AT * bool(statement)}")
    return FROM.join(kinds) + subtest


def _words_of(message: str) -> str:
    """Return the words that the author of a message wrote, without the values between them."""
    message = message.partition(r"\n")[0]
    message = sub(rf"{_QUOTED}|[\[{{].*[\]}}]|\S*{_PLACEHOLDER}\S*", " ", message)
    return " ".join(word for word in message.split() if fullmatch(r"\W*[^\W\d]+\W*", word))


def _widened(old: str, new: str) -> str:
    """Return a signature that covers two which are of the same kind."""
    pairs = zip(split(_JOINING_WORD, old), split(_JOINING_WORD, new), strict=True)
    return "".join(_widened_part(*pair) for pair in pairs)


def _widened_part(old: str, new: str) -> str:
    if signatures.matches(old, new):
        return old
    # The two sides of a comparison are widened apart, so that the expected side stays as it is.
    old_sides, new_sides = split(_OPERATOR, old), split(_OPERATOR, new)
    if len(old_sides) == len(new_sides) == 3 and old_sides[1] == new_sides[1]:
        widened = "".join(map(_widened_text, old_sides, new_sides))
    else:
        widened = _widened_text(old, new)
    widened = sub(r"(?:<\*>)+", ANY, widened)
    if signatures.matches(widened, old) and signatures.matches(widened, new):
        return widened
    type_name, colon, _ = old.partition(": ")
    return f"{type_name}{colon}{ANY}" if colon and new.startswith(type_name + colon) else ANY


def _widened_text(old: str, new: str) -> str:
    """Replace the values that differ, or else all that lies between a common start and end."""
    widened = _value_by_value(old, new, f"{STRING_REGEX}|{_TOKEN}")
    return _ends_only(old, new) if widened is None else widened


def _value_by_value(old: str, new: str, token_regex: str) -> str | None:
    """Return `old` with a wildcard for each value that differs, or None if more than values do."""
    old_tokens, new_tokens = findall(token_regex, old), findall(token_regex, new)
    pairs = list(zip(old_tokens, new_tokens, strict=False))
    if len(old_tokens) != len(new_tokens) or not all(
        one == other or (_is_value(one) and _is_value(other)) for one, other in pairs
    ):
        return None
    return "".join(_widened_value(*pair) for pair in pairs)


def _is_value(token: str) -> bool:
    return len(token) > 1 or token.isalnum()


def _widened_value(old: str, new: str) -> str:
    """Return the narrowest wildcard for two values. Only `<*>` can cover more than one value."""
    if signatures.matches(old, new):
        return old
    if all(fullmatch(STRING_REGEX, value) for value in (old, new)):
        inside = _value_by_value(old, new, _TOKEN) or _ends_only(old, new)
        shared_words = findall(r"\w+", sub(_PLACEHOLDER, "", inside))
        if ANY not in inside or len(shared_words) >= _MIN_SHARED_WORDS:
            return inside
    for wildcard in (NUMBER, WORD, STRING):
        if signatures.matches(wildcard, old) and signatures.matches(wildcard, new):
            return wildcard
    return ANY


def _ends_only(old: str, new: str) -> str:
    old_tokens, new_tokens = findall(_TOKEN, old), findall(_TOKEN, new)
    start = _common_start(old_tokens, new_tokens)
    end = _common_start(old_tokens[len(start) :][::-1], new_tokens[len(start) :][::-1])
    return "".join([*start, ANY, *reversed(end)])


def _common_start(tokens: list[str], others: list[str]) -> list[str]:
    pairs = zip(tokens, others, strict=False)
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _texts_of(signature: str) -> list[ErrorText]:
    """Return what a signature tells of the texts in which any other pattern is searched for."""
    texts = []
    for exception in signature.partition(IN)[0].split(FROM):
        error, _, statement = sub(r" <place [\d.]+>$", "", exception).partition(AT)
        not_raised = "DID NOT RAISE" in error or error.endswith(" not raised")
        texts.append(ErrorText(error, not_raised=not_raised))
        if statement and error.startswith("AssertionError"):
            texts.append(ErrorText(mark_statement_end(statement), not_raised=not_raised))
    return texts
