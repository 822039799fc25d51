"""Which failures the baseline check excuses. Each run judges many tests, as a check is slow."""

import sysconfig
import venv

import pytest

from support import WINDOWS
from support.clones import git

BASELINE = "--quarantine-baseline=main"


def findings(run):
    """Return each checked test's verdict and note, up to the name of the base or a bracket."""
    return {
        name: (line["verdict"], line["baseline"].partition(" on main")[0].partition(" (")[0])
        for name, line in run.results.items()
        if "baseline" in line
    }


def verdicts_by_prefix(run):
    """Return the verdicts of the tests, grouped by the word that follows `test_` in their names."""
    grouped = {}
    for name, verdict in run.verdicts.items():
        grouped.setdefault(name.rpartition("test_")[2].partition("_")[0], set()).add(verdict)
    return grouped


def test_only_the_same_error_is_excused(project, branch):
    project.tests("""
        import random, subprocess, sys, time, uuid
        from side import CHANGED

        @pytest.fixture
        def broken(): raise OSError("no database")
        @pytest.fixture
        def leaks():
            yield
            assert not CHANGED
        def lookup():
            raise KeyError("a")
        def other_lookup():
            raise KeyError("a")

        def test_old_assertion(): assert sum([1, 2]) == 4
        def test_old_fixture(broken): pass
        def test_old_noise(tmp_path):
            raise TimeoutError(f"{uuid.uuid4()} {__file__} {tmp_path} {time.time()} {object()}")
        def test_old_random_value(): assert random.random() > 1
        def test_old_paths(): assert [__file__] * 9 == [os.getcwd()] * 9
        def test_old_set(): assert set("abcdefgh") == set()

        def test_new_value(): assert CHANGED + 1 == 3
        def test_new_item_of_a_long_list(): assert [0] * 500 + [CHANGED] + [0] * 500 == []
        def test_new_second_line(): raise ValueError(f"bad reply\\n{CHANGED}")
        def test_new_duration(): raise TimeoutError(f"waited {2 + 28 * CHANGED} s")
        def test_new_value_beside_noise(): raise OSError(f"{uuid.uuid4()}: {500 + CHANGED}")
        def test_new_value_for_a_varying_one(): assert (7 if CHANGED else random.random()) < 0
        def test_new_teardown_error(leaks): assert False
        def test_new_cause(): raise OSError from KeyError(CHANGED)
        def test_new_handled_error():
            try: raise KeyError(CHANGED)
            except KeyError: raise OSError("failed")
        def test_old_variables(): assert "MISSING" in os.environ
        def test_old_syntax(): compile("\\n" * CHANGED + "1 +", "a.py", "exec")
        def test_new_middle(): raise ValueError("a" * 90_000 + str(+CHANGED) + "a" * 90_000)
        def test_new_late_object(): assert [range(1)] * 700 + [range(CHANGED)] == []
        def test_new_opcode(): raise ValueError(f"bad opcode at 0x0800101{+CHANGED}")
        def test_new_note():
            error = ValueError()
            error.__notes__ = [str(CHANGED)]
            raise error
        def test_new_first_line_of_output():
            raise subprocess.CalledProcessError(1, "lint", f"{CHANGED}\\nend", "warning")
        def test_new_function(): (other_lookup if CHANGED else lookup)()
        def test_new_line():
            if CHANGED: lookup()
            assert lookup()
        def test_new_output():
            command = [sys.executable, "-S", "-c", "import sys; sys.exit(input())"]
            subprocess.run(command, input=b"%d" % CHANGED, capture_output=True, check=True)
        class TestCase(unittest.TestCase):
            def test_old_diff(self): self.assertEqual([1] * 300, [2] * 300)
            def test_new_diff(self): self.assertEqual([1] * 150 + [CHANGED] + [1] * 150, [])
            def test_new_cleanup_errors(self):
                self.addCleanup(lambda: 1 / (not CHANGED))
                self.addCleanup(lookup)
                self.fail()
    """)
    branch()
    assert verdicts_by_prefix(project.run(BASELINE)) == {"old": {"preexisting"}, "new": {"failed"}}


@pytest.mark.skipif(pytest.version_tuple[0] == 8, reason="pytest 9 brought subtests")
@pytest.mark.parametrize("options", [[], ["-n1"]], ids=["serial", "xdist"])
def test_each_subtest_is_compared(project, branch, options):
    project.tests("""
        from side import CHANGED
        def test_old_same(subtests):
            with subtests.test(n=1): assert False
        def test_old_fewer(subtests):
            for n in range(2 - CHANGED):
                with subtests.test(n=n): assert False
        def test_new_more(subtests):
            for n in range(1 + CHANGED):
                with subtests.test(n=n): assert False
        def test_new_other(subtests):
            with subtests.test(n=CHANGED): assert False
    """)
    branch()
    run = project.run(BASELINE, *options)
    assert verdicts_by_prefix(run) == {"old": {"preexisting"}, "new": {"failed"}}
    assert (run.counts["preexisting"], run.tags_of("test_old_same")) == (2, ["skipped"])


