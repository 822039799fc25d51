"""Work out what the rules will do to the tests that a selector names, for the `explain` command.

This module uses the same `RuleIndex`, `RunConditions` and `Plan` as a real run. It adds the reason
that a rule does not apply, and suggestions for tests that seem misspelt, moved or renamed.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_quarantine.core import error_patterns
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target, params_fit
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.selectors import parse_selector
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Plan
from pytest_quarantine.project.loading import (
    CollectedTest,
    Project,
    file_to_collect,
    load_project,
    parse_typed_selector,
)
from pytest_quarantine.project.moved_tests import MovedTests, may_be_renamed

_ACTIONS_STRONGEST_FIRST = (Action.SKIP, Action.MUTE, Action.XFAIL, Action.RERUN)
_EFFECT_ON_A_FAILURE = {Action.MUTE: "muted", Action.XFAIL: "expected", Action.RERUN: "retried"}
_MAX_SUGGESTIONS = 3
# One test may have thousands of parameters, and comparing whole ids is slow.
_MAX_IDS_COMPARED_PER_NAME = 200


class ExplainedTest(NamedTuple):
    """What will happen to one test on this machine, and which rules are involved."""

    test_id: str
    # This is false if the test's file was skipped or failed to import, so the test may not exist.
    was_collected: bool
    # This is the strongest action that applies. It is None if the test runs as if it had no rule.
    action: Action | None
    # This is a phrase for people, such as `skipped` or `runs; any failure is muted`.
    effect: str
    # Each rule that names the test comes with the reason that it does not apply, or with None.
    naming_rules: list[tuple[Rule, str | None]]
    # If no rule applies, these rules have a similar selector and may be meant for this test.
    near_misses: list[Rule]


class SelectorExplanation(NamedTuple):
    """The explanation of every test that one selector names."""

    # Any path in this selector is relative to the rootdir.
    selector: str
    tests: list[ExplainedTest]
    # If the selector names no test, the user may have meant one of these test ids.
    similar_tests: list[str]


def collect_for_selector(typed_selector: str, pytest_args: Sequence[str]) -> Project:
    """Load the project and collect its tests.

    If the selector starts with an existing Python file, that file is passed to pytest, so that the
    whole suite does not have to be collected. The suite is collected after all if the test is not
    in that file, because it may have moved to another one.
    """
    file = file_to_collect(typed_selector)
    if file and file.endswith(".py"):
        project = load_project([*pytest_args, file], collect=True)
        if project.errors or _tests_named_by(project, typed_selector)[0]:
            return project
        # A fault in another file must not keep us from saying that this file lacks the test.
        try:
            return load_project(pytest_args, collect=True)
        except InputError:
            return project
    return load_project(pytest_args, collect=True)


def explain_selector(project: Project, typed_selector: str) -> SelectorExplanation:
    """Explain each test that a selector names. The project's tests must have been collected."""
    selector_text = project.relative_to_rootdir(typed_selector)
    tests, was_collected = _tests_named_by(project, typed_selector)
    index = RuleIndex(project.rules)
    explained = [_explain_test(project, index, test, was_collected) for test in tests]
    similar_tests = [] if tests else _tests_meant_by(project, selector_text)
    return SelectorExplanation(selector_text, explained, similar_tests)


def _tests_meant_by(project: Project, selector_text: str) -> list[str]:
    """Return the ids of a few tests that a selector may be meant for, the likeliest first."""
    collected = [test.target for test in project.tests]
    moved = []
    for suggestion in MovedTests(collected).suggestions(parse_selector(selector_text)):
        matcher = RuleIndex([Rule(suggestion)])
        moved += [target.id for target in collected if matcher.select(target)]
    return moved[:_MAX_SUGGESTIONS] or _most_similar(selector_text, [test.id for test in collected])


def _tests_named_by(project: Project, typed_selector: str) -> tuple[list[CollectedTest], bool]:
    """Return the tests that a selector names, and whether pytest has really collected them."""
    selector_text = project.relative_to_rootdir(typed_selector)
    selector = parse_typed_selector(selector_text)
    matcher = RuleIndex([Rule(selector_text)])
    tests = [test for test in project.tests if matcher.select(test.target, test.aliases)]
    typed_target = Target.from_id(selector.path)._replace(params=selector.params)
    if not tests and _is_in_uncollected_path(project, typed_target):
        # A rule may be the very reason that the file was not collected. We therefore explain the
        # test as it was typed, although we cannot know that it exists.
        return [CollectedTest(typed_target, [], [])], False
    return tests, True


