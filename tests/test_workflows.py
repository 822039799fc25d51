"""The commands of the shipped workflows, run as their CIs would run them."""

import shutil
import sys

import pytest
import yaml

from support import ROOT
from support.forges import FakeGitHub, FakeGitLab

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workflows are for Linux")

# Stands for GitHub's command: one finished run, whose artifact is the folder `uploaded`.
GH = """
#!/bin/sh
case "$2 $*" in
    list*push*) echo "7 1" ;;
    download*) echo "$3" >> downloads; cp -r uploaded "$7" ;;
esac
"""


@pytest.fixture
def suite(project):
    project.tests("""
        def test_steady(): pass
        def test_flaky(): assert count(str(os.getpid())) > 1
    """)
    return project


def jobs(name):
    return yaml.safe_load((ROOT / "examples" / name).read_text("utf-8"))


def run(project, scripts, **env):
    for script in scripts:
        if not script.startswith("pip "):
            done = project.shell(script, program=["bash", "-ec"], plugins=["pytest-split"], **env)
            assert done.returncode == 0
    return done


def test_github_actions(suite):
    def job(file, name, **more):
        steps = jobs(f"github_actions/{file}.yml")["jobs"][name]["steps"]
        return run(suite, [step["run"] for step in steps if "run" in step], **env, **more)

    suite.write("bin/gh", GH).chmod(0o755)
    with FakeGitHub() as github:
        env = {"GITHUB_ACTIONS": "true", "GITHUB_REF_NAME": "main", "GITHUB_TOKEN": "dev"}
        env |= {"GITHUB_REPOSITORY": "boss/shop", "GITHUB_API_URL": github.root + github.base}
        env |= {"GITHUB_SERVER_URL": github.root, "PATH": f"bin:{suite.environment()['PATH']}"}
        job("tests", "list")
        for shard in "1222":
            job("tests", "test", SHARD=shard)
        shutil.move(suite.path / "records", suite.path / "uploaded")
        job("bot", "sync")
        assert "Nothing to do" in job("bot", "sync").stdout
        assert (suite.path / "downloads").read_text() == "7\n"
        assert github.read(1)["title"] == "DISABLED test_it.py::test_flaky"
        job("tests", "list")
        assert "failed 1 of 50 runs" in job("tests", "probe").stdout


def test_gitlab_ci(suite):
    def job(name, **more):
        return run(suite, jobs("gitlab_ci/gitlab-ci.yml")[name]["script"], **env, **more)

    with FakeGitLab() as gitlab:
        tracker = jobs("gitlab_ci/gitlab-ci.yml")["variables"]["TRACKER"]
        env = {"GITLAB_CI": "true", "CI_COMMIT_REF_NAME": "main", "CI_NODE_TOTAL": "2"}
        env |= {"GITLAB_TOKEN": "visitor", "QUARANTINE_BOT_TOKEN": "dev"}
        env |= {"TRACKER": tracker.replace("$CI_PROJECT_PATH", "boss/shop")}
        env |= {"CI_API_V4_URL": gitlab.root + gitlab.base}
        gitlab.refusals.append((401, {}))
        assert "was not written" in job("list").stderr
        for shard in "1222":
            job("test", CI_NODE_INDEX=shard)
        job("bot")
        assert gitlab.read(1)["labels"] == ["quarantine"]
        job("list")
        assert "failed 1 of 50 runs" in job("probe").stdout
