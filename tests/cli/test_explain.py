"""`explain` says what the rules do to one test, and why."""

import pytest

from support.commands import SUITE


def test_explain_says_why_each_rule_applies_or_does_not(project):
    project.tests(SUITE)
    project.rules(
        {"test": "test_kernel", "params": "cuda"},
        {"test": "test_kernel", "platforms": ["gpu"]},
        {"test": "test_kernel", "versions": ["pytest<3"]},
        {"test": "test_kernel", "expires": "2020-01-01"},
        {"test": "test_it.py::test_kernel[cpu]", "reason": "hangs"},
        {"test": "test_it.py::test_uplaod"},
        {"test": "test_file.py"},
    )
    project.write("test_file.py", "import os; os._exit(3)")
    lines = pytest.LineMatcher(project.command("explain", "test_kernel").stdout.splitlines())
    lines.fnmatch_lines(
        [
            "test_it.py::test_kernel[[]cpu[]]: skipped",
            "*rule 1 * does not apply: its `params` do not match*",
            "*rule 2 * does not apply: it is for gpu",
            "*rule 3 * does not apply: it needs pytest<3, and pytest * is installed",
            "*rule 4 * does not apply: it expired on 2020-01-01",
            "*rule 5 * applies",
            "    hangs",
        ]
    )
    not_skipped = project.command("explain", "test_it.py::test_upload").stdout
    assert "runs, and its failure counts" in not_skipped
    assert "Near miss: quarantine.toml, rule 6 is for test_it.py::test_uplaod" in not_skipped
    assert 'a failure with "KeyError" is muted' in project.command("explain", "test_marked").stdout
    assert (
        project.command("explain", "test_file.py::test_x", "--json").json["tests"][0]["action"]
        == "skip"
    )
    mistyped = project.command("explain", "test_it.py::test_kernal")
    assert (
        mistyped.returncode,
        "Did you mean test_it.py::test_kernel[cpu]?" in mistyped.stdout,
    ) == (1, True)


def test_explain_finds_a_test_that_was_moved_or_renamed(project):
    project.tests("def test_checkout_with_a_coupon(): pass")
    project.tests("def test_upload(): pass", "test_files.py")
    project.rules({"test": "test_it.py::test_checkout"})
    moved = project.command("explain", "test_it.py::test_upload", "--json")
    assert (moved.returncode, moved.json["similar_tests"]) == (1, ["test_files.py::test_upload"])
    renamed = project.command("explain", "test_it.py::test_checkout_with_a_coupon").stdout
    assert "Near miss: quarantine.toml, rule 1 is for test_it.py::test_checkout\n" in renamed
