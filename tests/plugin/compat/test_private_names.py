"""The plugin must survive a release of pytest that renames its private names.

The tests run a copy of the installed pytest in which those names have really been renamed.
"""

import ast
import os
import re
import shutil
from pathlib import Path

import _pytest
import pytest

from pytest_quarantine.plugin import compat
from pytest_quarantine.plugin.compat import private_names

from support import posix_only

TABLES = {name: table for name, table in vars(private_names).items() if name.isupper()}
LISTED = {name for table in TABLES.values() for names in table.values() for name in names.split()}
# These words also mean other things in pytest's source, so replacing them would break the copy.
AMBIGUOUS = {"_io", "nodes", "_excinfo", "_hookexec", "sendcommand"}


def copy_with_renames(package, folder, names):
    copy = folder / package.__name__
    shutil.copytree(package.__path__[0], copy, ignore=shutil.ignore_patterns("__pycache__"))
    pattern = re.compile(rf"\b({'|'.join(names)})\b")
    for path in copy.rglob("*.py"):
        path.write_text(pattern.sub(r"\1_renamed", path.read_text("utf-8")), "utf-8")
    return folder


@pytest.fixture(scope="module")
def next_pytest(tmp_path_factory):
    return copy_with_renames(_pytest, tmp_path_factory.mktemp("next"), LISTED - AMBIGUOUS)


@pytest.fixture
def run_next(project, next_pytest, tmp_path):
    """Run the project with the renamed pytest, and with no other plugin than ours."""

    def run(*options):
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        env["PYTHONPATH"] = f"{next_pytest}{os.pathsep}{tmp_path}"
        return project.run("-p", "pytest_quarantine.plugin", *options, env=env, bare=True)

    return run


@pytest.mark.parametrize("table", TABLES)
def test_this_pytest_has_every_name(table):
    private_names.require(TABLES[table])


def test_a_missing_module_class_or_attribute_is_named():
    table = {"no_such_module": "a", "pytest:NoSuchClass": "b", "pytest:Item": "_report_sections c"}
    with pytest.raises(Exception, match=r"no_such_module.a, pytest.NoSuchClass.b, pytest.Item.c,"):
        private_names.require(table)


def test_every_private_name_that_compat_reads_is_checked_first():
    # argparse has these, or the function that reads them checks them itself.
    checked_elsewhere = {"_getparser", "_option_string_actions", "_inicache", "_cachedir"}
    unchecked = set()
    for path in Path(compat.__path__[0]).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_read = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
            if is_read and re.match("_[a-z]", node.attr) and ast.unparse(node.value) != "self":
                unchecked.add(node.attr)
    assert unchecked - LISTED == checked_elsewhere


def test_an_idle_run_needs_no_private_name(project, run_next):
    project.tests("def test_it(): pass\nclass TestIt:\n    def test_it(self): pytest.skip()")
    run = run_next()
    assert (run.exit, run.counts) == (0, {"passed": 1, "skipped": 1})
    assert "= quarantine =" not in run.output


def test_a_failure_is_reported_and_a_skip_rule_still_works(project, run_next):
    project.tests("def test_fails(): assert False\ndef test_skipped(): assert False")
    project.rules({"test": "test_skipped", "action": "skip"})
    run = run_next()
    assert (run.exit, run.counts) == (1, {"failed": 1, "skipped": 1})
    run.shows("warning: a repro command is missing * needs the private name pytest.Config._parser*")


@pytest.mark.parametrize(
    ("option", "warning"),
    [
        ("--quarantine-reruns=1", "retries and mutes are off*pytest.Session._setupstate*"),
        ("--quarantine-survive-crashes", "a test that kills its process*Session._setupstate*"),
        ("--junitxml=junit.xml", "the JUnit file lacks*_pytest.junitxml.xml_key*"),
        ("--quarantine-record=records", "the run's record is missing*pytest.Config._parser*"),
    ],
)
def test_a_feature_says_which_name_is_missing_and_the_tests_still_run(
    project, run_next, option, warning
):
    project.tests("def test_passes(): pass\ndef test_flakes(): assert count() > 1")
    run = run_next(option)
    assert (run.exit, run.counts) == (1, {"passed": 1, "failed": 1})
    run.shows(f"warning: {warning}")


@pytest.mark.parametrize(
    "options",
    [
        ["--quarantine=list.txt", "--quarantine-action=xfail"],
        ["--quarantine=list.txt", "--quarantine-action=mute", "--quarantine-strict"],
        ["--quarantine-stress=2"],
    ],
    ids=["xfail", "strict", "stress"],
)
def test_a_run_that_could_pass_wrongly_without_the_feature_stops(project, run_next, options):
    project.tests("def test_it(): pass")
    project.write("list.txt", "test_it\n")
    run = run_next(*options)
    assert run.exit == 4
    run.shows("ERROR: pytest-quarantine cannot apply its rules*pytest.Session._setupstate*")


@posix_only
def test_a_crash_is_left_to_an_xdist_that_has_renamed_what_we_need(project, tmp_path):
    xdist = pytest.importorskip("xdist")
    folder = copy_with_renames(xdist, tmp_path / "next", ["_failed_nodes_count", "sendcommand"])
    project.tests("def test_dies(): die()\ndef test_muted(): assert False")
    project.rules({"test": "test_dies", "action": "mute"}, {"test": "test_muted", "action": "mute"})
    run = project.run("-n1", env={"PYTHONPATH": f"{folder}{os.pathsep}{tmp_path}"})
    assert (run.exit, run.verdicts) == (1, {"test_dies": "failed", "test_muted": "muted"})
    run.shows("warning: a test that kills its process*DSession._failed_nodes_count*")
