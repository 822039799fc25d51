"""Check that `diagnose` finds the known cause of real flaky tests, and print a table of results.

Run it as `python benchmarks/diagnosis.py CASES.json [NAME...]`. The source of each case is
downloaded from the package index. Its dependencies and this checkout are installed into a virtual
environment of its own. docs/diagnosis.md describes the format of CASES.json.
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
# Each repro command is run this many times, to see how reliably it fails.
REPRO_RUNS = 10
# The comparison with detect-test-pollution takes the median of this many runs of each tool.
TIMED_RUNS = 7


class Case:
    """One flaky test of a published release, unpacked and ready to run below the folder `work`."""

    def __init__(self, spec, work):
        self.spec = spec
        home = work / spec["name"]
        programs = home / "venv" / ("Scripts" if os.name == "nt" else "bin")
        self._environ = {**os.environ, **spec["env"]}
        self._environ["PATH"] = os.pathsep.join([str(programs), os.environ["PATH"]])
        pip = [programs / "python", "-m", "pip", "--quiet"]
        if not (home / "source").exists():
            subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
            only_source = ["--no-deps", "--no-binary", spec["sdist"].partition("=")[0]]
            subprocess.run(
                [*pip, "download", *only_source, "-d", home / "sdist", spec["sdist"]], check=True
            )
            subprocess.run([*pip, "install", "detect-test-pollution", *spec["deps"]], check=True)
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
        """Return the JSON that `diagnose` prints, and the seconds that it took."""
        # We remove the record of any earlier run, because it would reveal the failing order.
        shutil.rmtree(self._folder / ".pytest_cache", ignore_errors=True)
        arguments = [self.spec["test"], "--json", "--", *self.spec["suite_args"]]
        done, seconds = self.run(["pytest-quarantine", "diagnose", *arguments])
        if not done.stdout:
            sys.exit(done.stderr)
        return json.loads(done.stdout), seconds

    def compare_speed(self):
        """Return the median seconds of `diagnose` and of detect-test-pollution, run in turns."""
        theirs = ["detect-test-pollution", "--failing-test", self.spec["test"], "--tests"]
        our_times, their_times = [], []
        for _ in range(TIMED_RUNS):
            _, seconds = self.diagnose()
            our_times.append(seconds)
            _, seconds = self.run([*theirs, *self.spec["suite_args"]])
            their_times.append(seconds)
        return statistics.median(our_times), statistics.median(their_times)


def main():
    """Return 1 if any cause was wrong or any repro command never failed, and otherwise 0."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="Read the cases from this JSON file.")
    parser.add_argument("names", nargs="*", help="Run only the cases with these names.")
    parser.add_argument("--keep", type=Path, help="Keep the environments here, for reuse.")
    args = parser.parse_args()
    specs = json.loads(args.cases.read_text("utf-8"))
    wrong, comparisons = 0, []
    print("| Release | Cause | Found | Culprits | Said | As pasted | Runs | Time |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        for spec in (spec for spec in specs if not args.names or spec["name"] in args.names):
            case = Case(spec, (args.keep or Path(work)).absolute())
            found, seconds = case.diagnose()
            repro_runs = REPRO_RUNS if found["repro"] else 0
            failed = 0
            for _ in range(repro_runs):
                done, _ = case.run(found["repro"])
                failed += f"FAILED {spec['test']}" in done.stdout
            wrong += found["cause"] != spec["cause"] or not failed
            print(
                f"| {spec['sdist']} | {spec['cause']} | {found['cause']} "
                f"| {len(found['culprits'])} | {found['failed']} of {found['runs']} "
                f"| {failed} of {repro_runs} | {found['experiments']} | {seconds:.0f} s |",
                flush=True,
            )
            if spec["sdist"].startswith("six=="):
                comparisons.append(
                    "On six: {:.1f} s; detect-test-pollution: {:.1f} s.".format(
                        *case.compare_speed()
                    )
                )
    print("", *comparisons, sep="\n")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
