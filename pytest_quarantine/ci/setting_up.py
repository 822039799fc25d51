"""Plan what `init` writes, and what it leaves for the user to do.

Planning changes nothing, so that a mistake in any input stops `init` before its first write.
"""

from __future__ import annotations

import importlib.resources
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.ci import ini_editing
from pytest_quarantine.ci.addresses import PackageHome, ProjectHome
from pytest_quarantine.ci.bot_job import GITLAB_BOT_TOKEN, HISTORY_IN_GIT
from pytest_quarantine.ci.jobs import configured_tracker
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.values import StrEnum
from pytest_quarantine.history.locations import DEFAULT_LOCATION
from pytest_quarantine.project.loading import Project
from pytest_quarantine.system.files import DEFAULT_FILE, find_default_list, relative, replace_file
from pytest_quarantine.system.git import ask_git
from pytest_quarantine.trackers.connection import Address
from pytest_quarantine.trackers.forges import Forge

# A forge that cannot find the action by a name gets it from this folder, which git does not show.
_FETCHED_ACTION = ".git/quarantine"
_PLACEHOLDER = re.compile(r"\[\[ (\w+) \]\]")


class FileState(StrEnum):
    """How a file that `init` wants compares with the one in the repository."""

    NEW = "new"
    # The file is the user's, and gains some keys.
    EXTENDED = "extended"
    SAME = "same"
    # The file has other content, and is left as it is.
    DIFFERENT = "different"


class PlannedFile(NamedTuple):
    """One file that the set-up needs."""

    path: Path
    text: str
    state: FileState
    added_keys: tuple[str, ...] = ()

    def write(self) -> None:
        """Write the file if it is new or extended, or raise OSError."""
        if self.state in (FileState.NEW, FileState.EXTENDED):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self.path, self.text.encode("utf-8", "surrogateescape"))


class ManualStep(NamedTuple):
    """Something that the user must do, and the lines to copy for it, if any."""

    instruction: str
    lines: str = ""


