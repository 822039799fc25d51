"""Show rules, and the problems in their sources, in the same way in every command."""

from __future__ import annotations

from typing import Any

from pytest_quarantine.cli import console
from pytest_quarantine.core import rules
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.project.loading import Project


def show_source_problems(project: Project) -> None:
    """Treat problems in the project's sources as a pytest run would.

    A problem that would end a run raises InputError. Other problems are printed as warnings.
    """
    project.raise_errors()
    for warning in project.warnings:
        console.print_warning(warning)


def format_rule(rule: Rule) -> str:
    """Return a rule on one line, as in `mute test_upload (platforms: linux; owner: @storage)`."""
    text = f"{rule.action or ''} {rule.test}".strip()
    if details := format_rule_details(rule):
        return f"{text} ({details})"
    return text


def format_rule_details(rule: Rule) -> str:
    """Return the fields of a rule as `name: value` pairs, without `test`, `action` or `managed`."""
    pairs = []
    for name, value in rules.to_fields(rule).items():
        if name not in ("test", "action", "managed"):
            text = ", ".join(value) if isinstance(value, list) else value
            pairs.append(f"{name}: {text}")
    return "; ".join(pairs)


def rule_as_json(rule: Rule, why_not: str | None) -> dict[str, Any]:
    """Return a rule for `--json`. `why_not` is the reason that it does not apply here, if any."""
    return rules.to_shown(rule) | {"applies": not why_not, "why_not": why_not}
