"""Which tests of a Python file were added or edited between two versions of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# What bears on every test of a file: under no name, and under those that pytest looks for.
_ALL = "every test"
_IMPLICIT = (
    *("pytestmark", "pytest_generate_tests", "setUpModule", "tearDownModule"),
    *("setup_module", "teardown_module", "setup_function", "teardown_function"),
)


def compare(old: bytes | None, new: bytes) -> dict[str, bool]:
    """Say for each function and class, by dotted name, whether it has changed.

    Comments, layout and position do not count. What it uses from its own file does:
    its class's other members, and the constants, helpers and fixtures that it names.
    A file that cannot be parsed has no names.
    """
    before = _fingerprints(old) if old is not None else {}
    return {name: before.get(name) != mark for name, mark in _fingerprints(new).items()}


def _fingerprints(source: bytes) -> dict[str, list[int]]:
    # A name may be defined more than once, as under an `if` and its `else`.
    found: dict[str, list[int]] = {}
    try:
        for name, mark in _Module(ast.parse(source)).fingerprints():
            found.setdefault(name, []).append(mark)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    return found


class _Module:
    def __init__(self, tree: ast.Module) -> None:
        self._body = tree.body
        self._bound: dict[str, list[ast.AST]] = {}
        self._seen: dict[ast.AST, tuple[str, set[str]]] = {}
        for statement, conditions in _statements(tree.body):
            for name, nodes in _bindings(statement):
                self._bound.setdefault(name, []).extend([*nodes, *conditions])

    def fingerprints(self) -> Iterator[tuple[str, int]]:
        context = [node for name in (_ALL, *_IMPLICIT) for node in self._bound.get(name, ())]
        return self._walk(self._body, "", context)

    def _walk(
        self, body: list[ast.stmt], prefix: str, context: list[ast.AST]
    ) -> Iterator[tuple[str, int]]:
        for node, conditions in _statements(body):
            if isinstance(node, _Function):
                yield prefix + node.name, self._fingerprint([node, *conditions, *context])
            elif isinstance(node, ast.ClassDef):
                shared = [*context, *conditions, *_shared_parts(node)]
                yield prefix + node.name, self._fingerprint(shared)
                yield from self._walk(node.body, f"{prefix}{node.name}.", shared)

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
            # Fixtures are also named by arguments and by strings.
            words = (
                vars(each).get(key) for each in ast.walk(node) for key in ("id", "arg", "value")
            )
            self._seen[node] = (ast.dump(node), {word for word in words if isinstance(word, str)})
        return self._seen[node]


def _statements(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt, list[ast.AST]]]:
    """Yield a block's statements, and those under its `if`s and `try`s, with their conditions."""
    for node in body:
        if isinstance(node, ast.If):
            inner = _statements([*node.body, *node.orelse])
            yield from ((each, [node.test, *conditions]) for each, conditions in inner)
        elif isinstance(node, ast.Try):
            handled = [each for handler in node.handlers for each in handler.body]
            yield from _statements([*node.body, *handled, *node.orelse, *node.finalbody])
        else:
            yield node, []


def _shared_parts(node: ast.ClassDef) -> list[ast.AST]:
    """Return all of a class but its tests."""
    members = (
        member
        for member, _ in _statements(node.body)
        if not (isinstance(member, _Function | ast.ClassDef) and member.name[:4].lower() == "test")
    )
    return [*node.decorator_list, *node.bases, *members]


def _bindings(node: ast.stmt) -> Iterator[tuple[str, Sequence[ast.AST]]]:
    if isinstance(node, ast.ClassDef):
        yield node.name, _shared_parts(node)
    elif isinstance(node, _Function):
        yield node.name, [node]
        calls = (each for each in node.decorator_list if isinstance(each, ast.Call))
        for keyword in (keyword for call in calls for keyword in call.keywords):
            if keyword.arg == "autouse":
                yield _ALL, [node]
            elif keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                yield str(keyword.value.value), [node]
    elif isinstance(node, ast.Import | ast.ImportFrom):
        source = ast.Constant(f"from {getattr(node, 'module', '')}")
        yield from (
            ((each.asname or each.name).partition(".")[0], [each, source]) for each in node.names
        )
    elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = (each for target in targets for each in ast.walk(target))
        yield from ((each.id, [node]) for each in names if isinstance(each, ast.Name))
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        # A call or a loop may skip the module, fill a list of cases, or make tests.
        yield _ALL, [node]
