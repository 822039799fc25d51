"""Replace the parts of an error's text that differ between runs and say nothing about the failure.

Each such part becomes a placeholder, such as `<uuid>`. A placeholder is not a wildcard: it stands
only for noise of its own kind, so a rule for `no job <uuid>` does not cover `no job None`.

Stored rules contain these placeholders. If a later release replaced more or less than this one
does, those rules would stop matching. docs/errors.md lists the kinds of noise for users.
"""

from __future__ import annotations

from collections.abc import Sequence

# This module runs while a test's mocks are active. Importing by name keeps the real functions.
from re import Match, escape, finditer, sub
from zlib import crc32

from pytest_quarantine.core.text import MASK, mask_secrets

# Each place is a folder of this machine and the placeholder for it, such as `<root>`.
Places = Sequence[tuple[str, str]]

_SEPARATOR = r"(?:/|\\{1,2})"
_NAME = r"""[^\s/\\'"`,;:()\[\]<>]+"""
_PATH_START = r"(?<![\w/\\.>:-])"
# An absolute path has at least one folder here. The limit keeps a search from taking long.
_FOLDERS = rf"{_PATH_START}(?:[A-Za-z]:)?(?:{_SEPARATOR}{_NAME}){{0,30}}{_SEPARATOR}"
_SYSTEM_TEMP = (
    rf"{_PATH_START}(?:(?:/private)?(?:/var)?/tmp|(?:/private)?/var/folders/\w+/[\w+-]+/T)"
    rf"|{_FOLDERS}Temp"
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_PORT = r"\d{2,5}(?![\w.]\d|\w)"
_IP = r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)"

# Each row has a text that must occur for the regex to be worth compiling, the regex, and what
# replaces it. These folders are replaced before the places are, since they may lie inside one.
_FOLDERS_INSIDE_PLACES = (("-packages", rf"{_FOLDERS}(?:site|dist)-packages", "<site-packages>"),)
# No test expects a particular value for these.
_MACHINE_NOISE = (
    (
        "pytest-of-",
        rf"(?:{_FOLDERS}|<\w+>(?:{_SEPARATOR}{_NAME})*{_SEPARATOR})pytest-of-{_NAME}"
        rf"{_SEPARATOR}pytest-\d+",
        "<tmp>",
    ),
    ("mp", rf"(?:{_SYSTEM_TEMP})(?={_SEPARATOR})", "<tmp>"),
    ("<tmp>", rf"<tmp>{_SEPARATOR}popen-gw\d+", "<tmp>"),
    ("tmp", r"(?<![A-Za-z0-9])tmp[a-z0-9_]{8}(?![a-z0-9_])", "<tmp-name>"),
    ("0x", r"(?<= at )0x[0-9a-fA-F]+(?=[>;,])|\b0x[0-9a-fA-F]{12,16}\b", "<address>"),
    (" id='", r"(?<= id=')\d{7,}(?='>)", "<address>"),
    ("pid", r"(\bpid[ =:]{1,2})\d+", r"\1<pid>"),
    ("<python>", r"(?<=<python>/lib)/python3\.\d+t?", ""),
    ("environ({", r"environ\(\{.*?(?:['\"]\}\)|$)", "<environment>"),
    ("Thread-", r"\bThread-\d+", "Thread-<id>"),
    (", st", r"(, st(?:arted|opped)(?: daemon)? )\d+(?=\)>)", r"\1<id>"),
    ("@", r"(?<=://)[^\s/@]+@", "<user>@"),
)
# A test may well be about one of these, as a test of a date parser is. See `without_noise`.
_LIKELY_NOISE = (
    ("<tmp>", rf"<tmp>{_SEPARATOR}{_NAME}", "<tmp>"),
    (
        "",
        r"(?i)(?<![0-9a-f])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
        r"|[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15})(?![0-9a-f])",
        "<uuid>",
    ),
    (
        ":",
        rf"(?<![\d:])(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|\w{{3}}, \d\d[ -]\w{{3}}[ -]\d{{4}} )?{_CLOCK}"
        r"(?![\d]|:\w)",
        "<time>",
    ),
    # A JSON web token or a signed cookie holds the time at which it was made.
    (".", r"(?i)(?<![\w-])(?:eyj|\.ej)[\w-]+\.[\w-]{6,}\.[\w-]{20,}", "<token>"),
    ("datetime(", r"(?<=datetime\()\d{4}(?:, \d{1,6}){4,6}", "<time>"),
    ("", r"(?<![\w.])(?:1[6-9]|2[01])\d{8}(?:\.\d+|\d{3}|\d{6}|\d{9})?(?![\w])", "<time>"),
    (
        "s",
        r"(?<![\w.%])\d+(?:\.\d+)?(?:e-\d+)? ?(?:[mnuµ]?s|m?secs?|(?:milli)?seconds?)\b",
        "<duration>",
    ),
    (".", _IP, "<ip>"),
    (":", rf"(<ip>:|localhost:|\]:|://[\w.-]{{1,255}}:){_PORT}", r"\1<port>"),
    ("', ", rf"(\('(?:<ip>|localhost|::1?)', ){_PORT}", r"\1<port>"),
    ("ort", rf"(\b[Pp]ort['\"]?[ =:]{{1,2}}){_PORT}", r"\1<port>"),
)
_SET_OF_STRINGS = r"(?<=\{)'[^'\\]*'(?:, '[^'\\]*')+(?=\})"
_NAMED_STRING = r"""(?<![\w.-])([\w.-]+)(['"]?(?:=|: ))b?(['"])([^'"]+)\3"""


