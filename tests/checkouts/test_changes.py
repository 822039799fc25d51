"""Which changed files may have shaped the environment, or a file that git ignores."""

import pytest

from pytest_quarantine.checkouts.changes import Change

from support.repositories import write

PROJECT = "[project]\nname = 'shop'\nversion = '1'\ndependencies = ['ranking<2']\n"
BASE = {
    "pyproject.toml": PROJECT,
    "setup.cfg": "[options]\ninstall_requires = ranking<2\n",
    ".github/workflows/test.yml": "run: scripts/prepare.sh && mypy shop/cart.py > README.md",
    "shop/__init__.py": "__version__ = '1'\n",
    "shop/cart.py": "",
}


@pytest.fixture
def change_of(tmp_path):
    def change_of(files, ignored=()):
        write(tmp_path / "old", BASE)
        write(tmp_path / "new", BASE | files)
        change = Change(tmp_path / "new", tmp_path / "old", set(files), ignored=set(ignored))
        change.unchanged = BASE.keys() - files
        return change

    return change_of


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *((path, "") for path in ("dev-requirements.txt", "api/requirements/test.in", "uv.lock")),
        *((path, "") for path in ("docker/Dockerfile.test", ".gitlab-ci.yml", "environment.yml")),
        *((path, "") for path in (".github/workflows/test.yml", "setup.py", ".python-version")),
        ("scripts/prepare.sh", "apt-get install libranking2"),
        ("pins.txt", "ranking==2.0"),
        ("pyproject.toml", PROJECT.replace("<2", "<3")),
        ("pyproject.toml", PROJECT + "[project.entry-points.pytest11]\nshop = 'shop'"),
        ("pyproject.toml", PROJECT + "[tool.setuptools_scm]"),
        ("pyproject.toml", "not toml"),
        ("setup.cfg", "[options]\ninstall_requires = ranking\n"),
        ("tox.ini", "[testenv]\ndeps = ranking"),
        ("shop/__init__.py", "__version__ = '2'\n"),
    ],
)
def test_the_environment_may_be_the_change(change_of, path, text):
    assert change_of({path: text}).dependency_file() == path


@pytest.mark.parametrize("path", ["src/fast.c", "shop/fast.pyx", "CMakeLists.txt", "generate.py"])
def test_a_compiled_source_needs_a_build_but_no_new_environment(change_of, path):
    change = change_of({path: ""})
    assert (change.build_file(), change.dependency_file()) == (path, None)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("shop/cart.py", "def total(): pass"),
        ("shop/__init__.py", "__version__ = '1'\nimport os\n"),
        ("conftest.py", "print('collecting')"),
        ("notes.py", "VALUE = 1"),
        ("README.md", "Shop"),
        ("docs/conf.py", "print(1)"),
        ("tests/test_build.py", ""),
        ("tests/data/order.json", "{}"),
        (".github/pull_request_template.md", ""),
        ("pyproject.toml", PROJECT + "description = 'Shop'\n[tool.ruff.lint]\nselect = ['E']"),
        ("pyproject.toml", "\ufeff" + PROJECT.replace("\n", "  # Comment\r\n")),
        ("setup.cfg", BASE["setup.cfg"] + "[tool:pytest]\naddopts = -q\n[flake8]\nignore = E1"),
    ],
)
def test_an_ordinary_change_is_judged_with_the_usual_build_products(change_of, path, text):
    change = change_of({path: text})
    assert (change.dependency_file(), change.build_file()) == (None, None)
    for built in ("shop/_version.py", "shop.egg-info/PKG-INFO", "shop/_fast.abi3.so", ".env"):
        assert change.source_of(built) is None


@pytest.mark.parametrize(
    ("built", "path", "text"),
    [
        ("rates.py", "shop/cart.py", "# A generator may import any module."),
        ("gen/snippets.py", "docs/guide.md", ""),
        ("gen/snippets.py", "README.md", "The workflow names this file."),
        (".cache/data", "tests/test_cart.py", ""),
        ("tests/test_examples.py", "README.md", ""),
        ("shop/_version.py", "VERSION", "2"),
        ("shop/_version.py", "stamp.py", "print('version = 2')"),
        ("shop/cart.cpython-311-x86_64-linux-gnu.so", "shop/cart.py", "# mypyc compiles it."),
        ("a1b2__mypyc.so", "shop/cart.py", "# mypyc compiles it."),
        ("shop/_fast.so", "shop/bindings.py", "ffi.set_source('_fast', '')"),
        ("shop/_fast.so", "tools/gen_tables.py", ""),
        ("shop/_fast.so", "tables.json", "{}"),
        ("locale/de/shop.mo", "locale/de/messages.po", ""),
    ],
)
def test_an_ignored_file_may_be_made_from_the_change(change_of, built, path, text):
    assert change_of({path: text}).source_of(built) == path


def test_an_extension_from_generated_sources_may_come_from_any_module(change_of):
    change = change_of({"shop/cart.py": "RATE = 2"}, ignored=["tables.h"])
    assert change.source_of("shop/_fast.so") == "shop/cart.py"


def test_nothing_is_generated_from_a_note_that_no_code_names(change_of):
    assert change_of({"CHANGELOG.md": ""}).source_of("rates.py") is None


def test_what_the_changes_tests_have_written_may_come_from_the_change(change_of):
    change = change_of({"tests/test_cart.py": ""})
    write(change.working_tree, {"built.so": ""})
    assert change.source_of("built.so") is None
    change.tests_started_at = 0
    assert change.source_of("built.so") == "tests/test_cart.py"
