"""Find the tests that were added or edited since a git ref, for the setting `changed_since`.

When the session starts, the controller asks git which files have changed, and compares the old and
new syntax trees of each Python file. The answer is plain data, so it can be sent to xdist workers.
After collection, each test is looked up in that answer to decide whether the test is stressed.

A test also counts as edited if something that it uses from its own file has changed, such as a
fixture or a constant. To detect that, we compute a fingerprint for each function: a hash of the
function's code and of all the code in the file that the function refers to.
"""

from __future__ import annotations

import ast
import functools
import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.system.files import relative
from pytest_quarantine.system.git import run_git

# Each key is the path of a changed file, relative to the rootdir. The value says for each function
# and class in the file whether it has changed. It is empty if the file is not valid Python.
Changes = dict[str, dict[str, bool]]

_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
# Code that affects every test in a file, such as an autouse fixture, is filed under this name.
_WHOLE_FILE = "every test"
# pytest and unittest look for these names in a file, so a test depends on them without naming them.
_IMPLICITLY_USED_NAMES = (
    *("pytestmark", "pytest_generate_tests", "setUpModule", "tearDownModule"),
    *("setup_module", "teardown_module", "setup_function", "teardown_function"),
)


def since(ref: str, rootdir: Path) -> Changes:
    """Return what has changed in the working tree since the current branch diverged from `ref`.

    Untracked files count as new. Raises InputError if git cannot answer.
    """
    repository = _repository_root(rootdir)
    base = _base_commit(repository, ref)
    changes: Changes = {}
    for old_path, path in _changed_files(repository, base):
        names: dict[str, bool] = {}
        if path.endswith(".py") and (repository / path).is_file():
            old_source = None
            if old_path is not None:
                old_source = run_git(repository, "cat-file", "blob", f"{base}:{old_path}")
            names = compare(old_source, (repository / path).read_bytes())
        changes[relative(repository.resolve() / path, rootdir.resolve())] = names
    return changes


def touches(changes: Changes, item: pytest.Item, target: Target) -> bool:
    """Return whether this test was added or edited.

    We look in two places. An inherited or generated test has its function in one place, while its
    id names another class or file.
    """
    function_changed = _has_function_changed(changes, item)
    if function_changed:
        return True
    names_in_file = changes.get(_resolved_path(item.path, item.config.rootpath))
    if names_in_file is None:
        return False
    # For `TestA::test_b`, we try "TestA.test_b" and then "TestA".
    for depth in range(len(target.names), 0, -1):
        name = ".".join(target.names[:depth])
        if name in names_in_file:
            return names_in_file[name]
    # The file has changed, but does not define the test's name, as happens for a doctest. We count
    # the test as edited, unless we found its function above and know that it is unchanged.
    return function_changed is None


def compare(old: bytes | None, new: bytes) -> dict[str, bool]:
    """Return for each function and class in `new` whether it differs from its version in `old`.

    The keys are dotted names such as "TestA.test_b". `old` is None for a new file. The result is
    empty if `new` cannot be parsed.

    Comments, formatting and position in the file are ignored. A function does count as changed if
    a constant, helper or fixture that it names has changed, or a non-test member of its class.
    """
    before = _fingerprints(old) if old is not None else {}
    return {name: before.get(name) != after for name, after in _fingerprints(new).items()}


def _repository_root(rootdir: Path) -> Path:
    """Return the top folder of the repository. As our first git command, this checks for git."""
    try:
        path_to_root = run_git(rootdir, "rev-parse", "--show-cdup")
    except OSError as error:
        raise InputError(f"changed_since needs git: {error.strerror}") from None
    # git always prints a line. If we got none, a conftest has mocked `subprocess`, and we must not
    # conclude that no test has changed.
    if not (isinstance(path_to_root, bytes) and path_to_root):
        raise InputError(f"changed_since: {rootdir} is not in a repository that git can read")
    return rootdir / os.fsdecode(path_to_root).strip()


