"""Quarantine flaky tests and release healthy ones: print the plan, or carry it out."""

from __future__ import annotations

import argparse
import dataclasses
import time
from typing import Any

from pytest_quarantine.bot import sync
from pytest_quarantine.bot.stores import Done, RuleStore
from pytest_quarantine.cli import console, past
from pytest_quarantine.cli.breakages import about_breakage, breakage_json
from pytest_quarantine.core import rules
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import remedy
from pytest_quarantine.policy.breakages import find_breakages
from pytest_quarantine.policy.decide import decide
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import Change, Decision, Step
from pytest_quarantine.project import loading
from pytest_quarantine.project.owners import Owners

EXAMPLE = "github:acme/shop --apply"
_MOST_TESTS = 5


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="TARGET",
        help="a TOML file, or a tracker such as github:OWNER/REPO (default: quarantine.toml)",
    )
    parser.add_argument("--apply", action="store_true", help="carry the plan out")
    parser.add_argument(
        "--action",
        choices=[each.value for each in remedy.LADDER],
        help="for new rules, in place of the mildest that would do",
    )
    past.offer_history(parser)
    console.offer_json(parser)


def run(given: argparse.Namespace) -> int:
    here = loading.load_project(given.pytest_args, imports=False)
    here.show_faults()
    now = time.time()
    with sync.opened(given.target, here, now) as ledger:
        policy = past.policy_of(here.rootdir, ledger.policy)
        with past.opened(past.location(given), policy, now, may_be_new=True) as loaded:
            history = loaded.history
            decision = _decide(history, ledger, here, now, given.action and Action(given.action))
            owners = Owners(here.rootdir)
            steps = [_with_owner(step, owners) for step in decision.steps]
            done = ledger.carry_out(steps, loaded, given.apply)
            breakages = find_breakages(history, decision.broken)
            warnings = [*past.warnings(loaded, now), *decision.notes, *ledger.notes]
            broken = [breakage_json(history, each) for each in breakages]
            lines = [line for each in breakages for line in about_breakage(history, each)]
            about_runs = past.about_runs(loaded)
    if given.json:
        listed = list(map(_as_json, done))
        answer = {"applied": given.apply, "steps": listed, "broken": broken}
        console.say_json(answer | {"warnings": warnings, "errors": ledger.errors})
    else:
        console.say(about_runs)
        for each in done:
            _show(each)
        for indent, line in lines:
            console.say(line, indent)
        console.say(_last_line(len(done), given.apply, ledger.name))
        for warning in warnings:
            console.complain(warning, "warning")
        for error in ledger.errors:
            console.complain(error)
    return int(bool(ledger.errors) or any(streak.is_regression for streak in decision.broken))


def _decide(
    history: History,
    ledger: RuleStore,
    here: loading.Project,
    now: float,
    forced: Action | None,
) -> Decision:
    entries = ledger.entries()
    others = [rule for rule in here.rules if not ledger.holds(rule)]
    decision = decide(history, entries, now, others, forced)
    # A tracker may have very many closed issues, so they are read only when they matter.
    if decision.has_candidates and (closed := ledger.closed_entries()):
        return decide(history, [*entries, *closed], now, others, forced)
    return decision


def _with_owner(step: Step, owners: Owners) -> Step:
    if step.change is not Change.OPEN:
        return step
    found = (name for rule in step.rules for name in (owners.of(rule.test) or "").split(", "))
    owner = ", ".join(list(dict.fromkeys(filter(None, found)))[:10]) or None
    return step._replace(rules=tuple(dataclasses.replace(r, owner=owner) for r in step.rules))


def _show(done: Done) -> None:
    console.say(f"{done.word:<7} {done.place}".rstrip())
    for rule in done.rules[:_MOST_TESTS]:
        console.say(console.summary_of(dataclasses.replace(rule, issue=None)), 8)
    if len(done.rules) > _MOST_TESTS:
        console.say(f"and {len(done.rules) - _MOST_TESTS:,} more", 8)
    for line in done.evidence:
        console.say(line, 8)


def _as_json(done: Done) -> dict[str, Any]:
    listed = list(map(rules.to_fields, done.rules))
    return {"step": done.word, "place": done.place, "rules": listed, "evidence": done.evidence}


def _last_line(count: int, applied: bool, name: str) -> str:
    if not count:
        return f"Nothing to do in {name}."
    ending = "carried out" if applied else "planned; --apply carries that out"
    return f"{plural(count, 'step')} {ending}."
