"""Print the commands' results, messages and progress.

Test ids, errors and reasons are written by other people. They may contain control characters, or
text that a CI system would take for a command. The commands therefore print through this module,
which makes every line safe for a terminal and for a CI log.

Results go to stdout, and messages go to stderr. Progress also goes to stderr, but only if stderr
is a terminal. If stdout cannot be written, we raise `OutputError`. If stderr cannot be written,
the message is dropped, because there is nowhere left to report that.
"""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import defuse_ci_commands, one_line
from pytest_quarantine.system.files import is_stream

T = TypeVar("T")

# A shell reports this exit code for a process that Ctrl-C has ended.
EXIT_INTERRUPTED = 130

_MAX_LINE_LENGTH = 5000
_MAX_PROGRESS_LABEL_LENGTH = 30
# JSON with a longer list than this is printed without indentation. Indenting takes five times as
# long, and output of that size is read by programs.
_MAX_INDENTED_ITEMS = 1000


class OutputError(Exception):
    """Standard output cannot be written.

    This is not an OSError, so that code which is editing a file does not take it for its own.
    """

    def __init__(self, error: OSError) -> None:
        super().__init__(f"the output cannot be written: {error.strerror}")
        # The reader has closed the pipe, as `| head` does. Windows reports that as EINVAL.
        self.is_closed_pipe = error.errno in (errno.EPIPE, errno.EINVAL)


def prepare_streams() -> None:
    """Make stdout and stderr safe to use, before anything is printed."""
    # Python sets a stream to None if it was closed at the start, as with `>&-`. Our stdout is then
    # opened for reading only, so that a write fails as it would on the closed stream.
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", errors="replace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A test id may contain characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")


def flush() -> None:
    """Write out what has been printed so far."""
    with _writing_stderr():
        sys.stderr.flush()
    with _writing_stdout():
        sys.stdout.flush()


@contextlib.contextmanager
def _writing_stdout() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _discard_output(sys.stdout)
        raise OutputError(error) from None


@contextlib.contextmanager
def _writing_stderr() -> Iterator[None]:
    try:
        yield
    except OSError:
        _discard_output(sys.stderr)


def _discard_output(stream: TextIO) -> None:
    """Point a broken stream at the null device, because Python flushes it once more at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_line(line: str = "", indent: int = 0, whole: bool = False) -> None:
    """Print one line to stdout.

    A very long line is shortened. Pass `whole` for text that must stay intact, such as a command
    that the user will copy.
    """
    with _writing_stdout():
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
    with _writing_stdout():
        print(defuse_ci_commands(text, r"\u005b"))


def print_bytes(content: bytes) -> None:
    """Write the content of a file to stdout, unchanged."""
    remaining = memoryview(content)
    with _writing_stdout():
        # With `python -u`, a write to a disk that is nearly full may take only part of the bytes.
        while remaining:
            remaining = remaining[sys.stdout.buffer.write(remaining) :]


def print_written(output: Path, line: str) -> None:
    """Say that a file was written. The line stays out of stdout if the file may be stdout."""
    if is_stream(output):
        print_note(line)
    else:
        print_line(line)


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
    with _writing_stderr():
        print(f"{label}: {one_line(line, _MAX_LINE_LENGTH)}", file=sys.stderr)


def show_activity(activity: str) -> None:
    """Tell a user at a terminal that a slow step, such as "collecting tests", has begun."""
    if sys.stderr.isatty():
        with _writing_stderr():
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