def _base_commit(repository: Path, ref: str) -> str:
    """Return the common ancestor of `ref` and HEAD, or the commit of `ref` if they have none.

    Comparing with the ancestor leaves out the changes that other people have added to `ref`.
    """
    output = run_git(repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if output is None:
        raise InputError(f'changed_since: git does not know "{ref}"; a shallow clone must fetch it')
    commit = output.decode().strip()
    ancestor = run_git(repository, "merge-base", commit, "HEAD")
    return ancestor.decode().strip() if ancestor else commit


def _changed_files(repository: Path, base: str) -> Iterator[tuple[str | None, str]]:
    """Yield the old path and the current path of each file that was added or edited.

    The old path of a new file is None. Files that were deleted or only renamed are left out.
    """
    diff = run_git(repository, "diff", "--name-status", "-M", "-z", "--diff-filter=d", base, "--")
    untracked = run_git(repository, "ls-files", "--others", "--exclude-standard", "-z")
    if diff is None or untracked is None:
        raise InputError("changed_since: git could not list the changed files")
    # git prints a status and a path for each file, and a second path for a rename (R) or copy (C).
    fields = iter(_split_at_nul(diff))
    for status in fields:
        old_path = next(fields)
        path = next(fields) if status.startswith(("R", "C")) else old_path
        if status.startswith(("A", "C")):
            yield None, path
        elif status != "R100":  # The number says that 100% of the content is the same.
            yield old_path, path
    for path in _split_at_nul(untracked):
        yield None, path


def _split_at_nul(output: bytes) -> list[str]:
    """Split the output of a git command with `-z`, in which every field ends with a NUL."""
    return os.fsdecode(output).split("\0")[:-1]


def _has_function_changed(changes: Changes, item: pytest.Item) -> bool | None:
    """Return whether a test's function has changed, or None if it is not in any changed file."""
    if not isinstance(item, pytest.Function):
        return None
    function = inspect.unwrap(item.function)
    if not hasattr(function, "__code__"):
        return None
    path = _resolved_path(Path(function.__code__.co_filename), item.config.rootpath)
    return changes.get(path, {}).get(function.__qualname__)


@functools.cache
def _resolved_path(path: Path, rootdir: Path) -> str:
    """Return a path in the form of the keys of `Changes`, with symbolic links resolved."""
    return relative(path.resolve(), rootdir.resolve())


def _fingerprints(source: bytes) -> dict[str, list[int]]:
    """Return the fingerprints of a file's functions and classes, by dotted name.

    Each name has a list, because a name may be defined twice, as under an `if` and its `else`.
    """
    by_name: dict[str, list[int]] = {}
    try:
        for name, fingerprint in _Fingerprinter(ast.parse(source)).fingerprints():
            by_name.setdefault(name, []).append(fingerprint)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    return by_name


class _Fingerprinter:
    """Computes the fingerprints of the functions and classes in one parsed file."""

    def __init__(self, tree: ast.Module) -> None:
        self._body = tree.body
        # For each top-level name, this holds the code that gives the name its value.
        self._definitions: dict[str, list[ast.AST]] = {}
        self._summaries: dict[ast.AST, tuple[str, set[str]]] = {}
        for statement, conditions in _statements(tree.body):
            for name, nodes in _names_defined_by(statement):
                self._definitions.setdefault(name, []).extend([*nodes, *conditions])

    def fingerprints(self) -> Iterator[tuple[str, int]]:
        """Yield the dotted name and the fingerprint of each function and class."""
        names = (_WHOLE_FILE, *_IMPLICITLY_USED_NAMES)
        shared_code = [node for name in names for node in self._definitions.get(name, ())]
        return self._fingerprint_block(self._body, "", shared_code)

    def _fingerprint_block(
        self, body: list[ast.stmt], prefix: str, shared_code: list[ast.AST]
    ) -> Iterator[tuple[str, int]]:
        """Yield the fingerprints in a file or class, whose members all depend on `shared_code`."""
        for node, conditions in _statements(body):
            if isinstance(node, _FunctionNode):
                yield prefix + node.name, self._fingerprint([node, *conditions, *shared_code])
            elif isinstance(node, ast.ClassDef):
                class_code = [*shared_code, *conditions, *_class_without_tests(node)]
                yield prefix + node.name, self._fingerprint(class_code)
                yield from self._fingerprint_block(node.body, f"{prefix}{node.name}.", class_code)

    def _fingerprint(self, nodes: list[ast.AST]) -> int:
        """Hash these nodes and every definition that they refer to, directly or indirectly."""
        dumps: dict[ast.AST, str] = {}
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node not in dumps:
                dumps[node], used_names = self._summarize(node)
                for name in used_names:
                    pending += self._definitions.get(name, ())
        return hash(frozenset(dumps.values()))

    def _summarize(self, node: ast.AST) -> tuple[str, set[str]]:
        """Return a node's code as text without positions, and the names that the code may use."""
        if node not in self._summaries:
            # Besides variables ("id"), we take parameters ("arg") and strings ("value"), because a
            # test can ask for a fixture with either.
            candidates = (
                vars(child).get(key) for child in ast.walk(node) for key in ("id", "arg", "value")
            )
            used_names = {name for name in candidates if isinstance(name, str)}
            self._summaries[node] = (ast.dump(node), used_names)
        return self._summaries[node]


def _statements(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt, list[ast.AST]]]:
    """Yield the statements of a block, including the statements inside `if` and `try`.

    Each statement comes with the conditions of the `if` statements around it.
    """
    for node in body:
        if isinstance(node, ast.If):
            for statement, conditions in _statements([*node.body, *node.orelse]):
                yield statement, [node.test, *conditions]
        elif isinstance(node, ast.Try):
            in_handlers = [statement for handler in node.handlers for statement in handler.body]
            yield from _statements([*node.body, *in_handlers, *node.orelse, *node.finalbody])
        else:
            yield node, []