def _is_in_uncollected_path(project: Project, target: Target) -> bool:
    return any(f"{target.path}/".startswith(f"{path}/") for path in project.uncollected_paths)


def _explain_test(
    project: Project, index: RuleIndex, test: CollectedTest, was_collected: bool
) -> ExplainedTest:
    target = test.target
    naming_rules = [*test.marker_rules, *index.named(target, test.aliases)]
    reasons = [(rule, _why_not(project, rule, target)) for rule in naming_rules]
    plan = Plan(tuple(rule for rule, why_not in reasons if why_not is None))
    is_reenabled = any(
        params_fit(rule, target.params) and project.conditions.is_reenabled(rule)
        for rule in naming_rules
    )
    if is_reenabled:
        action = None
        effect = f"re-enabled: it must pass {plural(project.settings.fix_runs, 'time')} in a row"
    else:
        action = next(filter(plan.with_action, _ACTIONS_STRONGEST_FIRST), None)
        effect = _describe_effect(plan)
    near_misses = []
    if not plan.rules:
        other_rules = {rule.test: rule for rule in project.rules if rule not in naming_rules}
        similar = _most_similar(target.id, list(other_rules)) or _old_names(target, other_rules)
        near_misses = [other_rules[text] for text in similar]
    return ExplainedTest(target.id, was_collected, action, effect, reasons, near_misses)


def _why_not(project: Project, rule: Rule, target: Target) -> str | None:
    """Return the reason that a rule which names a test does not apply to it, or None if it does."""
    if not params_fit(rule, target.params):
        return "its `params` do not match the test's parameters"
    return project.conditions.why_not(rule)


def _describe_effect(plan: Plan) -> str:
    if plan.skipped_by:
        return "skipped"
    effects = []
    for action, effect in _EFFECT_ON_A_FAILURE.items():
        for rule in plan.with_action(action):
            error = rule.error and error_patterns.shown(rule.error)
            failure = f'a failure with "{error}"' if error else "any failure"
            effects.append(f"{failure} is {effect}")
    if not effects:
        return "runs, and its failure counts"
    return "; ".join(["runs", *dict.fromkeys(effects)])


def _most_similar(selector: str, choices: list[str]) -> list[str]:
    """Return the few choices that are spelt most like `selector`, with the closest first.

    We first compare only the last names, such as `test_upload`. Whole ids that share a long path
    would all look alike. The choices with a similar last name are then ranked by their whole text.
    """
    choices_by_name: dict[str, list[str]] = {}
    for choice in choices:
        choices_by_name.setdefault(_last_name(choice), []).append(choice)
    names = difflib.get_close_matches(_last_name(selector), choices_by_name, n=5, cutoff=0.8)
    candidates = [
        choice for name in names for choice in choices_by_name[name][:_MAX_IDS_COMPARED_PER_NAME]
    ]
    candidates.sort(key=lambda choice: -difflib.SequenceMatcher(None, selector, choice).ratio())
    return candidates[:_MAX_SUGGESTIONS]


def _old_names(target: Target, selectors: Iterable[str]) -> list[str]:
    """Return the few selectors in a test's file that may name the test as it was called before."""
    in_file = (text for text in selectors if text.startswith(f"{target.path}::"))
    name = _last_name(target.id)
    return [text for text in in_file if may_be_renamed(_last_name(text), name)][:_MAX_SUGGESTIONS]


def _last_name(selector_text: str) -> str:
    """Return the last name in lower case, such as `test_a` for `t.py::TestIO::test_A[1]`."""
    try:
        selector = parse_selector(selector_text)
    except InputError:
        # This is the id of a test, and it is not valid as a selector.
        return selector_text.rpartition("::")[2].lower()
    return (selector.name.rpartition(".")[2] or selector.path.rpartition("::")[2]).lower()