def test_a_test_that_the_base_does_not_run_or_tolerates_is_not_excused(project, branch):
    project.tests("""
        from side import CHANGED
        def only_on_base(mark): return (lambda test: test) if CHANGED else mark

        @pytest.mark.parametrize("case", [[CHANGED]])
        def test_parameters(case): assert False
        @pytest.mark.parametrize("case", [["new"]] * CHANGED + [["old"]])
        def test_moved(case): assert case == ["new"]
        @only_on_base(pytest.mark.skip)
        def test_skipped(): assert False
        @only_on_base(pytest.mark.xfail)
        def test_expected(): assert False
        @only_on_base(pytest.mark.slow)
        def test_deselected(): assert False
        def test_unmuted(): assert False
        def test_unskipped(): assert False
        if CHANGED:
            def test_added(): assert False
    """)
    project.tests("def test_ignored(): assert False", "test_ignored.py")
    project.write("conftest.py", "collect_ignore = ['test_ignored.py']")
    project.ini("addopts = -m 'not slow'", "markers = slow")
    project.rules({"test": "test_unmuted", "action": "mute"}, {"test": "test_unskipped"})
    branch(conftest="")
    project.rules()
    not_run = ("failed", "is skipped, deselected or expected to fail")
    assert findings(project.run(BASELINE)) == {
        "test_parameters[case0]": ("failed", "has other parameters"),
        "test_moved[case1]": ("preexisting", "fails"),
        **dict.fromkeys(("test_skipped", "test_expected", "test_deselected"), not_run),
        "test_unskipped": not_run,
        "test_unmuted": ("failed", "is quarantined"),
        **dict.fromkeys(("test_added", "test_ignored"), ("failed", "does not exist")),
    }


def test_strict_tests_and_errors_that_no_rule_may_hide_are_not_even_checked(project, branch):
    project.tests("""
        @pytest.fixture(scope="module")
        def shared():
            yield
            assert False
        def test_other_error_than_expected(): raise KeyError
        def test_unexpected_success(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict_xfail(): pass
        def test_reenabled(): assert False
        def test_shared_teardown(shared): assert False
    """)
    project.rules(
        {"test": "test_other_error_than_expected", "action": "xfail", "error": "OSError"},
        {"test": "test_unexpected_success", "action": "xfail"},
        {"test": "test_reenabled", "action": "mute", "issue": "#1"},
    )
    branch()
    run = project.run(BASELINE, "--quarantine-reenable=1")
    assert set(run.verdicts.values()) == {"failed", "unexpected-success"}
    assert "baseline:" not in run.output


def test_the_tests_before_a_failure_run_on_the_base_too(project, branch):
    project.write("state.py", "ITEMS = set()")
    project.tests(
        """
        from side import CHANGED
        from state import ITEMS
        def test_pollutes(): ITEMS.add("dirt")
        def test_registers(): CHANGED or ITEMS.add("a")
        def test_that_the_change_skips(): ITEMS.add("c")
        if not CHANGED:
            def test_that_the_change_deletes(): ITEMS.add("b")
        """,
        "test_a.py",
    )
    project.tests("""
        from state import ITEMS
        def test_new_broken_helper(): assert bool(ITEMS & {"a"}) is True
        def test_new_deleted_helper(): assert bool(ITEMS & {"b"}) is True
        def test_new_skipped_helper(): assert bool(ITEMS & {"c"}) is True
        def test_old_polluted():
            if "dirt" in ITEMS: raise OSError
        def test_after(): note("after")
    """)
    branch()
    project.rules({"test": "test_that_the_change_skips"})
    run = project.run(BASELINE)
    assert findings(run) == {
        "test_new_broken_helper": ("failed", "passes"),
        "test_new_deleted_helper": ("failed", "passes"),
        "test_new_skipped_helper": ("failed", "passes"),
        "test_old_polluted": ("preexisting", "fails"),
    }
    assert project.events == ["after"]
    # These tests were recorded last, but a replay must still run only the tests before them.
    assert project.command("replay", "test_it.py::test_old_polluted").returncode == 1
    assert project.events == ["after"]


