"""Show the rules, and which of them apply here."""

from __future__ import annotations

import argparse

from pytest_quarantine.cli import console
from pytest_quarantine.core import rules
from pytest_quarantine.core.text import plural
from pytest_quarantine.project import loading

EXAMPLE = "github:acme/shop --json"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="default: the project's own")
    console.offer_json(parser)


def run(given: argparse.Namespace) -> int:
    here = loading.load_project(given.pytest_args, given.sources or None, imports=not given.sources)
    here.show_faults()
    judged = [(rule, here.conditions.why_not(rule)) for rule in here.rules]
    if given.json:
        listed = [console.judged_json(rule, why) for rule, why in judged]
        console.say_json({"tags": sorted(here.conditions.tags), "rules": listed})
        return int(bool(here.failures))
    for rule, why in judged:
        console.say(f"{rule.action:<5} {rule.test}")
        details = [
            console.conditions_of(rule),
            f"from {rules.origin(rule)}",
            why and f"not here: {why}",
        ]
        for line in filter(None, details):
            console.say(line, indent=6)
    applying = sum(why is None for _, why in judged)
    tags = ", ".join(sorted(here.conditions.tags))
    console.say(f"{plural(len(judged), 'rule')}, {applying:,} in force here ({tags})")
    return int(bool(here.failures))