class SetUp:
    """The set-up of one project. `top` is the top folder of its repository."""

    def __init__(
        self, project: Project, top: Path, home: ProjectHome, package: PackageHome
    ) -> None:
        self._project = project
        self._top = top
        self._home = home
        self._package = package
        # pytest may have found its configuration above the repository, where CI will not have it.
        is_inside = project.rootdir.is_relative_to(top)
        self._rootdir = project.rootdir if is_inside else Path.cwd()
        self._ini_file = (project.ini_file if is_inside else None) or self._rootdir / "pytest.ini"
        self._tracker = configured_tracker(project)

    def files(self) -> list[PlannedFile]:
        forge = self._home.forge
        if forge is Forge.GITLAB:
            wanted = {
                ".gitlab/quarantine.yml": self._fill("gitlab-template.yml"),
                ".gitlab/issue_templates/Disable a test.md": self._issue_template(),
            }
        else:
            wanted = {
                f"{self._workflow_folder()}/quarantine.yml": self._fill("actions-bot.yml"),
                f".{forge}/ISSUE_TEMPLATE/disable-test.md": self._issue_template(),
            }
        files = [_compare(self._top / name, text) for name, text in wanted.items()]
        if (trunk := self._unknown_trunk()) and not find_default_list(self._rootdir):
            policy = (
                f"version = 1\n\n[policy]\nbranches = [{json.dumps(trunk, ensure_ascii=False)}]\n"
            )
            files.append(_compare(self._rootdir / DEFAULT_FILE, policy))
        return [*files, self._extended_ini_file()]

    def manual_steps(self) -> Iterator[ManualStep]:
        forge = self._home.forge
        yield ManualStep(
            "Add the plugin to the packages that your tests install:", self._package.requirement
        )
        if forge is Forge.GITLAB:
            yield from self._gitlab_steps()
        else:
            yield ManualStep(
                'Add the lines marked "new" to the workflow that runs your tests. Give your own '
                "test command as the probe, which runs once more each night.",
                self._fill("actions-tests.yml"),
            )
        yield ManualStep(
            "In CI, the tests run in a child process, and both processes load your conftests, as "
            "with pytest-xdist. If you need live logs, or a conftest does not work in this way, "
            "set quarantine_survive_crashes to false."
        )
        if forge is Forge.GITEA:
            yield ManualStep(
                "Check that Gitea is release 1.25 or later, and that this repository has Actions "
                "switched on. Before 1.26, Gitea ignores `permissions`, and lets every job write."
            )
        if not self._tracker and "quarantine_sources" not in self._extended_ini_file().added_keys:
            yield ManualStep(
                f"Add the tracker to quarantine_sources in {_shown(self._ini_file)}. Until then, "
                "only CI reads the issues:",
                self._home.tracker,
            )
        if (trunk := self._unknown_trunk()) and (path := find_default_list(self._rootdir)):
            yield ManualStep(
                f"Tell the bot which branch is trunk, in the table [policy] of {_shown(path)}:",
                f"branches = [{json.dumps(trunk, ensure_ascii=False)}]",
            )
        if Path(DEFAULT_LOCATION).is_file():
            yield ManualStep(
                "To keep the runs that you have recorded so far, move them into the new history:",
                f"pytest-quarantine ingest {DEFAULT_LOCATION}",
            )
        yield ManualStep(
            "Commit the changes, and push them. If the repository is private, or people open "
            f"issues by hand, pytest on a laptop needs {forge.upper()}_TOKEN to read the rules."
        )

    def _gitlab_steps(self) -> Iterator[ManualStep]:
        yield ManualStep(
            'Add the lines marked "new" to .gitlab-ci.yml. If your test job has artifacts of its '
            "own, add .quarantine/records to their paths.",
            self._fill("gitlab-tests.yml"),
        )
        yield ManualStep(
            "Make an access token with the role Developer and the scopes api and write_repository. "
            f"Store it in the CI/CD variable {GITLAB_BOT_TOKEN}: masked, protected, and with the "
            "environment scope quarantine-bot, which keeps it from the test jobs."
        )
        yield ManualStep(
            "Make an access token with the role Reporter and the scope read_api. Store it in the "
            "CI/CD variable GITLAB_TOKEN: masked, and not protected."
        )
        yield ManualStep("Make a pipeline schedule that runs the default branch every night.")

    def _workflow_folder(self) -> str:
        # Gitea reads `.github/workflows` only if it finds no folder of its own. Making that folder
        # would switch off the project's tests.
        own, githubs = f".{self._home.forge}/workflows", ".github/workflows"
        return githubs if (self._top / githubs).is_dir() and not (self._top / own).is_dir() else own

    def _issue_template(self) -> str:
        """Return the template, with the label that an issue needs if the tracker filters by one."""
        _, header, body = _template("disable-test.md").split("---\n", 2)
        label = Address.parse(self._tracker).label if self._tracker else ""
        quoted = json.dumps(label, ensure_ascii=False)
        if self._home.forge is not Forge.GITLAB:
            labels = f"labels: [{quoted}]\n" if label else ""
            return f"---\n{header}{labels}---\n{body}"
        # A template on GitLab can set neither the title nor, except by a quick action, a label.
        title = "<!-- Give this issue the title DISABLED, followed by the test's id. -->\n"
        return title + body + (f"\n/label ~{quoted}\n" if label else "")

    def _extended_ini_file(self) -> PlannedFile:
        path = self._ini_file
        wanted: dict[str, str | list[str]] = {}
        if not self._tracker:
            wanted["quarantine_sources"] = [self._home.tracker]
        wanted["quarantine_history"] = HISTORY_IN_GIT
        old = path.read_bytes().decode("utf-8", "surrogateescape") if path.exists() else ""
        text, added = ini_editing.with_keys(path, old, wanted)
        if not added:
            return PlannedFile(path, text, FileState.SAME)
        state = FileState.EXTENDED if path.exists() else FileState.NEW
        return PlannedFile(path, text, state, tuple(added))

    def _unknown_trunk(self) -> str | None:
        """Return the remote's default branch, if the bot would not take it for trunk."""
        ref = ask_git(self._top, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD") or ""
        branch = ref.removeprefix("refs/remotes/origin/")
        return branch if branch and branch not in self._project.load_policy().branches else None

    def _fill(self, name: str) -> str:
        """Fill in a template's placeholders. A line is left out if one of its values is None."""
        package, folder = self._package, relative(self._rootdir, self._top)
        if "$" in folder:
            raise InputError(f"the folder {folder} has a $ in its name, which CI would expand")
        quoted_folder = json.dumps(folder, ensure_ascii=False)
        is_at_top = folder == "."
        action = package.as_action(self._home)
        git = f"git -C {_FETCHED_ACTION}"
        # `addresses` lets no character into the URL or the ref that means anything to a shell.
        fetch = (
            f"git init -q {_FETCHED_ACTION} && "
            f"{git} fetch -q --depth 1 '{package.url}' '{package.ref}' && "
            f"{git} checkout -q FETCH_HEAD"
        )
        values = {
            "action": action or f"./{_FETCHED_ACTION}",
            "fetch": None if action else fetch,
            "package": json.dumps(package.requirement),
            "folder": quoted_folder,
            "subfolder": None if is_at_top else quoted_folder,
            "subfolder_input": "" if is_at_top else f", working-directory: {quoted_folder}",
            "only_in_subfolder": None if is_at_top else "",
        }
        return "".join(
            _PLACEHOLDER.sub(lambda found: values[found[1]] or "", line)
            for line in _template(name).splitlines(keepends=True)
            if all(values[key] is not None for key in _PLACEHOLDER.findall(line))
        )


def _template(name: str) -> str:
    return (importlib.resources.files(__package__) / "templates" / name).read_text("utf-8")


def _compare(path: Path, text: str) -> PlannedFile:
    # A link that leads nowhere is the user's too.
    if not os.path.lexists(path):
        return PlannedFile(path, text, FileState.NEW)
    # git on Windows may have changed the line breaks, which `read_text` changes back.
    is_same = path.is_file() and path.read_text("utf-8-sig", "replace") == text
    return PlannedFile(path, text, FileState.SAME if is_same else FileState.DIFFERENT)


def _shown(path: Path) -> str:
    return relative(path, Path.cwd())
