"""Run the workflows that `init` gives, with `act` and `gitlab-ci-local`, on this machine only.

docs/ci.md lists what is real in these runs, and what is stood in for. Keep the two in step.
"""

import base64
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import requests

from support import ROOT, program
from support.forges import FakeGitHub

# Like the real action, this makes a clone of one commit, and leaves the job's token in it.
_CHECKOUT = """
name: checkout
runs:
  using: composite
  steps:
    - shell: bash
      env:
        TOKEN: ${{ github.token }}
      run: |
        git init -q && git remote add origin "$STAND_IN_REMOTE"
        login=$(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)
        git config "http.$GITHUB_SERVER_URL/.extraheader" "AUTHORIZATION: basic $login"
        git fetch -q --depth 1 origin "$GITHUB_REF" && git checkout -q FETCH_HEAD
"""
# Like the real action, this fails if the run has an artifact of that name already.
_UPLOAD_ARTIFACT = """
name: upload-artifact
inputs: {name: {}, path: {}, retention-days: {}}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
      run: mkdir "$STAND_IN_ARTIFACTS/$NAME" && cp "$FOLDER"/* "$STAND_IN_ARTIFACTS/$NAME"
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    command = [program("git"), *identity, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def printed_lines(init_output):
    """Return the workflow that `init` has printed for the test job."""
    (block,) = re.findall(r"\n\n((?: {7}.*\n)*? {7}.*# new\n(?: {7}.*\n)*)", init_output)
    return textwrap.dedent(block)


class Machine:
    """A CI machine that has our command, and whose only way out is a proxy that refuses."""

    def __init__(self, folder, proxy):
        self.folder = folder
        self.proxy = proxy
        proxy.behaviour = lambda request: request.answer(status=403)
        self.action = folder / "action"
        self.action.mkdir(parents=True)
        for name in ("action.yml", "action.sh"):
            shutil.copy(ROOT / name, self.action)
        for words in ("init -q -b main", "add .", "commit -q -m first"):
            git(self.action, *words.split())
        for name, text in (("checkout", _CHECKOUT), ("upload-artifact", _UPLOAD_ARTIFACT)):
            (folder / name).mkdir()
            (folder / name / "action.yml").write_text(text)
        proxy_url = f"http://127.0.0.1:{proxy.server_port}"
        self.environ = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "LANG": "C.UTF-8",
            "COLUMNS": "200",
            "NO_COLOR": "1",
            "no_proxy": "127.0.0.1",
            **dict.fromkeys(("http_proxy", "https_proxy"), proxy_url),
            # The other plugins that our own tests need would only slow these runs down.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": "-p quarantine",
        }

    def run(self, command, cwd, **environ):
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=self.environ | environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=600,
        )
        print(done.stdout)
        assert [request.path for request in self.proxy.requests] == []
        assert "pytest_quarantine/cli/" not in done.stdout, "our command gave a traceback"
        return done

    def act(self, clone, workflow, event, payload, token, variables):
        """Run a workflow's jobs directly on this machine. act starts none of its own servers."""
        (self.folder / "event.json").write_text(json.dumps(payload))
        stand_ins = {
            "actions/checkout@v7": self.folder / "checkout",
            "actions/upload-artifact@v7": self.folder / "upload-artifact",
            "acme/pytest-quarantine@v3.1.0": self.action,
        }
        command = [
            *(program("act"), event, "--workflows", workflow),
            *("--eventpath", self.folder / "event.json", "--secret", f"GITHUB_TOKEN={token}"),
            *("--platform", "ubuntu-latest=-self-hosted", "--container-daemon-socket", "-"),
            *("--no-cache-server", "--action-offline-mode", "--no-skip-checkout"),
            *("--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"),
            *(f"--local-repository={name}={folder}" for name, folder in stand_ins.items()),
            *(f"--env={name}={value}" for name, value in variables.items()),
        ]
        return self.run(command, clone, ACT_DISABLE_VERSION_CHECK="1")

    def gitlab_ci_local(self, clone, variables):
        """Run a pipeline with the shell executor. Each job gets its own copy of the clone."""
        # For a job that names an image, the tool gives the folder that the container would have.
        variables = {"CI_PROJECT_DIR": ".", **variables}
        (self.folder / "variables.yml").write_text(json.dumps(variables))
        tool = Path(program("gitlab-ci-local"))
        node = shutil.which("node", path=tool.parent) or program("node")
        program("rsync")
        command = [node, tool, "--force-shell-executor", "--shell-isolation", "--no-color"]
        variables_file = os.path.relpath(self.folder / "variables.yml", clone)
        command += ["--no-artifacts-to-source", "--variables-file", variables_file]
        return self.run(command, clone)


