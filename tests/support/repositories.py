"""A git repository with a base and a change, and a way to run Python on the base."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from pytest_quarantine.checkouts import check_out_base, find_base_ref
from pytest_quarantine.process.launcher import ChildCommand

from support.clones import git


def write(root, files):
    """Write files below `root`. None deletes one."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_bytes(text.encode())


def snapshot(root):
    """Return the content and the time of everything below `root`, git's own files included."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in root.rglob("*")
    }


class Repository:
    """A repository whose branch `main` has the files `base`."""

    def __init__(self, root, base=None):
        self.root = root
        self.python = sys.executable
        self.environ = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        if base is not None:
            root.mkdir(parents=True)
            git(root, "init", "-q", "-b", "main")
            self.commit(base)

    def git(self, *arguments):
        return git(self.root, *arguments)

    def write(self, files):
        write(self.root, files)
        return self

    def commit(self, files):
        self.write(files).git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def change(self, files):
        """Commit these files on a new branch."""
        self.git("checkout", "-q", "-b", "change")
        self.commit(files)
        return self

    def clone(self, root, *options):
        git(root.parent, "clone", "-q", *options, self.root.as_uri(), root.name)
        return Repository(root)

    def base(self, ref="main", folder="", **options):
        found = find_base_ref(ref, self.root / folder, self.environ)
        return check_out_base(found, self.root / folder, self.environ, **options)

    def run_on_base(self, code, folder="", **options):
        """Return what Python code prints on the base, once the checkout has vouched for it."""
        with self.base(folder=folder, **options) as checkout:
            output = self.run_in(checkout, code, folder)
            checkout.verify()
        return output

    def run_in(self, checkout, code, folder=""):
        command = checkout.command(
            ChildCommand(self.root / folder, self.environ, None, self.python)
        )
        done = subprocess.run(
            [command.python, "-c", code],
            cwd=command.cwd,
            env=command.environ,
            capture_output=True,
            text=True,
        )
        return (done.stdout + done.stderr).strip()

    def use_new_environment(self, folder, monkeypatch):
        """Go on as if pytest ran in a new, empty environment. Return its folder for packages."""
        venv.create(folder, symlinks=os.name != "nt")
        scheme = "nt" if os.name == "nt" else "posix_prefix"
        paths = sysconfig.get_paths(scheme, {"base": folder, "platbase": folder})
        self.python = str(Path(paths["scripts"], "python"))
        self.environ["PATH"] = paths["scripts"] + os.pathsep + self.environ["PATH"]
        monkeypatch.setattr(sys, "executable", self.python)
        return Path(paths["purelib"])
