"""Decide which history a command uses.

The first of these wins: the option `--history`, the environment variable, the ini key, and the
default file.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.settings import GIT_PREFIX
from pytest_quarantine.history import database
from pytest_quarantine.system import files
from pytest_quarantine.system.git import ask_git

DEFAULT_LOCATION = ".quarantine/history.db"
LOCATION_VARIABLE = "PYTEST_QUARANTINE_HISTORY"
# This is the start of an address such as git@github.com:acme/shop.git.
_SSH_ADDRESS = re.compile(r"[\w.-]+@[\w.-]+:")


class HistoryLocation(NamedTuple):
    """Where a command's history is."""

    # This is the path of an SQLite file, a PostgreSQL URL, or `git:` and a remote.
    where: str
    # The name of a git remote is looked up in the clone that this folder is in.
    rootdir: Path
    # This is true if another command would find this history only with `--history`.
    needs_option: bool = False
    # This is true if nobody has named a history, so that `where` is the default file.
    is_default: bool = False

    @property
    def shown(self) -> str:
        """The location in a form that is safe to print, without credentials."""
        return database.shown_location(self.where)

    @property
    def is_in_use(self) -> bool:
        """Whether the user has named a history, or a history exists in the default place."""
        return not self.is_default or Path(self.where).exists()

    @property
    def is_in_git(self) -> bool:
        return self.where.startswith(GIT_PREFIX)

    @property
    def git_remote(self) -> str:
        """The name or URL of the remote. A URL that starts with `git://` needs no second prefix."""
        is_git_url = self.where.startswith("git://")
        return self.where if is_git_url else self.where.removeprefix(GIT_PREFIX).strip()

    @property
    def own_folder(self) -> Path:
        """The folder in which we keep files if the project is not in a git clone."""
        return (self.rootdir / DEFAULT_LOCATION).parent


def is_named_directly(history_option: str | None) -> bool:
    """Say whether the option or the variable names the history, so that no ini file matters."""
    return history_option is not None or LOCATION_VARIABLE in os.environ


def find_history(
    history_option: str | None, configured: str | None, rootdir: Path
) -> HistoryLocation:
    """Return the history of a command. `configured` is the value of the project's ini key."""
    default = _find_default_file(rootdir)
    without_option = os.environ.get(LOCATION_VARIABLE, configured or default).strip()
    where = without_option if history_option is None else history_option.strip()
    # An empty value is most likely a CI secret that the job of a fork does not get. Falling back on
    # the default would silently use the wrong history.
    if not where:
        raise InputError(f"--history or {LOCATION_VARIABLE} is empty")
    if where == GIT_PREFIX:
        raise InputError(
            "the history git: names no remote; write a name or a URL, as in git:origin"
        )
    if _is_remote_without_prefix(where, rootdir):
        raise InputError(
            f"the history {where} looks like a git remote; write git:{where} for that remote, "
            f"or ./{where} for an SQLite file"
        )
    is_default = not (configured or is_named_directly(history_option))
    return HistoryLocation(where, rootdir, where != without_option, is_default)


def _is_remote_without_prefix(where: str, rootdir: Path) -> bool:
    """Say whether the user has most likely forgotten `git:`.

    `ingest` would make an SQLite file of that name, and its runs would be gone with the CI job.
    """
    is_one_word = re.fullmatch(r"[\w-]+", where) is not None
    is_remote_name = is_one_word and where in (ask_git(rootdir, "remote") or "").split()
    return bool(is_remote_name or _SSH_ADDRESS.match(where)) and not Path(where).is_file()


def _find_default_file(rootdir: Path) -> str:
    """Return the nearest default file at or above the current folder, or else the rootdir's.

    The search ends at the top of the repository. Outside a repository, it ends at the rootdir.
    """
    current, top = Path.cwd(), files.repository_root(rootdir)
    folders = [current, *(folder for folder in current.parents if folder.is_relative_to(top))]
    fallback = rootdir if rootdir in folders else current
    home = next((folder for folder in folders if (folder / DEFAULT_LOCATION).is_file()), fallback)
    return files.relative(home / DEFAULT_LOCATION, current)
