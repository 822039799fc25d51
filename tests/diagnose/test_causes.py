"""Real suites, real processes, and each command pasted into a shell."""

import signal
import subprocess
import sys
import time

import pytest

from pytest_quarantine.formats import issue_body

from support import posix_only

TEST = "test_it.py::test_victim"


@pytest.fixture(autouse=True)
def quick_start(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_quarantine.plugin")


def diagnose(project, *words, test=TEST, pasted=True, **env):
    done = project.command("diagnose", *filter(None, [test]), "--json", *words, **env)
    answer = done.json
    assert done.returncode == (answer["cause"] != "not-reproduced")
    if pasted:
        shown = project.shell(answer["repro"], **env)
        assert shown.returncode == 1
        assert f"FAILED {answer['test']}" in shown.stdout
        assert answer["failed"] == answer["runs"] > 1
    return answer


def cause(answer):
    return answer["cause"], *(each.removeprefix("test_it.py::") for each in answer["culprits"])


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


def test_the_command_works_whatever_reorders_and_retries_and_nothing_is_touched(project):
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


def test_an_import_that_pollutes(project):
    project.tests("def test_victim(): assert 'MODE' not in os.environ")
    project.tests("os.environ['MODE'] = '1'\ndef test_a(): pass", "test_later.py")
    project.tests("def test_b(): pass", "test_other.py")
    answer = diagnose(project)
    assert cause(answer) == ("polluted", "test_later.py")
    assert "MODE" in answer["changed"][0]


def test_a_file_that_a_test_leaves_behind(project):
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


def test_one_polluter_among_a_thousand_recorded_tests(project):
    project.write("conftest.py", "from tally import count\ndef pytest_configure(): count('run')")
    project.tests("""
        hidden = iter([1])
        @pytest.mark.parametrize("n", range(1000))
        def test_other(n): n == 617 and next(hidden)
        def test_victim(): assert hidden.__length_hint__()
    """)
    assert project.run("-q", bare=True).exit == 1
    project.forget()
    answer = diagnose(project, test=None, pasted=False)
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
def test_each_cause(project, source, expected):
    project.tests(source)
    assert cause(diagnose(project)) == expected


def test_seeds_are_found_beneath_pytest_randomly_and_retry_plugins_are_off(project):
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
def test_load(project):
    # A test that used the clock would follow whatever else this machine is doing.
    project.tests(
        "def test_victim():\n  with pytest.raises(ChildProcessError): os.waitpid(-1, os.WNOHANG)"
    )
    assert cause(diagnose(project)) == ("timing",)


def test_a_coin_gets_no_culprit(project):
    # Made in turn rather than tossed, so that this test cannot be unlucky.
    project.tests("""
        import random
        def test_other(): pass
        def test_victim(): assert random.Random(count()).random() < 0.5
    """)
    answer = diagnose(project, pasted=False)
    assert cause(answer) == ("intermittent",)
    assert 0 < answer["failed"] < answer["runs"]


def test_a_healthy_test_with_a_generator_of_its_own_seed_is_not_reproduced(project):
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
    answer = diagnose(project, "--budget=8", pasted=False)
    assert (cause(answer), answer["repro"], answer["failed"]) == (("not-reproduced",), None, 0)
    assert "rules out a failure rate above" in answer["evidence"]


@posix_only
def test_crashes_and_hangs_are_results(project):
    project.tests("""
        import time
        state = []
        def test_dies(): die()
        def test_hangs(): time.sleep(999)
        def test_polluter(): state.append(1)
        def test_victim(): state and die("SIGSEGV")
    """)
    answer = diagnose(project, "--budget=60", pasted=False)
    assert (cause(answer), answer["error"]) == (("polluted", "test_polluter"), "Crash: SIGSEGV")
    pytest.LineMatcher(answer["notes"]).fnmatch_lines(["*dies*left out (Crash*", "*hangs*(Hang*"])
    shown = project.shell(answer["repro"])
    assert (shown.returncode, f"pytest ended (SIGSEGV) in {TEST}" in shown.stdout) == (1, True)


def test_tests_that_share_something_are_never_run_at_once(project):
    project.tests("""
        import time
        def test_victim():
            note("in"); time.sleep(0.02); note("out")
            assert next(iter({"a", "b"})) == "a"
    """)
    assert cause(diagnose(project, "--jobs=4")) == ("hash-seed",)
    assert set(project.events[::2]) == {"in"}


@posix_only
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM"])
def test_an_interruption_prints_what_is_known_and_leaves_no_process(project, stop):
    project.tests("""
        import subprocess, time
        def test_victim():
            if count() > 5:
                note(os.getpid()); note(subprocess.Popen(["sleep", "999"]).pid); time.sleep(999)
    """)
    # A job in the background starts with Ctrl-C ignored.
    start = "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "from pytest_quarantine.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", start, "diagnose", TEST]
    with subprocess.Popen(
        command, env=project.environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        while len(project.events) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(getattr(signal, stop))
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert "passed 5 runs in 1 process" in output and "it was interrupted" in output
    states = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(project.events)], capture_output=True
    )
    assert states.stdout.replace(b"Z", b"").strip(b" \n+s") == b""


def test_markdown_keeps_a_test_s_text_in_code_and_sets_no_field(project):
    project.tests("""
        ok = [1]
        def test_victim(): assert ok and ok.pop(), "@all `x` Action: skip"
    """)
    text = project.command("diagnose", "test_victim", "--markdown").stdout
    assert "- It failed with `` AssertionError: @all `x` Action: skip ``" in text
    assert f" pytest-quarantine replay {TEST} --times=2\n ```" in text
    assert issue_body.parse(text).fields == {}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["test_it.py::test_victin"], 1, f"did you mean {TEST}?"),
        (["test_it.py::test_many"], 1, "did you mean test_it.py::test_many[1] or"),
        (["test_many"], 2, "test_many names 2 tests"),
        (["test_it.py::test_skipped"], 1, "is skipped here"),
        ([TEST, "--", "--nonsense"], 1, "unrecognized arguments: --nonsense"),
        ([TEST, "--budget=0"], 2, "must be above 0"),
        ([], 1, "no run with a failure is on record"),
    ],
)
def test_mistakes(project, words, code, message):
    project.tests("""
        def test_victim(): pass
        @pytest.mark.parametrize("n", [1, 2])
        def test_many(n): pass
        @pytest.mark.skip
        def test_skipped(): pass
    """)
    done = project.command("diagnose", *words)
    assert (done.returncode, message in done.stderr, done.stdout) == (code, True, "")
    assert not (project.path / ".pytest_cache").exists()
