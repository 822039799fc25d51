"""Run git. Every git command of the plugin and of the command goes through this module."""

from __future__ import annotations

from pathlib import Path

# A quick question, such as the name of the branch, must not hold up a test run.
_QUICK_SECONDS = 5


def run_git(folder: Path, *arguments: str, timeout: float | None = None) -> bytes | None:
    """Return what git prints, or None if it exits with an error or takes longer than `timeout`.

    Raises OSError if git cannot be started.
    """
    # Most runs never call git, and pytest itself does not import this module.
    import subprocess

    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            check=True,
        )
    except subprocess.SubprocessError:
        return None
    return done.stdout


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Return git's answer to a quick question as text, or None if there is no answer.

    This is for facts that we can do without, so a machine that has no git is not an error.
    """
    try:
        answer = run_git(folder, *arguments, timeout=_QUICK_SECONDS)
    except OSError:
        return None
    return None if answer is None else answer.decode("utf-8", "replace").strip()


def has_whole_range(folder: Path, commits: str) -> bool:
    """Say whether the clone has every commit of a range such as `main..topic`.

    In a shallow clone, git treats the oldest commits that it has as commits without parents. A
    listing that reaches one of them just ends there, and git reports no error.
    """
    parentless = ask_git(folder, "rev-list", "--max-parents=0", "--end-of-options", commits)
    if parentless is None:
        return False
    return not parentless or ask_git(folder, "rev-parse", "--is-shallow-repository") == "false"
