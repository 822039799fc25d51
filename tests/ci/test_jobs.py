"""The steps of `ci`, and the pytest runs that they prepare, in a job of a fake GitHub."""

import json
import shlex
import shutil
import sys
import time
from pathlib import Path

import pytest

from pytest_quarantine.ci import artifacts, bot_state
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.trackers.connection import Address

from support import ROOT, posix_only, program
from support.runners import FakeGitHubWithActions, git

DOWN = [(500, {})] * 3
UNKNOWN_FLAG = "[pytest]\naddopts = --no-such-flag"


@pytest.fixture
def github():
    with FakeGitHubWithActions() as fake:
        yield fake


class Job:
    """A project in a clone, and the variables that GitHub Actions gives to a push to it."""

    def __init__(self, project, github, folder):
        self.project, self.remote = project, folder / "remote.git"
        git(folder, "init", "-q", "--bare", "-b", "main", self.remote)
        git(project.path, "init", "-q", "-b", "main")
        git(project.path, "remote", "add", "origin", self.remote)
        self.environ = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": github.root + github.base,
            "GITHUB_REPOSITORY": "boss/shop",
            "GITHUB_EVENT_NAME": "push",
            "GITHUB_REF_NAME": "main",
            "RUNNER_TEMP": str(folder),
        }

    def step(self, *arguments, token="dev", cwd="."):
        return self.project.command("ci", *arguments, cwd=cwd, GITHUB_TOKEN=token, **self.environ)

    def start(self, *arguments, **how):
        done = self.step("start", *arguments, **how)
        assert done.returncode == 0
        words = [word for word in shlex.split(done.stdout) if word != "export"]
        self.environ |= dict(word.split("=", 1) for word in words)

    def run(self, *arguments, **how):
        off = ("-pno:django", "-pno:asyncio", "-pno:hypothesispytest", "-pno:pytest_cov")
        return self.project.run(*off, *arguments, env=self.environ, bare=True, **how)

    def add_test_to_broken_trunk(self, *checkout_options):
        """Commit a failing test to main, and then a passing one after this `git checkout`."""
        project = self.project
        project.write(".gitignore", "__pycache__")
        project.write("test_it.py", "def test_a(): assert False")
        git(project.path, "add", ".")
        git(project.path, "commit", "-qm", "First")
        git(project.path, "checkout", "-q", *checkout_options)
        project.write("test_new.py", "def test_b(): pass")
        git(project.path, "add", ".")
        git(project.path, "commit", "-qm", "Second")

    def state(self):
        return json.loads(git(self.remote, "show", f"{bot_state.REF}:state.json"))

    def replace_state(self, state):
        self.project.write("state.json", json.dumps(state))
        git(self.project.path, "add", "state.json")
        git(self.project.path, "commit", "-qm", "State")
        git(self.project.path, "push", "-qf", "origin", f"HEAD:{bot_state.REF}")


@pytest.fixture
def job(project, github, tmp_path, monkeypatch):
    # The runs that these tests start stand for a job's own, and not for runs inside a test.
    environment = project.environment

    def outside_a_test(*arguments, **more):
        environ = environment(*arguments, **more)
        del environ["PYTEST_CURRENT_TEST"]
        return environ

    monkeypatch.setattr(project, "environment", outside_a_test)
    return Job(project, github, tmp_path)


def test_the_bot_s_copy_stands_in_for_three_days(job, project, github):
    project.tests("def test_a(): assert False")
    github.open("DISABLED test_a")
    assert job.step("bot").returncode == 0
    state = job.state()

    # An outage must neither empty the copy nor make it look younger.
    github.refusals, github.refused_requests = DOWN * 2, "/issues"
    assert job.step("bot").returncode == 1
    assert job.state() == state

    for hours, exit_code, warning in ((71, 0, "using the cached copy"), (73, 1, "run and count")):
        aged = json.loads(json.dumps(state))
        aged["copies"]["github:boss/shop"]["read_at"] -= hours * 3600
        job.replace_state(aged)
        github.refusals = list(DOWN)
        job.start()
        run = job.run("--quarantine-reruns=0")
        assert (run.exit, warning in run.output) == (exit_code, True)


def test_a_state_of_version_1_is_read(job, project, github):
    project.tests("def test_a(): assert False")
    state = json.loads((ROOT / "tests/formats/v1/bot-state.json").read_text())
    state["copies"]["github:boss/shop"]["read_at"] = time.time()
    job.replace_state(state)
    github.refusals = [(404, {})]
    job.start()
    assert job.run().counts == {"skipped": 1}


