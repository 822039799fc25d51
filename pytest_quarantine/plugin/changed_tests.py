"""`changed_since`: ask git what has changed, and say which tests that makes new or edited."""

from __future__ import annotations

import ast
import functools
import inspect
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.system.files import relative

# For each changed file, by its path from the rootdir: `core.edits.compare`'s answer.
Changes = dict[str, dict[str, bool]]


def since(ref: str, rootdir: Path) -> Changes:
    """Compare the working tree with the commit at which it left `ref`."""

    if (up := _git(rootdir, "rev-parse", "--show-cdup")) is None:
        raise InputError(f"changed_since: {rootdir} is not in a repository that git can read")
    top = rootdir / os.fsdecode(up).strip()
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None:
        raise InputError(f'changed_since: git does not know "{ref}"; a shallow clone must fetch it')
    # What others have added to `ref` since then is no change of ours.
    base = (_git(top, "merge-base", commit.decode().strip(), "HEAD") or commit).decode().strip()
    changes: Changes = {}
    for old_name, name in _changed_files(top, base):
        names: dict[str, bool] = {}
        if name.endswith(".py") and (top / name).is_file():
            old = _git(top, "cat-file", "blob", f"{base}:{old_name}") if old_name else None
            names = compare(old, (top / name).read_bytes())
        changes[relative(top.resolve() / name, rootdir.resolve())] = names
    return changes


def _changed_files(top: Path, base: str) -> Iterator[tuple[str, str]]:
    """Yield the old name, or "", and the present name of each file whose content is new."""
    tracked = _git(top, "diff", "--name-status", "-M", "-z", "--diff-filter=d", base, "--")
    untracked = _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    if tracked is None or untracked is None:
        raise InputError("changed_since: git could not list the changed files")
    words = iter(os.fsdecode(tracked).split("\0")[:-1])
    for status in words:
        first = next(words)
        name = next(words) if status[0] in "RC" else first
        if status != "R100":
            yield ("" if status[0] in "AC" else first), name
    yield from (("", name) for name in os.fsdecode(untracked).split("\0")[:-1])


def _git(folder: Path, *arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"changed_since needs git: {error.strerror}") from None
    return done.stdout if done.returncode == 0 else None


@functools.cache
def _real(path: Path, rootdir: Path) -> str:
    return relative(path.resolve(), rootdir.resolve())


def touches(changes: Changes, item: pytest.Item, target: Target) -> bool:
    # An inherited or generated test is written elsewhere than its id says.
    function = inspect.unwrap(item.function) if isinstance(item, pytest.Function) else None
    written = None
    if function is not None and hasattr(function, "__code__"):
        home = _real(Path(function.__code__.co_filename), item.config.rootpath)
        written = changes.get(home, {}).get(function.__qualname__)
    known = changes.get(_real(item.path, item.config.rootpath))
    if written or known is None:
        return bool(written)
    for depth in range(len(target.names), 0, -1):
        if (name := ".".join(target.names[:depth])) in known:
            return known[name]
    # Nothing in the file goes by the test's name, so any change to the file may be its own.
    return written is None


# FORMER MODULE: Which tests of a Python file were added or edited between two versions of it.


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
