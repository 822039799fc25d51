"""Name pytest's rootdir by its path in the repository.

Test ids start at the rootdir, so two packages of one repository can give two tests the same id. The
rootdir's path from the top of the repository, such as `packages/api`, tells those tests apart.
"""

from __future__ import annotations

import posixpath
from pathlib import Path

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.system import files


def path_in_repository(folder: Path) -> str | None:
    """Return a folder's path from the top of its repository, or None if it is in no repository."""
    # Outside a repository, `repository_root` returns its argument. We ask about a file in the
    # folder, so that this answer differs from the one for the top of a repository.
    file = folder / files.DEFAULT_FILE
    top = files.repository_root(file)
    return None if top == file else files.relative(folder, top)


def parse_rootdir(text: str) -> str:
    """Return the usual spelling of a rootdir's path, or raise InputError if it is not one."""
    path = posixpath.normpath(text.strip().replace("\\", "/"))
    if path.partition("/")[0] in ("", "..") or path[1:3] == ":/" or "\0" in path:
        raise InputError(
            f"the rootdir {text!r} is not a path from the top of the repository, "
            "such as packages/api"
        )
    return path
