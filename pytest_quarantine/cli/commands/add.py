"""Quarantine tests, in a TOML file or by opening issues."""

from __future__ import annotations

import argparse
import dataclasses
import datetime
from collections.abc import Iterator
from typing import Any

from pytest_quarantine.cli import console
from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.attempts import FailureKind
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.errors import InputError, UsageError
from pytest_quarantine.core.rules import Origin
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.values import Action, parse_action
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.project import editing, loading
from pytest_quarantine.records import reading
from pytest_quarantine.sources.locations import Location

EXAMPLE = "--last-failed --action mute --owner @storage --expires 2027-02-01"

_FLAGS = {
    "action": ("ACTION", "skip, mute, rerun or xfail (default: the action setting)"),
    "params": ("GLOB", "only where the text in the id's brackets fits"),
    "error": ("TEXT", "only a failure that contains this"),
    "reruns": ("N", "retries, for the action rerun"),
    "reason": ("TEXT", "why"),
    "issue": ("ISSUE", "a link or number"),
    "owner": ("NAME", "whose it is"),
    "expires": ("DATE", "the last day on which it applies"),
}


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tests", nargs="*", metavar="TEST", help="a test id or other selector")
    parser.add_argument(
        "--last-failed",
        action="store_true",
        help="the tests that failed in the last bad run, each with its error and system",
    )
    parser.add_argument(
        "--record", metavar="PATH", help="the same, from a run record or a folder of them"
    )
    editing.offer_target(parser)
    for name, (metavar, text) in _FLAGS.items():
        parser.add_argument(f"--{name}", metavar=metavar, help=text)
    parser.add_argument(
        "--platforms", "--platform", action="append", metavar="TAGS", help="only there"
    )
    parser.add_argument(
        "--versions", action="append", metavar="REQUIREMENT", help="only with these"
    )
    parser.add_argument("--managed", action="store_const", const=True, help="let tools change it")


def run(given: argparse.Namespace) -> int:
    if bool(given.tests) == bool(given.last_failed or given.record):
        raise UsageError("give tests or --last-failed, and not both")
    fields = {
        name: value for name in rules.FIELDS[1:] if (value := getattr(given, name)) is not None
    }
    try:
        sample = rules.from_fields({**fields, "test": "test"}, Origin())
    except InputError as error:
        raise UsageError(str(error)) from None
    here = loading.load_project(given.pytest_args, [], imports=False)
    action = parse_action(fields.get("action", here.settings.action))
    if "reruns" in fields and action is not Action.RERUN:
        raise UsageError("--reruns needs --action rerun")
    if "issue" in fields and Location(given.to or "").is_tracker:
        raise UsageError("in a tracker, a rule's issue is the one that holds it; use --reason")
    refused: list[str] = []
    wanted = [{**fields, "test": here.from_rootdir(test)} for test in given.tests]
    for each in wanted:
        loading.selector_of(each["test"])
    if not given.tests:
        wanted = list(_from_failures(_failures(given.record, here), fields, action, refused))
    with editing.editing(given.to, here) as (editor, base):
        done = [
            _add(
                editor, {**each, "test": editing.below(base, each["test"])}, set(fields), here.today
            )
            for each in wanted
        ]
    for line in dict.fromkeys(done):
        console.say(line)
    if done and "action" not in fields and action is Action.SKIP:
        hint = "a skipped test hides every failure in it; --action mute keeps it running"
        console.complain(f"no action was given, and the default is skip: {hint}", "note")
    if rules.has_expired(sample, here.today):
        console.complain(f"{sample.expires} is past, so the rule does not apply", "warning")
    if not (done or refused):
        console.say("No test failed in that run, so there is nothing to add.")
    for line in refused:
        console.complain(line)
    return int(bool(refused))


def _add(
    editor: editing.Editor, fields: dict[str, Any], asked: set[str], today: datetime.date
) -> str:
    rule = rules.from_fields(fields, Origin())
    for index, old in enumerate(editor.rules):
        if rules.scope(old) == rules.scope(rule):
            new = dataclasses.replace(old, **{name: getattr(rule, name) for name in asked})
            if rule.expires is None and rules.has_expired(old, today):
                new = dataclasses.replace(new, expires=None)
            if new == old:
                return f"already in {editor.name}: {console.summary_of(old)}"
            editor.change(index, new)
            return f"changed in {editor.name}: {console.summary_of(new)}"
    editor.append(rule)
    return f"added to {editor.name}: {console.summary_of(rule)}"


def _failures(record: str | None, here: loading.Project) -> list[reading.RecordedTest]:
    entries = (entry for each in here.records(record) for entry in each.entries)
    return [entry for entry in entries if entry.verdict.fails_run]


def _from_failures(
    entries: list[reading.RecordedTest], fields: dict[str, Any], action: Action, refused: list[str]
) -> Iterator[dict[str, Any]]:
    for entry in entries:
        failed = [attempt for attempt in entry.attempts if attempt.failures]
        errors = list(dict.fromkeys(error_pattern(attempt.failures) for attempt in failed))
        is_collection = any(attempt.failures[0].phase == "collect" for attempt in failed)
        if entry.verdict is Verdict.UNEXPECTED_SUCCESS:
            sources = " and ".join(rule.source for rule in entry.rules)
            refused.append(f"{entry.test} passed unexpectedly; remove {sources}")
        elif any(attempt.has(FailureKind.FINAL) for attempt in failed):
            refused.append(
                f"{entry.test}: no rule covers that failure, which is not the test's own"
            )
        elif None in errors and "error" not in fields and action is not Action.SKIP:
            refused.append(f"{entry.test}: no one error covers all its failures; add it by name")
        else:
            seen = {
                "test": file_of(entry.test) if is_collection else entry.test,
                "platforms": sorted(entry.tags & conditions.SYSTEMS),
            }
            if "/" not in seen["test"] and "." not in seen["test"]:
                seen["test"] = f"{seen['test']}/"
            for error in errors[:1] if action is Action.SKIP else errors:
                yield {**seen, "error": error, **fields}
