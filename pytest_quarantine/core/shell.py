"""Write a command that a shell runs exactly as given, on one line."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from shlex import quote
from typing import NamedTuple

from pytest_quarantine.core.text import defuse_ci_commands, mask_secrets
from pytest_quarantine.core.values import StrEnum, is_variable_name

_CONTROL = re.compile(r"([\x00-\x1f\x7f\x85\u2028\u2029])")
# PowerShell splits a word that starts with a dash at a dot or a colon.
_POWERSHELL_PLAIN = re.compile(r"--?[A-Za-z][\w-]*(=[\w/-]+)?|[A-Za-z_][\w./:=-]*", re.ASCII)
# It also takes curly quotes for single quotes.
_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")


class Shell(StrEnum):
    SH = "sh"
    POWERSHELL = "powershell"


# The shell that people on this machine are likely to paste a command into.
LOCAL_SHELL = Shell.POWERSHELL if sys.platform == "win32" else Shell.SH


def command_line(words: Sequence[str], variables: Mapping[str, str], shell: Shell) -> str:
    """Return the line that runs `words` with these variables set."""
    usable = {name: value for name, value in variables.items() if is_variable_name(name)}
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
        pieces += defuse_ci_commands(part, "\0[").split("\0") if len(part) > 1 else [part]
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


# FORMER MODULE: Choose which of a run's command-line options a repro command keeps.


class Option(NamedTuple):
    """What the parser knows about an option."""

    dest: str
    group: str = ""
    # As in argparse: 0, a count, "?", "*" or "+".
    nargs: int | str = 0


class Argument(NamedTuple):
    """An option with its values, or a positional argument, whose `option` is None."""

    flag: str
    values: tuple[str, ...] = ()
    option: Option | None = None

    def words(self, secretly: bool = True) -> list[str]:
        values = [mask_secrets(self.flag, value) if secretly else value for value in self.values]
        # Joined by "=", a value is never taken for a path while pytest looks for conftests.
        if len(values) == 1 and self.flag.startswith("--"):
            return [f"{self.flag}={values[0]}"]
        return [self.flag, *values]


# Options that choose tests, by their argparse dest.
_SELECTION = frozenset(
    {
        *("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "pyargs", "keepduplicates"),
        *("lf", "last_failed_no_failures", "stepwise", "stepwise_skip", "stepwise_reset"),
        *("splits", "group", "shard_id", "num_shards", "testmon", "test_group", "test_group_count"),
    }
)
# Options that steer the run or its reports, and cannot change what one test does.
_INCIDENTAL = frozenset(
    {
        *("maxfail", "failedfirst", "newfirst", "cacheclear", "continue_on_collection_errors"),
        *("usepdb", "usepdb_cls", "trace", "setupshow", "debug", "traceconfig", "basetemp"),
        *("log_file", "log_file_mode", "log_file_level", "log_file_format", "log_cli_level"),
        *("log_file_date_format", "log_cli_format", "log_cli_date_format", "report_log"),
        *("session_timeout", "max_warnings", "verbose", "durations", "durations_min"),
    }
)
_INCIDENTAL_GROUPS = frozenset(
    {
        *("terminal reporting", "xdist", "cov", "rerunfailures", "retry", "split"),
        *("Flaky", "Force flaky", "jsonreport", "reporting", "quarantine"),
    }
)


def parse_arguments(words: Sequence[str], options: Mapping[str, Option]) -> list[Argument]:
    """Split a command line that pytest has already accepted."""
    parsed: list[Argument] = []
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if word == "--":
            return parsed + [Argument(each) for each in reversed(rest)]
        flag, equals, value = word.partition("=")
        if flag in options:
            values = (value,) if equals else tuple(_take(rest, options[flag].nargs))
            parsed.append(Argument(flag, values, options[flag]))
        elif word[:2] in options and not word.startswith("--"):
            # `-kfast`, or `-xvs`.
            option = options[word[:2]]
            parsed.append(Argument(word[:2], (word[2:],) if option.nargs else (), option))
            if not option.nargs:
                rest.append(f"-{word[2:]}")
        else:
            parsed.append(Argument(word))
    return parsed


def _take(rest: list[str], nargs: int | str) -> Iterator[str]:
    if isinstance(nargs, int):
        for _ in range(min(nargs, len(rest))):
            yield rest.pop()
        return
    while rest and not rest[-1].startswith("-"):
        yield rest.pop()
        if nargs == "?":
            return


def selects_tests(argument: Argument) -> bool:
    """Say whether an argument adds tests to a run, or leaves some out."""
    return argument.option is None or argument.option.dest in _SELECTION


def affects_a_test(argument: Argument) -> bool:
    """Say whether an argument could change what a single test does."""
    option = argument.option
    return (
        option is not None
        and not selects_tests(argument)
        and option.dest not in _INCIDENTAL
        and option.group not in _INCIDENTAL_GROUPS
    )
