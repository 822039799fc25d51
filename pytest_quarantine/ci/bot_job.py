"""Do the work of the bot's CI job that comes before and after `sync`.

A step that fails does not stop the later ones. Above all, the copy of the rules must be refreshed
even while no records can be loaded, because test jobs depend on it.
"""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path

from pytest_quarantine.ci import artifacts, bot_state, testing_job
from pytest_quarantine.ci.bot_state import BotState, RulesCopy
from pytest_quarantine.ci.jobs import CIJob
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history.ingest import IngestSummary, ingest_files
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy.settings import why_not_trunk
from pytest_quarantine.records.junit import JUnitOrigin
from pytest_quarantine.system import clock
from pytest_quarantine.system.environment import find_provenance
from pytest_quarantine.trackers.forges import Forge

HISTORY_IN_GIT = "git:origin"
GITLAB_BOT_TOKEN = "QUARANTINE_BOT_TOKEN"


class BotRun:
    """One run of the bot's job. Creating it raises InputError if this job must not run the bot."""

    def __init__(self, job: CIJob) -> None:
        self._policy = job.project.load_policy()
        origin = find_provenance(os.environ, job.project.rootdir)
        if why := why_not_trunk(self._policy, "", origin.branch or "", origin.event or ""):
            raise InputError(
                f"the bot works only in runs of trunk ({' or '.join(self._policy.branches)}), and "
                f"not in runs {why}; to name another trunk, set `branches` in [policy]"
            )
        self._job = _with_gitlab_bot_token(job) if job.forge is Forge.GITLAB else job
        self.warnings: list[str] = []
        self.errors: list[str] = []
        self._state = BotState()
        try:
            self._state = bot_state.read_state(self._job)
        except bot_state.NewerStateError:
            raise
        except InputError as error:
            self.warnings.append(f"{error}; the bot starts without its saved state")

    @property
    def history(self) -> HistoryLocation:
        """The project's history. The default file will not do, because it ends with the job."""
        location = self._job.project.find_history(None)
        return self._job.project.find_history(HISTORY_IN_GIT) if location.is_default else location

    def load_records(self) -> IngestSummary:
        """Load the records that are new into the history, or raise InputError."""
        if self._job.forge is Forge.GITLAB:
            # GitLab has put the artifacts of this pipeline's earlier stages into the checkout.
            return self._ingest(testing_job.gitlab_records_folder(self._job))
        # A key is kept for longer than its run is listed, because a run can be run again later.
        oldest = clock.timestamp() - 2 * artifacts.MAX_RUN_AGE
        loaded = {key: when for key, when in self._state.loaded.items() if when > oldest}
        with tempfile.TemporaryDirectory() as folder:
            downloader = artifacts.RecordDownloader(self._job.repository, Path(folder), loaded)
            try:
                downloader.download(self._policy.branches)
            except InputError as error:
                self.errors.append(str(error))
            self.warnings += downloader.warnings
            summary = self._ingest(Path(folder))
        self._state.loaded = loaded
        return summary

    def save_state(self) -> None:
        """Save the tracker's present rules and the keys of the loaded records, or raise InputError.

        If the tracker cannot be read, the old copy stays, and keeps its old date.
        """
        name, copies = self._job.tracker_name, self._state.copies
        try:
            reading, access = self._job.read_tracker(copies[name].access if name in copies else {})
        except InputError as error:
            self.errors.append(f"{name}: {error}; the copy of its rules was not refreshed")
        else:
            copies[name] = RulesCopy(reading.document, clock.timestamp(), access)
        bot_state.write_state(self._job, self._state)

    def _ingest(self, folder: Path) -> IngestSummary:
        if not any(folder.glob("*")):
            return IngestSummary()
        origin = JUnitOrigin(None, None, frozenset(), None)
        return ingest_files(self.history, [str(folder)], origin, time.time())


def _with_gitlab_bot_token(job: CIJob) -> CIJob:
    """Make the tracker and git use the bot's token, since a job's token can write to neither."""
    token = os.environ.get(GITLAB_BOT_TOKEN, "").strip()
    if not token:
        raise InputError(
            f"{GITLAB_BOT_TOKEN} is not set in this job; `pytest-quarantine init` says how to make "
            "it, and a protected variable needs a protected branch"
        )
    os.environ["GITLAB_TOKEN"] = token
    os.environ.update(bot_state.login_variables(bot_state.project_url(job), token))
    return job._replace(git_token=token)
