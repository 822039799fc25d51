"""Histories in real git remotes, and a way to compare two histories."""

import contextlib
import json
import time

from pytest_quarantine.history import database, encoding, ingest
from pytest_quarantine.history.git.local_copy import open_copy
from pytest_quarantine.history.git.remote import REF
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.history.packages import members
from pytest_quarantine.records.junit import JUnitOrigin

from support.clones import git
from support.history import TEST, Runs, result

XFAILED = result("S") | {"verdict": "xfailed"}


class Remote:
    """A bare repository, of which a test can make clones."""

    def __init__(self, folder):
        self.path = folder / "remote.git"
        git(folder, "init", "-q", "--bare", "-b", "main", self.path.name)

    def connect(self, folder, url=None):
        """Make a folder a repository that has this remote as its origin."""
        folder.mkdir(exist_ok=True)
        git(folder, "init", "-q", "-b", "main")
        git(folder, "remote", "add", "origin", url or self.path.as_uri())
        return folder

    def clone(self, name, url=None):
        return self.connect(self.path.with_name(name), url)

    def commits(self):
        return git(self.path, "rev-list", "--ignore-missing", REF).split()

    def hook(self, name, script):
        path = self.path / "hooks" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path


def load(folder, *paths, where="git:origin", rootdir=None):
    """Do what `ingest` does in this folder, without the cost of a new process."""
    origin = JUnitOrigin(None, None, frozenset(), rootdir)
    location = HistoryLocation(str(where), folder)
    return ingest.ingest_files(location, list(map(str, paths)), origin, time.time())


def varied_runs(name, count=3):
    """Return runs that fill every table, and that share only one test with those of other names."""
    runs = Runs(5)
    for number in range(count):
        ruled = result("F", f"KeyError: '{name} \N{SNOWMAN}\0'", rule="mute")
        results = {
            f"t.py::test_{name}_{number}": ruled,
            f"t.py::test_{name}\udc80": "P",
            TEST: "FP",
        }
        results |= {f"t.py::test_{name}_skip": "S", f"t.py::test_{name}_xfail": XFAILED}
        runs.add(results, id=f"{name}{number}", packages={name: str(number)})
    return runs


def dump(folder, where="git:origin"):
    """Return all that a history holds, with names in place of the numbers of tests and runs."""
    with contextlib.ExitStack() as stack:
        if str(where).startswith("git:"):
            copy = stack.enter_context(open_copy(HistoryLocation(where, folder), time.time()))
            copy.prepare_to_read(stale_ok=False)
            return dump_database(copy.database)
        return dump_database(stack.enter_context(database.connect(str(where))))


def dump_database(connection):
    def rows(table):
        return connection.execute(f"SELECT * FROM quarantine_{table}").fetchall()

    names, blobs, details = dict(rows("tests")), dict(rows("blobs")), dict(rows("details"))

    def tests_in(digest):
        return sorted(names[n] for n in members(encoding.unpack_set_as_int(blobs[digest])))

    runs = []
    for run, *facts, packages, ran, ruled, rootdir, code, stopped, skipped, xfailed in rows("runs"):
        results = sorted(
            (names[test], *rest, blobs[rest[3]].decode())
            for owner, test, *rest in rows("results")
            if owner == run
        )
        texts = encoding.unpack_json(details[run]) if run in details else {}
        named_texts = sorted((names[int(test)], each) for test, each in texts.items())
        facts += (encoding.unpack_json(blobs[packages]), rootdir, code, stopped)
        sets = list(map(tests_in, (ran, ruled, skipped, xfailed)))
        runs.append(json.dumps([facts, sets, results, named_texts]))
    return {
        "runs": sorted(runs),
        "tests": sorted(names.values()),
        "families": sorted(rows("families")),
        "reached": sorted((selector, names[n], str(at)) for _, selector, n, at in rows("reached")),
    }
