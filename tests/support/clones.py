"""Run git in a repository that a test has made."""

import subprocess

from support import program


def git(folder, *arguments):
    """Return what git prints, without the last line break."""
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    command = [program("git"), *identity, *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()