def test_rates_decide_for_flaky_and_muted_tests(project, branch):
    project.tests("""
        from side import CHANGED
        def fail(name, on_base, on_change):
            pattern = on_change if CHANGED else on_base
            if pattern[(count(f"{name}-{CHANGED}") - 1) % len(pattern)] == "F": raise TimeoutError
        def test_flaky(): fail("flaky", "F..", "F..")
        def test_flaky_now_broken(): fail("broken", "FFF.", "F")
        def test_muted_flaky(): fail("muted", ".", "FF.")
        def test_muted_outage(): fail("outage", "F", "F")
        def test_muted_now_broken(): fail("muted-broken", "F....", "F")
    """)
    project.rules({"test": "test_muted_*", "action": "mute"})
    branch()
    run = project.run(BASELINE)
    assert findings(run) == {
        "test_flaky": ("preexisting", "fails"),
        "test_flaky_now_broken": ("failed", "passes"),
        "test_muted_flaky": ("muted", "still passes at times"),
        "test_muted_outage": ("muted", "fails"),
        "test_muted_now_broken": (
            "failed",
            "is muted, but never passes with the change, and passes",
        ),
    }
    assert (run.exit, run.counts) == (1, {"failed": 2, "muted": 2, "preexisting": 1})
    assert run.tags_of("test_muted_now_broken") == ["failure"]
    assert "raise TimeoutError" in run.case("test_muted_now_broken").find("failure").text


def test_crashes_are_compared_by_signal_and_place(project, branch):
    project.tests("""
        import faulthandler
        from side import CHANGED
        def crash_here(): faulthandler._sigabrt()
        def crash_there(): faulthandler._sigabrt()
        def test_old_crash(): crash_here()
        def test_new_place(): (crash_there if CHANGED else crash_here)()
    """)
    branch()
    run = project.run(BASELINE, "--quarantine-survive-crashes")
    assert verdicts_by_prefix(run) == {"old": {"preexisting"}, "new": {"failed"}}


def test_with_no_change_nothing_is_excused(project, branch):
    project.tests("def test_it(): assert count() < 0")
    branch()
    git(project.path, "checkout", "-q", "main")
    run = project.run(BASELINE)
    assert (run.exit, project.count()) == (1, 1)
    run.shows(
        "warning: test_it.py::test_it could not be compared *: nothing has changed since main"
    )


@pytest.mark.skipif(WINDOWS, reason="Windows has no limits and signal masks")
def test_what_the_change_does_to_its_process_does_not_reach_the_base(project, branch):
    project.tests("""
        import resource
        def test_variable(): assert os.environ.get("MODE") is None
        def test_umask(): assert os.umask(0o027) != 0o027
        def test_limit(): assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] != 200
        def test_signal(): assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL
    """)
    branch(
        conftest="""
        import os, resource, signal
        os.environ["MODE"] = "bad"
        os.umask(0o027)
        limit = resource.RLIMIT_NOFILE
        resource.setrlimit(limit, (200, resource.getrlimit(limit)[1]))
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        """
    )
    assert list(findings(project.run(BASELINE)).values()) == [("failed", "passes")] * 4


def test_a_changed_plugin_that_loads_before_ours_cannot_be_told(project, branch):
    project.tests("def test_it(): assert os.environ['MODE'] == 'good'")
    project.write("early.py", "import os\nos.environ.setdefault('MODE', 'good')")
    branch(early="import os\nos.environ.setdefault('MODE', 'bad')")
    run = project.run(BASELINE, "-p", "early")
    assert run.exit == 1
    run.shows("warning: * could not be compared with the base: the change edits early.py, *")


def test_a_removed_test_file_that_the_arguments_miss_cannot_be_told(project, branch):
    project.tests("def test_registers(): os.environ['READY'] = '1'", "test_a.py")
    project.tests("def test_it(): os.environ['READY']")
    branch()
    (project.path / "test_a.py").unlink()
    run = project.run(BASELINE, "test_it.py")
    assert run.exit == 1
    run.shows("warning: * could not be compared with the base: the change removes test_a.py, *")


def test_a_changed_environment_can_be_told_with_a_python_for_the_base(project, branch, tmp_path):
    project.tests("import ranking\ndef test_new(): ranking.best()\ndef test_old(): assert False")
    project.write("requirements.txt", "ranking==1")
    branch()
    project.write("requirements.txt", "ranking==2")
    (tmp_path / "ranking.py").write_text("import sys\ndef best(): assert 'for-base' in sys.prefix")
    run = project.run(BASELINE)
    assert run.verdicts == {"test_new": "failed", "test_old": "failed"}
    run.shows("warning: 2 tests could not be compared *: the change edits requirements.txt, *")

    # This environment sees our packages but not their .pth files, so it lacks an editable install.
    venv.create(tmp_path / "for-base")
    (packages,) = (tmp_path / "for-base").glob("[Ll]ib/**/site-packages")
    (packages / "parent.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "for-base" / ("Scripts/python.exe" if WINDOWS else "bin/python")
    run = project.run(BASELINE, f"--quarantine-baseline-python={python}")
    assert findings(run) == {"test_new": ("failed", "passes"), "test_old": ("preexisting", "fails")}
