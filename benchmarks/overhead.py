"""Measure what the plugin costs, beside its peers. docs/performance.md has the results.

The script installs this checkout and the peers into a temporary environment, and prints a Markdown
table for each part that is named. It needs Linux and valgrind.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[1]
OURS = "pytest-quarantine"
PEERS = ("pytest-rerunfailures", "pytest-retry", "flaky", "pytest-skip")
# These are PyTorch's real lists, by their number of entries.
LISTS = {
    549: "disabled-tests-condensed.2026-01-09.json",
    32_068: "ascend-pytorch-disabled-tests.json.gz",
}
TEST_BODIES = {
    "passing": "pass",
    "failing-once": "assert seen({n})",
    "failing": "assert {n} < 0",
}
FILE_HEADER = "import pytest\nknown = set()\ndef seen(n):\n    return n in known or known.add(n)\n"
COUNT_INSTRUCTIONS = (
    "valgrind",
    "--tool=cachegrind",
    "--cache-sim=no",
    "--cachegrind-out-file=/dev/null",
)


class Run(NamedTuple):
    """One way to run pytest. Without a plugin, it is bare pytest."""

    suite: Path
    plugin: str | None = None
    options: tuple[str, ...] = ()


class Workspace:
    """A folder with an environment, the plugins, and the suites and lists that are measured."""

    def __init__(self, folder, lists):
        self.folder = folder
        self._lists = lists
        self._python = folder / "venv/bin/python"
        # Each plugin has a folder of its own, so that a run loads only the one that it measures.
        if not self._python.exists():
            subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
            self.pip("install", "pytest", "pretend")
            for peer in PEERS:
                self.pip("install", "--no-deps", "--target", folder / peer, peer)
        shutil.rmtree(folder / OURS, ignore_errors=True)
        self.pip("install", "--no-deps", "--target", folder / OURS, CHECKOUT)

    def pip(self, *words):
        subprocess.run([self._python, "-m", "pip", "--quiet", *words], check=True)

    def suite(self, kind, count=1000, marker=""):
        """Return the folder of a generated suite, which has 100 tests in each file."""
        folder = self.folder / f"{kind}-{count}{'-marked' if marker else ''}"
        if not folder.exists():
            folder.mkdir()
            (folder / "pytest.ini").write_text("[pytest]\n")
            for start in range(0, count, 100):
                tests = (
                    f"{marker}def test_{n}():\n    {TEST_BODIES[kind].format(n=n)}\n"
                    for n in range(start, start + 100)
                )
                (folder / f"test_m{start}.py").write_text(FILE_HEADER + "".join(tests))
        return folder

    def list_options(self, count):
        """Return the options for one of PyTorch's lists, and for one more rule that applies."""
        if self._lists:
            path = self._lists.absolute() / LISTS[count]
        else:
            entry = ["1", "https://forge.example/o/r/issues/1", ["linux"]]
            names = (f"test_op_{n}_float32 (__main__.TestOps{n % 300})" for n in range(count))
            path = self.folder / f"list-{count}.json"
            path.write_text(json.dumps(dict.fromkeys(names, entry)))
        one_rule = self.folder / "one.toml"
        one_rule.write_text('[[rule]]\ntest = "test_0"\naction = "mute"\n')
        return (f"--quarantine={path}", f"--quarantine={one_rule}")

    def usual_options(self):
        """Return the options of a usual CI job: retries, a record, and a list that applies."""
        record = f"--quarantine-record={self.folder / 'records'}"
        return ("--quarantine-reruns=2", record, *self.list_options(549))

    def execute(self, run, prefix=()):
        """Run pytest with an empty cache folder. Return its output and the resources it used."""
        paths = [self.folder / (run.plugin or "none"), *run.suite.glob("src")]
        environ = {name: value for name, value in os.environ.items() if not name.startswith("PYT")}
        environ |= {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(map(str, paths))}
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryDirectory() as cache:
            command = [*prefix, self._python, "-m", "pytest", "-q", f"-ocache_dir={cache}/cache"]
            process = subprocess.Popen(
                [*command, *run.options], cwd=run.suite, env=environ, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            output.seek(0)
            text = output.read()
        if status:
            sys.exit(f"{run} failed:\n{text[-3000:]}")
        return text, usage

    def instructions(self, runs):
        """Return the instructions of each run. An earlier run has written only its bytecode."""

        def count(run):
            self.execute(run._replace(options=(*run.options, "--collect-only")))
            text, _ = self.execute(run, COUNT_INSTRUCTIONS)
            return int(re.findall(r"I\s+refs:\s+([\d,]+)", text)[-1].replace(",", ""))

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(count, runs))

    def cpu_seconds(self, runs, tries):
        """Return the least CPU time of each run. The runs take turns, to meet the same noise."""
        rounds = [[self.execute(run)[1] for run in runs] for _ in range(tries)]
        by_run = zip(*rounds, strict=True)
        return [min(map(cpu_time, usages)) for usages in by_run]