def _class_without_tests(node: ast.ClassDef) -> list[ast.AST]:
    """Return the code that a class's tests share: its decorators, bases and other members."""
    members = (member for member, _ in _statements(node.body) if not _is_test(member))
    return [*node.decorator_list, *node.bases, *members]


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, _FunctionNode | ast.ClassDef) and node.name.lower().startswith("test")


def _names_defined_by(node: ast.stmt) -> Iterator[tuple[str, Sequence[ast.AST]]]:
    """Yield each name that a top-level statement defines, with the code behind that name."""
    if isinstance(node, ast.ClassDef):
        yield node.name, _class_without_tests(node)
    elif isinstance(node, _FunctionNode):
        yield node.name, [node]
        # A fixture's decorator may apply the fixture to every test, or give it another name.
        calls = (decorator for decorator in node.decorator_list if isinstance(decorator, ast.Call))
        for keyword in (keyword for call in calls for keyword in call.keywords):
            if keyword.arg == "autouse":
                yield _WHOLE_FILE, [node]
            elif keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                yield str(keyword.value.value), [node]
    elif isinstance(node, ast.Import | ast.ImportFrom):
        # Each name depends only on its own part of the statement. Adding a name to an import then
        # does not count as an edit to the tests that use the other names.
        module = ast.Constant(f"from {getattr(node, 'module', '')}")
        for alias in node.names:
            yield (alias.asname or alias.name).partition(".")[0], [alias, module]
    elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for target in targets:
            for child in ast.walk(target):
                if isinstance(child, ast.Name):
                    yield child.id, [node]
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        # Any other statement except a docstring may affect every test. For example, a call or a
        # loop may skip the module, fill a list of cases, or generate tests.
        yield _WHOLE_FILE, [node]