def without_noise(texts: Sequence[str], places: Places = ()) -> list[str]:
    """Return the texts with placeholders for their noise.

    If there are two texts, they are the two sides of a comparison. When both have a time, say, and
    the times differ, that difference is a part of the failure. The times are then kept.
    """
    texts = [without_machine_noise(text, places) for text in texts]
    for hint, pattern, replacement in _LIKELY_NOISE:
        if any(hint in text for text in texts):
            found = [{each[0] for each in finditer(pattern, text)} for text in texts]
            if len(found) == 1 or not all(found) or found[0] == found[1]:
                texts = [sub(pattern, replacement, text) for text in texts]
    return texts


def digest(text: str) -> str:
    """Return eight hexadecimal digits that stand for a text which is not written out."""
    return f"{crc32(text.encode('utf-8', 'backslashreplace')):08x}"


def without_machine_noise(text: str, places: Places = ()) -> str:
    """Replace only the noise that no test could expect, such as a memory address."""
    text = _replace(text, _FOLDERS_INSIDE_PLACES)
    for folder, placeholder in places:
        # The `repr` of a Windows path doubles its backslashes, and that of a `Path` turns them.
        for spelling in (folder, folder.replace("\\", "\\\\"), folder.replace("\\", "/")):
            if spelling in text:
                text = sub(rf"(?<![\w.>-]){escape(spelling)}(?![\w-]|\.\w)", placeholder, text)
    text = _replace(text, _MACHINE_NOISE)
    if "{'" in text:
        # The order of a set of strings changes with Python's hash seed.
        text = sub(_SET_OF_STRINGS, lambda found: _sorted_strings(found[0]), text)
    return sub(_NAMED_STRING, _hide_secret, text) if "=" in text or ": " in text else text


def _replace(text: str, table: Sequence[tuple[str, str, str]]) -> str:
    for hint, pattern, replacement in table:
        if hint in text:
            text = sub(pattern, replacement, text)
    return text


def _sorted_strings(items: str) -> str:
    return "'" + "', '".join(sorted(items[1:-1].split("', '"))) + "'"


def _hide_secret(pair: Match[str]) -> str:
    """Keep a password out of a rule. Four digits tell two values apart, and give neither away."""
    name, separator, _quote, value = pair.groups()
    if mask_secrets(name, value) != MASK:
        return pair[0]
    return f"{name}{separator}<secret {digest(value)[:4]}>"
