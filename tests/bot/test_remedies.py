"""The rules that the bot writes do their job in real runs, and reach each test of a group alone."""

import itertools

import pytest

from support.history import Runs, result
from support.policy import WAITING, under


def test_a_flake_that_outlasts_retries_gets_a_wait_and_then_a_narrow_mute(project):
    project.write("quarantine.toml", "[policy]\nrerun_delay = 1\nmost_reruns = 2\n")
    project.tests("""
        import time
        calls = []
        def total():
            calls.append(time.monotonic())
            is_down = calls[-1] - calls[0] < float(os.environ["SECONDS_DOWN"])
            return int(os.environ["WRONG_TOTAL"]) if is_down else 6
        def test_total():
            assert total() == 6
    """)
    commits = itertools.count()

    def ci(seconds_down=0, wrong_total=0):
        env = {
            "GITLAB_CI": "1",
            "CI_COMMIT_REF_NAME": "main",
            "CI_COMMIT_SHA": f"{next(commits):07}",
        }
        env |= {"SECONDS_DOWN": str(seconds_down), "WRONG_TOTAL": str(wrong_total)}
        run = project.run("--quarantine-reruns=1", env=env)
        project.command("ingest", run.folder)
        return run.exit

    def sync():
        steps = project.command("sync", "--apply", "--json").json["steps"]
        fields = ("action", "fresh_reruns", "rerun_delay")
        return [tuple(map(step["rules"][0].get, fields)) for step in steps]

    assert [ci(seconds) for seconds in (0, 999) * 3 + (0,)] == [0, 1, 0, 1, 0, 1, 0]
    assert sync() == [("rerun", 1, 1)]
    assert (ci(seconds_down=1.5), sync()) == (0, [])
    # The wait has helped once, so the bot gives it up only when it has failed twice.
    assert (ci(999), ci(), sync()) == (1, 0, [])
    assert (ci(999), ci(), sync()) == (1, 0, [("mute", None, None)])
    assert (ci(999), ci(999, wrong_total=5), ci(), sync()) == (0, 1, 0, [])


@pytest.mark.parametrize("is_tracker", [False, True])
def test_one_test_of_a_group_is_muted_and_the_others_keep_their_retries(
    project, github, is_tracker
):
    target = github.source() if is_tracker else "quarantine.toml"
    env = {"PYTEST_QUARANTINE_CACHE_TTL": "0", **github.environment("dev")}
    tests = [f"t.py::test_{n}" for n in range(5)]
    passes = dict.fromkeys(tests, "P")
    runs = Runs(2).add(passes)
    for _ in range(3):
        runs.add(dict.fromkeys(tests, result("FFF"))).add(passes)

    def sync():
        runs.ingest(project)
        done = project.command("sync", target, "--apply", "--json", **env)
        assert (done.returncode, done.json["warnings"]) == (0, [])
        return len(done.json["steps"])

    assert sync() == 1
    runs.add(passes | {tests[2]: under(WAITING, "FFFFFFf")}).add(passes)
    assert (sync() > 0, sync()) == (True, 0)
    listed = project.command("list", target, "--json", **env).json["rules"]
    assert sorted((rule["test"], rule["action"], rule.get("rerun_delay")) for rule in listed) == [
        (test, "mute", None) if test == tests[2] else (test, "rerun", 15) for test in tests
    ]
