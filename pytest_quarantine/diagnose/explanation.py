"""A finding, in words: for a terminal, a program and an issue."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_quarantine.core import messages
from pytest_quarantine.core.markdown import code, fenced
from pytest_quarantine.core.text import plural
from pytest_quarantine.diagnose.evidence import Cause, Diagnosis
from pytest_quarantine.experiments.recipes import ExperimentResult, State
from pytest_quarantine.process.experiment_events import PROCESS, VARIABLES

_MEANINGS = {
    Cause.POLLUTED: "it fails after certain other tests",
    Cause.NEEDS_SETUP: "it fails alone, and passes after another test",
    Cause.NOT_REPEATABLE: "it fails when it is run again in one process",
    Cause.HASH_SEED: "it follows PYTHONHASHSEED",
    Cause.RANDOM: "it follows a random generator that has no seed",
    Cause.TIMING: "it fails more when the processor is busy",
    Cause.INTERMITTENT: "it fails at times, and no experiment explains it",
    Cause.BROKEN: "it fails every time",
    Cause.NOT_REPRODUCED: "it never failed",
}
_FIXES = {
    Cause.POLLUTED: "Have the culprit undo what it changes, with monkeypatch or a fixture.",
    Cause.NEEDS_SETUP: "Move what it relies on into a fixture that it asks for itself.",
    Cause.NOT_REPEATABLE: "Have it undo what it changes, or clear the cache that it fills.",
    Cause.HASH_SEED: "Sort the set whose order it relies on, or compare without order.",
    Cause.RANDOM: "Seed the generator in the test, or mend the case that this seed finds.",
    Cause.TIMING: "Wait for the condition, not for a time; or fake the clock.",
    Cause.INTERMITTENT: "Look for threads, the network, the time of day or os.urandom.",
    Cause.BROKEN: "It is not flaky here. Mend it, or see what this machine lacks.",
    Cause.NOT_REPRODUCED: "Try it where it failed, with that run's --record, or more --budget.",
}
# Several words each, since "Error:" or its like would be read as a field of the issue's rule.
_IN_AN_ISSUE = {
    "cause": "The cause is",
    "culprit": "A culprit is",
    "evidence": "In experiments it",
    "changed": "What changed:",
    "error": "It failed with",
    "fix": "The usual fix:",
    "note": "Take note:",
}


class Explanation(NamedTuple):
    test: str
    finding: Diagnosis
    repro: str | None
    changes: list[str]
    notes: list[str]
    experiments: int

    def evidence(self) -> str:
        """Return the counts. They name no test, and so are safe in Markdown."""
        found = self.finding
        count, control, many = found.tried, found.control, len(found.culprits) > 1
        culprits = "the culprits" if many else "the culprit"
        if found.cause is Cause.NOT_REPRODUCED:
            if not count.runs:
                return "no experiment was finished"
            runs = (
                f"{plural(control.runs, 'run')} in {count.runs:,} process{'es' * (count.runs > 1)}"
            )
            return f"passed {runs}, which {messages.ruled_out(count.runs)}"
        return f"failed {count}" + {
            Cause.POLLUTED: f" after {culprits}, {control} without",
            Cause.NEEDS_SETUP: f" alone, {control} after {culprits}",
            Cause.NOT_REPEATABLE: f" when run again, {control} the first time",
            Cause.HASH_SEED: f" with this hash seed, {control} with another",
            Cause.RANDOM: f" with this seed, {control} with another",
            Cause.TIMING: f" under load, {control} without",
        }.get(found.cause, " with this command")

    def _culprits(self) -> list[str]:
        return [each if "::" in each else f"importing {each}" for each in self.finding.culprits]

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yield each line with its label."""
        found = self.finding
        yield "cause", f"{found.cause}: {_MEANINGS[found.cause]}"
        if found.cause is not Cause.NOT_REPEATABLE:
            yield from (("culprit", each) for each in self._culprits())
        yield "evidence", self.evidence()
        yield from (("changed", each) for each in self.changes)
        if found.error:
            yield "error", messages.headline(found.error)
        if self.repro:
            yield "repro", self.repro
        yield "fix", _FIXES[found.cause]
        yield from (("note", each) for each in self.notes)

    def markdown(self) -> str:
        lines = [f"**Diagnosis of** {code(self.test)}", ""]
        for label, text in self.lines():
            if label != "repro":
                is_ours = label in ("cause", "evidence", "fix")
                lines.append(f"- {_IN_AN_ISSUE[label]} {text if is_ours else code(text)}")
        return "\n".join([*lines, *(["", fenced(self.repro, "sh")] if self.repro else [])])

    def data(self) -> dict[str, Any]:
        found = self.finding
        return {
            "test": self.test,
            "cause": found.cause.value,
            "culprits": list(found.culprits),
            "repro": self.repro,
            "failed": found.tried.failed,
            "runs": found.tried.runs,
            "evidence": self.evidence(),
            "changed": self.changes,
            "error": found.error or None,
            "fix": _FIXES[found.cause],
            "notes": self.notes,
            "complete": not found.is_partial,
            "experiments": self.experiments,
        }


