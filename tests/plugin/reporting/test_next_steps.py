"""A red run ends with its errors in groups and with what to do, and `max_muted` caps the mutes."""

import pytest

SUITE = """
    import packaging.version
    def test_lone(): raise KeyError("lone")
    @pytest.mark.parametrize("n", range(3))
    def test_many(n): packaging.version.Version("x")
    def test_fine(): pass
"""
MUTE = {"test": "test_it.py", "action": "mute"}


def section(run):
    """Return the lines between our heading and pytest's last line, without its one on JUnit."""
    lines = run.output.partition("= quarantine =")[2].splitlines()[1:-1]
    return [line for line in lines if "generated xml file" not in line]


def test_a_red_run_ends_with_its_errors_and_a_command_that_makes_it_green(project):
    project.tests(SUITE)
    version = pytest.importorskip("packaging").__version__
    lines = section(project.run())
    assert lines == [
        "4 tests failed, with 2 different errors:",
        "    3  InvalidVersion: Invalid version: 'x'",
        f"       from packaging {version}, for example in test_it.py::test_many[0]",
        lines[3],
        "    1  KeyError: 'lone'",
        "       in test_it.py::test_lone",
        lines[6],
        "To quarantine them, run this:",
        "       pytest-quarantine add --last-failed --action mute",
    ]
    assert "test_it.py::test_many[0]" in lines[3]
    assert project.shell(lines[-1].strip()).returncode == 0
    assert project.run().counts == {"muted": 4, "passed": 1}


def test_one_local_failure_without_a_list_gets_no_advice(project):
    project.tests("def test_a(): assert 0")
    assert section(project.run()) == []
    project.run(env={"CI": "true"}).shows("*pytest-quarantine add --record * --action mute*")


def test_many_errors_are_cut_short(project):
    project.tests("@pytest.mark.parametrize('n', range(9))\ndef test_a(n): assert n == -1")
    run = project.run("-pno:cacheprovider", bare=True)
    assert section(run)[-1].strip() == "and 4 more errors in 4 tests (-v lists them all)"


def test_the_command_works_from_a_folder_outside_the_rootdir(project):
    project.write("shop/pytest.ini")
    project.tests(SUITE, "shop/test_it.py")
    assert project.shell(section(project.run("shop"))[-1].strip()).returncode == 0
    assert project.run("shop").exit == 0


def test_another_value_shows_both_and_offers_to_widen_the_rule(project):
    project.tests("def test_a():\n    assert 2 + 3 == 6")
    known = "AssertionError: assert 0 == 6 <at> assert 2 + 3 == 6"
    project.rules({"test": "test_it.py::test_a", "action": "mute", "error": f"exactly: {known}"})
    run = project.run()
    assert run.exit == 1
    assert section(run) == [
        "test_it.py::test_a failed with other values than its rule has:",
        f"       the rule: {known}",
        f"       this run: {known.replace('0 ==', '5 ==')}",
        "If that is still the known failure, run this to widen the rule:",
        "       pytest-quarantine add --last-failed",
    ]


@pytest.mark.parametrize("managed", [False, True])
def test_muted_tests_that_pass_are_counted(project, managed):
    project.tests("def test_a(): pass\ndef test_b(): pass")
    project.rules({**MUTE, "managed": managed})
    lines = section(project.run())
    assert lines[0].startswith("2 muted tests passed.")
    assert lines[1:] == ([] if managed else ["       pytest-quarantine remove --passing"])


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--quarantine-max-muted=4"], 0),
        (["--quarantine-max-muted=3", "-n2"], 1),
        (["--quarantine-max-muted=80%"], 0),
        (["--quarantine-max-muted=79%"], 1),
        (["--quarantine-max-muted=0", "--quarantine-probe=2"], 0),
    ],
)
def test_more_muted_tests_than_the_cap_fail_the_run(project, options, code):
    project.tests(SUITE + "    def test_skipped(): pytest.skip()\n")
    project.rules(MUTE)
    run = project.run(*options)
    assert run.exit == run.record[-1]["exit"] == code
    assert ("4 of the 5 tests that ran were muted, which fails the run" in run.output) == code


def test_without_a_cap_a_run_says_when_most_of_it_was_muted(project):
    project.tests(SUITE)
    project.rules(MUTE)
    run = project.run()
    assert run.exit == 0
    run.shows("warning: most of this run was muted: 4 of 5 tests")
