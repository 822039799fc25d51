"""The `list` command, which prints the rules that `project.loading` finds."""

from __future__ import annotations

import argparse

from pytest_quarantine.cli import console, rule_output, shared_options
from pytest_quarantine.core import rule_lists, rules
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.project import loading

DESCRIPTION = """\
Show every rule and where it was written. If a rule does not apply on this
machine, show the reason. Use this to see everything that is quarantined. To ask
about one test, use `explain`.

The exit code is 1 if a source could not be read."""

EXAMPLE = "github:acme/shop --json"

_DETAIL_INDENT = 6


def declare(parser: argparse.ArgumentParser) -> None:
    shared_options.add_sources_argument(parser)
    shared_options.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    project = loading.load_project(args.pytest_args, args.sources or None, imports=not args.sources)
    rule_output.show_source_problems(project)
    listed = [(rule, project.conditions.why_not(rule)) for rule in project.rules]
    tags = sorted(project.conditions.tags)
    if args.json:
        rules_json = [rule_output.rule_as_json(rule, why_not) for rule, why_not in listed]
        console.print_json({"tags": tags, "rules": rules_json})
    else:
        for group in rule_lists.as_written(project.rules):
            _show_group(group, project.conditions.why_not(group[0]))
        in_force = sum(why_not is None for _, why_not in listed)
        total = plural(len(listed), "rule")
        console.print_line(f"{total}, {in_force:,} in force here ({', '.join(tags)})")
    return 1 if project.source_failures else 0


def _show_group(group: list[Rule], why_not: str | None) -> None:
    """Show the rules of one table or issue, which differ only in their test."""
    rule = group[0]
    subject = rule.test if len(group) == 1 else plural(len(group), "test")
    console.print_line(f"{rule.action:<5} {subject}")
    if details := rule_output.format_rule_details(rule):
        console.print_line(details, _DETAIL_INDENT)
    console.print_line(f"from {rules.origin(rule)}", _DETAIL_INDENT)
    if why_not:
        console.print_line(f"not here: {why_not}", _DETAIL_INDENT)
    if len(group) > 1:
        for member in group:
            console.print_line(f"- {member.test}", _DETAIL_INDENT)
