"""Ask git about the user's repository.

Every git command goes through this module, except those with which `checkouts` fills a checkout,
and those that `history.git` runs in a repository of its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

# A quick question, such as the name of the branch, must not hold up a test run.
_QUICK_SECONDS = 5


def run_git(
    folder: Path,
    *arguments: str,
    timeout: float | None = None,
    environ: Mapping[str, str] | None = None,
) -> bytes | None:
    """Return what git prints, or None if it exits with an error or takes longer than `timeout`.

    Raises OSError if git cannot be started.
    """
    # Most runs never call git, and pytest itself does not import this module.
    import subprocess

    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            check=True,
        )
    except subprocess.SubprocessError:
        return None
    return done.stdout


def ask_git(folder: Path, *arguments: str, environ: Mapping[str, str] | None = None) -> str | None:
    """Return git's answer to a quick question as text, or None if there is no answer.

    This is for facts that we can do without, so a machine that has no git is not an error.
    """
    try:
        answer = run_git(folder, *arguments, timeout=_QUICK_SECONDS, environ=environ)
    except OSError:
        return None
    return None if answer is None else answer.decode("utf-8", "replace").strip()


def git_exit_code(folder: Path, *arguments: str, environ: Mapping[str, str]) -> int | None:
    """Return the exit code of a quick git command, or None if it does not finish in time."""
    import subprocess

    silent = subprocess.DEVNULL
    try:
        return subprocess.call(
            ["git", *arguments],
            cwd=folder,
            env=environ,
            stdin=silent,
            stdout=silent,
            stderr=silent,
            timeout=_QUICK_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None


def has_whole_range(folder: Path, commits: str) -> bool:
    """Say whether the clone has every commit of a range such as `main..topic`.

    In a shallow clone, git treats the oldest commits that it has as commits without parents. A
    listing that reaches one of them just ends there, and git reports no error.
    """
    parentless = ask_git(folder, "rev-list", "--max-parents=0", "--end-of-options", commits)
    if parentless is None:
        return False
    return not parentless or ask_git(folder, "rev-parse", "--is-shallow-repository") == "false"