def test_a_job_that_may_not_look_authors_up_uses_the_bot_s_answers(job, project, github):
    project.tests("def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    github.open("DISABLED test_a")
    github.open("DISABLED test_b")
    github.open("DISABLED test_c", author="visitor")
    job.step("bot")
    github.edit(2, open=False)
    github.requests.clear()
    job.start(token="visitor")
    assert job.run().counts == {"passed": 2, "skipped": 1}
    assert len(github.requests) == 1


def test_a_newer_state_is_left_alone_and_a_damaged_one_is_replaced(job):
    job.replace_state({"version": 2})
    assert "newer release" in job.step("bot").stderr
    assert job.state() == {"version": 2}
    job.replace_state({"version": 1})
    assert job.step("bot").returncode == 0
    assert job.state()["loaded"] == {}


def test_the_state_can_be_kept_in_a_repository_with_sha256(job, project):
    for folder, options in ((job.remote, ["--bare"]), (project.path, [])):
        shutil.rmtree(folder if options else folder / ".git")
        git(project.path, "init", "-q", "-b", "main", "--object-format=sha256", *options, folder)
    git(project.path, "remote", "add", "origin", job.remote)
    assert job.step("bot").returncode == 0
    assert job.state()["version"] == 1


def test_the_bot_refuses_to_run_for_a_pull_request(job, github):
    job.environ["GITHUB_EVENT_NAME"] = "pull_request_target"
    done = job.step("bot")
    assert (done.returncode, "of pull requests" in done.stderr, github.requests) == (1, True, [])


def test_records_are_downloaded_again_if_the_history_did_not_take_them(job, project, github):
    project.tests("def test_a(): pass")
    run = project.run(env=job.environ)
    github.add_run(
        "push", "main", [run.folder.rename(run.folder.with_name("quarantine-records-1"))]
    )
    project.ini("quarantine_history = git:missing")
    assert job.step("bot").returncode == 1
    project.ini()
    assert "loaded 1 run into git:origin" in job.step("bot").stdout
    assert "loaded 0 runs" in job.step("bot").stdout
    assert len(github.downloads()) == 2


def test_the_project_s_settings_rank_above_the_defaults(job, project, github):
    project.tests("def test_a(): assert count() > 1")
    project.ini("quarantine_reruns = 0", "quarantine_changed_since = HEAD")
    git(project.path, "add", ".")
    git(project.path, "commit", "-qm", "First")
    job.start()
    assert (job.run().exit, project.count()) == (1, 1)
    github.open("DISABLED test_a")
    job.start("--probe")
    assert "passed 50 of 50 runs" in job.run().output


def test_the_defaults_survive_a_crash_and_cap_the_mutes(job, project, github):
    project.tests("""
        def test_crash(): assert count() > 1 or die()
        @pytest.mark.parametrize("n", range(51))
        def test_broken(n): assert False
    """)
    project.ini("quarantine_reruns = 1")
    github.open("DISABLED test_broken", "Action: mute")
    job.start()
    run = job.run("--tb=no")
    assert (run.exit, run.counts) == (1, {"failed": 1, "muted": 51})
    run.shows("*max_muted*")


@pytest.mark.parametrize("failure", ["False", "die()"])
def test_the_defaults_do_not_hide_that_one_test_breaks_another(job, project, failure):
    project.tests(f"""
        left_over = []
        def test_polluter(): left_over.append(1)
        def test_victim(): assert not left_over or {failure}
    """)
    job.start()
    run = job.run()
    assert (run.exit, run.counts) == (1, {"passed": 1, "failed": 1})


@pytest.mark.parametrize(
    ("file", "text"),
    [("conftest.py", "import nowhere"), ("quarantine.toml", "[["), ("pytest.ini", UNKNOWN_FLAG)],
)
def test_a_run_that_ends_before_its_session_leaves_a_record_for_the_bot(job, project, file, text):
    job.start()
    project.write(file, text)
    assert job.run().exit == 4
    (record,) = job.remote.parent.glob("quarantine-*/records/*")
    assert json.loads(record.read_text().splitlines()[-1])["exit"] == 4


@posix_only
def test_the_defaults_keep_the_tests_in_a_program_that_calls_pytest(job, project):
    project.tests("def test_a(): pass")
    project.write(
        "run.py",
        """
        import sys, pytest
        class LeakCheck:
            def pytest_runtest_call(self): raise AssertionError("a leak")
        sys.exit(pytest.main(sys.argv[1:], plugins=[LeakCheck()]))
        """,
    )
    job.start()
    python = shlex.quote(sys.executable)
    done = project.shell(f"{python} run.py", **job.environ)
    assert (done.returncode, "1 failed" in done.stdout) == (1, True)
    done = project.shell(f"{python} run.py --quarantine-fresh-reruns=1", **job.environ)
    assert "are not in a retry's new process" in done.stdout
    measure = f"{python} -m coverage run --source=. --omit=run.py,conftest.py -m pytest"
    report = f"{python} -m coverage report --include='test_*' --fail-under=1"
    assert project.shell(f"{measure} && {report}", **job.environ).returncode == 0

    # pytest's own script is not such a program.
    project.tests("def test_a(): die()")
    script = shlex.quote(str(Path(sys.executable).with_name("pytest")))
    assert "1 failed" in project.shell(script, **job.environ).stdout


def test_a_claimed_fix_is_not_excused_while_the_tracker_is_down(job, github):
    job.add_test_to_broken_trunk("-b", "fix")
    github.open("DISABLED test_a")
    github.refusals = [(404, {})]
    job.start()
    options = ("--quarantine-reruns=0", "--quarantine-baseline=main", "--quarantine-reenable=1")
    run = job.run(*options)
    assert (run.exit, run.counts) == (1, {"passed": 1, "failed": 1})
    run.shows("*this may be the test of a claimed fix", "*a claimed fix may not be checked")


def test_the_header_names_only_the_claimed_issues_that_have_rules(job, project, github):
    project.tests("def test_a(): pass")
    github.open("DISABLED test_a")
    job.start()
    run = job.run("--collect-only", "--quarantine-reenable=7,1")
    assert "quarantine: re-enabling the tests of #1\n" in run.output
    assert "re-enabling" not in job.run("--collect-only", "--quarantine-reenable=7").output


@posix_only
def test_the_printed_command_keeps_the_tracker_s_server_and_label(job, project, github):
    project.tests("def test_a(): assert False")
    source = f"github:boss/shop?api={github.root}{github.base}&label=flaky"
    project.ini(f"quarantine_sources = {source}", "quarantine_cache_ttl = 0")
    job.environ = {"GITHUB_TOKEN": "dev"}
    output = job.run().output
    (line,) = (line for line in output.splitlines() if "pytest-quarantine add" in line)
    # If the command forgets the server, this closed port stands in for github.com.
    elsewhere = {"GITHUB_ACTIONS": "true", "GITHUB_API_URL": "http://127.0.0.1:1"}
    done = project.command(*shlex.split(line)[1:], PYTEST_QUARANTINE_TOKEN="dev", **elsewhere)
    assert (done.returncode, "label=flaky" in done.stdout) == (0, True)
    job.environ = {"PYTEST_QUARANTINE_TOKEN": "dev"}
    assert job.run().counts == {"muted": 1}


def test_a_merge_queue_is_not_blamed_for_a_broken_trunk(job):
    job.add_test_to_broken_trunk("--detach")
    job.environ["GITHUB_EVENT_NAME"] = "merge_group"
    job.environ["GITHUB_REF"] = "refs/heads/gh-readonly-queue/main/pr-7-abc"
    job.start()
    run = job.run("--quarantine-reruns=0")
    assert (run.exit, run.counts) == (0, {"passed": 1, "preexisting": 1})


def test_a_run_that_a_test_starts_or_that_lacks_the_file_is_a_plain_run(job, project):
    project.tests("def test_inner(): assert count() == 2", "inner.py")
    project.tests("""
        import subprocess, sys
        def test_outer():
            assert subprocess.call([sys.executable, "-m", "pytest", "inner.py"]) == 1
    """)
    job.start()
    assert job.run().counts == {"passed": 1}
    assert len(list(job.remote.parent.glob("quarantine-*/records/*"))) == 1
    Path(job.environ["PYTEST_QUARANTINE_JOB"]).unlink()
    run = job.run("inner.py")
    assert (run.exit, "has only the project's own settings" in run.output) == (0, True)


def test_a_new_rule_for_a_file_moves_no_test_out_of_its_shard(job, project, github):
    project.tests("def test_1(): pass\ndef test_2(): pass", "test_a.py")
    project.tests("def test_3(): assert False\ndef test_4(): pass", "test_b.py")
    github.open("DISABLED test_a.py")
    job.start()
    # Without test_a.py, the second shard would have only test_4, and would pass when run again.
    options = ("--splits=2", "--quarantine-reruns=0")
    second = job.run(*options, "--group=2", plugins=["pytest-split"])
    assert second.counts == {"failed": 1, "passed": 1, "deselected": 2}
    first = job.run(*options, "--group=1", plugins=["pytest-split"])
    assert first.counts == {"skipped": 2, "deselected": 2}


def test_each_package_of_a_monorepo_gets_the_tracker_that_it_names(job, project, github):
    for package in ("api", "web"):
        source = f"github:boss/shop?label={package}"
        project.write(f"{package}/pytest.ini", f"[pytest]\nquarantine_sources = {source}")
        project.tests("def test_a(): pass", f"{package}/test_it.py")
    github.open("DISABLED test_a", labels=["api"])
    job.start(cwd="api")
    assert job.run(cwd="api").counts == {"skipped": 1}
    assert job.run(cwd="web").counts == {"passed": 1}
    for package in ("api", "web"):
        assert job.step("bot", cwd=package).returncode == 0
    assert [len(copy["document"]["rules"]) for copy in job.state()["copies"].values()] == [1, 0]


@posix_only
@pytest.mark.parametrize("tool", ["tox", "uv"])
def test_the_set_up_reaches_pytest_through_a_task_runner(job, project, github, tool):
    project.tests("""
        def test_a(): assert False
        def test_b(): assert count() > 1 and os.environ["DATABASE"]
        def test_c(): assert "TOX_ENV_NAME" not in os.environ or "GITHUB_TOKEN" not in os.environ
    """)
    python = shlex.quote(sys.executable)
    project.write(
        "tox.ini",
        f"""
        [testenv]
        skip_install = true
        list_dependencies_command = true
        passenv = DATABASE, PYTHONPATH
        allowlist_externals = *
        commands = {python} -m pytest
        """,
    )
    github.open("DISABLED test_a")
    job.start()
    command = {
        "tox": f"VIRTUALENV_NO_SEED=1 {python} -m tox run -e py",
        "uv": f"{program('uv')} run --offline --no-project --python {python} python -m pytest",
    }[tool]
    done = project.shell(command, DATABASE="x", GITHUB_TOKEN="dev", **job.environ)
    assert "1 passed, 1 skipped, 1 flaky" in done.stdout
    (record,) = job.remote.parent.glob("quarantine-*/records/*")
    first_line = json.loads(record.read_text().partition("\n")[0])
    assert (first_line["branch"], first_line["event"]) == ("main", "push")


def test_the_bot_s_token_replaces_the_job_s_login_in_origin(project, gitea):
    """GitLab's runner puts a token that cannot push into the URL of `origin`."""
    url = f"{gitea.root}/{gitea.repository}.git"
    reader, writer = (gitea.environment(user)["GITEA_TOKEN"] for user in ("visitor", "boss"))
    git(project.path, "init", "-q", "-b", "main")
    git(project.path, "remote", "add", "origin", url.replace("://", f"://visitor:{reader}@"))
    project.tests("def test_a(): pass")
    arguments = ("ingest", project.run().folder, "--history=git:origin")
    assert project.command(*arguments).returncode == 1
    assert project.command(*arguments, **bot_state.login_variables(url, writer)).returncode == 0


class TestDownloads:
    @pytest.fixture
    def download(self, github, tmp_path):
        loaded = {}

        def download():
            github.requests.clear()
            address = Address.parse(github.source())
            downloader = artifacts.RecordDownloader(address, tmp_path, loaded)
            downloader.download(["main"])
            return downloader.warnings

        return download

    @pytest.fixture
    def records(self, tmp_path):
        (tmp_path / "quarantine-records-1").mkdir()
        return tmp_path / "quarantine-records-1"

    def test_only_our_artifacts_of_trunk_are_taken(self, github, download, records, tmp_path):
        for event in ("pull_request", "pull_request_target", "merge_group", "workflow_dispatch"):
            github.add_run(event, "main", [records])
        github.add_run("push", "topic", [records])
        (tmp_path / "wheels").mkdir()
        github.add_run("push", "main", [tmp_path / "wheels", records])
        assert download() == []
        assert [path.name for path in tmp_path.glob("*.zip")] == ["run-6-6.zip"]

    def test_a_backlog_is_spread_over_several_hours(self, github, download, records, tmp_path):
        for _ in range(70):
            github.add_run("push", "main", [records] * 4)
        assert len(download()) == 1
        assert github.allowance == 1000 - artifacts.MAX_REQUESTS
        # Other jobs have used much of the next hour's allowance.
        github.allowance = artifacts.RESERVED_REQUESTS + 10
        assert len(download()) == 1
        assert github.allowance == artifacts.RESERVED_REQUESTS - 1
        github.allowance = 1000
        assert download() == []
        assert len(list(tmp_path.glob("*.zip"))) == 280
        download()
        assert len(github.requests) == 2

    def test_a_server_that_is_no_forge_gives_a_clear_error(self, github, download):
        github.serve("<html>")
        with pytest.raises(InputError, match="its answer is not what github sends"):
            download()
