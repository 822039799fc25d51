"""What differs, as the test starts, between runs with the culprits and runs without."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pytest_quarantine.diagnose.recipes import State, Trial
from pytest_quarantine.process.experiment import PROCESS, VARIABLES

_MOST = 4
_LONGEST = 70
_UNSET = "(not set)"


def between(with_them: Sequence[Trial], without: Sequence[Trial]) -> list[str]:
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
