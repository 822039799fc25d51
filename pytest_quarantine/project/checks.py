"""Find the problems in a project's rules, for the `check` command.

Most checks look at one rule at a time. The hard one is for stale rules, whose tests are gone. A
rule that matches no collected test may still be right, because its test may exist only on another
machine. We call a rule stale only if we can find no such explanation.
"""

from __future__ import annotations

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from pytest_quarantine.core import conditions, rule_lists, rules, selectors
from pytest_quarantine.core.errors import closest_match
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.moved_tests import MovedTests

# A generated name starts with the name in the source code, as `TestGpuCUDA` starts with `TestGpu`.
# Shorter prefixes than this, such as `test` and `Test`, would be found in almost any file.
_MIN_PREFIX_LENGTH = 5
# Only a `rerun` rule uses these fields. `reruns` is not reported, so that a list which has always
# passed the check still does.
_RERUN_FIELDS = ("fresh_reruns", "rerun_delay")


class RuleProblem(NamedTuple):
    """One thing that `check` reports."""

    # docs/commands.md lists the kinds, which are part of the JSON output.
    kind: str
    message: str
    # These are the selectors of the rules that have the problem. There are several if it lies in
    # a field that they share, and there is none if it is not about a valid rule.
    tests: tuple[str, ...] = ()
    # A stale rule's test may have been moved or renamed to one of these.
    suggestions: tuple[str, ...] = ()


class CheckResult(NamedTuple):
    """Everything that `check_rules` found."""

    # A `quarantine` marker counts as one rule for each test that it is on.
    rule_count: int
    problems: list[RuleProblem]
    # These rules match no collected test, but their tests may exist where we cannot see them.
    unchecked: list[Rule]


def check_rules(
    project: Project,
    *,
    was_collected: bool,
    required_fields: Sequence[str],
    extra_tags: Set[str],
    max_rules: int | None,
) -> CheckResult:
    """Run every check on the project's sources and rules.

    `was_collected` says that the project was loaded with its conftest files and its tests. Without
    them, we cannot find stale rules. `extra_tags` are platform tags that only other machines have.
    """
    all_rules = [*project.rules, *(rule for test in project.tests for rule in test.marker_rules)]
    known_tags = _known_tags(project) | extra_tags
    problems = [RuleProblem("source", message) for message in project.source_failures]
    problems += [RuleProblem("bad", message) for message in project.bad_entries]
    first_of_its_kind: dict[object, Rule] = {}
    for group in rule_lists.as_written(all_rules):
        for rule in group:
            key = (rules.scope(rule), rule.action, rules.origin(rule).base)
            first = first_of_its_kind.setdefault(key, rule)
            if first is not rule:
                is_same_place = any(first is other for other in group)
                how = "listed twice" if is_same_place else f"a duplicate of {rules.origin(first)}"
                problems.append(_problem("duplicate", [rule], f"{rule.test} is {how}"))
        problems += _expiry(group, project)
        problems += _unknown_platforms(group, known_tags, was_collected)
        problems += _missing_and_unused_fields(group, required_fields)
    unchecked = []
    if was_collected:
        search = _UncollectedTestSearch(project)
        stale = []
        for rule in _unmatched_rules(project):
            if search.test_may_exist(rule):
                unchecked.append(rule)
            else:
                stale.append(rule)
        problems += _stale_problems(project, stale) if stale else ()
    if max_rules is not None and len(all_rules) > max_rules:
        message = f"the list has {plural(len(all_rules), 'rule')}, and --max-rules is {max_rules}"
        problems.append(RuleProblem("too-many", message))
    return CheckResult(len(all_rules), problems, unchecked)


def _problem(kind: str, group: Sequence[Rule], message: str) -> RuleProblem:
    tests = tuple(rule.test for rule in group)
    return RuleProblem(kind, f"{rules.origin(group[0])}: {message}", tests)


def _subject(group: Sequence[Rule]) -> str:
    tests = group[0].test if len(group) == 1 else plural(len(group), "test")
    return f"the rule for {tests}"


def _expiry(group: Sequence[Rule], project: Project) -> Iterator[RuleProblem]:
    if rules.has_expired(group[0], project.today):
        yield _problem("expired", group, f"{_subject(group)} expired on {group[0].expires}")


def _missing_and_unused_fields(
    group: Sequence[Rule], required_fields: Sequence[str]
) -> Iterator[RuleProblem]:
    fields, action = rules.to_fields(group[0]), group[0].action
    if missing := [name for name in required_fields if name not in fields]:
        yield _problem("missing", group, f"{_subject(group)} has no {' and no '.join(missing)}")
    unused = [name for name in _RERUN_FIELDS if name in fields]
    if unused and action != Action.RERUN:
        message = (
            f"{_subject(group)} has {' and '.join(unused)}, which only the action rerun uses, "
            f"but its action is {action}"
        )
        yield _problem("unused", group, message)


def _stale_problems(project: Project, stale: Sequence[Rule]) -> Iterator[RuleProblem]:
    """Yield a problem for each stale rule, with the ids that its test may have now."""
    moved_tests = MovedTests(test.target for test in project.tests)
    # Tests that are listed side by side existed at the same time, so neither replaces the other.
    listed_at: dict[rules.Origin, set[str]] = defaultdict(set)
    for rule in project.rules:
        listed_at[rules.origin(rule)].add(rule.test)
    for rule in stale:
        origin = rules.origin(rule)
        suggestions = moved_tests.suggestions(rules.selector(rule), origin.base, listed_at[origin])
        message = f"no collected test matches {rule.test}"
        if suggestions:
            message += f"; is it now {' or '.join(suggestions)}?"
        yield _problem("stale", [rule], message)._replace(suggestions=tuple(suggestions))


