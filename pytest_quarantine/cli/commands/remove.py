"""Re-enable tests, by removing their rules or closing their issues."""

from __future__ import annotations

import argparse
import difflib

from pytest_quarantine.cli import console
from pytest_quarantine.core import rules
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.project import editing, loading

EXAMPLE = "tests/test_api.py::test_resume"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tests", nargs="+", metavar="TEST", help="a selector, as its rules have it")
    editing.offer_target(parser)


def run(given: argparse.Namespace) -> int:
    here = loading.load_project(given.pytest_args, [], imports=False)
    done, missing = [], []
    with editing.editing(given.to, here) as (editor, base):
        for written in dict.fromkeys(given.tests):
            test = here.from_rootdir(written)
            loading.selector_of(test)
            test = editing.below(base, test)
            wanted = {rules.scope(Rule(each))[0] for each in (test, written) if each[:1] != "/"}
            found = [n for n, rule in enumerate(editor.rules) if rules.scope(rule)[0] in wanted]
            for index in reversed(found):
                done.append(
                    f"removed from {editor.name}: {console.summary_of(editor.rules[index])}"
                )
                editor.delete(index)
            wider = ", ".join(
                rule.test for rule in RuleIndex(editor.rules).select(Target.from_id(test))
            )
            if wider:
                missing.append(f"{written} is still covered by a rule for {wider}; remove that one")
            elif not found:
                near = difflib.get_close_matches(test, [rule.test for rule in editor.rules], 1, 0.8)
                hint = f"; did you mean {near[0]}?" if near else ""
                missing.append(f"{editor.name} has no rule for {written}{hint}")
    for line in done:
        console.say(line)
    for line in missing:
        console.complain(line)
    return int(bool(missing))
