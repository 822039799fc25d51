"""Show the edits of `add`, `remove` and `expect` in the same way."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_quarantine.cli import console
from pytest_quarantine.cli.rule_output import format_rule, format_rule_details
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.project.chosen_runs import ChosenRuns

NOTHING_WRITTEN = "Nothing was written, because of --dry-run."


def format_group(group: Sequence[Rule]) -> str:
    """Return rules that differ only in their test on one line, with one test as an example."""
    first = group[0]
    if len(group) == 1:
        return format_rule(first)
    text = f"{first.action or ''} {len(group):,} tests, such as {first.test}".strip()
    details = format_rule_details(first)
    return f"{text} ({details})" if details else text


def print_old_and_new(field: str, old: str, new: str) -> None:
    """Print a field's two values one above the other, so that their difference is easy to see."""
    console.print_line(f"old {field}: {old}", indent=4)
    console.print_line(f"new {field}: {new}", indent=4)


def print_chosen_runs(runs: ChosenRuns) -> None:
    console.print_line(runs.description)
    for warning in runs.warnings:
        console.print_warning(warning)
    for note in runs.notes:
        console.print_note(note)
