"""Which tests of a Python file were added or edited between two versions of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def compare(old: bytes | None, new: bytes) -> dict[str, bool]:
    """Say for each function and class, by dotted name, whether it has changed.

    Comments, layout and position do not count. What it uses from its own file does:
    its class's other members, and the constants, helpers and fixtures that it names.
    A file that cannot be parsed has no names.
    """
    before = _fingerprints(old) if old is not None else {}
    return {name: before.get(name) != mark for name, mark in _fingerprints(new).items()}


def _fingerprints(source: bytes) -> dict[str, int]:
    try:
        return dict(_Module(ast.parse(source)).fingerprints())
    except (SyntaxError, ValueError, RecursionError):
        return {}


class _Module:
    def __init__(self, tree: ast.Module) -> None:
        self._body = list(_statements(tree.body))
        self._bound: dict[str, list[ast.AST]] = {}
        self._seen: dict[ast.AST, tuple[str, set[str]]] = {}
        for statement in self._body:
            for name, nodes in _bindings(statement):
                self._bound.setdefault(name, []).extend(nodes)

    def fingerprints(self) -> Iterator[tuple[str, int]]:
        return self._walk(self._body, "", self._bound.get("pytestmark", []))

    def _walk(
        self, body: list[ast.stmt], prefix: str, context: list[ast.AST]
    ) -> Iterator[tuple[str, int]]:
        for node in body:
            if isinstance(node, _Function):
                yield prefix + node.name, self._fingerprint([node, *context])
            elif isinstance(node, ast.ClassDef):
                shared = [*context, *_shared_parts(node)]
                yield prefix + node.name, self._fingerprint(shared)
                yield from self._walk(list(_statements(node.body)), f"{prefix}{node.name}.", shared)

    def _fingerprint(self, start: list[ast.AST]) -> int:
        reached: dict[ast.AST, str] = {}
        waiting = list(start)
        while waiting:
            node = waiting.pop()
            if node not in reached:
                reached[node], names = self._read(node)
                waiting += (each for name in names for each in self._bound.get(name, ()))
        return hash(frozenset(reached.values()))

    def _read(self, node: ast.AST) -> tuple[str, set[str]]:
        if node not in self._seen:
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            names |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
            self._seen[node] = (ast.dump(node), names)
        return self._seen[node]


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a block's statements, and those under its `if`s and `try`s."""
    for node in body:
        if isinstance(node, ast.If | ast.Try):
            yield from _statements([*node.body, *node.orelse])
        else:
            yield node


def _shared_parts(node: ast.ClassDef) -> list[ast.AST]:
    """Return all of a class but its tests."""
    members = (
        member
        for member in _statements(node.body)
        if not (isinstance(member, _Function | ast.ClassDef) and member.name[:4].lower() == "test")
    )
    return [*node.decorator_list, *node.bases, *members]


def _bindings(node: ast.stmt) -> Iterator[tuple[str, Sequence[ast.AST]]]:
    if isinstance(node, ast.ClassDef):
        yield node.name, _shared_parts(node)
    elif isinstance(node, _Function):
        yield node.name, [node]
    elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = (each for target in targets for each in ast.walk(target))
        yield from ((each.id, [node]) for each in names if isinstance(each, ast.Name))
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        # `CASES.append(...)`
        called = node.value.func
        if isinstance(called, ast.Attribute) and isinstance(called.value, ast.Name):
            yield called.value.id, [node]
