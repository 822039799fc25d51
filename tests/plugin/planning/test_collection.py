import pytest

BROKEN = {
    "import": ("import gone_upstream", "ModuleNotFoundError: No module named 'gone_upstream'"),
    "syntax": ("def (", "SyntaxError"),
    "exit": ("raise SystemExit(0)", "SystemExit: 0"),
}


@pytest.fixture(autouse=True)
def healthy_file(project):
    project.tests("def test_fine(): pass", "tests/test_fine.py")


@pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])
@pytest.mark.parametrize("fault", BROKEN)
def test_a_muted_file_that_cannot_be_imported_lets_the_run_go_on(project, fault, xdist):
    source, error = BROKEN[fault]
    project.write("tests/test_broken.py", source)
    project.rules({"test": "tests/test_broken.py", "action": "mute"})
    run = project.run(*xdist)
    assert (run.exit, run.counts) == (0, {"passed": 1, "muted": 1})
    run.shows("MUTED  tests/test_broken.py  could not be collected*", f"       {error}*")
    assert error in run.case("tests.test_broken").find("skipped").text


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ({"test": "tests/test_broken.py", "action": "xfail"}, 0),
        ({"test": "tests/", "action": "mute", "error": "gone_upstream"}, 0),
        ({"test": "tests/", "action": "mute"}, 2),
        ({"test": "tests/*", "action": "mute"}, 2),
        ({"test": "tests/test_broken.py", "action": "mute", "error": "test_broken"}, 2),
        ({"test": "tests/test_broken.py", "action": "mute", "params": "*"}, 2),
        ({"test": "tests/test_broken.py", "action": "rerun"}, 2),
        ({"test": "tests/test_broken.py::test_it", "action": "mute"}, 2),
        ({"test": "tests/test_broken.py::test_it"}, 2),
        ({"test": "tests/test_broken.py::*"}, 2),
        ({"test": "test_*"}, 2),
    ],
    ids=str,
)
def test_which_rules_cover_a_collection_error(project, rule, code):
    project.write("tests/test_broken.py", "import gone_upstream\ndef test_it(): pass")
    project.rules(rule)
    assert project.run().exit == code


def test_a_different_exit_at_import_is_red_even_with_code_zero(project):
    project.write("tests/test_broken.py", "raise SystemExit(0)")
    project.rules({"test": "tests/test_broken.py", "action": "mute", "error": "ImportError"})
    assert project.run().exit == 2


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ({"test": "tests/gpu/"}, 0),
        ({"test": "tests/gpu/", "action": "mute", "error": "cupy"}, 0),
        ({"test": "tests/gpu/conftest.py", "action": "mute"}, 0),
        ({"test": "tests/gpu/", "action": "mute"}, 2),
    ],
    ids=str,
)
def test_a_rule_can_cover_a_nested_conftest_that_fails_to_import(project, rule, code):
    project.write("tests/gpu/conftest.py", "import cupy_is_absent")
    project.write("tests/gpu/test_gpu.py", "def test_gpu(): pass")
    project.rules(rule)
    assert project.run().exit == code


@pytest.mark.parametrize("action", ["skip", "mute"])
@pytest.mark.parametrize(
    "args",
    [
        ["tests/test_broken.py"],
        ["tests/test_broken.py", "-n2"],
        ["tests/test_broken.py::test_it"],
        ["tests/test_broken.py::TestA::test_it", "tests/test_fine.py"],
    ],
    ids=" ".join,
)
def test_a_shard_that_is_given_a_quarantined_file_is_green(project, action, args):
    project.tests("note('imported')\nimport gone_upstream", "tests/test_broken.py")
    project.rules({"test": "tests/test_broken.py", "action": action})
    assert project.run(*args).exit == 0
    assert bool(project.events) is (action == "mute")


@pytest.mark.parametrize(
    ("args", "code"),
    [(["-k", "typo"], 5), (["-k", "typo", "-n2"], 5), (["tests/test_fine.py::typo"], 4)],
)
def test_a_mistyped_selection_is_still_an_error(project, args, code):
    project.write("tests/test_broken.py")
    project.rules({"test": "tests/test_broken.py"})
    assert project.run(*args).exit == code


def test_a_rule_does_not_excuse_a_suite_that_has_lost_its_tests(project):
    project.write("legacy/helper.py")
    project.write("test_skipped.py")
    project.write("tests/test_fine.py", "def tset_fine(): pass")
    project.rules({"test": "legacy/"}, {"test": "test_skipped.py"})
    assert project.run("test_skipped.py", "tests").exit == 5
    assert project.run("--ignore=tests", "--ignore=test_skipped.py").exit == 5
    assert project.run("legacy").exit == 0
