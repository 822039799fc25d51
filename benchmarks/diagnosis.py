"""Diagnose real flaky tests: `python benchmarks/diagnosis.py CASES.json [NAME...]`.

Each case is fetched from the package index and installed, with this checkout, into an environment
of its own. docs/diagnosis.md describes the cases' format.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PASTES, RACES = 10, 7


class Case:
    def __init__(self, facts, work):
        self.facts = facts
        home = work / facts["name"]
        programs = home / "venv" / ("Scripts" if os.name == "nt" else "bin")
        self._environ = {**os.environ, **facts["env"]}
        self._environ["PATH"] = os.pathsep.join([str(programs), os.environ["PATH"]])
        pip = [programs / "python", "-m", "pip", "--quiet"]
        if not (home / "source").exists():
            subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
            only_source = ["--no-deps", "--no-binary", facts["sdist"].partition("=")[0]]
            subprocess.run(
                [*pip, "download", *only_source, "-d", home / "sdist", facts["sdist"]], check=True
            )
            subprocess.run([*pip, "install", "detect-test-pollution", *facts["deps"]], check=True)
            shutil.unpack_archive(next((home / "sdist").iterdir()), home / "source")
        subprocess.run([*pip, "install", CHECKOUT], check=True)
        self._folder = next((home / "source").iterdir())

    def run(self, command):
        """Return the finished process, and the seconds that it took."""
        started = time.perf_counter()
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            cwd=self._folder,
            env=self._environ,
            capture_output=True,
            text=True,
        )
        return done, time.perf_counter() - started

    def diagnose(self):
        # A record would give the order away.
        shutil.rmtree(self._folder / ".pytest_cache", ignore_errors=True)
        words = [self.facts["test"], "--json", "--", *self.facts["suite_args"]]
        done, seconds = self.run(["pytest-quarantine", "diagnose", *words])
        if not done.stdout:
            sys.exit(done.stderr)
        return json.loads(done.stdout), seconds

    def race(self):
        """Return the median seconds that we and detect-test-pollution take, in turns."""
        theirs = ["detect-test-pollution", "--failing-test", self.facts["test"], "--tests"]
        times = [
            (self.diagnose()[1], self.run([*theirs, *self.facts["suite_args"]])[1])
            for _ in range(RACES)
        ]
        return map(statistics.median, zip(*times, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the environments")
    given = parser.parse_args()
    listed = json.loads(given.cases.read_text("utf-8"))
    wrong, races = 0, []
    print("| Release | Cause | Found | Culprits | Said | As pasted | Runs | Time |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        for facts in (each for each in listed if not given.names or each["name"] in given.names):
            case = Case(facts, (given.keep or Path(work)).absolute())
            found, seconds = case.diagnose()
            pasted = [case.run(found["repro"])[0] for _ in range(PASTES if found["repro"] else 0)]
            failed = sum(f"FAILED {facts['test']}" in each.stdout for each in pasted)
            wrong += found["cause"] != facts["cause"] or not failed
            print(
                f"| {facts['sdist']} | {facts['cause']} | {found['cause']} "
                f"| {len(found['culprits'])} | {found['failed']} of {found['runs']} "
                f"| {failed} of {len(pasted)} | {found['experiments']} | {seconds:.0f} s |",
                flush=True,
            )
            if facts["sdist"].startswith("six=="):
                races.append(
                    "On six: {:.1f} s; detect-test-pollution: {:.1f} s.".format(*case.race())
                )
    print("", *races, sep="\n")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
