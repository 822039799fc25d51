"""Move records from test jobs to the bot's job on GitHub and Gitea, as artifacts of their runs.

A test job can upload an artifact without a write token. Any job can, though, including that of a
pull request from a fork. So we trust nothing that an artifact says about itself, and download only
from runs that the forge reports as pushes to trunk or as scheduled runs of trunk.
"""

from __future__ import annotations

import hashlib
import io
import itertools
import json
import os
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.formats import reading
from pytest_quarantine.system import clock, http
from pytest_quarantine.trackers.base import timestamp_of
from pytest_quarantine.trackers.connection import Address
from pytest_quarantine.trackers.forges import Forge

NAME_PREFIX = "quarantine-records-"
# A run that is older than this many seconds is no longer looked at.
MAX_RUN_AGE = 3 * 86400
# GitHub allows all the jobs of a repository 1,000 requests an hour. One run of the bot spends at
# most this many on records, and none once fewer than the reserve are left.
MAX_REQUESTS = 300
RESERVED_REQUESTS = 500

# Every other event may test a pull request's code. That includes a manual run, by way of an input.
_TRUSTED_EVENTS = ("push", "schedule")
_REQUEST_SECONDS = 60
# action.yml asks GitHub to keep artifacts for the same time.
_RETENTION_SECONDS = 7 * 86400
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_GITEA_SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService"


class _AllowanceSpentError(Exception):
    """No more requests may be made for records in this run of the bot."""


