"""Which platforms an expected failure should name, given how its test did on each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pytest_quarantine.core import platforms
from pytest_quarantine.core.words import Word

Tags = frozenset[str]


class State(Word):
    """How a test did in all the runs that had one set of tags."""

    FAILS = "fails"
    PASSES = "passes"
    FLAKY = "flaky"
    UNRUN = "unrun"


def merged(states: Iterable[State]) -> State:
    seen = set(states) - {State.UNRUN}
    return State.UNRUN if not seen else seen.pop() if len(seen) == 1 else State.FLAKY


def describe(tags: Tags, states: Mapping[Tags, State], given: Tags) -> str | None:
    """Return a platform that holds for `tags`, and not where the test did otherwise.

    It is the system and the project's own tags, less those that are `given`; processor and
    Python come in only to tell runs apart. None if it would also hold where the test passes.
    """
    chosen = {tag for tag in tags if tag in platforms.SYSTEMS or not platforms.is_built_in(tag)}
    for other, state in sorted(states.items(), key=lambda pair: sorted(pair[0])):
        if state is not states[tags] and chosen <= other:
            if telling := sorted(tags - other):
                chosen.add(telling[-1])
            elif state is State.PASSES or (state is State.FLAKY and states[tags] is State.FAILS):
                return None
    ordered = sorted(chosen - given or chosen, key=lambda tag: (tag not in platforms.SYSTEMS, tag))
    return "+".join(ordered) or None


def narrowed(
    listed: tuple[str, ...], states: Mapping[Tags, State], given: Tags
) -> tuple[str, ...] | None:
    """Return what is left of a rule's platforms without those where its test passes.

    None if nothing is. Platforms that no run had are kept, but a rule for everywhere
    goes when it passed in every run.
    """
    passing = [tags for tags, state in states.items() if state is State.PASSES]
    if not any(platforms.hold(listed, tags) for tags in passing):
        return listed
    if not listed and len(passing) == len(states):
        return None
    left: list[str] = []
    for each in listed or sorted(platforms.SYSTEMS):
        if not any(platforms.hold((each,), tags) for tags in passing):
            left.append(each)
            continue
        for tags, state in states.items():
            if state is not State.PASSES and platforms.hold((each,), tags):
                if (narrow := describe(tags, states, given)) is None and state is not State.UNRUN:
                    return listed
                left += [narrow] if narrow else []
    return tuple(dict.fromkeys(left)) or None
