"""Rules for the package's source that import-linter cannot check."""

import ast
from collections import Counter

from support import ROOT

MODULES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in ROOT.glob("pytest_quarantine/**/*.py")
}


def test_no_class_name_is_used_twice():
    classes = (
        n for tree in MODULES.values() for n in ast.walk(tree) if isinstance(n, ast.ClassDef)
    )
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert counts, "no source was found"
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_module_says_what_it_is_for():
    assert [name for name, tree in MODULES.items() if not ast.get_docstring(tree)] == []
