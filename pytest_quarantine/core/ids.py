"""The parts of a test id."""

from __future__ import annotations

from collections.abc import Iterable


def file_of(test_id: str) -> str:
    return test_id.partition("::")[0]


def split_params(text: str) -> tuple[str, str | None]:
    """Split `test_c[1-x]` into `test_c` and `1-x`."""
    start = text.find("[")
    if start < 0 or not text.endswith("]"):
        return text, None
    return text[:start], text[start + 1 : -1]


def split(test_id: str) -> tuple[str, tuple[str, ...], str | None]:
    """Return the path, the names below it, and the text between the brackets."""
    path, _, rest = test_id.partition("::")
    names, params = split_params(rest)
    return path, tuple(names.split("::")) if names else (), params


def all_names(test_ids: Iterable[str]) -> set[str]:
    """Return the names in many ids at once."""
    below = (test_id.partition("::")[2] for test_id in test_ids)
    bare = {split_params(rest)[0] if "[" in rest else rest for rest in below}
    return {name for names in bare for name in names.split("::")}