class FakeGitHubWithActions(FakeGitHub):
    """The fake GitHub, with the three requests by which the bot gets the artifacts of runs."""

    def __init__(self):
        super().__init__()
        self.runs, self.artifacts = [], []
        self.allowance = 1000

    def add_run(self, event, branch, folders):
        """Add a finished run, which has one artifact for each folder."""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        run = {"id": len(self.runs) + 1, "event": event, "head_branch": branch, "updated_at": now}
        self.runs.insert(0, run | {"status": "completed"})
        for folder in folders:
            content = io.BytesIO()
            with zipfile.ZipFile(content, "w") as archive:
                for file in folder.iterdir():
                    archive.write(file, file.name)
            self.artifacts.append((run["id"], folder.name, content.getvalue()))

    def downloads(self):
        return [request.path for request in self.requests if request.path.endswith("/zip")]

    def _serve(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        if url.path.startswith("/storage/"):
            return request.answer(self.artifacts[int(url.path.rpartition("/")[2])][2])
        path = url.path.removeprefix(f"{self.base}/repos/{self.repository}/actions")
        if path == url.path:
            return super()._serve(request)
        self.allowance -= 1
        headers = {"X_RateLimit_Remaining": self.allowance}
        if found := re.fullmatch(r"/artifacts/(\d+)/zip", path):
            return request.answer(status=302, Location=f"/storage/{found[1]}", **headers)
        if found := re.fullmatch(r"/runs/(\d+)/artifacts", path):
            key = "artifacts"
            items = [
                {"id": number, "name": name, "expired": False}
                for number, (run, name, _) in enumerate(self.artifacts)
                if run == int(found[1])
            ]
        else:
            # The filters are ignored, so that the bot's own check is what is tested.
            key, items = "workflow_runs", self.runs
        answer = {"total_count": len(items), key: self.page(items, query, 30)[0]}
        return request.answer(json.dumps(answer).encode(), **headers)


class GitHubRunner:
    """Runs a clone's workflows as GitHub would. `remote` is the repository, in a local folder."""

    def __init__(self, machine, github, clone, remote):
        self.machine, self.github, self.clone, self.remote = machine, github, clone, remote
        self._numbers = itertools.count(1)

    def run(self, workflow, event="push", payload=None, token="visitor", ref="refs/heads/main"):
        number = next(self._numbers)
        uploads = self.machine.folder / f"uploads-{number}"
        uploads.mkdir()
        variables = {
            "GITHUB_SERVER_URL": self.github.root,
            "GITHUB_API_URL": self.github.root + self.github.base,
            "GITHUB_REPOSITORY": self.github.repository,
            "GITHUB_RUN_ID": number,
            "GITHUB_REF": ref,
            "STAND_IN_REMOTE": self.remote.as_uri(),
            "STAND_IN_ARTIFACTS": uploads,
        }
        path = f".github/workflows/{workflow}.yml"
        done = self.machine.act(self.clone, path, event, payload or {}, token, variables)
        # A fork may call its branch `main` too, and GitHub then reports that name.
        self.github.add_run(event, "main", sorted(uploads.iterdir()))
        return done


class GiteaRunner:
    """Takes jobs from a real Gitea as its own runner does, and runs them with act.

    The jobs, their events and tokens, and the store of artifacts are therefore Gitea's own.
    """

    def __init__(self, machine, gitea, clone):
        self.machine, self.gitea, self.clone = machine, gitea, clone
        self._headers = {}
        token = gitea.call("POST", "/actions/runners/registration-token")["token"]
        runner = self._call("Register", name="act", token=token, labels=["ubuntu-latest"])["runner"]
        self._headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def run_next_job(self):
        deadline = time.monotonic() + 60
        while not (task := self._call("FetchTask").get("task")):
            assert time.monotonic() < deadline, "Gitea started no job"
            time.sleep(0.2)
        context = task["context"]
        workflow = self.machine.folder / "job.yml"
        workflow.write_bytes(base64.b64decode(task["workflowPayload"]))
        copied = ("server_url", "api_url", "repository", "run_id", "ref", "base_ref", "head_ref")
        variables = {
            **{f"GITHUB_{name.upper()}": context[name].rstrip("/") for name in copied},
            "SHA_REF": context["sha"],
            "GITEA_ACTIONS": "true",
            "ACTIONS_RESULTS_URL": self.gitea.root,
            "ACTIONS_RUNTIME_TOKEN": context["gitea_runtime_token"],
            "STAND_IN_REMOTE": f"{self.gitea.root}/{self.gitea.repository}.git",
        }
        event, payload = context["event_name"], context["event"]
        done = self.machine.act(self.clone, workflow, event, payload, context["token"], variables)
        result = "RESULT_FAILURE" if done.returncode else "RESULT_SUCCESS"
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._call("UpdateTask", state={"id": task["id"], "result": result, "stoppedAt": now})
        return done

    def _call(self, method, **body):
        url = f"{self.gitea.root}/api/actions/runner.v1.RunnerService/{method}"
        with requests.Session() as session:
            session.trust_env = False
            response = session.post(url, json=body, headers=self._headers, timeout=60)
        assert response.ok, response.text
        return response.json()
