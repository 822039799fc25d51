"""Prepare the pytest runs of a test job, and hand on their records when they have ended.

Each job reads the tracker for itself. A job that is run again thus sees an issue that was opened
in the meantime, and no job depends on another one.
"""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import uuid
from pathlib import Path

from pytest_quarantine.ci import artifacts, bot_state
from pytest_quarantine.ci.jobs import CIJob
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.settings import JOB_VARIABLE
from pytest_quarantine.sources.ci_job import PreparedJob, TrackerReading
from pytest_quarantine.sources.remote import MAX_FALLBACK_AGE
from pytest_quarantine.system import clock
from pytest_quarantine.system.files import repository_root
from pytest_quarantine.trackers import pull_requests
from pytest_quarantine.trackers.forges import Forge, running_ci

# A test job gets these settings, unless the project has values of its own. They allow no retry in
# a new process, because that would pass a change that makes one test break another.
DEFAULT_SETTINGS = {
    "reruns": "2",
    "rerun_crashes": "false",
    "survive_crashes": "true",
    "baseline": "auto",
    "max_muted": "50",
}
PROBE_RUNS = 50
# The clocks of the bot's machine and of ours may differ by this many seconds.
_MAX_CLOCK_SKEW = 300

# The plugin learns the commit, the branch and the pull request from the variables with these names.
_CI_VARIABLE = re.compile(r"(GITHUB|GITEA|CI)_\w+|GITLAB_CI")
# tox has been keeping such variables from the tests, and should go on doing so.
_SECRET_VARIABLE = re.compile(r"TOKEN|PASS|SECRET|KEY|JWT|AUTH\b|_PAT\b|REPOSITORY_URL")
# These name the settings that all environments share, in tox.ini, tox.toml and pyproject.toml.
_TOX_SECTIONS = ("testenv", "env_run_base", "tool.tox.env_run_base")
_TOX_FILES = ("tox.ini", "setup.cfg", "tox.toml", "pyproject.toml")


def prepare(job: CIJob, is_probe: bool, warnings: list[str]) -> dict[str, str]:
    """Write the file for the job's pytest runs, and return the variables that lead them to it."""
    folder = _job_folder()
    defaults = {**DEFAULT_SETTINGS, "record": str(_make_records_folder(job, folder))}
    if is_probe:
        defaults["probe"] = str(PROBE_RUNS)
    reading = _read_rules(job, warnings)
    claim_warnings: list[str] = []
    claims = pull_requests.claimed(job.project.rootdir, True, claim_warnings)
    path = folder / f"job-{uuid.uuid4().hex}.json"
    PreparedJob(job.tracker, reading, defaults, claims, claim_warnings).write(path)
    return {JOB_VARIABLE: str(path), "TOX_OVERRIDE": _tox_override()}


def hand_on_records() -> str | None:
    """Start the upload of the job's records, and return a warning if there are none.

    On GitHub, the action's next step uploads the folder that we name in this step's outputs.
    """
    if not os.environ.get(JOB_VARIABLE):
        return "this job has no records for the bot, because its step `start` did not finish"
    folder = Path(PreparedJob.read(Path(os.environ[JOB_VARIABLE])).defaults["record"])
    records = sorted(folder.glob("*.jsonl"))
    if not records:
        return (
            "pytest wrote no record for the bot; check that pytest-quarantine is installed where "
            f"the tests run, that {JOB_VARIABLE} reaches pytest, and that `record` is not set"
        )
    # The jobs of a matrix, and the attempts of one job, must not use the same name.
    name = f"{artifacts.NAME_PREFIX}{uuid.uuid4().hex[:12]}"
    if running_ci() is Forge.GITEA:
        artifacts.upload_to_gitea(name, records)
    else:
        append_to_actions_file("GITHUB_OUTPUT", {"artifact": name, "folder": str(folder)})
    return None


def append_to_actions_file(variable: str, values: dict[str, str]) -> None:
    """Add values to the file that a variable of GitHub Actions, such as GITHUB_ENV, names."""
    if not os.environ.get(variable):
        return
    end = uuid.uuid4().hex
    text = "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in values.items())
    with Path(os.environ[variable]).open("ab") as file:
        file.write(os.fsencode(text))


def gitlab_records_folder(job: CIJob) -> Path:
    """Return the folder in which a pipeline's test jobs leave their records for its bot job.

    GitLab takes artifacts only from inside the checkout. A runner may reuse that checkout, so each
    pipeline has its own folder. Otherwise a merge request's records could be left over for the bot.
    """
    pipeline = os.environ.get("CI_PIPELINE_ID", "0")
    return repository_root(job.project.rootdir) / ".quarantine" / "records" / pipeline


def _job_folder() -> Path:
    """Return a folder outside the checkout, which is the same for each `ci start` of one job."""
    earlier = Path(os.environ.get(JOB_VARIABLE, ""))
    if earlier.is_file():
        return earlier.parent
    return Path(tempfile.mkdtemp(prefix="quarantine-", dir=os.environ.get("RUNNER_TEMP") or None))


def _make_records_folder(job: CIJob, job_folder: Path) -> Path:
    if job.forge is not Forge.GITLAB:
        return job_folder / "records"
    folder = gitlab_records_folder(job)
    folder.mkdir(parents=True, exist_ok=True)
    # The job may check that its tests have left the checkout clean.
    (folder.parent / ".gitignore").write_text("*\n")
    return folder


def _read_rules(job: CIJob, warnings: list[str]) -> TrackerReading:
    """Return the tracker's rules, or else those of the bot's copy, or else no rules."""
    copy = None
    try:
        copy = bot_state.read_state(job).copies.get(job.tracker_name)
    except InputError as error:
        warnings.append(f"the bot's copy of the rules cannot be read: {error}")
    try:
        reading, _ = job.read_tracker(copy.access if copy else {})
    except InputError as error:
        if copy and -_MAX_CLOCK_SKEW < clock.timestamp() - copy.read_at < MAX_FALLBACK_AGE:
            return TrackerReading(copy.document, copy.read_at, str(error))
        return TrackerReading({}, None, str(error))
    return reading


def _tox_override() -> str:
    """Return a value for TOX_OVERRIDE that makes tox pass our variable and the CI's to pytest."""
    names = [
        name
        for name in sorted(os.environ)
        if _CI_VARIABLE.fullmatch(name) and not _SECRET_VARIABLE.search(name)
    ]
    # The key has two spellings. Older releases of tox would let ours replace the project's value if
    # the project uses the other spelling.
    key = "pass_env"
    for file in _TOX_FILES:
        with contextlib.suppress(OSError):
            if re.search(rb"(?m)^\s*passenv\s*=", Path(file).read_bytes()):
                key = "passenv"
    ours = (f"{section}.{key}+={','.join([JOB_VARIABLE, *names])}" for section in _TOX_SECTIONS)
    earlier = os.environ.get("TOX_OVERRIDE", "").split(";")
    return ";".join([*(each for each in earlier if each and JOB_VARIABLE not in each), *ours])
