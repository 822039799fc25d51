"""What the commands print. Every line is made safe for a terminal and a CI log."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import defuse_ci_commands, one_line
from pytest_quarantine.system.files import replace_file

T = TypeVar("T")

_LONGEST = 5000


def say(line: str = "", indent: int = 0, whole: bool = False) -> None:
    print(" " * indent + one_line(line, len(line) if whole else _LONGEST))


def say_lines(text: str) -> None:
    for line in text.split("\n"):
        say(line, len(line) - len(line.lstrip(" ")), whole=True)


def complain(line: str, label: str = "error") -> None:
    print(f"{label}: {one_line(line, _LONGEST)}", file=sys.stderr)


def working(what: str) -> None:
    if sys.stderr.isatty():
        print(f"{what}...", file=sys.stderr, flush=True)


def progress(items: Sequence[T], unit: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    import tqdm

    return tqdm.tqdm(items, unit=unit, delay=0.5, leave=False)


@contextlib.contextmanager
def ticker(name: str, seconds: float) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that shows how many runs have been made, and what for."""
    if not sys.stderr.isatty():
        yield lambda count, why: None
        return
    import tqdm

    form = f"{{desc}} [{{elapsed}} of at most {tqdm.tqdm.format_interval(seconds)}]"
    with tqdm.tqdm(bar_format=form, leave=False, desc=one_line(name, 30)) as bar:
        yield lambda count, why: bar.set_description_str(
            f"{one_line(name, 30)}: run {count}, {why}"
        )


def save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise InputError(f"{path}: it cannot be written: {error.strerror}") from None


def offer_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def say_json(value: dict[str, Any], on_one_line: bool = False) -> None:
    # Indenting takes five times as long, and nobody reads that much.
    is_long = any(isinstance(each, list) and len(each) > 1000 for each in value.values())
    text = json.dumps(value, indent=None if is_long or on_one_line else 2)
    print(defuse_ci_commands(text, r"\u005b"))


def judged_json(rule: Rule, why_not: str | None) -> dict[str, Any]:
    return rules.to_shown(rule) | {"applies": not why_not, "why_not": why_not}


def conditions_of(rule: Rule) -> str:
    """Return a rule's fields but its test and action, as `name: value` pairs."""
    fields = rules.to_fields(rule)
    shown = {
        name: value for name, value in fields.items() if name not in ("test", "action", "managed")
    }
    pairs = (f"{k}: {', '.join(v) if isinstance(v, list) else v}" for k, v in shown.items())
    return "; ".join(pairs)


def summary_of(rule: Rule) -> str:
    details = conditions_of(rule)
    return f"{rule.action or ''} {rule.test}".strip() + (f" ({details})" if details else "")
