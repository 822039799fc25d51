"""Say which rules apply to a test here, which do not, and why."""

from __future__ import annotations

import argparse
import difflib
from pathlib import Path
from typing import Any

from pytest_quarantine.cli import console
from pytest_quarantine.core import rules
from pytest_quarantine.core.matching import RuleIndex, Target, params_fit
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Plan
from pytest_quarantine.project import loading
from pytest_quarantine.project.loading import CollectedTest, Project

EXAMPLE = "tests/test_api.py::test_resume -- --quarantine-platform=rocm"

_MOST_TESTS = 20


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("test", metavar="TEST", help="a test id or other selector")
    console.offer_json(parser)


def run(given: argparse.Namespace) -> int:
    file = file_of(given.test)
    only = [file] if file.endswith(".py") and "[" not in file and Path(file).is_file() else []
    here = loading.load_project([*given.pytest_args, *only], collect=True)
    here.show_faults()
    asked = here.from_rootdir(given.test)
    selector = loading.selector_of(asked)
    finder = RuleIndex([Rule(asked)])
    tests = [test for test in here.tests if finder.select(test.target, test.aliases)]
    spelt = Target.from_id(selector.path)._replace(params=selector.params)
    is_unseen = not tests and any(
        f"{spelt.path}/".startswith(f"{each}/") for each in here.uncollected
    )
    if is_unseen:
        tests = [CollectedTest(spelt, [], [])]
    index = RuleIndex(here.rules)
    answer = {
        "tags": sorted(here.conditions.tags),
        "tests": [_explain(test, index, here, not is_unseen) for test in tests],
        "similar_tests": [] if tests else _similar(asked, [t.target.id for t in here.tests]),
    }
    if given.json:
        console.say_json(answer)
    else:
        _show(answer, asked, here)
    return int(not tests)


def _explain(
    test: CollectedTest, index: RuleIndex, here: Project, collected: bool
) -> dict[str, Any]:
    target = test.target
    named = [*test.marked, *index.named(target, test.aliases)]
    judged = [
        (
            rule,
            here.conditions.why_not(rule)
            if params_fit(rule, target.params)
            else "its params do not fit",
        )
        for rule in named
    ]
    plan = Plan(tuple(rule for rule, why in judged if why is None))
    is_claimed = any(
        params_fit(rule, target.params) and here.conditions.is_reenabled(rule) for rule in named
    )
    others = {rule.test: rule for rule in here.rules if rule not in named} if not plan.rules else {}
    return {
        "test": target.id,
        "collected": collected,
        "action": None
        if is_claimed
        else next((a for a in _STRONGEST if plan.with_action(a)), None),
        "effect": _effect(plan, here, is_claimed),
        "rules": [console.judged_json(rule, why) for rule, why in judged],
        "near_misses": [rules.to_shown(others[each]) for each in _similar(target.id, list(others))],
    }


_STRONGEST = (Action.SKIP, Action.MUTE, Action.XFAIL, Action.RERUN)


def _effect(plan: Plan, here: Project, is_claimed: bool) -> str:
    if is_claimed:
        return f"re-enabled: it must pass {plural(here.settings.fix_runs, 'time')} running"
    if plan.skipped_by:
        return "skipped"
    words = {Action.MUTE: "muted", Action.XFAIL: "expected", Action.RERUN: "retried"}
    effects = [
        (f'a failure with "{rule.error}"' if rule.error else "any failure") + f" is {word}"
        for action, word in words.items()
        for rule in plan.with_action(action)
    ]
    return (
        "; ".join(["runs", *dict.fromkeys(effects)]) if effects else "runs, and its failure counts"
    )


def _similar(text: str, choices: list[str]) -> list[str]:
    """Return the choices that are spelt nearly like `text`, whole or in the test's own name."""
    by_name: dict[str, list[str]] = {}
    for choice in choices:
        by_name.setdefault(_own_name(choice), []).append(choice)
    names = difflib.get_close_matches(_own_name(text), by_name, 5, 0.8)
    found = [choice for name in names for choice in by_name[name][:200]]
    return sorted(found, key=lambda each: -difflib.SequenceMatcher(None, text, each).ratio())[:3]


def _own_name(test: str) -> str:
    selector = rules.selector(Rule(test))
    return (selector.name.rpartition(".")[2] or selector.path.rpartition("::")[2]).lower()


def _show(answer: dict[str, Any], asked: str, here: Project) -> None:
    for test in answer["tests"][:_MOST_TESTS]:
        note = "" if test["collected"] else " (its file was not collected here)"
        console.say(f"{test['test']}: {test['effect']}{note}")
        for rule in test["rules"]:
            verdict = "applies" if rule["applies"] else f"does not apply: {rule['why_not']}"
            console.say(f"{rule['source']} ({rule['action']} {rule['test']}) {verdict}", indent=2)
            if about := [str(rule[key]) for key in ("reason", "issue", "owner") if key in rule]:
                console.say(", ".join(about), indent=4)
        if not test["rules"]:
            console.say("No rule names it.", indent=2)
        for rule in test["near_misses"]:
            console.say(f"Near miss: {rule['source']} is for {rule['test']}", indent=2)
    if (more := len(answer["tests"]) - _MOST_TESTS) > 0:
        console.say(f"and {more:,} more (--json has them all)")
    if not answer["tests"]:
        console.say(f"No collected test is named {asked}.")
    for similar in answer["similar_tests"]:
        console.say(f"Did you mean {similar}?", indent=2)
    console.say(f"Tags here: {', '.join(answer['tags'])}")
    console.say(f"Sources: {', '.join(here.sources) or 'none'}")
