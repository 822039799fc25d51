"""Print the commands' results, messages and progress.

Test ids, errors and reasons are written by other people. They may contain control characters, or
text that a CI system would take for a command. The commands therefore print through this module,
which makes every line safe for a terminal and for a CI log.

Results go to stdout, and messages go to stderr. Progress also goes to stderr, but only if stderr
is a terminal.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import defuse_ci_commands, one_line

T = TypeVar("T")

# A shell reports this exit code for a process that Ctrl-C has ended.
EXIT_INTERRUPTED = 130

_MAX_LINE_LENGTH = 5000
_MAX_PROGRESS_LABEL_LENGTH = 30
# JSON with a longer list than this is printed without indentation. Indenting takes five times as
# long, and output of that size is read by programs.
_MAX_INDENTED_ITEMS = 1000


def print_line(line: str = "", indent: int = 0, whole: bool = False) -> None:
    """Print one line to stdout.

    A very long line is shortened. Pass `whole` for text that must stay intact, such as a command
    that the user will copy.
    """
    print(" " * indent + one_line(line, len(line) if whole else _MAX_LINE_LENGTH))


def print_lines(text: str) -> None:
    """Print several lines to stdout, keeping their indentation and their full length."""
    for line in text.split("\n"):
        indent = len(line) - len(line.lstrip(" "))
        print_line(line, indent, whole=True)


def print_json(value: dict[str, Any], on_one_line: bool = False) -> None:
    """Print a value to stdout as JSON."""
    is_long = any(
        isinstance(member, list) and len(member) > _MAX_INDENTED_ITEMS for member in value.values()
    )
    text = json.dumps(value, indent=None if is_long or on_one_line else 2)
    # A JSON parser reads this escape as `[`, but a CI system no longer sees a command in the text.
    print(defuse_ci_commands(text, r"\u005b"))


def print_error(line: str) -> None:
    _print_message("error", line)


def print_input_error(error: InputError) -> None:
    """Print each line of an exception's message as an error of its own."""
    for line in str(error).splitlines():
        print_error(line)


def print_warning(line: str) -> None:
    _print_message("warning", line)


def print_note(line: str) -> None:
    _print_message("note", line)


def _print_message(label: str, line: str) -> None:
    print(f"{label}: {one_line(line, _MAX_LINE_LENGTH)}", file=sys.stderr)


def show_activity(activity: str) -> None:
    """Tell a user at a terminal that a slow step, such as "collecting tests", has begun."""
    if sys.stderr.isatty():
        print(f"{activity}...", file=sys.stderr, flush=True)


def file_progress(files: Sequence[T]) -> Iterable[T]:
    """Return the files for a loop, and show a progress bar if that loop is slow."""
    if not sys.stderr.isatty():
        return files
    import tqdm

    return tqdm.tqdm(files, unit="file", delay=0.5, leave=False)


@contextlib.contextmanager
def experiment_progress(name: str, seconds: float) -> Iterator[Callable[[int, str], None]]:
    """Show a progress line for the experiments on the test `name`, which may take `seconds`.

    This yields a function that updates the line. The function takes the number of the current run
    and the purpose of that run.
    """
    if not sys.stderr.isatty():
        yield lambda run_number, purpose: None
        return
    import tqdm

    label = one_line(name, _MAX_PROGRESS_LABEL_LENGTH)
    bar_format = f"{{desc}} [{{elapsed}} of at most {tqdm.tqdm.format_interval(seconds)}]"
    with tqdm.tqdm(bar_format=bar_format, leave=False, desc=label) as bar:
        yield lambda run_number, purpose: bar.set_description_str(
            f"{label}: run {run_number}, {purpose}"
        )
