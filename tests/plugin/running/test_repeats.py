import subprocess

import pytest

from support import posix_only, program

both = pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])


@both
def test_one_failure_fails_a_stressed_test_whatever_its_retries(project, xdist):
    project.tests(
        """
    @pytest.mark.parametrize("n", [1, 2])
    def test_steady(n): count("steady")
    def test_flaky(): assert count() != 3
    def test_muted(): assert count("muted") != 3
    def test_skipped(): assert False
    """
    )
    project.rules(
        {"test": "test_flaky", "action": "rerun"},
        {"test": "test_muted", "action": "mute"},
        {"test": "test_skipped"},
    )
    run = project.run("--quarantine-stress=10", "--quarantine-reruns=3", *xdist)
    assert run.verdicts == {
        "test_steady[1]": "passed",
        "test_steady[2]": "passed",
        "test_flaky": "failed",
        "test_muted": "muted",
        "test_skipped": "skipped",
    }
    assert (run.exit, project.count("steady"), project.count()) == (1, 20, 10)
    run.shows(
        "FAILED test_it.py::test_flaky  failed 1 of 10 runs",
        "Stressed 4 tests: 2 passed every time.",
        "Passing 10 runs rules out a failure rate above 25.9% (95% confidence).",
    )


@posix_only
@both
def test_a_probe_counts_and_does_not_fail_the_run(project, xdist):
    project.tests(
        """
    def test_healed(): pass
    @pytest.mark.parametrize("n", [1])
    def test_flaky(n): assert count() % 2
    def test_dies():
        if count("dies") == 2: die()
    def test_fixed(): pass
    def test_unlisted(): assert False
    def test_elsewhere(): assert False
    """
    )
    project.tests("def test_in_file(): pass", "test_file.py")
    project.write("test_broken.py", "import gone_upstream")
    project.rules(
        {"test": "test_healed"},
        {"test": "test_flaky", "action": "rerun", "error": "Other"},
        {"test": "test_dies"},
        {"test": "test_fixed", "action": "xfail"},
        {"test": "test_elsewhere", "platforms": ["elsewhere"]},
        {"test": "test_file.py"},
        {"test": "test_broken.py"},
    )
    run = project.run("--quarantine-probe=4", *xdist)
    outcomes = {n: "".join(a["outcome"][0] for a in r["attempts"]) for n, r in run.results.items()}
    assert (run.exit, outcomes) == (
        0,
        {
            "test_healed": "pppp",
            "test_flaky[1]": "pfpf",
            "test_dies": "pfpp",
            "test_fixed": "pppp",
            "test_in_file": "pppp",
            "test_broken.py": "f",
        },
    )
    assert run.results["test_healed"]["mode"] == "probe"
    run.shows(
        "MUTED  *test_flaky[[]1[]]  failed 2 of 4 runs*", "PASSED *test_healed  passed 4 of 4*"
    )


@both
def test_nothing_to_probe_is_not_a_failure(project, xdist):
    project.tests("def test_it(): assert False")
    run = project.run("--quarantine-probe=3", *xdist)
    assert run.exit == 0
    run.shows("There was nothing to probe.")


def test_probe_and_stress_exclude_each_other(project):
    assert project.run("--quarantine-probe=2", "--quarantine-stress=2").exit == 4


def test_an_expected_failure_that_passes_at_times_is_not_called_fixed(project):
    project.tests("def test_it(): assert count() == 2")
    project.rules({"test": "test_it", "action": "xfail"})
    run = project.run("--quarantine-stress=3")
    assert (run.exit, "remove" in run.output) == (1, False)


@pytest.fixture
def git(project):
    def git(*words):
        who = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        subprocess.run([program("git"), *who, *words], cwd=project.path, check=True)

    git("init", "-qb", "main")
    return git


BEFORE = """
    CASES = [1]
    @pytest.fixture
    def shop(): return 1
    def test_same(): pass
    def test_edited(): assert 1
    @pytest.mark.parametrize("n", CASES)
    def test_cases(n): pass
    def test_fixture(shop): pass
    class TestIt:
        def test_same(self): pass
        def test_edited(self): assert 1
"""


@both
def test_only_added_and_edited_tests_are_stressed(project, git, xdist):
    project.tests(BEFORE, "sub/test_it.py")
    project.write("sub/base.py", "class Base:\n    def test_inherited(self): assert 1")
    project.tests("from base import Base\nclass TestChild(Base): pass", "sub/test_child.py")
    project.tests("def test_moved(): pass", "sub/test_old.py")
    project.tests("def test_theirs(): assert 1", "sub/test_theirs.py")
    git("add", ".")
    git("commit", "-qm", "base")
    project.tests("def test_theirs(): assert 2", "sub/test_theirs.py")
    git("commit", "-qam", "on main, after we left it")
    git("checkout", "-qb", "work", "HEAD~")
    after = BEFORE.replace("assert 1", "assert 2").replace("[1]", "[1, 2]")
    after = after.replace("return 1", "return 2").replace("pass\n", "pass  # a comment\n")
    project.tests(f"{after}    def test_added(): pass", "sub/test_it.py")
    git("mv", "sub/test_old.py", "sub/test_new.py")
    git("commit", "-qam", "work")
    project.write("sub/base.py", "class Base:\n    def test_inherited(self): assert 2")
    project.tests("def test_untracked(): pass", "sub/test_é x.py")

    run = project.run("--quarantine-changed-since=main", "--quarantine-stress=3", *xdist, cwd="sub")
    runs = {name: len(line["attempts"]) for name, line in run.results.items()}
    assert {name for name, count in runs.items() if count == 1} == {
        *("test_same", "TestIt::test_same", "test_moved", "test_theirs")
    }
    assert {name for name, count in runs.items() if count == 3} == {
        *("test_edited", "test_cases[1]", "test_cases[2]", "test_fixture", "test_added"),
        *("TestIt::test_edited", "TestChild::test_inherited", "test_untracked"),
    }


@both
def test_changed_since_does_not_excuse_a_run_with_no_tests(project, git, xdist):
    project.tests("def test_it(): assert False")
    git("add", ".")
    git("commit", "-qm", "base")
    changed, stress = "--quarantine-changed-since=HEAD", "--quarantine-stress=2"
    assert project.run(changed, "-k=typo", *xdist).exit == 5
    assert project.run(changed, stress, "-k=typo", *xdist).exit == 5
    assert project.run(stress, "-k=typo", *xdist).exit == 0


def test_unchanged_tests_run_as_usual_and_a_bad_ref_is_a_usage_error(project, git):
    project.tests("def test_it(): assert count() > 1")
    git("add", ".")
    git("commit", "-qm", "base")
    run = project.run("--quarantine-changed-since=HEAD", "--quarantine-reruns=1")
    assert (run.exit, run.counts) == (0, {"flaky": 1})
    run.shows("There was nothing to stress.")
    for ref in ("nowhere", "--output=x"):
        run = project.run(f"--quarantine-changed-since={ref}")
        assert run.exit == 4
        run.shows(f'ERROR: changed_since: git does not know "{ref}"*')