def cpu_time(usage):
    return usage.ru_utime + usage.ru_stime


def passing(workspace):
    """1,000 trivial tests that pass, in instructions against bare pytest."""
    suite = workspace.suite("passing")
    ids = workspace.folder / "ids.txt"
    others = (f"test_other_{n % 300}.py::test_op_{n}_float32\n" for n in range(32_000))
    ids.write_text("".join(others) + "test_m0.py::test_0\n")
    rows = {
        "Idle": [Run(suite, OURS), Run(suite, "pytest-rerunfailures")],
        "Retries, a record, PyTorch's 549 rules, and one more that applies": [
            Run(suite, OURS, workspace.usual_options()),
            Run(suite, "pytest-retry", ("--retries=2",)),
            Run(suite, "flaky", ("--force-flaky", "--max-runs=3", "--no-success-flaky-report")),
            Run(suite, "pytest-rerunfailures", ("--reruns=2",)),
        ],
        "32,000 rules, and one that applies": [
            Run(suite, OURS, workspace.list_options(32_068)),
            Run(suite, "pytest-skip", (f"--skip-from-file={ids}",)),
        ],
    }
    runs = [Run(suite), *(run for row in rows.values() for run in row)]
    counts = dict(zip(runs, workspace.instructions(runs), strict=True))
    ratios = {run: f"{count / counts[Run(suite)]:.3f}" for run, count in counts.items()}
    for name, (ours, *peers) in rows.items():
        yield name, ratios[ours], ", ".join(f"{peer.plugin} {ratios[peer]}" for peer in peers)


def failing(workspace):
    """1,000 known failures, in CPU time against a peer."""
    once, always = workspace.suite("failing-once"), workspace.suite("failing")
    names = workspace.folder / "all.txt"
    names.write_text("".join(f"test_{n}\n" for n in range(1000)))
    rerunfailures = Run(once, "pytest-rerunfailures", ("--reruns=1",))
    xfail_marker = Run(workspace.suite("failing", marker="@pytest.mark.xfail\n"))
    rows = {
        "1,000 tests that fail once": (Run(once, OURS, ("--quarantine-reruns=1",)), rerunfailures)
    }
    for action in ("xfail", "mute"):
        ours = Run(always, OURS, (f"--quarantine={names}", f"--quarantine-action={action}"))
        rows[f"1,000 failures under `{action}`"] = (ours, xfail_marker)
    runs = list(dict.fromkeys(run for row in rows.values() for run in row))
    seconds = dict(zip(runs, workspace.cpu_seconds(runs, 5), strict=True))
    for name, (ours, peer) in rows.items():
        share = f"{seconds[ours]:.1f} s, or {seconds[ours] / seconds[peer]:.2f} of the peer's"
        peer_name = peer.plugin or "pytest's xfail marker"
        yield name, share, f"{peer_name} {seconds[peer]:.1f} s"


def real(workspace):
    """The test suite of packaging 25.0, in CPU time."""
    home = workspace.folder / "real"
    if not home.exists():
        sdist = ("--no-deps", "--no-binary=packaging", "packaging==25.0")
        workspace.pip("download", "--dest", home, *sdist)
        shutil.unpack_archive(next(home.iterdir()), home)
    suite = home / "packaging-25.0"
    ways = {"Idle": (), "Retries, a record and 550 rules": workspace.usual_options()}
    runs = [Run(suite, OURS, ("tests", *options)) for options in ways.values()]
    bare, *ours = workspace.cpu_seconds([Run(suite, None, ("tests",)), *runs], 3)
    for name, seconds in zip(ways, ours, strict=True):
        yield name, f"{seconds:.1f} s", f"bare pytest {bare:.1f} s"


def large(workspace):
    """100,000 trivial tests with the usual options, in CPU time and peak memory."""
    suite = workspace.suite("passing", 100_000)
    runs = [Run(suite, OURS, workspace.usual_options()), Run(suite)]
    workspace.execute(Run(suite, None, ("--collect-only",)))
    ours, bare = (workspace.execute(run)[1] for run in runs)
    yield "CPU time", f"{cpu_time(ours):.0f} s", f"bare pytest {cpu_time(bare):.0f} s"
    yield "Peak memory", f"{ours.ru_maxrss >> 10} MB", f"bare pytest {bare.ru_maxrss >> 10} MB"


def main():
    parts = {part.__name__: part for part in (passing, failing, real, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--lists", type=Path, help=f"a folder with {' and '.join(LISTS.values())}")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the environment")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part named {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as temporary:
        workspace = Workspace((arguments.keep or Path(temporary)).absolute(), arguments.lists)
        for name in arguments.parts or parts:
            print(
                f"\n{parts[name].__doc__}\n\n| Work | pytest-quarantine | Others |\n|---|---|---|"
            )
            for row in parts[name](workspace):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
