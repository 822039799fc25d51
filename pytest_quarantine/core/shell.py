"""Choose the options that a repro command keeps, and quote the command for a shell.

A repro command runs one failed test again. To build one, the plugin splits the original command
line with `parse_arguments`, and keeps the arguments for which `affects_a_test` is true. Then
`command_line` writes the command as one line that can be pasted into sh or PowerShell.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from re import Match, fullmatch, search, split, sub
from shlex import quote
from typing import NamedTuple

from pytest_quarantine.core.text import defuse_ci_commands, encodable, mask_secrets
from pytest_quarantine.core.values import StrEnum, is_variable_name

# Few runs need these patterns, so they are left for `re` to compile on first use.
_CONTROL_CHARACTER = r"([\x00-\x1f\x7f\x85\u2028\u2029])"
_NOT_PRINTABLE_ASCII = r"([^ -~])"
# Such a word needs no quotes in PowerShell or in cmd.exe. A word that starts with a dash may not
# contain a dot or a colon, because PowerShell would split the word there.
_POWERSHELL_PLAIN_WORD = r"(?a)--?[A-Za-z][\w-]*(=[\w/-]+)?|[A-Za-z_][\w./:=-]*"
# Windows has two common shells. This comment ends a command that cmd.exe cannot run.
_POWERSHELL_ONLY = "  # PowerShell"

# These options choose which tests run. Each is given by its argparse `dest`.
_SELECTING_OPTIONS = frozenset(
    {
        *("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "pyargs", "keepduplicates"),
        *("lf", "last_failed_no_failures", "stepwise", "stepwise_skip", "stepwise_reset"),
        *("splits", "group", "shard_id", "num_shards", "testmon", "test_group", "test_group_count"),
    }
)
# These options control the run as a whole or its reports, so a repro command does not need them.
_RUN_CONTROL_OPTIONS = frozenset(
    {
        *("maxfail", "failedfirst", "newfirst", "cacheclear", "continue_on_collection_errors"),
        *("usepdb", "usepdb_cls", "trace", "setupshow", "debug", "traceconfig", "basetemp"),
        *("log_file", "log_file_mode", "log_file_level", "log_file_format", "log_cli_level"),
        *("log_file_date_format", "log_cli_format", "log_cli_date_format", "report_log"),
        *("session_timeout", "max_warnings", "verbose", "durations", "durations_min"),
    }
)
# A repro command also drops every option in these groups, which plugins name in `parser.getgroup`.
_RUN_CONTROL_GROUPS = frozenset(
    {
        *("terminal reporting", "xdist", "cov", "rerunfailures", "retry", "split"),
        *("Flaky", "Force flaky", "jsonreport", "reporting", "quarantine"),
    }
)


class Shell(StrEnum):
    """A shell for which we can quote a command."""

    SH = "sh"
    POWERSHELL = "powershell"


# People on this machine are most likely to paste a command into this shell.
LOCAL_SHELL = Shell.POWERSHELL if sys.platform == "win32" else Shell.SH


class Option(NamedTuple):
    """How a command-line option is declared in pytest's parser."""

    # argparse stores the option's value under this name, such as "keyword" for `-k`.
    dest: str
    # This is the name of the option's group, such as "xdist".
    group: str = ""
    # As in argparse, the option takes this number of values, which may also be "?", "*" or "+".
    nargs: int | str = 0


class Argument(NamedTuple):
    """One option of a command line with its values, or one positional argument.

    A positional argument, such as a path, has its text in `flag` and None in `option`.
    """

    flag: str
    values: tuple[str, ...] = ()
    option: Option | None = None

    def words(self, secretly: bool = True) -> list[str]:
        """Return the argument as words of a command line. By default, secrets are masked."""
        values = [mask_secrets(self.flag, value) if secretly else value for value in self.values]
        # pytest looks for conftests before it knows all options, and at that point may mistake a
        # separate value for a test path. Joining the value to its flag prevents the mistake.
        if len(values) == 1 and self.flag.startswith("--"):
            return [f"{self.flag}={values[0]}"]
        return [self.flag, *values]


def parse_arguments(words: Sequence[str], options: Mapping[str, Option]) -> list[Argument]:
    """Split a command line into options with their values, and positional arguments.

    `options` maps each known flag to its declaration. pytest has already accepted this command
    line, so we do not check it for errors.
    """
    parsed: list[Argument] = []
    # The list is reversed, so that `pop` gives the next word.
    remaining = list(reversed(words))
    while remaining:
        word = remaining.pop()
        if word == "--":
            return parsed + [Argument(positional) for positional in reversed(remaining)]
        flag, equals, value = word.partition("=")
        short_flag, attached = word[:2], word[2:]
        if flag in options:
            values = (value,) if equals else tuple(_pop_values(remaining, options[flag].nargs))
            parsed.append(Argument(flag, values, options[flag]))
        elif short_flag in options and not word.startswith("--"):
            option = options[short_flag]
            if option.nargs:
                # The value is attached to the flag, as in `-kfast`.
                parsed.append(Argument(short_flag, (attached,), option))
            else:
                # Several flags share one dash, as in `-xvs`. The next round reads `-vs`.
                parsed.append(Argument(short_flag, (), option))
                remaining.append(f"-{attached}")
        else:
            parsed.append(Argument(word))
    return parsed