class RecordDownloader:
    """Download the new records of trunk into a folder, starting with the newest runs.

    `loaded` holds a key for each run and artifact that the history has already, with its time. It
    gains the keys of what is downloaded, so the caller must keep it only once the files are loaded.
    """

    def __init__(self, repository: Address, folder: Path, loaded: dict[str, float]) -> None:
        self._repository = repository
        self._folder = folder
        self._loaded = loaded
        self._is_github = repository.forge is Forge.GITHUB
        self._request_count = 0
        self._is_allowance_low = False
        self.warnings: list[str] = []

    def download(self, branches: Sequence[str]) -> None:
        """Download what the allowance permits, or raise InputError if the forge does not answer."""
        try:
            runs = (
                self._recent_github_runs(branches) if self._is_github else self._recent_gitea_runs()
            )
            for run in sorted(runs, key=lambda run: -int(run["id"])):
                # GitHub has been asked to filter, but a server ignores a filter that it lacks.
                is_trusted = run["event"] in _TRUSTED_EVENTS and run.get("head_branch") in branches
                if is_trusted and run["status"] == "completed":
                    self._download_run(run)
        except _AllowanceSpentError:
            self.warnings.append(
                "some records are left for the bot's next run, so that the repository's other "
                "jobs keep their share of the hourly requests"
            )
        except InputError as error:
            raise InputError(f"records could not be downloaded: {error}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            problem = f"its answer is not what {self._repository.forge} sends"
            raise InputError(f"records could not be downloaded: {problem}") from None

    def _recent_github_runs(self, branches: Sequence[str]) -> Iterator[Any]:
        since = time.strftime(f">={_TIME_FORMAT}", time.gmtime(clock.timestamp() - MAX_RUN_AGE))
        for branch, event in itertools.product(branches, _TRUSTED_EVENTS):
            query = {"branch": branch, "event": event, "status": "completed", "created": since}
            yield from self._list("/actions/runs", query, "workflow_runs")

    def _recent_gitea_runs(self) -> Iterator[Any]:
        """Yield the runs that have new records. Gitea lists all runs only for the owner."""
        oldest = clock.timestamp() - MAX_RUN_AGE
        run_ids = {
            int(artifact["workflow_run"]["id"])
            for artifact in self._list("/actions/artifacts", {}, "artifacts")
            if self._is_new(artifact) and timestamp_of(artifact["created_at"]) >= oldest
        }
        return (json.loads(self._get(f"/actions/runs/{run_id}")) for run_id in run_ids)

    def _is_new(self, artifact: Any) -> bool:
        is_ours = artifact["name"].startswith(NAME_PREFIX) and not artifact["expired"]
        return is_ours and f"artifact {artifact['id']}" not in self._loaded

    def _download_run(self, run: Any) -> None:
        run_id = int(run["id"])
        # A run that is run again keeps its id, but ends at another time.
        run_key = f"run {run_id} {run.get('updated_at') or run.get('completed_at')}"
        if run_key in self._loaded:
            return
        is_whole = True
        artifacts = self._list(f"/actions/runs/{run_id}/artifacts", {}, "artifacts")
        for artifact in filter(self._is_new, artifacts):
            number = int(artifact["id"])
            try:
                content = self._get(f"/actions/artifacts/{number}/zip")
            except SourceError as error:
                # One artifact that is too large, say, must not hold up all the others.
                self.warnings.append(f"artifact {number} will be tried again: {error}")
                is_whole = False
            else:
                (self._folder / f"run-{run_id}-{number}.zip").write_bytes(content)
                self._loaded[f"artifact {number}"] = clock.timestamp()
        if is_whole:
            self._loaded[run_key] = clock.timestamp()

    def _list(self, path: str, query: dict[str, str], key: str) -> Iterator[Any]:
        """Yield the items of all pages. Each page is an object that has its items under `key`."""
        size = {"per_page": 100} if self._is_github else {"limit": 50}
        count = 0
        for number in itertools.count(1):
            answer = json.loads(self._get(f"{path}?{urlencode({**query, **size, 'page': number})}"))
            items = answer[key] or []
            yield from items
            count += len(items)
            if not items or count >= answer["total_count"]:
                return

    def _get(self, path: str) -> bytes:
        if self._is_github and (self._is_allowance_low or self._request_count >= MAX_REQUESTS):
            raise _AllowanceSpentError
        self._request_count += 1
        repository = self._repository
        url = f"{repository.api}/repos/{quote(repository.repository)}{path}"
        response = _send(http.Request(url, token=repository.token))
        if (left := response.headers.get("X-RateLimit-Remaining", "")).isdecimal():
            self._is_allowance_low = int(left) < RESERVED_REQUESTS
        return reading.unpack(response.body)


def upload_to_gitea(name: str, files: Sequence[Path]) -> None:
    """Store files as an artifact of the running job, or raise InputError.

    Gitea's API lists only artifacts that were sent by version 4 of GitHub's protocol, and GitHub's
    own action refuses to use that version with any other server. So we make its three requests.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file, file.name)
    content = buffer.getvalue()
    try:
        service = os.environ["ACTIONS_RESULTS_URL"].rstrip("/") + _GITEA_SERVICE
        token = os.environ["ACTIONS_RUNTIME_TOKEN"]
        artifact = {"workflow_run_backend_id": os.environ["GITHUB_RUN_ID"], "name": name}
        expiry = time.strftime(_TIME_FORMAT, time.gmtime(clock.timestamp() + _RETENTION_SECONDS))
        creation = {**artifact, "version": 4, "expires_at": expiry}
        answer = _send(http.Request(f"{service}/CreateArtifact", "POST", "", token, creation))
        upload_url = json.loads(reading.unpack(answer.body))["signedUploadUrl"]
        _send(http.Request(f"{upload_url}&comp=block", "PUT", body=content))
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        summary = {**artifact, "size": len(content), "hash": digest}
        _send(http.Request(f"{service}/FinalizeArtifact", "POST", "", token, summary))
    except KeyError as error:
        raise InputError(f"the records could not be uploaded: {error} is missing") from None
    except ValueError as error:
        raise InputError(f"the records could not be uploaded: {error}") from None


def _send(request: http.Request) -> http.Response:
    if request.token and not http.may_carry_token(request.url):
        raise SourceError("the server's address is not https, so the token cannot be sent safely")
    response = http.send(request, time.monotonic() + _REQUEST_SECONDS)
    if response.status >= 300:
        raise SourceError(f"the server answered {response.status}")
    return response
