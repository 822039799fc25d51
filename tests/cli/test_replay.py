"""The `replay` command repeats a recorded failure, and exits with 0 only if the test passes."""

import json

import pytest

from support import posix_only

SUITE = """
    state = []
    def test_polluter(): note("polluter"); state.append(1)
    def test_victim(): note("victim"); assert not state
    def test_later(): note("later")
"""


def test_a_test_that_passes_only_alone_is_given_a_command_that_fails(project):
    project.tests(SUITE)
    run = project.run("--quarantine-fresh-reruns=1")
    run.shows(
        "*only alone in a new process",
        "*",
        "       pytest-quarantine replay test_it.py::test_victim",
    )
    project.forget()
    for _ in range(2):
        done = project.shell("pytest-quarantine replay test_it.py::test_victim")
        assert (done.returncode, "It failed: AssertionError" in done.stdout) == (1, True)
    assert project.events == ["polluter", "victim"] * 2


def test_only_tests_from_the_same_worker_are_replayed_in_their_order(project):
    project.write("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")
    project.tests("""
        @pytest.mark.parametrize("n", range(12))
        def test_n(n):
            note(f"{os.environ.get('PYTEST_XDIST_WORKER', 'replay')} {n}")
            assert n != 1
    """)
    project.run("-n2")
    ran = [event.split() for event in project.events]
    (worker,) = (name for name, n in ran if n == "1")
    own = [n for name, n in ran if name == worker]
    project.forget()
    assert project.command("replay").returncode == 1
    assert project.events == [f"replay {n}" for n in own[: own.index("1") + 1]]


@posix_only
def test_tests_that_ran_before_a_crash_are_not_replayed(project):
    project.tests("""
        def test_first(): note("first")
        def test_crash(): die()
        def test_second(): note("second")
        def test_victim(): assert False
    """)
    project.run("--quarantine-survive-crashes")
    project.forget()
    assert (project.command("replay", "test_victim").returncode, project.events) == (1, ["second"])


def test_a_record_from_ci_supplies_seeds_and_options_and_differences_are_noted(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--db')")
    project.tests("""
        import random
        def test_victim(request):
            note(f"{request.config.option.db} {hash('a')} {random.random()} {os.environ['ZONE']}")
            assert False
    """)
    env = {"PYTHONHASHSEED": "7", "ZONE": "eu", "PYTEST_QUARANTINE_REPRO_ENV": "ZONE"}
    run = project.run("--db=pg", env=env, plugins=["pytest-randomly"])
    first, *rest = run.record
    first |= {"commit": "abcdef0123456789", "packages": first["packages"] | {"python": "3.1.4"}}
    rest[0]["tags"].append("gpu")
    path = project.write("ci.jsonl", "".join(json.dumps(line) + "\n" for line in (first, *rest)))
    peers = project.environment(["pytest-randomly"])["PYTHONPATH"]
    done = project.command("replay", "--record", path, PYTHONPATH=peers)
    assert (done.returncode, len(project.events), len(set(project.events))) == (1, 2, 1)
    pytest.LineMatcher(done.stderr.splitlines()).fnmatch_lines(
        ["*tested commit abcdef0123,*", "*python 3.1.4 there, 3.* here", "*tags only there: gpu"]
    )
    # Without pytest-randomly, pytest rejects the recorded seed option. `replay` then fails, while
    # `diagnose` goes on without the recorded options.
    assert "unrecognized arguments" in project.command("replay", "--record", path).stderr
    assert "did not run with the recorded" in project.command("diagnose", "--budget=9").stdout


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("def test_victim(): pass", 0, "It passed."),
        ("def test_victim(): pytest.skip()", 1, "It was skipped"),
        ("def test_victim(): pytest.exit('', 0)", 1, "pytest ended (exit 0)"),
        ("def test_polluter(): os._exit(0)\ndef test_victim(): pass", 1, "pytest ended (exit 0)"),
        (
            "def test_polluter(): assert 0\ndef test_victim(): pass",
            1,
            "The run failed for another reason.",
        ),
        ("def test_renamed(): pass", 1, "no test has the id"),
        ("import nowhere", 1, "cannot be collected: ModuleNotFoundError"),
    ],
)
def test_replay_exits_with_0_only_if_the_test_passed(project, source, code, message):
    project.tests(SUITE)
    project.run()
    project.tests(source)
    done = project.command("replay")
    assert (done.returncode, message in done.stdout + done.stderr) == (code, True)


@pytest.mark.parametrize("option", ["-x", "-kvictim", "-n1"])
def test_a_collected_file_is_imported_even_if_its_tests_never_ran(project, option):
    project.tests("def test_victim(): assert 'MODE' not in os.environ")
    project.tests("os.environ['MODE'] = '1'\ndef test_z(): pass", "test_z.py")
    project.run(option, "-kvictim" if option == "-n1" else "-q")
    assert "It failed" in project.command("replay").stdout


def test_an_earlier_test_runs_as_often_as_it_was_retried(project):
    project.tests("""
        state = []
        def test_polluter(): state.append(1); assert len(state) > 1
        def test_victim(): assert len(state) < 2
    """)
    project.run("--quarantine-reruns=1")
    assert "It failed" in project.command("replay", "test_victim").stdout


def test_warning_filters_given_to_python_are_replayed(project):
    project.tests("import warnings\ndef test_victim(): warnings.warn('old', FutureWarning)")
    project.shell("python -W error::FutureWarning -m pytest")
    assert "It failed: FutureWarning" in project.command("replay").stdout


