"""Write a command that a shell runs exactly as given, on one line."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from shlex import quote

from pytest_quarantine.core.text import defused
from pytest_quarantine.core.words import Word, is_variable

_CONTROL = re.compile(r"([\x00-\x1f\x7f\x85\u2028\u2029])")
# PowerShell splits a word that starts with a dash at a dot or a colon.
_POWERSHELL_PLAIN = re.compile(r"--?[A-Za-z][\w-]*(=[\w/-]+)?|[A-Za-z_][\w./:=-]*", re.ASCII)
# It also takes curly quotes for single quotes.
_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")


class Shell(Word):
    SH = "sh"
    POWERSHELL = "powershell"

    @classmethod
    def of(cls, os_name: str) -> Shell:
        return cls.POWERSHELL if os_name == "nt" else cls.SH


def command(words: Sequence[str], variables: Mapping[str, str], shell: Shell) -> str:
    """Return the line that runs `words` with these variables set."""
    usable = {name: value for name, value in variables.items() if is_variable(name)}
    if shell is Shell.SH:
        settings = [f"{name}={_sh(value)}" for name, value in usable.items()]
        return " ".join([*settings, *map(_sh, words)])
    settings = [f"$env:{name}={_powershell(value)};" for name, value in usable.items()]
    quoted = [word if _POWERSHELL_PLAIN.fullmatch(word) else _powershell(word) for word in words]
    return " ".join([*settings, *quoted])


def _pieces(word: str) -> list[str]:
    """Cut a word around each control character, and inside each CI runner command."""
    pieces: list[str] = []
    for part in _CONTROL.split(word):
        pieces += defused(part, "\0[").split("\0") if len(part) > 1 else [part]
    return [piece for piece in pieces if piece] or [""]


def _sh(word: str) -> str:
    if not _CONTROL.search(word):
        return "".join(map(quote, _pieces(word)))
    # sh has no one-line spelling of a line break but printf's.
    escaped = re.sub(r"[%\\]", r"\g<0>\g<0>", word)
    escaped = _CONTROL.sub(lambda c: "".join(f"\\{byte:03o}" for byte in c[0].encode()), escaped)
    return f'"$(printf -- {_sh(escaped)})"'


def _powershell(word: str) -> str:
    parts = [
        f"[char]{ord(piece)}"
        if _CONTROL.fullmatch(piece)
        else "'" + _POWERSHELL_QUOTE.sub(r"\g<0>\g<0>", piece) + "'"
        for piece in _pieces(word)
    ]
    return parts[0] if parts[0][0] == "'" and len(parts) == 1 else f"(''+{'+'.join(parts)})"
