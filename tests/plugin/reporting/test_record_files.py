import json
import time

import pytest

from pytest_quarantine.core.text import parse_exact_time


def test_the_record_describes_the_run_and_each_attempt(project):
    project.tests("def test_b(): pass\ndef test_a(): assert count() > 1")
    project.rules({"test": "test_a", "action": "rerun", "issue": "#1"})
    run = project.run("-W", "error", env={"PYTHONHASHSEED": "3"})
    first, worker, passed, flaky, end = run.record
    assert (first["format"], first["version"]) == ("pytest-quarantine-record", 1)
    assert first["packages"]["pytest"] == pytest.__version__
    assert (first["options"][-2:], first["variables"]) == (["-W", "error"], {"PYTHONHASHSEED": "3"})
    assert (worker["worker"], worker["tags"]) == ("main", first["tags"])
    assert (passed["test"], passed["verdict"]) == ("test_it.py::test_b", "passed")
    assert [attempt["outcome"] for attempt in flaky["attempts"]] == ["failed", "passed"]
    (failure,) = flaky["attempts"][0]["failures"]
    assert failure["error"].startswith("AssertionError: assert 1 > 1")
    assert 'File "test_it.py", line 4' in failure["traceback"]
    assert flaky["rules"] == [
        {"test": "test_a", "action": "rerun", "issue": "#1", "source": "quarantine.toml, rule 1"}
    ]
    assert (end["kind"], end["exit"]) == ("end", 0)


def test_the_digest_follows_the_rules_and_not_their_order(project):
    digests = []
    for names in ("ab", "ba", "a"):
        project.rules(*({"test": f"test_{name}"} for name in names))
        digests.append(project.run().record[0]["list_digest"])
    assert digests[0] == digests[1] != digests[2]


def test_each_worker_s_order_is_kept(project):
    project.tests(
        """
    @pytest.mark.parametrize("n", range(12))
    def test_it(n, worker_id): note(f"{worker_id} test_it[{n}]")
    """
    )
    recorded = [f"{line['worker']} {name}" for name, line in project.run("-n2").results.items()]
    assert sorted(recorded, key=lambda e: e[:3]) == sorted(project.events, key=lambda e: e[:3])


def test_a_killed_run_leaves_a_readable_record(project):
    project.tests("def test_a(): assert False\ndef test_b(): os._exit(9)")
    run = project.run()
    assert (run.verdicts, run.record[-1]["kind"]) == ({"test_a": "failed"}, "test")


def test_the_last_bad_run_is_kept_in_the_cache(project):
    project.tests("def test_a(): pass\ndef test_b(): assert count() > 1")
    last = project.path / ".pytest_cache/d/quarantine/last-run.jsonl"
    assert [project.run(bare=True).exit for _ in range(2)] == [1, 0]
    lines = [json.loads(line) for line in last.read_text().splitlines()]
    assert [line["verdict"] for line in lines if line["kind"] == "test"] == ["passed", "failed"]


def test_a_file_that_cannot_be_written_costs_only_a_warning(project):
    project.tests("def test_a(): pass")
    run = project.run("--quarantine-record=pytest.ini/x", "--quarantine-repro-file=.", bare=True)
    assert (run.exit, run.output.count("could not be written")) == (0, 2)


def test_long_lists_are_cut_and_verbose_shows_them_whole(project):
    project.tests("@pytest.mark.parametrize('n', range(25))\ndef test_it(n): assert False")
    project.rules({"test": "test_it", "action": "mute", "reason": "a\n::error::b ##[group]c"})
    cut, whole = project.run(), project.run("-v", "-rA")
    assert (cut.output.count("\nMUTED "), whole.output.count("\nMUTED ")) == (10, 25)
    cut.shows("*and 15 more (-v lists them all)")
    assert "\n::" not in whole.output
    assert "##[" not in whole.output


def test_an_error_that_is_not_valid_text_is_still_reported(project):
    project.tests("def test_it(): raise OSError('bad \\udc80 \\x00 name')")
    project.rules({"test": "test_it", "action": "mute", "error": "bad * name"})
    run = project.run()
    assert (run.verdicts, run.tags_of("test_it")) == ({"test_it": "muted"}, ["skipped"])


def test_a_record_without_a_commit_draws_a_warning_only_in_a_repository(project):
    project.tests("def test_it(): pass")
    assert "warning:" not in project.run().output
    project.write(".git/HEAD", "damaged")
    project.run().shows("warning: the record names no commit*")


@pytest.mark.parametrize(
    "hook",
    [
        "@pytest.hookimpl(wrapper=True, tryfirst=True)\n"
        "def pytest_sessionfinish(session):\n    yield\n    session.exitstatus = 7",
        "@pytest.hookimpl(wrapper=True, tryfirst=True)\n"
        "def pytest_sessionfinish():\n    yield\n    pytest.exit('late', 7)",
    ],
    ids=["set", "exit"],
)
def test_both_records_have_an_exit_code_that_a_plugin_sets_late(project, hook):
    project.tests("def test_flakes(): assert count() > 1")
    project.write("conftest.py", f"import pytest\n{hook}")
    run = project.run("--quarantine-reruns=1")
    last_bad_run = (project.path / ".pytest_cache/d/quarantine/last-run.jsonl").read_text()
    assert (run.exit, run.record[-1]["exit"]) == (7, 7)
    assert json.loads(last_bad_run.splitlines()[-1])["exit"] == 7


@pytest.mark.parametrize(
    "text", ["def test_b(): pass\n", "# flaky on CI\ntest_it.py::test_b\n", ""]
)
def test_the_repro_file_does_not_replace_a_file_of_another_kind(project, text):
    project.tests("def test_a(): assert False")
    path = project.write("other.py", text)
    run = project.run("--quarantine-repro-file=other.py")
    assert (run.exit, path.read_text()) == (1, text)
    run.shows("*other.py exists and is not a repro file*")


def test_the_repro_file_replaces_an_earlier_one(project):
    project.tests("def test_a(): assert False\ndef test_b(): assert False")
    for name in ("test_a", "test_b"):
        project.run("--quarantine-repro-file=repro.sh", "-k", name)
    text = (project.path / "repro.sh").read_text()
    assert ("::test_a" in text, "::test_b" in text) == (False, True)


@pytest.mark.parametrize("options", [[], ["-n1"]])
def test_the_record_has_the_settings_and_the_start_of_each_failed_attempt(project, options):
    project.tests("""
        import time
        from unittest import mock
        @pytest.fixture
        def mocked():
            note(time.time())
            with mock.patch("time.time", side_effect=OSError), mock.patch("datetime.datetime"):
                yield
        def test_a(mocked): assert count() > 1
    """)
    project.rules({"test": "test_a", "action": "rerun"})
    settings = {"TZ": "JST-9", "LC_ALL": "C", "PYTHONUTF8": "1", "COLUMNS": "61"}
    before = time.time()
    _, worker, flaky, _ = project.run(*options, env=settings).record
    recorded = [worker[key] for key in ("zone", "locale", "encoding", "width")]
    assert recorded == ["JST-9", "C", "utf-8", 61]
    failed, passed = flaky["attempts"]
    assert before < parse_exact_time(failed["started"]) <= float(project.events[0]) + 1e-6
    assert "started" not in passed
