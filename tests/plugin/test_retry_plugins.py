import pytest

from support import posix_only

FAILS = "def test_it(): count(); raise ConnectionError('refused')"


@pytest.mark.parametrize(
    ("args", "ini", "attempts"),
    [
        (["--reruns", "2", "--reruns-delay", "0.01"], "", 3),
        (["--reruns=2", "-n1"], "", 3),
        (["--reruns=2", "--quarantine-survive-crashes"], "", 3),
        ([], "reruns = 1", 2),
        (["--reruns=0"], "reruns = 1", 1),
        (["--reruns=2", "--only-rerun", "Conn.*refused", "--only-rerun", "Other"], "", 3),
        (["--reruns=2", "--only-rerun", "Other"], "", 1),
        (["--reruns=2", "--rerun-except", "refused"], "", 1),
        (["--quarantine-reruns=2"], "only_rerun = Other", 1),
        (["--reruns=2", "--no-quarantine"], "", 1),
    ],
    ids=str,
)
def test_the_flags_of_pytest_rerunfailures(project, args, ini, attempts):
    project.tests(FAILS)
    project.ini(ini)
    assert (project.run(*args).exit, project.count()) == (1, attempts)


MARKERS = {
    "": 2,
    "(3)": 4,
    "(reruns=0)": 1,
    "(reruns=2, reruns_delay=0.01, reruns_delay_backoff_factor=2)": 3,
    "(reruns=2, condition=False)": 1,
    "(reruns=2, condition='sys.platform and error.args[0] == \"refused\"')": 3,
    "(reruns=2, condition=lambda error: isinstance(error, KeyError))": 1,
    "(reruns=2, condition=lambda: 1 / 0)": 1,
    "(reruns=2, only_rerun=[OSError, 'Other'])": 3,
    "(reruns=2, only_rerun='Other')": 1,
    "(reruns=2, rerun_except=ConnectionError)": 1,
    "(retries=2, delay=0.01)": 3,
    "(retries=2, only_on=[KeyError])": 1,
    "(retries=2, exclude=[OSError])": 1,
    "(max_runs=4)": 4,
    "(max_runs=4, min_passes=2)": 3,
    "(max_runs=4, rerun_filter=lambda error, *_: error[0] is KeyError)": 1,
    "('a label of our own')": 6,
}


def test_the_flaky_marker_in_each_dialect(project):
    project.tests(
        "".join(
            f"@pytest.mark.flaky{arguments}\ndef test_{n}(): raise ConnectionError('refused')\n"
            for n, arguments in enumerate(MARKERS)
        )
    )
    results = project.run("--strict-markers", "--reruns=5").results
    assert {
        each: len(results[f"test_{n}"]["attempts"]) for n, each in enumerate(MARKERS)
    } == MARKERS


def test_min_passes_and_execution_count(project):
    project.tests(
        """
    @pytest.mark.flaky(max_runs=3, min_passes=2)
    @pytest.mark.parametrize("script", ["pp", "fpp", "pfp", "pff", "fpf"])
    def test_it(script, request): assert script[request.node.execution_count - 1] == "p"
    """
    )
    run = project.run()
    assert list(run.verdicts.values()) == ["passed", "flaky", "flaky", "failed", "failed"]
    assert "--no-quarantine" in run.results["test_it[pff]"]["repro"]


@pytest.mark.parametrize("args", [["--reruns=x"], ["--reruns=1", "--only-rerun=("]])
def test_a_bad_value_is_a_usage_error(project, args):
    assert project.run(*args).exit == 4


