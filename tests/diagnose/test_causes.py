"""Each cause is found in a real suite, and the repro command fails when a shell runs it."""

import socket

import pytest

from support import posix_only

TEST = "test_it.py::test_victim"


@pytest.fixture(autouse=True)
def load_only_our_plugin(monkeypatch):
    """Make every experiment start faster, by loading none of the other installed plugins."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_quarantine.plugin")


def diagnose(project, *args, test=TEST, check_repro=True, **env):
    """Run `diagnose` and return its JSON. By default, also check that its repro command fails."""
    done = project.command("diagnose", *filter(None, [test]), "--json", *args, **env)
    answer = done.json
    assert done.returncode == (answer["cause"] != "not-reproduced")
    if check_repro:
        shown = project.shell(answer["repro"], **env)
        assert shown.returncode == 1
        assert f"FAILED {answer['test']}" in shown.stdout
        assert answer["failed"] == answer["runs"] > 1
    return answer


def cause(answer):
    """Return the cause and then the culprits, without the name of the usual test file."""
    return answer["cause"], *(test.removeprefix("test_it.py::") for test in answer["culprits"])


@pytest.mark.parametrize(
    ("pollution", "check", "change"),
    [
        (
            "os.environ['MODE'] = 'x'",
            "'MODE' not in os.environ",
            "the variable MODE: (not set) -> 'x'",
        ),
        (
            "os.environ['MY_TOKEN'] = 'x'",
            "'MY_TOKEN' not in os.environ",
            "MY_TOKEN: (not set) -> '***'",
        ),
        ("os.chdir('..')", "os.path.exists('pytest.ini')", "the working folder: "),
        ("import colorsys", "'colorsys' not in sys.modules", "sys.modules has colorsys"),
        ("shop.RATES['vat'] = 0", "shop.RATES['vat']", "shop.RATES: {'vat': 20} -> {'vat': 0}"),
    ],
)
def test_a_polluter_is_named_with_what_it_changed(project, pollution, check, change):
    project.write("shop.py", "RATES = {'vat': 20}")
    project.tests(f"""
        import sys, shop
        def test_victim(): assert {check}
        def test_innocent(): pass
        def test_polluter(): {pollution}
        def test_unrelated(): assert False
    """)
    answer = diagnose(project)
    assert cause(answer) == ("polluted", "test_polluter")
    assert change in answer["changed"][0]


def test_a_change_far_inside_a_long_value_is_shown(project):
    project.write("shop.py", "STOCK = {f'item{n}': n for n in range(100)}")
    project.tests("""
        import shop
        def test_victim(): assert shop.STOCK["item90"]
        def test_polluter(): shop.STOCK.update(item3="gone", item90=None, extra=1)
    """)
    old, new = diagnose(project, check_repro=False)["changed"][0].split(" -> ")
    assert all(part in old for part in ("'item3': 3,", "'item90': 90,")) and len(old) < 200
    assert all(part in new for part in ("'item3': 'gone'", "'item90': None", "'extra': 1}"))


def test_diagnosis_ignores_reordering_retries_and_rules_and_writes_no_file(project):
    project.write("conftest.py", "def pytest_collection_modifyitems(items): items.sort(key=str)")
    project.ini(
        "quarantine_reruns = 3", "quarantine_record = records", "addopts = -x --junitxml=j.xml"
    )
    project.rules({"test": "test_it.py"})
    project.tests("""
        seen = []
        def test_victim(): assert seen != [1, 2]
        def test_z(): seen.append(1)
        def test_y(): pass
        def test_x(): seen.append(2)
    """)
    before = set(project.path.rglob("*"))
    assert cause(diagnose(project)) == ("polluted", "test_z", "test_x")
    assert [p for p in set(project.path.rglob("*")) - before if "__pycache__" not in str(p)] == []


def test_a_file_whose_import_pollutes_is_named(project):
    project.tests("def test_victim(): assert 'MODE' not in os.environ")
    project.tests("os.environ['MODE'] = '1'\ndef test_a(): pass", "test_later.py")
    project.tests("def test_b(): pass", "test_other.py")
    answer = diagnose(project)
    assert cause(answer) == ("polluted", "test_later.py")
    assert "MODE" in answer["changed"][0]


def test_a_file_that_a_polluter_leaves_is_removed_but_the_users_file_is_kept(project):
    project.write("mine.txt")
    project.tests("""
        def test_victim(): assert not os.path.exists("lock")
        def test_innocent(): os.remove("mine.txt"); open("mine.txt", "w").close()
        def test_polluter(): open("lock", "w").close()
        def test_last(): pass
    """)
    answer = diagnose(project)
    assert cause(answer) == ("polluted", "test_polluter")
    assert answer["notes"][0].endswith("removed after each experiment: lock")
    assert (project.path / "mine.txt").exists()


def test_one_polluter_among_a_thousand_recorded_tests_takes_at_most_16_runs(project):
    project.write("conftest.py", "from tally import count\ndef pytest_configure(): count('run')")
    project.tests("""
        hidden = iter([1])
        @pytest.mark.parametrize("n", range(1000))
        def test_other(n): n == 617 and next(hidden)
        def test_victim(): assert hidden.__length_hint__()
    """)
    assert project.run("-q", bare=True).exit == 1
    project.forget()
    answer = diagnose(project, test=None, check_repro=False)
    assert cause(answer) == ("polluted", "test_other[617]")
    assert project.count("run") == answer["experiments"] <= 16


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "ok = []\ndef test_victim(): assert ok\ndef test_a(): ok.append(1)",
            ("needs-setup", "test_a"),
        ),
        ("ok = [1]\ndef test_victim(): assert ok.pop()", ("not-repeatable", "test_victim")),
        ("def test_victim(): open('made', 'x').close()", ("not-repeatable", "test_victim")),
        ("def test_victim(): assert next(iter({'a', 'b'})) == 'a'", ("hash-seed",)),
        ("import random\ndef test_victim(): assert random.random() < 0.7", ("random",)),
        (
            "import random\nown = random.Random()\ndef test_victim(): assert own.random() < 0.7",
            ("random",),
        ),
        ("def test_victim(): assert False", ("broken",)),
    ],
)
def test_each_cause_is_named(project, source, expected):
    project.tests(source)
    assert cause(diagnose(project)) == expected


def test_a_seed_is_found_despite_pytest_randomly_and_a_retry_plugin(project):
    project.tests("""
        import random
        @pytest.mark.flaky(reruns=9)
        def test_victim(): assert random.random() < 0.5
    """)
    env = project.environment(["pytest-randomly", "pytest-rerunfailures"])
    plugins = "pytest_quarantine.plugin,pytest_randomly,pytest_rerunfailures"
    assert cause(diagnose(project, PYTHONPATH=env["PYTHONPATH"], PYTEST_PLUGINS=plugins)) == (
        "random",
    )


@posix_only
def test_a_failure_under_load_is_diagnosed_as_timing(project):
    # The victim detects the busy child processes directly. A victim that measured time would also
    # react to anything else that the machine is doing.
    project.tests(
        "def test_victim():\n  with pytest.raises(ChildProcessError): os.waitpid(-1, os.WNOHANG)"
    )
    assert cause(diagnose(project)) == ("timing",)


def test_a_test_that_fails_by_chance_gets_no_culprit(project):
    # The victim's outcomes look random but follow a counter, so that this test is repeatable.
    project.tests("""
        import random
        def test_other(): pass
        def test_victim(): assert random.Random(count()).random() < 0.5
    """)
    answer = diagnose(project, check_repro=False)
    assert cause(answer) == ("intermittent",)
    assert 0 < answer["failed"] < answer["runs"]


def test_a_healthy_test_that_seeds_its_own_generator_is_not_reproduced(project):
    project.tests("""
        import random
        first = random.Random(4).random()
        @pytest.fixture
        def fresh(): return []
        @pytest.fixture(scope="session")
        def leaky():
            yield
            raise OSError("not the victim's fault")
        def test_other(leaky): pass
        def test_victim(fresh):
            fresh.append(1)
            assert (fresh, round(first, 3)) == ([1], 0.236)
    """)
    answer = diagnose(project, "--budget=8", check_repro=False)
    assert (cause(answer), answer["repro"], answer["failed"]) == (("not-reproduced",), None, 0)
    assert "rules out a failure rate above" in answer["evidence"]


@posix_only
def test_the_victims_crash_is_a_failure_and_others_that_crash_or_hang_are_left_out(project):
    project.tests("""
        import time
        state = []
        def test_dies(): die()
        def test_hangs(): time.sleep(999)
        def test_polluter(): state.append(1)
        def test_victim(): state and die("SIGSEGV")
    """)
    answer = diagnose(project, "--budget=60", check_repro=False)
    assert (cause(answer), answer["error"]) == (("polluted", "test_polluter"), "Crash: SIGSEGV")
    pytest.LineMatcher(answer["notes"]).fnmatch_lines(["*dies*left out (Crash*", "*hangs*(Hang*"])
    shown = project.shell(answer["repro"])
    assert (shown.returncode, f"pytest ended (SIGSEGV) in {TEST}" in shown.stdout) == (1, True)


def test_experiments_that_write_a_shared_file_never_run_in_parallel(project):
    project.tests("""
        import time
        def test_victim():
            note("in"); time.sleep(0.02); note("out")
            assert next(iter({"a", "b"})) == "a"
    """)
    assert cause(diagnose(project, "--jobs=4")) == ("hash-seed",)
    assert set(project.events[::2]) == {"in"}


@pytest.mark.parametrize(
    ("source", "expected", "condition"),
    [
        pytest.param(
            "assert time.localtime(0).tm_hour == 0 or time.tzname[0] != 'JST'",
            "time-zone",
            "JST-9",
            marks=posix_only,
        ),
        pytest.param("open(__file__).read()  # \xe9", "locale", "ASCII", marks=posix_only),
        ("assert shutil.get_terminal_size().columns != 61", "terminal-width", "61 columns"),
    ],
)
def test_a_setting_of_the_recorded_run_is_named(project, source, expected, condition):
    project.tests(f"import shutil, time\ndef test_victim(): {source}")
    settings = {"TZ": "JST-9", "LC_ALL": "C", "PYTHONUTF8": "0", "COLUMNS": "61"}
    assert project.run(bare=True, env=settings).exit == 1
    answer = diagnose(project, TZ="UTC", LC_ALL="C.UTF-8")
    assert (answer["cause"], condition in answer["condition"]) == (expected, True)


@posix_only
def test_a_test_that_fails_only_in_this_shells_zone_is_not_broken(project):
    project.tests("import time\ndef test_victim(): assert time.localtime(0).tm_hour == 0")
    answer = diagnose(project, check_repro=False, TZ="JST-9")
    assert answer["cause"] == "time-zone"
    assert project.shell(answer["repro"], TZ="UTC").returncode == 1


def test_a_second_that_begins_between_two_readings_of_the_clock_is_named(project):
    # The victim looks only at its first reading, so that a busy machine cannot fail it.
    project.tests("""
        import time
        @pytest.fixture
        def logged(): time.time()
        def test_victim(logged): assert count() > 1 and time.time() % 1 < 0.999998, "the date"
    """)
    assert project.run(bare=True).exit == 1
    answer = diagnose(project)
    assert (answer["cause"], "a new second begins" in answer["condition"]) == ("clock", True)


def test_two_folders_with_the_same_names_are_listed_in_different_orders(project):
    project.tests("""
        def test_victim(tmp_path):
            for folder in ("in", "out"):
                (tmp_path / folder).mkdir()
                for name in "abcd": (tmp_path / folder / name).touch()
            names = [path.name for path in (tmp_path / "in").glob("*")]
            if names != os.listdir(tmp_path / "in"): pytest.skip("a folder must keep its order")
            assert names == os.listdir(tmp_path / "out")
    """)
    assert cause(diagnose(project)) == ("listing-order",)


@pytest.mark.parametrize(
    ("expected", "action"),
    [
        ("thread-race", "thread = threading.Thread(); thread.start(); thread.join()"),
        ("asyncio-race", "asyncio.run(asyncio.sleep(1e-9))"),
    ],
)
def test_a_race_is_named(project, expected, action):
    # The victim detects the pause directly. One that measured time would also react to load.
    project.run_at_python_start(
        "import time\nreal, time.naps = time.sleep, []\n"
        "time.sleep = lambda seconds: (time.naps.append(seconds), real(seconds))[1]"
    )
    project.tests(f"""
        import asyncio, threading, time
        def test_victim():
            time.naps.clear()
            {action}
            assert not time.naps
    """)
    assert cause(diagnose(project)) == (expected,)


@posix_only
def test_a_port_that_another_worker_held_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    # The holder keeps the port until its process ends, so the collision needs no luck. Under xdist,
    # the two tests also wait for each other.
    project.tests(f"""
        import socket, time
        held = []
        def meet(mine, theirs):
            if "PYTEST_XDIST_WORKER" in os.environ:
                open(mine, "w").close()
                while not os.path.exists(theirs): time.sleep(0.01)
        def test_holder():
            held or held.append(socket.create_server(("127.0.0.1", {port})))
            meet("held", "tried")
        def test_victim():
            meet("waiting", "held")
            try: held or socket.create_server(("127.0.0.1", {port})).close()
            finally: meet("tried", "held")
    """)
    assert project.run("-pxdist.plugin", "-n2", bare=True).exit == 1
    answer = diagnose(project)
    assert cause(answer) == ("shared-resource", "test_holder")
    assert f"uses port {port} at the same time" in answer["condition"]


def test_a_recorded_failure_that_does_not_come_back_is_shown_and_rules_out_no_rate(project):
    project.tests("def test_victim(): assert count() > 1, 'only in CI'")
    assert project.run(bare=True).exit == 1
    project.run_at_python_start("import sys; sys.modules['time_machine'] = None")
    done = project.command("diagnose", "--budget=8")
    assert (done.returncode, "recorded  AssertionError: only in CI" in done.stdout) == (0, True)
    assert "pip install 'pytest-quarantine[clock]'" in done.stdout
    assert "rules out" not in done.stdout and "--record" not in done.stdout
    assert "pytest-quarantine[clock]" in project.command("replay", "--at=2027-01-01").stderr