def test_a_run_that_only_sets_up_fixtures_does_not_count_as_a_pass(project):
    project.tests("def test_victim(): assert False")
    project.run()
    assert project.command("replay", "--", "--setup-only").returncode == 2
    assert project.command("replay", PYTEST_ADDOPTS="--setup-plan").returncode == 1


def test_a_mistyped_earlier_test_is_an_error(project):
    project.tests(SUITE)
    done = project.command(
        "replay", "test_it.py::test_victim", "--after", "test_it.py::test_poluter"
    )
    assert (done.returncode, "no test has the id test_it.py::test_poluter" in done.stderr) == (
        1,
        True,
    )
    assert project.events == []


def test_the_repro_command_works_from_a_folder_below_the_rootdir(project):
    project.tests(SUITE, "sub dir/test_it.py")
    project.run()
    repro = project.command("diagnose", "--json", cwd="sub dir").json["repro"]
    assert "It failed" in project.shell(repro, cwd="sub dir").stdout


def test_the_record_in_which_the_test_failed_is_chosen_from_a_folder(project):
    project.tests("""
        state = []
        def test_spoils(): state.append(1)
        def test_victim(): assert not state
        def test_other(): assert False
    """)
    for chosen in ("spoils or victim", "victim or other"):
        project.run("-k", chosen, "--quarantine-record=records", bare=True)
    done = project.command("replay", "test_victim", "--record=records")
    assert (done.returncode, "test_victim after 1 test." in done.stdout) == (1, True)


def test_replay_works_without_plugin_autoload(project):
    project.tests("def test_a(): assert False")
    project.run()
    done = project.command("replay", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "1 failed" in done.stdout


def test_replay_and_diagnose_run_the_recorded_case_whatever_its_id_is_now(project):
    project.tests("""
        CASES = [{"good": False}, {"good": True}]
        @pytest.mark.parametrize("case", CASES if count() == 1 else CASES[::-1])
        def test_it(case): assert case["good"]
    """)
    assert project.run().verdicts["test_it[case0]"] == "failed"
    done = project.command("replay")
    assert (done.returncode, "It failed" in done.stdout) == (1, True)
    assert "is test_it.py::test_it[case1] here" in done.stdout + done.stderr
    found = project.command("diagnose", "--json", "--budget=20").json
    assert (found["cause"], "test_it[case1]" in found["repro"]) == ("broken", True)


def test_a_pass_counts_only_with_the_recorded_parameters(project):
    project.tests("""
        IS_FIRST = count() == 1
        @pytest.mark.parametrize("case", [{"is_first": IS_FIRST}])
        def test_new_value(case): assert not case["is_first"]
        @pytest.mark.parametrize("case", [["a"]])
        def test_changes_its_value(case): case.append("b"); assert not IS_FIRST
    """)
    assert project.run().counts == {"failed": 2}
    done = project.command("replay", "test_it.py::test_new_value[case0]")
    assert (done.returncode, "may not be the case that failed" in done.stdout) == (1, True)
    assert project.command("replay", "test_it.py::test_changes_its_value[case0]").returncode == 0


@pytest.mark.parametrize(
    ("option", "code", "message"),
    [
        ("--at=soon", 2, "give a time from 1970 to 2999"),
        ("--at=9999-12-31", 2, "give a time from 1970 to 2999"),
        ("--past-setup", 2, "--past-setup needs --at"),
        ("--delay-threads=9", 2, "seconds from 0 to 0.25"),
        ("--stall-loop=nan", 2, "seconds from 0 to 0.25"),
        ("--beside=nowhere.py::test_a", 1, "nowhere.py: no such file"),
        ("--beside=test_it.py::test_b", 1, "no test has the id test_it.py::test_b"),
    ],
)
def test_a_bad_condition_gets_a_helpful_error(project, option, code, message):
    project.tests("def test_a(): pass")
    done = project.command("replay", "test_it.py::test_a", option)
    assert (done.returncode, message in done.stderr) == (code, True)


def test_a_file_that_overlapping_tests_swap_is_restored(project):
    (project.path / "settings.ini").write_text("mine")
    project.tests("""
        import os, pathlib
        def test_a():
            os.rename("settings.ini", "settings.bak")
            pathlib.Path("settings.ini").write_text("debug")
            os.replace("settings.bak", "settings.ini")
    """)
    done = project.command(
        "replay", "test_it.py::test_a", "--times=8", "--beside=test_it.py::test_a"
    )
    assert "Replaying" in done.stdout
    assert (project.path / "settings.ini").read_text() == "mine"


def test_a_pass_beside_a_skipped_test_proves_nothing(project):
    project.tests("def test_a(): pass\ndef test_b(): pytest.skip()")
    done = project.command("replay", "test_it.py::test_a", "--beside=test_it.py::test_b")
    assert (done.returncode, "test_b was skipped" in done.stdout) == (1, True)


def test_pauses_add_at_most_a_quarter_of_a_second_to_a_run(project):
    project.run_at_python_start("import time\ntime.naps = []\ntime.sleep = time.naps.append")
    project.tests("""
        import asyncio, time
        async def set_timers():
            for _ in range(20):
                await asyncio.sleep(0.03)
        def test_a():
            asyncio.run(set_timers())
            assert sum(time.naps) == pytest.approx(0.25)
    """)
    assert project.command("replay", "test_it.py::test_a", "--stall-loop=0.02").returncode == 0