def _known_tags(project: Project) -> set[str]:
    """Return the platform tags that are built in, or that the project is known to set."""
    variable_tags = [binding.partition("=")[0] for binding in project.settings.platform_env]
    return {
        *conditions.BUILT_IN_TAGS,
        *project.conditions.tags,
        *project.possible_tags,
        *variable_tags,
    }


def _unknown_platforms(
    group: Sequence[Rule], known_tags: Set[str], loaded_conftests: bool
) -> Iterator[RuleProblem]:
    """Yield a problem for each unknown tag in a rule's platforms.

    A hook in a conftest file can add tags. If the conftest files were not loaded, an unknown tag
    may therefore be right, and we report it only if it looks like a misspelling of a known tag.
    """
    tags = dict.fromkeys(tag for platform in group[0].platforms for tag in platform.split("+"))
    for tag in tags:
        if tag in known_tags or conditions.is_built_in_tag(tag):
            continue
        if guess := closest_match(tag, known_tags, cutoff=0.75):
            hint = f'did you mean "{guess}"?'
        elif loaded_conftests:
            hint = "name it in --known-platforms if it is right"
        else:
            continue
        yield _problem("platform", group, f'unknown platform "{tag}"; {hint}')


def _unmatched_rules(project: Project) -> list[Rule]:
    """Return the rules that match neither a collected test nor a path that was not collected."""
    index = RuleIndex(project.rules)
    matched = [rule for test in project.tests for rule in index.select(test.target, test.aliases)]
    matched += [rule for path in project.uncollected_paths for rule in index.select(Target(path))]
    # We compare by identity, because equal rules from two lists may have paths that start at
    # different folders.
    matched_ids = {id(rule) for rule in matched}
    return [rule for rule in project.rules if id(rule) not in matched_ids]


class _UncollectedTestSearch:
    """Decide whether a test that pytest did not collect here may still exist.

    The search looks at the files on disk and at the words in them. It imports nothing.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._visited_files = set(project.visited_files)
        self._words_in = functools.cache(self._read_words)

    def test_may_exist(self, rule: Rule) -> bool:
        """Say whether a rule that matches no collected test could match a test elsewhere."""
        if rules.selector(rule).name:
            return self._name_may_exist(rule)
        return self._path_may_exist(rule)

    def _name_may_exist(self, rule: Rule) -> bool:
        """Handle a selector without a path, such as `TestIO.test_read`."""
        if self._project.is_partial:
            return True
        # These are the class and the function, or the only name if there is just one.
        names = rules.selector(rule).name.split(".")[-2:]
        # In a file that was not collected, the class is enough, because it may inherit the test.
        if any(self._file_mentions(path, names[:1]) for path in self._uncollected_paths):
            return True
        return self._is_for_other_machines(rule) and any(
            self._file_mentions(path, names) for path in self._visited_files
        )

    def _path_may_exist(self, rule: Rule) -> bool:
        """Handle a selector that starts with a path, such as `tests/test_io.py::test_read`."""
        target = Target.from_id(rules.selector(rule).path)
        path = posixpath.relpath(target.path, rules.origin(rule).base or ".")
        uncollected = self._uncollected_paths
        if rules.selector(rule).has_wildcard:
            return self._project.is_partial or any(
                selectors.wildcard_matches(f"{path}*", other) for other in uncollected
            )
        if not (self._project.rootdir / path).exists():
            return False
        if path in uncollected or any(other.startswith(f"{path}/") for other in uncollected):
            return True
        if path not in self._visited_files:
            # The path exists, but pytest did not try to collect it as a file. It may be ignored on
            # this machine, or lie outside the paths that pytest was given.
            return True
        return self._is_for_other_machines(rule) and self._file_mentions(path, target.names)

    def _is_for_other_machines(self, rule: Rule) -> bool:
        """Say whether a rule is for another platform, or is limited to certain versions.

        Another machine may have parameters or generated tests that this machine lacks.
        """
        tags = self._project.conditions.tags
        return not conditions.platforms_hold(tuple(rule.platforms), tags) or bool(rule.versions)

    @functools.cached_property
    def _uncollected_paths(self) -> set[str]:
        """The paths that failed to collect or were skipped, and the Python files inside them."""
        paths = set(self._project.uncollected_paths)
        for path in self._project.uncollected_paths:
            folder = self._project.rootdir / path
            for file in folder.rglob("*.py"):
                paths.add(posixpath.join(path, file.relative_to(folder).as_posix()))
        return paths

    def _file_mentions(self, path: str, names: Sequence[str]) -> bool:
        """Say whether a file has, for each name, a word that equals that name or starts it.

        A name with a wildcard always counts as found.
        """
        words = self._words_in(path)
        return all("*" in name or not words.isdisjoint(_prefixes(name)) for name in names)

    def _read_words(self, path: str) -> set[str]:
        try:
            text = (self._project.rootdir / path).read_text("utf-8", "replace")
        except OSError:
            return set()
        return set(re.findall(r"\w+", text))


def _prefixes(name: str) -> list[str]:
    """Return the name itself, and each prefix that is long enough to have generated the name."""
    return [name, *(name[:length] for length in range(_MIN_PREFIX_LENGTH, len(name)))]