def test_a_project_s_own_reruns_option_stays_its_own(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--reruns')")
    project.tests(FAILS)
    assert (project.run("--reruns=2").exit, project.count()) == (1, 1)


def test_the_value_of_reruns_is_not_taken_for_a_path(project):
    project.ini("testpaths = src")
    project.write("src/conftest.py", "def pytest_addoption(parser): parser.addoption('--db')")
    project.tests(FAILS, "src/test_it.py")
    assert (project.run("--reruns", "1", "--db=x").exit, project.count()) == (1, 2)


PEERS = {
    "pytest-rerunfailures": ("--reruns=2", "reruns=2"),
    "pytest-retry": ("--retries=2", "retries=2"),
    "flaky": ("--force-flaky --max-runs=3", "max_runs=3"),
}


@pytest.mark.parametrize("ours", [0, 1, 3])
@pytest.mark.parametrize("peer", PEERS)
def test_only_one_retry_plugin_retries_each_test(project, peer, ours):
    flags, marker = PEERS[peer]
    project.tests(
        f"""
    @pytest.fixture(scope="module", autouse=True)
    def pool():
        note("up"); yield; note("down")
    def test_plain(): assert count("plain") < 0
    def test_flaky(): assert count("flaky") > 1
    @pytest.mark.flaky({marker})
    def test_marked(): assert count("marked") < 0
    @pytest.mark.flaky({marker})
    def test_muted(): assert count("muted") < 0
    """
    )
    project.rules({"test": "test_muted", "action": "mute"})
    run = project.run(*flags.split(), f"--quarantine-reruns={ours}", plugins=[peer])
    attempts = [project.count(name) for name in ("plain", "flaky", "marked", "muted")]
    # pytest-retry's flag works by putting its marker on every test.
    assert attempts == [4 if ours == 3 and peer == "pytest-rerunfailures" else 3, 2, 3, 1]
    assert project.events == ["up", "down"] * (len(project.events) // 2)
    # The package flaky hides its failed attempts from everyone.
    recovered = "passed" if (peer, ours) == ("flaky", 0) else "flaky"
    assert list(run.verdicts.values()) == ["failed", recovered, "failed", "muted"]


@posix_only
@pytest.mark.parametrize("ours", [0, 2])
def test_only_one_retry_plugin_retries_a_crash(project, ours):
    project.tests("def test_it(): count(); die()")
    run = project.run(
        "-n1", "--reruns=2", f"--quarantine-reruns={ours}", plugins=["pytest-rerunfailures"]
    )
    assert (run.exit, project.count(), run.verdicts) == (1, 3, {"test_it": "failed"})


@posix_only
def test_a_forked_test_is_still_forked(project):
    project.tests("def test_it(): pass")
    if project.run("--forked", "-pno:quarantine", bare=True, plugins=["pytest-forked"]).exit:
        pytest.skip("pytest-forked does not work with this pytest")
    project.tests(
        """
    parent = os.getpid()
    @pytest.mark.forked
    def test_it():
        assert os.getpid() != parent
        if count() == 1: die()
    """
    )
    assert project.run("--quarantine-reruns=1", plugins=["pytest-forked"]).counts == {"flaky": 1}


def test_the_seed_of_pytest_randomly_reaches_children_and_repro_commands(project):
    project.tests("import random\ndef test_it(): note(random.random()); assert False")
    flags = ["--quarantine-survive-crashes", "--quarantine-fresh-reruns=1"]
    plugins = ["pytest-randomly"]
    project.shell(project.run(*flags, plugins=plugins).results["test_it"]["repro"], plugins=plugins)
    assert (len(project.events), len(set(project.events))) == (3, 1)


@pytest.mark.parametrize("peer", ["pytest-rerunfailures", "pytest-retry"])
def test_another_plugin_s_flake_is_seen_through_supervision(project, peer):
    project.tests(f"@pytest.mark.flaky({PEERS[peer][1]})\ndef test_it(): assert count() > 1")
    flags = ["--quarantine-survive-crashes", "--quarantine-fail-on-flaky"]
    run = project.run(*flags, plugins=[peer])
    assert (run.exit, run.verdicts, run.counts["passed"]) == (1, {"test_it": "flaky"}, 1)


@pytest.mark.parametrize(
    "flag", ["--force-reruns=0", "--max-suite-reruns=0", "--rerun-exclude-path=."]
)
def test_the_limits_of_pytest_rerunfailures_hold_for_the_tests_that_we_take_over(project, flag):
    project.tests("@pytest.mark.flaky(reruns=2)\ndef test_it(): assert count() > 1")
    assert project.run(flag, "--quarantine-reruns=1", plugins=["pytest-rerunfailures"]).exit == 1


def test_a_marker_with_no_reruns_opts_out_of_fresh_ones_too(project):
    project.tests("@pytest.mark.flaky(reruns=0)\ndef test_it(): assert count() > 1")
    assert project.run("--quarantine-fresh-reruns=1").exit == 1
