"""Choose the platforms of an expected failure, from how its test did under each set of tags.

The `expect` command groups runs by their tags. In each group, a test always failed, always passed,
did both, or did not run. The platforms that we choose must match the groups in which the test
fails, and none in which it passes, because a pass there would fail the run.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping

from pytest_quarantine.core import conditions

Tags = frozenset[str]
# A platform is one or more tags joined by `+`. A rule with no platforms applies everywhere.
Platforms = tuple[str, ...]


class GroupOutcome(enum.Enum):
    """How a test did in all the runs that had one set of tags."""

    FAILS = enum.auto()
    PASSES = enum.auto()
    FLAKY = enum.auto()
    NOT_RUN = enum.auto()


OutcomesByTags = Mapping[Tags, GroupOutcome]


def combine(outcomes: Iterable[GroupOutcome]) -> GroupOutcome:
    """Return the outcome that all have in common, or FLAKY if they differ. NOT_RUN is ignored."""
    distinct = set(outcomes) - {GroupOutcome.NOT_RUN}
    if not distinct:
        return GroupOutcome.NOT_RUN
    if len(distinct) == 1:
        return distinct.pop()
    return GroupOutcome.FLAKY


def platform_for(tags: Tags, outcomes: OutcomesByTags, directory_tags: Tags) -> str | None:
    """Return a platform that matches the runs with `tags`, but not runs with another outcome.

    The platform consists of the operating system and the project's own tags, as in `linux+dynamo`.
    A tag for the processor or the Python version is added only if it is needed to tell runs apart.
    `directory_tags` are left out where other tags remain, because the directory implies them.

    The result is None if every such platform would also match runs in which the test passes. For a
    test that always fails under `tags`, runs in which it is flaky must not match either.
    """
    own_outcome = outcomes[tags]
    chosen = {
        tag for tag in tags if tag in conditions.SYSTEMS or not conditions.is_built_in_tag(tag)
    }
    for other_tags in sorted(outcomes, key=sorted):
        other_outcome = outcomes[other_tags]
        if other_outcome is own_outcome or not chosen <= other_tags:
            continue
        if distinguishing_tags := tags - other_tags:
            chosen.add(max(distinguishing_tags))
        elif other_outcome is GroupOutcome.PASSES or (
            other_outcome is GroupOutcome.FLAKY and own_outcome is GroupOutcome.FAILS
        ):
            return None
    written = (chosen - directory_tags) or chosen
    system_first = sorted(written, key=lambda tag: (tag not in conditions.SYSTEMS, tag))
    return "+".join(system_first) or None


def without_passing(
    platforms: Platforms, outcomes: OutcomesByTags, directory_tags: Tags
) -> Platforms | None:
    """Return a rule's platforms without those on which its test passes, or None if none remain.

    A platform that no run had is kept. A rule with no platforms is dropped if its test passed in
    every group of runs, and is otherwise treated as a rule for each operating system. If no tag
    separates the passing runs from the others, the platforms are returned unchanged.
    """
    if not passes_on(platforms, outcomes):
        return platforms
    if not platforms and set(outcomes.values()) == {GroupOutcome.PASSES}:
        return None
    remaining: list[str] = []
    for platform in platforms or sorted(conditions.SYSTEMS):
        if not passes_on((platform,), outcomes):
            remaining.append(platform)
            continue
        # The test passes in some runs on this platform. We replace the platform with narrower ones
        # for the runs in which the test did not pass.
        for tags, outcome in outcomes.items():
            if outcome is GroupOutcome.PASSES or not conditions.platforms_hold((platform,), tags):
                continue
            if narrower := platform_for(tags, outcomes, directory_tags):
                remaining.append(narrower)
            elif outcome is not GroupOutcome.NOT_RUN:
                return platforms
    return tuple(dict.fromkeys(remaining)) or None


def passes_on(platforms: Platforms, outcomes: OutcomesByTags) -> bool:
    """Say whether a test always passed in some group of runs that these platforms match."""
    return any(
        outcome is GroupOutcome.PASSES and conditions.platforms_hold(platforms, tags)
        for tags, outcome in outcomes.items()
    )