def selects_tests(argument: Argument) -> bool:
    """Return whether an argument chooses which tests run, as a path or `-k` does."""
    return argument.option is None or argument.option.dest in _SELECTING_OPTIONS


def affects_a_test(argument: Argument) -> bool:
    """Return whether an argument could change what a single test does.

    We assume that any option could, unless we know that it only selects tests or controls the run.
    """
    option = argument.option
    return (
        option is not None
        and not selects_tests(argument)
        and option.dest not in _RUN_CONTROL_OPTIONS
        and option.group not in _RUN_CONTROL_GROUPS
    )


def command_line(
    words: Sequence[str],
    variables: Mapping[str, str],
    shell: Shell,
    *,
    folder: str | None = None,
    ascii_only: bool = False,
) -> str:
    """Return one line that sets the environment variables and then runs `words` in the shell.

    The line is safe to print in a CI log. A variable whose name a shell would reject is left out.
    If `folder` is given, the line first changes to that folder. It may end in a comment, so do not
    append anything to it.

    With `ascii_only`, other characters are written as numbers, for output that is not UTF-8. A line
    for PowerShell is always ASCII. Windows uses a legacy code page for piped output, and Windows
    PowerShell 5.1 reads scripts in that code page.
    """
    valid = {name: value for name, value in variables.items() if is_variable_name(name)}
    if shell is Shell.SH:
        return _line_for_sh(words, valid, folder, ascii_only)
    return _line_for_powershell(words, valid, folder)


def _line_for_sh(
    words: Sequence[str], variables: Mapping[str, str], folder: str | None, ascii_only: bool
) -> str:
    assignments = [f"{name}={_quote_for_sh(text, ascii_only)}" for name, text in variables.items()]
    line = " ".join([*assignments, *(_quote_for_sh(word, ascii_only) for word in words)])
    return line if folder is None else f"(cd {_quote_for_sh(folder, ascii_only)} && {line})"


def _line_for_powershell(
    words: Sequence[str], variables: Mapping[str, str], folder: str | None
) -> str:
    def argument(word: str) -> str:
        return word if fullmatch(_POWERSHELL_PLAIN_WORD, word) else _quote_for_powershell(word)

    statements = [] if folder is None else [f"cd {argument(folder)}"]
    statements += [f"$env:{name}={_quote_for_powershell(text)}" for name, text in variables.items()]
    line = "; ".join([*statements, " ".join(map(argument, words))])
    return line if line == " ".join(words) else line + _POWERSHELL_ONLY


def _pop_values(remaining: list[str], nargs: int | str) -> Iterator[str]:
    """Remove an option's values from the reversed list of remaining words, and yield them."""
    if isinstance(nargs, int):
        for _ in range(min(nargs, len(remaining))):
            yield remaining.pop()
        return
    while remaining and not remaining[-1].startswith("-"):
        yield remaining.pop()
        if nargs == "?":
            return


def _quote_for_sh(word: str, ascii_only: bool = False) -> str:
    """Return text on one line that sh reads as this word."""
    # Nearly every word is ordinary, and needs no regular expression.
    if word.isascii() and word.isprintable() and "##" not in word:
        return quote(word)
    needs_escape = _NOT_PRINTABLE_ASCII if ascii_only else _CONTROL_CHARACTER
    if not search(needs_escape, word):
        return "".join(map(quote, _split_for_quoting(word, needs_escape)))
    # Plain sh has no escape sequence for a line break, so printf must produce such characters.
    printf_format = word.replace("\\", "\\\\").replace("%", "%%")
    printf_format = sub(needs_escape, _octal_escapes, printf_format)
    return f'"$(printf -- {_quote_for_sh(printf_format)})"'


def _octal_escapes(character: Match[str]) -> str:
    return "".join(f"\\{byte:03o}" for byte in encodable(character.group()).encode())


def _quote_for_powershell(word: str) -> str:
    """Return an expression in printable ASCII that PowerShell evaluates to this word."""
    terms = []
    for piece in _split_for_quoting(word, _NOT_PRINTABLE_ASCII):
        if fullmatch(_NOT_PRINTABLE_ASCII, piece):
            # A `[char]` holds 16 bits, so a character such as an emoji takes two of them.
            units = piece.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
            terms += [f"[char]{int(unit, 16)}" for unit in units]
        else:
            # Inside single quotes, a quote is escaped by writing it twice.
            terms.append("'" + piece.replace("'", "''") + "'")
    if len(terms) == 1 and terms[0].startswith("'"):
        return terms[0]
    # The empty first term makes the result a string, even if the word is a single `[char]`.
    return f"(''+{'+'.join(terms)})"


def _split_for_quoting(word: str, needs_escape: str) -> list[str]:
    """Split a word into pieces that are to be quoted separately, and that the shell joins again.

    Each character that matches the pattern `needs_escape` becomes a piece of its own. A CI runner's
    command such as `##[error]` is split before its bracket, so that the runner does not find the
    command in our output.
    """
    pieces: list[str] = []
    for part in split(needs_escape, word):
        if len(part) > 1:
            # This part has no control characters, so NUL can mark the places at which to split it.
            pieces += defuse_ci_commands(part, "\0[").split("\0")
        elif part:
            pieces.append(part)
    return pieces or [""]
