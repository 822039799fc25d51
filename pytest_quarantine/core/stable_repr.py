"""Turn a value into text that is the same in every run, within a bounded amount of work.

`repr` will not do for a signature. It lists a set in an order that depends on the hash seed, and it
can take hours for a small graph of dicts. pytest's own version leaves out most of a long value.
"""

from __future__ import annotations

from typing import Any

# We stop after this much work, which counts 1 for a container and 1 for 50 plain items in a list.
_BUDGET = 10_000
_ITEMS_PER_UNIT = 50
# An object's own `repr` may be slow, so we call it for at most 500 objects.
_COST_OF_AN_OBJECT = 20
_MAX_DEPTH = 20
_PLAIN_TYPES = frozenset({str, bytes, int, float, complex, bool, type(None)})


def stable_repr(value: object) -> str:
    """Return `repr(value)`, but with the items of sets and dicts in a fixed order."""
    return _Writer().write(value, ())


class _Writer:
    def __init__(self) -> None:
        self._budget = _BUDGET

    def write(self, value: Any, parents: tuple[int, ...]) -> str:
        """`parents` has the id of each container that we are inside."""
        kind = type(value)
        try:
            if kind in _PLAIN_TYPES:
                return repr(value)
            if self._budget <= 0 or id(value) in parents or len(parents) > _MAX_DEPTH:
                return "..."
            if kind in (list, tuple, set, frozenset, dict) and value:
                self._budget -= 1 + len(value) // _ITEMS_PER_UNIT
                return self._write_container(value, (*parents, id(value)))
            self._budget -= _COST_OF_AN_OBJECT
            return repr(value)
        except Exception:
            return f"<{kind.__name__} that cannot be printed>"

    def _write_container(self, value: Any, parents: tuple[int, ...]) -> str:
        kind, write = type(value), self.write
        if kind is dict:
            pairs = [
                f"{write(key, parents)}: {write(each, parents)}" for key, each in value.items()
            ]
            return "{" + ", ".join(sorted(pairs)) + "}"
        if kind in (list, tuple) and _PLAIN_TYPES.issuperset(map(type, value)):
            return repr(value)
        items = [write(item, parents) for item in value]
        if kind is list:
            return f"[{', '.join(items)}]"
        if kind is tuple:
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        return "{" + ", ".join(sorted(items)) + "}"
