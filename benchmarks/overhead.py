"""What the plugin costs, beside its peers: `python benchmarks/overhead.py [--lists DIR] [PART...]`.

It installs this checkout and the peers into a temporary environment. Linux only; it needs valgrind.
"""

import argparse
import concurrent.futures
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
OURS = "pytest-quarantine"
PEERS = ("pytest-rerunfailures", "pytest-retry", "flaky", "pytest-skip")
LISTS = {
    549: "disabled-tests-condensed.2026-01-09.json",
    32_068: "ascend-pytorch-disabled-tests.json.gz",
}
BODIES = {
    "passing": "pass",
    "once": "assert seen({n})",
    "failing": "assert {n} < 0",
}
HEADER = "known = set()\ndef seen(n):\n    return n in known or known.add(n)\n"


class Bench:
    def __init__(self, work, lists):
        self.work, self._lists = work, lists
        self.python = work / "venv/bin/python"
        if not self.python.exists():
            subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
            self.pip("install", "pytest", "pretend")
            for peer in PEERS:
                self.pip("install", "--no-deps", "--target", work / peer, peer)
        shutil.rmtree(work / OURS, ignore_errors=True)
        self.pip("install", "--no-deps", "--target", work / OURS, CHECKOUT)

    def pip(self, *words):
        subprocess.run([self.python, "-m", "pip", "--quiet", *words], check=True)

    def suite(self, kind, count=1000, marker=""):
        folder = self.work / f"{kind}-{count}-{len(marker)}"
        if not folder.exists():
            folder.mkdir()
            (folder / "pytest.ini").write_text("[pytest]\n")
            for start in range(0, count, 100):
                tests = (
                    f"{marker}def test_{n}():\n    {BODIES[kind].format(n=n)}\n"
                    for n in range(start, start + 100)
                )
                text = "".join(["import pytest\n", HEADER, *tests])
                (folder / f"test_m{start}.py").write_text(text)
        return folder

    def list_of(self, count):
        """Return PyTorch's real list, or a made-up one of its shape and size."""
        if self._lists:
            return self._lists.absolute() / LISTS[count]
        entry = ["1", "https://forge.example/o/r/issues/1", ["linux"]]
        table = {f"test_op_{n}_float32 (__main__.TestOps{n % 300})": entry for n in range(count)}
        (path := self.work / f"list-{count}.json").write_text(json.dumps(table))
        return path

    def run(self, folder, plugin, options, before=()):
        """Return the run's output and its use of resources."""
        environ = {name: v for name, v in os.environ.items() if not name.startswith("PYT")}
        environ |= {"PYTHONHASHSEED": "0", "PYTHONPATH": str(self.work / (plugin or "none"))}
        environ["PYTHONPATH"] += f":{folder / 'src'}" * (folder / "src").exists()
        command = [*before, self.python, "-m", "pytest", "-q", *options]
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                command, cwd=folder, env=environ, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            output.seek(0)
            text = output.read()
        if status:
            sys.exit(f"{plugin} {options} failed:\n{text[-3000:]}")
        return text, usage

    def instructions(self, folder, plugin, options, cold=False):
        """The run before it writes the bytecode and, unless `cold`, leaves the lists read."""
        self.run(folder, plugin, options)
        for kept in folder.glob(".pytest_cache/d/quarantine/read-*") if cold else ():
            kept.unlink()
        return self.count(folder, plugin, options)

    def count(self, folder, plugin, options):
        counting = [
            "valgrind",
            "--tool=cachegrind",
            "--cache-sim=no",
            "--cachegrind-out-file=/dev/null",
        ]
        text, _ = self.run(folder, plugin, options, counting)
        return int(re.findall(r"I\s+refs:\s+([\d,]+)", text)[-1].replace(",", ""))

    def seconds(self, runs, tries):
        """Return the least CPU time of each, taking turns."""
        rounds = [[self.run(*each)[1] for each in runs] for _ in range(tries)]
        return [min(u.ru_utime + u.ru_stime for u in some) for some in zip(*rounds, strict=True)]

    def compare(self, runs, tries):
        """Return the CPU time and the instructions of each."""
        seconds = self.seconds(runs, tries)
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            counts = pool.map(lambda each: self.count(*each), runs)
        return list(zip(seconds, counts, strict=True))

    def usual(self):
        record = f"--quarantine-record={self.work / 'records'}"
        return ["--quarantine-reruns=2", f"--quarantine={self.list_of(549)}", record]

    def in_play(self):
        """The same, with a rule that applies, so that the whole plugin is loaded."""
        (path := self.work / "one.toml").write_text('[[rule]]\ntest = "test_0"\naction = "mute"\n')
        return [*self.usual(), f"--quarantine={path}"]