# FORMER MODULE: What differs, as the test starts, between runs with the culprits and runs without.


_MOST = 4
_LONGEST = 70
_UNSET = "(not set)"


def state_changes(
    with_them: Sequence[ExperimentResult], without: Sequence[ExperimentResult]
) -> list[str]:
    """Return the likeliest few. Whatever the test or its traceback mentions comes first."""
    after = [trial.state for trial in with_them if trial.state]
    before = [trial.state for trial in without if trial.state]
    if not (after and before):
        return []
    text = " ".join(trial.words for trial in (*with_them, *without))
    words = set(re.findall(r"\w+", text))
    ranked = []
    for weight, name, line in _differences(after, before):
        is_mentioned = name in text if "." in name else name in words
        # Tests import modules and fill libraries' caches all the time.
        if is_mentioned or weight < 2:
            ranked.append((not is_mentioned, weight, line))
    return list(dict.fromkeys(line for *_, line in sorted(ranked)))[:_MOST]


def _differences(after: list[State], before: list[State]) -> Iterator[tuple[int, str, str]]:
    for module in sorted({*after[0], *before[-1]}):
        had = [state[module] for state in before if module in state]
        has = [state[module] for state in after if module in state]
        if not (had and has):
            if len(had) + len(has) == len(after if has else before):
                yield 2, module, f"sys.modules {'has' if has else 'lacks'} {module}"
            continue
        if had[0] == has[0]:
            continue
        for name in sorted({*has[0], *had[0]}):
            old, new = ({each.get(name, _UNSET) for each in some} for some in (had, has))
            # What differs between two runs of one kind is a time, an address or the like.
            is_steady = len(old) == 1 and (len(new) == 1 or module in (VARIABLES, PROCESS))
            if (
                is_steady
                and old.isdisjoint(new)
                and (line := _line(module, name, min(old), min(new)))
            ):
                yield line


def _line(module: str, name: str, old: str, new: str) -> tuple[int, str, str] | None:
    change = f"{_short(old, new)} -> {_short(new, old)}"
    if module == VARIABLES:
        is_ours = name in ("PYTEST_CURRENT_TEST", "PYTHONHASHSEED")
        return None if is_ours else (0, name, f"the variable {name}: {change}")
    if module == PROCESS:
        return 0, "cwd", f"{name}: {change}"
    is_new_module = _UNSET in (old, new) and "<module>" in (old, new)
    is_cache = name.startswith("_") and old in ("None", _UNSET, "False")
    weight = 3 if is_new_module or is_cache else 1
    return weight, name.rpartition(".")[2], f"{module}.{name}: {change}"


def _short(text: str, other: str) -> str:
    """Keep the part in which the two differ."""
    if len(text) <= _LONGEST:
        return text
    same = next((n for n, (a, b) in enumerate(zip(text, other, strict=False)) if a != b), 0)
    start = min(max(same - _LONGEST // 3, 0), len(text) - _LONGEST)
    end = start + _LONGEST
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
