"""Measure a year of history in a git remote: its size, an hourly upload, and the time to read it.

Run `python benchmarks/git_history.py [--days N] [--flakes N]` on Linux or macOS. It makes up 100
runs a day of 5,000 tests, and stores the runs of each hour as one commit. It prints a table for
docs/performance.md.

Starting 8,760 commands would take hours. So the year is written by the same code in one process,
and only the last hour is loaded by the real `ingest`. Times are CPU seconds. They include those of
git on both ends, because the remote is a folder on this machine.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from history import fake_traceback

from pytest_quarantine.history import database
from pytest_quarantine.history.git.changes import ChangeTracker
from pytest_quarantine.history.git.remote import REF, CommitChain, find_remote
from pytest_quarantine.history.storing import HistoryWriter
from pytest_quarantine.records import reading

TESTS, FLAKY_TESTS, RUNS_A_DAY = 5000, 200, 100
PLATFORMS = ("linux", "linux", "macos", "windows")
PASSED = {"outcome": "passed", "duration": 0.001234}


class Suite:
    """A suite in which five tests are replaced each day, and a package is upgraded each week."""

    def __init__(self, days, flakes):
        self.rng = random.Random(1)
        self.flakes = flakes
        self.start = time.time() - days * 86400
        self.tests = [self.test_name(number) for number in range(TESTS)]
        self.packages = {f"package{number}": "1.0" for number in range(100)}
        self.run_count = 0

    def test_name(self, number):
        return f"tests/area_{number // 500}/test_m{number // 40}.py::TestThing::test_case_{number}"

    def next_hour(self, hour):
        """Yield the first line of each of the hour's records, its flakes, and its plain passes."""
        if hour % 24 == 0:
            for new in range(5):
                name = self.test_name(TESTS + hour // 24 * 5 + new)
                self.tests[self.rng.randrange(FLAKY_TESTS, TESTS)] = name
        if hour % 168 == 0:
            self.packages[f"package{self.rng.randrange(100)}"] = f"1.{hour}"
        while self.run_count < (hour + 1) * RUNS_A_DAY // 24:
            flaky = self.rng.sample(self.tests[:FLAKY_TESTS], self.flakes)
            others = [test for test in self.tests[:FLAKY_TESTS] if test not in flaky]
            lines = [self.first_line(), *map(self.flake, flaky)]
            yield lines, others + self.tests[FLAKY_TESTS:]
            self.run_count += 1

    def first_line(self):
        build, job = divmod(self.run_count, len(PLATFORMS))
        started = time.gmtime(self.start + self.run_count * 86400 / RUNS_A_DAY)
        return {
            "kind": "run",
            "format": "pytest-quarantine-record",
            "version": 1,
            "id": f"run{self.run_count}",
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", started),
            "commit": f"{random.Random(build).getrandbits(160):040x}",
            "branch": "main",
            "event": "push",
            "ci_url": f"https://forge.example/acme/shop/actions/runs/{10**10 + build * 7919}",
            "job": f"test-{job}",
            "reruns": 2,
            "tags": [PLATFORMS[job]],
            "packages": self.packages,
        }

    def flake(self, test):
        """Return a flake whose traceback is new in every run, which is the worst case for git."""
        error = f"TimeoutError: no reply on port {self.rng.randrange(30000, 60000)}"
        traceback = fake_traceback(self.rng, test)
        failure = {"phase": "call", "kind": "ordinary", "error": error, "traceback": traceback}
        seconds = round(self.rng.uniform(1, 3), 6)
        failed = {"outcome": "failed", "duration": seconds, "error": error, "failures": [failure]}
        return result_line(test, "flaky", [failed, PASSED]) | {"repro": f"python -m pytest {test}"}


def result_line(test, verdict, attempts):
    return {
        "kind": "test",
        "test": test,
        "verdict": verdict,
        "worker": "main",
        "attempts": attempts,
    }


def record_text(lines):
    return "".join(json.dumps(line) + "\n" for line in [*lines, {"kind": "end", "exit": 0}])


def hourly_files(suite, hours):
    """Yield the file that `ingest` would commit in each hour."""
    with database.connect(database.IN_MEMORY, creates=True) as connection:
        writer = HistoryWriter(connection, now=0)
        for hour in range(hours):
            changes = ChangeTracker(connection)
            for lines, passes in suite.next_hour(hour):
                record = reading.parse(record_text(lines).encode(), "record")
                record.plain_passes["main"] = passes
                writer.add(record)
            yield from changes.files()
            for thing in ("TRIGGER added", "TRIGGER moved", "TABLE changed"):
                connection.execute(f"DROP {thing}")
            connection.execute("DELETE FROM quarantine_details")


def git(folder, *arguments):
    return subprocess.check_output(["git", *map(str, arguments)], cwd=folder)


def new_clone(folder, name):
    git(folder, "init", "-q", name)
    git(folder / name, "remote", "add", "origin", (folder / "remote.git").as_uri())
    (folder / name / "pytest.ini").write_text("[pytest]\nquarantine_history = git:origin\n")
    return folder / name


def cpu_seconds(folder, *arguments):
    """Run a pytest-quarantine command, and return the CPU time of it and its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "pytest_quarantine", *arguments]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def measure(folder, days, flakes):
    remote = folder / "remote.git"
    git(folder, "init", "-q", "--bare", remote)
    suite = Suite(days, flakes)
    # Without deltas between commits, the remote is as large as one that has never been repacked.
    chain = CommitChain(find_remote(str(remote), folder), folder / "writer.git")
    git(folder / "writer.git", "config", "core.bigFileThreshold", "1")
    chain.push(chain.commit(None, hourly_files(suite, days * 24 - 1)))
    print(
        f"| The remote, without deltas | {size_of(remote / 'objects') / 1e6:.0f} MB |",
        flush=True,
    )

    bot = new_clone(folder, "bot")
    print(f"| `status` on a new machine | {cpu_seconds(bot, 'status'):.1f} s |", flush=True)
    print(f"| The local copy | {size_of(bot / '.git/quarantine') / 1e6:.0f} MB |")
    warm = sorted(cpu_seconds(bot, "status") for _ in range(3))[1]
    print(f"| `status` with a current copy | {warm:.1f} s |")

    (folder / "records").mkdir()
    for number, (lines, passes) in enumerate(suite.next_hour(days * 24 - 1)):
        lines += (result_line(test, "passed", [PASSED]) for test in passes)
        (folder / f"records/{number}.jsonl").write_text(record_text(lines))
    git(bot, "config", "remote.origin.receivepack", f"tee '{folder}/upload' | git-receive-pack")
    seconds = cpu_seconds(bot, "ingest", folder / "records")
    print(f"| `ingest` of an hour's {number + 1} runs, with a current copy | {seconds:.1f} s |")
    print(f"| Its upload | {(folder / 'upload').stat().st_size / 1e3:.0f} kB |")
    assert int(git(remote, "rev-list", "--count", REF)) == days * 24

    git(remote, "repack", "-adfq")
    print(f"| The remote, repacked | {size_of(remote / 'objects') / 1e6:.0f} MB |", flush=True)
    seconds = cpu_seconds(new_clone(folder, "laptop"), "status")
    print(f"| `status` on a new machine, after the repack | {seconds:.1f} s |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--flakes", type=int, default=5, help="flaky tests in each run")
    args = parser.parse_args()
    os.environ.pop("PYTEST_QUARANTINE_HISTORY", None)
    print("| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name), args.days, args.flakes)


if __name__ == "__main__":
    main()
