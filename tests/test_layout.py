"""Rules for the package's source that import-linter cannot check."""

import ast
import re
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


def test_every_package_names_its_modules():
    unnamed = []
    for name in MODULES:
        module = name.removesuffix(".py").removesuffix("/__init__")
        package, _, stem = module.rpartition("/")
        # docs/architecture.md lists the top package, and `--help` lists the commands.
        if package in ("", "pytest_quarantine", "pytest_quarantine/cli/commands"):
            continue
        docstring = ast.get_docstring(MODULES[f"{package}/__init__.py"])
        if not re.search(rf"`(\w+\.)?{stem}[`.]", docstring):
            unnamed.append(module)
    assert unnamed == []


def test_the_architecture_page_names_every_package():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    table = page.partition("## Packages")[2].partition("\n## ")[0]
    first_column = "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    packages = {path.parent.name for path in ROOT.glob("pytest_quarantine/*/__init__.py")}
    assert set(re.findall(r"`(\w+)`", first_column)) == packages