def instructions(bench):
    folder = bench.suite("passing")
    ids = bench.work / "ids.txt"
    ids.write_text(
        "".join(f"test_other_{n % 300}.py::test_op_{n}_float32\n" for n in range(32_000))
    )
    rows = {
        "1,000 trivial tests, idle": [(OURS, []), ("pytest-rerunfailures", [])],
        "With 2 retries; we also have 549 rules and a record": [
            (OURS, bench.usual()),
            ("pytest-retry", ["--retries=2"]),
            ("flaky", ["--force-flaky", "--max-runs=3", "--no-success-flaky-report"]),
            ("pytest-rerunfailures", ["--reruns=2"]),
        ],
        "With a list of 32,000": [
            (OURS, [f"--quarantine={bench.list_of(32_068)}"]),
            ("pytest-skip", [f"--skip-from-file={ids}"]),
        ],
    }
    bare = bench.instructions(folder, None, [])
    for name, contenders in rows.items():
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            counts = list(pool.map(lambda pair: bench.instructions(folder, *pair), contenders))
        peers = (
            f"{p} {n / bare:.3f}" for (p, _), n in zip(contenders[1:], counts[1:], strict=True)
        )
        yield (
            f"{name}; instructions against bare pytest",
            f"{counts[0] / bare:.3f}",
            ", ".join(peers),
        )


def dearer(bench):
    """What the same suite costs where the short ways do not apply."""
    folder = bench.suite("passing")
    bare = bench.instructions(folder, None, [])
    for name, options, cold in (
        ("Retries, 549 rules and a record; one more rule applies", bench.in_play(), False),
        ("Retries, 549 rules and a record; the list is new", bench.usual(), True),
        ("A list of 32,000 that is new", [f"--quarantine={bench.list_of(32_068)}"], True),
    ):
        count = bench.instructions(folder, OURS, options, cold)
        yield f"{name}; instructions against bare pytest", f"{count / bare:.3f}", ""


def beside(name, ours, peer, theirs):
    time, count = (mine / other for mine, other in zip(ours, theirs, strict=True))
    mine = f"{ours[0]:.1f} s: {time:.2f} of its CPU, {count:.3f} of its instructions"
    return name, mine, f"{peer} {theirs[0]:.1f} s"


def failures(bench):
    once, failing = bench.suite("once"), bench.suite("failing")
    (path := bench.work / "all.txt").write_text("".join(f"test_{n}\n" for n in range(1000)))
    runs = [
        (once, "pytest-rerunfailures", ["--reruns=1"]),
        (bench.suite("failing", marker="@pytest.mark.xfail\n"), None, []),
        (once, OURS, ["--quarantine-reruns=1"]),
        (failing, OURS, [f"--quarantine={path}", "--quarantine-action=xfail"]),
        (failing, OURS, [f"--quarantine={path}", "--quarantine-action=mute"]),
    ]
    rerunfailures, marker, retried, expected, muted = bench.compare(runs, 5)
    yield beside("1,000 tests that fail once", retried, "pytest-rerunfailures", rerunfailures)
    yield beside("1,000 failures under `xfail`", expected, "pytest's xfail", marker)
    yield beside("1,000 failures under `mute`", muted, "pytest's xfail", marker)


def scale(bench):
    for count in (10_000, 100_000):
        folder = bench.suite("passing", count)
        bench.run(folder, OURS, ["--collect-only", *bench.in_play()])

        def measure(plugin, options, folder=folder):
            size = bench.run(folder, plugin, options)[1].ru_maxrss * 1024
            return bench.count(folder, plugin, options), size

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            bare, ours = pool.map(measure, (None, OURS), ([], bench.in_play()))
        added = (mine - base for mine, base in zip(ours, bare, strict=True))
        words = "{:,.0f} instructions, {:,.0f} bytes"
        yield (
            f"{count:,} tests, with retries, rules that apply and a record; added to each",
            words.format(*(each / count for each in added)),
            "bare pytest takes " + words.format(*(each / count for each in bare)),
        )


def real(bench):
    home = bench.work / "real"
    if not home.exists():
        bench.pip("download", "--no-deps", "--no-binary=packaging", "-d", home, "packaging==25.0")
        shutil.unpack_archive(next(home.iterdir()), home)
    folder = home / "packaging-25.0"
    ways = {"idle": [], "with retries, rules and a record": bench.in_play()}
    runs = [(folder, OURS, ["tests", *options]) for options in ways.values()]
    bare, *ours = bench.seconds([(folder, None, ["tests"]), *runs], 3)
    for name, seconds in zip(ways, ours, strict=True):
        yield f"packaging 25.0, {name}; CPU", f"{seconds:.1f} s", f"bare pytest {bare:.1f} s"


def main():
    parts = {each.__name__: each for each in (instructions, dearer, failures, real, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--lists", type=Path, help=f"a folder with {' and '.join(LISTS.values())}")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the environment")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench((given.keep or Path(work)).absolute(), given.lists)
        print("| Work | pytest-quarantine | Others |\n|---|---|---|")
        for name in given.parts or parts:
            for row in parts[name](bench):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
