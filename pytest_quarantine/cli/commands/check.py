"""Find bad, duplicate and expired rules, unknown platforms, and rules whose tests are gone."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import NamedTuple

from pytest_quarantine.cli import console
from pytest_quarantine.core import conditions, errors, rules
from pytest_quarantine.core.errors import InputError, closest_match, unknown_word_error
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.project import checks, loading
from pytest_quarantine.project.loading import Project

EXAMPLE = "--require owner,issue --max-rules 50"


class RuleProblem(NamedTuple):
    kind: str
    message: str
    test: str | None = None


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="default: the project's own")
    parser.add_argument(
        "--require", default="", metavar="FIELDS", help="fields that every rule must have"
    )
    parser.add_argument("--max-rules", type=int, metavar="N", help="the most rules allowed")
    parser.add_argument(
        "--known-platforms", default="", metavar="TAGS", help="tags that other machines have"
    )
    parser.add_argument(
        "--no-collect",
        action="store_true",
        help="import nothing of the project's, and so do not look for tests that are gone",
    )
    console.offer_json(parser)


def run(given: argparse.Namespace) -> int:
    required = [name.strip().lower() for name in given.require.split(",") if name.strip()]
    try:
        known = {
            conditions.parse_tag(each) for each in given.known_platforms.split(",") if each.strip()
        }
        for name in required:
            if name not in rules.FIELDS:
                raise unknown_word_error("field", name, rules.FIELDS)
    except InputError as error:
        raise errors.UsageError(str(error)) from None
    collect = not given.no_collect
    here = loading.load_project(
        given.pytest_args, given.sources or None, collect=collect, imports=collect
    )
    findings = [RuleProblem("source", message) for message in here.failures]
    findings += [RuleProblem("bad", message) for message in here.bad_entries]
    listed = [*here.rules, *(rule for test in here.tests for rule in test.marked)]
    findings += _about_rules(here, listed, required, known, knows_hooks=collect)
    unseen = []
    for rule, is_gone in checks.unmatched(here) if collect else ():
        if is_gone:
            findings.append(_finding("stale", rule, f"no collected test matches {rule.test}"))
        else:
            unseen.append(rule)
    if given.max_rules is not None and len(listed) > given.max_rules:
        message = f"{plural(len(listed), 'rule')}, and --max-rules is {given.max_rules}"
        findings.append(RuleProblem("too-many", f"the list has {message}"))
    if given.json:
        found = [finding._asdict() for finding in findings]
        unchecked = list(map(rules.to_shown, unseen))
        console.say_json({"rules": len(listed), "findings": found, "unchecked": unchecked})
    else:
        for finding in findings:
            console.say(finding.message)
        if unseen:
            console.say(f"Not checked: {plural(len(unseen), 'rule')} for tests not collected here.")
        console.say(f"{plural(len(listed), 'rule')}, {plural(len(findings), 'finding')}")
    return int(bool(findings))


def _finding(kind: str, rule: Rule, what: str) -> RuleProblem:
    return RuleProblem(kind, f"{rules.origin(rule)}: {what}", rule.test)


def _about_rules(
    here: Project, listed: list[Rule], required: list[str], known: set[str], knows_hooks: bool
) -> Iterator[RuleProblem]:
    bound = (binding.partition("=")[0] for binding in here.settings.platform_env)
    known = known.union(conditions.BUILT_IN_TAGS, here.conditions.tags, here.possible_tags, bound)
    first: dict[object, Rule] = {}
    for rule in listed:
        twin = first.setdefault((rules.scope(rule), rule.action, rules.origin(rule).base), rule)
        if twin is not rule:
            yield _finding("duplicate", rule, f"{rule.test} is a duplicate of {rules.origin(twin)}")
        if rules.has_expired(rule, here.today):
            yield _finding("expired", rule, f"the rule for {rule.test} expired on {rule.expires}")
        for tag in dict.fromkeys(tag for each in rule.platforms for tag in each.split("+")):
            if tag not in known and not conditions.is_built_in_tag(tag):
                guess = closest_match(tag, known, cutoff=0.75)
                # Without the conftests, only a likely slip can be told from a hook's tag.
                if guess or knows_hooks:
                    hint = (
                        f'did you mean "{guess}"?'
                        if guess
                        else "name it in --known-platforms if it is right"
                    )
                    yield _finding("platform", rule, f'unknown platform "{tag}"; {hint}')
        if missing := [name for name in required if name not in rules.to_fields(rule)]:
            yield _finding(
                "missing", rule, f"the rule for {rule.test} has no {' and no '.join(missing)}"
            )
