"""Find the state that the culprits changed, by comparing snapshots taken with and without them.

An experiment takes its snapshot just before the test starts. Most differences between snapshots
are harmless, so this module ranks them. `diagnose.runner` shows the best few as `changed` lines.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from os.path import commonprefix
from typing import NamedTuple

from pytest_quarantine.experiments.recipes import ExperimentResult, State
from pytest_quarantine.process.experiment_events import PROCESS, VARIABLES

_MAX_CHANGES = 4
_MAX_WHOLE_LENGTH = 70
_MAX_VALUE_LENGTH = 400
# This many characters are kept on each side of a part that has changed.
_CONTEXT_LENGTH = 24
_UNSET = "(not set)"
# pytest and the scheduler set these variables, so a difference says nothing about the culprits.
_IGNORED_VARIABLES = ("PYTEST_CURRENT_TEST", "PYTHONHASHSEED")


class _ChangeKind(enum.IntEnum):
    """The kinds of change, from the most to the least likely to explain a failure."""

    VARIABLE_OR_FOLDER = 0
    MODULE_GLOBAL = 1
    IMPORTED_MODULE = 2
    CACHE_OR_SUBMODULE = 3


class _StateChange(NamedTuple):
    kind: _ChangeKind
    # We look for this name in the test's source and traceback.
    name: str
    description: str


def describe_changes(
    with_culprits: Sequence[ExperimentResult], without_culprits: Sequence[ExperimentResult]
) -> list[str]:
    """Return a line for each of the few changes that most likely explain the test's outcome.

    A change comes first if the test's source or traceback mentions its name.
    """
    new_states = [result.state for result in with_culprits if result.state]
    old_states = [result.state for result in without_culprits if result.state]
    if not (new_states and old_states):
        return []
    text = " ".join(result.source_and_traceback for result in (*with_culprits, *without_culprits))
    identifiers = set(re.findall(r"\w+", text))
    ranked = []
    for change in _changes(old_states, new_states):
        is_mentioned = change.name in (text if "." in change.name else identifiers)
        # Tests import modules and fill caches all the time. We report such a change only if the
        # test's source or traceback names it.
        if is_mentioned or change.kind < _ChangeKind.IMPORTED_MODULE:
            ranked.append((not is_mentioned, change.kind, change.description))
    return list(dict.fromkeys(description for *_, description in sorted(ranked)))[:_MAX_CHANGES]


def _changes(old_states: list[State], new_states: list[State]) -> Iterator[_StateChange]:
    """Yield the consistent differences between snapshots without (old) and with the culprits."""
    for module in sorted({*new_states[0], *old_states[-1]}):
        old_globals = [state[module] for state in old_states if module in state]
        new_globals = [state[module] for state in new_states if module in state]
        if not old_globals:
            if len(new_globals) == len(new_states):
                yield _StateChange(_ChangeKind.IMPORTED_MODULE, module, f"sys.modules has {module}")
            continue
        if not new_globals:
            if len(old_globals) == len(old_states):
                description = f"sys.modules lacks {module}"
                yield _StateChange(_ChangeKind.IMPORTED_MODULE, module, description)
            continue
        if old_globals[0] == new_globals[0]:
            continue
        for name in sorted({*new_globals[0], *old_globals[0]}):
            if module == VARIABLES and name in _IGNORED_VARIABLES:
                continue
            old = {values.get(name, _UNSET) for values in old_globals}
            new = {values.get(name, _UNSET) for values in new_globals}
            # A value that varies between two like runs is noise, such as a time or an address. A
            # culprit may well set a variable or the folder to a new temporary path each time.
            is_stable = len(old) == 1 and (len(new) == 1 or module in (VARIABLES, PROCESS))
            if is_stable and old.isdisjoint(new):
                yield _value_change(module, name, min(old), min(new))


def _value_change(module: str, name: str, old: str, new: str) -> _StateChange:
    """Classify and describe one value that changed from `old` to `new`."""
    values = " -> ".join(_shorten(old, new))
    if module == VARIABLES:
        return _StateChange(_ChangeKind.VARIABLE_OR_FOLDER, name, f"the variable {name}: {values}")
    if module == PROCESS:
        return _StateChange(_ChangeKind.VARIABLE_OR_FOLDER, "cwd", f"{name}: {values}")
    is_submodule = _UNSET in (old, new) and "<module>" in (old, new)
    is_cache = name.startswith("_") and old in ("None", _UNSET, "False")
    kind = _ChangeKind.CACHE_OR_SUBMODULE if is_submodule or is_cache else _ChangeKind.MODULE_GLOBAL
    return _StateChange(kind, name.rpartition(".")[2], f"{module}.{name}: {values}")


def _shorten(old: str, new: str) -> tuple[str, str]:
    """Shorten two long values, by leaving out most of each stretch that they have in common."""
    if max(len(old), len(new)) <= _MAX_WHOLE_LENGTH:
        return old, new
    old_words, new_words = (re.findall(r"\w+|\W+", text) for text in (old, new))
    short_old = short_new = ""
    blocks = SequenceMatcher(None, old_words, new_words).get_opcodes()
    for index, (action, old_start, old_end, new_start, new_end) in enumerate(blocks):
        old_part = "".join(old_words[old_start:old_end])
        new_part = "".join(new_words[new_start:new_end])
        if action == "equal":
            head = old_part[:_CONTEXT_LENGTH] if index > 0 else ""
            tail = old_part[-_CONTEXT_LENGTH:] if index < len(blocks) - 1 else ""
            old_part = new_part = min(old_part, f"{head}...{tail}", key=len)
        short_old, short_new = short_old + old_part, short_new + new_part
    return _limited(short_old, short_new), _limited(short_new, short_old)


def _limited(text: str, other: str) -> str:
    """Cut a value that is still too long, but keep its first difference from the other value."""
    same_start = commonprefix([text, other])  # noqa: RUF071 (these are texts, not paths)
    start = max(len(same_start) - 2 * _CONTEXT_LENGTH, 0)
    end = start + _MAX_VALUE_LENGTH
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")
