"""Describe the CI job that is running, and read the tracker from which it takes its rules."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.formats import native
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.project.loading import Project, load_settings
from pytest_quarantine.sources import remote
from pytest_quarantine.sources.ci_job import TrackerReading
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system import clock
from pytest_quarantine.trackers.connection import Address
from pytest_quarantine.trackers.forges import Forge, own_api, running_ci
from pytest_quarantine.trackers.issues import AccessCache, IssueFeed


class CIJob(NamedTuple):
    """The CI job that this process runs in, and the project that it has checked out."""

    forge: Forge
    project: Project
    # This is the repository whose CI is running, with the CI's own API.
    repository: Address
    # This is the source of the rules, such as `github:acme/shop`.
    tracker: str
    # git logs in to the project's remote with this token.
    git_token: str

    @property
    def tracker_name(self) -> str:
        """The tracker as messages name it, which is without the address of its server."""
        return Location(self.tracker).shown(Path.cwd())

    def read_tracker(self, known_access: AccessCache) -> tuple[TrackerReading, AccessCache]:
        """Return the tracker's present rules, and the access of their authors.

        `known_access` holds the bot's earlier answers. A recent one saves a request, and an older
        one stands in if our token may not ask. This raises InputError if the tracker is down.
        """
        feed = IssueFeed(Address.parse(self.tracker), self.project.settings.trusted_authors)
        earlier = json.dumps({"pages": {}, "access": known_access}).encode()
        warnings: list[str] = []
        body, _ = feed.download(time.monotonic() + remote.TIME_LIMIT, earlier, "", warnings)
        # A rule that names no action is left so, because each run has its own default.
        parsed = ParsedList(self.tracker_name, action=None)
        feed.parse(body, parsed)
        document = json.loads(native.json_of(parsed.rules))
        reading = TrackerReading(
            document, clock.timestamp(), "", parsed.problems, parsed.notes, warnings
        )
        return reading, json.loads(body)["access"]


def find_job() -> CIJob:
    """Describe the running job, or raise InputError if this is not a CI that we can work with."""
    forge = running_ci()
    variable = "CI_PROJECT_PATH" if forge is Forge.GITLAB else "GITHUB_REPOSITORY"
    if forge is None or not (os.environ.get(variable) and own_api(forge)):
        raise InputError(
            "this command works only in a job of GitHub Actions, GitLab CI or Gitea Actions; "
            "`pytest-quarantine init` sets those up"
        )
    repository = Address(forge, os.environ[variable], own_api(forge).rstrip("/"))
    # A merge request from a fork runs in the fork, but the issues are in the target project.
    home = os.environ.get("CI_MERGE_REQUEST_PROJECT_PATH") or repository.repository
    project = load_settings([])
    tracker = configured_tracker(project) or f"{forge}:{home}"
    git_token = os.environ.get("CI_JOB_TOKEN", "") if forge is Forge.GITLAB else repository.token
    return CIJob(forge, project, repository, tracker, git_token)


def configured_tracker(project: Project) -> str | None:
    """Return the first tracker among the project's sources, if it has one."""
    locations = map(Location.parse, project.settings.sources)
    return next((location.where for location in locations if location.is_tracker), None)
