"""Measure the time, memory and disk space that `ingest` and `status` need for a large history.

Run `python benchmarks/history.py [RUNS...]` on Linux or macOS. For each number of runs, it makes up
that many records of 20,000 tests, 100 of which flake. It prints a table for docs/performance.md.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS, FAILING = 20_000, 100


def fake_traceback(rng, test):
    """Return a traceback with random details, so that it does not compress too well."""
    frames = (
        f"self = <shop.part_{rng.randrange(300)}.Client object at {rng.getrandbits(47):#x}>\n\n"
        f"    def step_{rng.randrange(900)}(self, request, timeout={rng.random():.3f}):\n"
        ">       return self.transport.send(request, timeout=timeout)\n\n"
        f"shop/part_{rng.randrange(300)}.py:{rng.randrange(900)}: in send\n{'_ ' * 39}\n"
        for _ in range(8)
    )
    return f"{test}\n{''.join(frames)}E   TimeoutError"


def write_records(folder, runs, scattered, failing=FAILING):
    """Write `runs` records, twenty minutes apart, in each of which `failing` tests flake.

    The same tests flake in every run. With `scattered`, each run picks its flaky tests anew.
    """
    rng = random.Random(1)
    tests = [
        f"tests/area_{n // 2000}/test_m{n // 40}.py::TestThing::test_case_{n}" for n in range(TESTS)
    ]
    usual_flaky = rng.sample(range(TESTS), failing)
    passed = {"outcome": "passed", "duration": 0.001234}

    def line(test, verdict, attempts):
        fields = {"test": test, "verdict": verdict, "worker": "main", "attempts": attempts}
        return json.dumps({"kind": "test", **fields}) + "\n"

    passes = [line(test, "passed", [passed]) for test in tests]
    for run in range(runs):
        started = time.gmtime(time.time() - (runs - run) * 1200)
        run_line = {
            "kind": "run",
            "format": "pytest-quarantine-record",
            "version": 1,
            "id": f"run{run}",
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", started),
            "commit": f"{run:040x}",
            "branch": "main",
            "event": "push",
            "reruns": 2,
            "tags": ["linux"],
            "packages": {f"package{n}": "1.0" for n in range(100)},
        }
        lines = list(passes)
        for n in rng.sample(range(TESTS), failing) if scattered else usual_flaky:
            error = f"TimeoutError: no reply on port {rng.randrange(30000, 60000)}"
            failure = {"phase": "call", "kind": "ordinary", "error": error}
            failures = [{**failure, "traceback": fake_traceback(rng, tests[n])}]
            failed = {"outcome": "failed", "duration": 2.0, "error": error, "failures": failures}
            lines[n] = line(tests[n], "flaky", [failed, passed])
        text = "".join([json.dumps(run_line), "\n", *lines, '{"kind": "end", "exit": 0}\n'])
        (folder / f"run-{run:04}.jsonl").write_text(text)


def measure(folder, *arguments):
    """Run a pytest-quarantine command, and return its seconds and its peak memory in MB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "pytest_quarantine", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    # macOS gives the peak memory in bytes, and Linux in kilobytes.
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return time.perf_counter() - started, usage.ru_maxrss / unit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=int, default=[50, 500])
    print("| Results | Tests that fail | `ingest` | Its memory | File | `status` | With `--json` |")
    print("|---|---|---|---|---|---|---|")
    for scattered in (False, True):
        for runs in parser.parse_args().runs:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                write_records(folder, runs, scattered)
                seconds, memory = measure(folder, "ingest", ".")
                size = (folder / ".quarantine/history.db").stat().st_size / 1e6
                status, _ = measure(folder, "status")
                as_json, _ = measure(folder, "status", "--json")
            print(
                f"| {runs * TESTS:,} | {'Any' if scattered else 'The same 100'} | {seconds:.1f} s "
                f"| {memory:.0f} MB | {size:.1f} MB | {status:.2f} s | {as_json:.2f} s |"
            )


if __name__ == "__main__":
    main()
