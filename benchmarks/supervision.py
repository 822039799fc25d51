"""Measure what `--quarantine-survive-crashes` costs for each trivial test.

Usage: python benchmarks/supervision.py

It prints a Markdown table that compares the setting with plain pytest and with one xdist worker.
Each mode runs a small and a large suite. The difference between the two leaves out the cost of
starting pytest.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SMALL_SUITE, LARGE_SUITE = 500, 5500
ROUNDS = 5
BASELINE = "Plain pytest"
MODES = {
    BASELINE: [],
    "`--quarantine-survive-crashes`": ["-p", "quarantine", "--quarantine-survive-crashes"],
    "`-n1`": ["-p", "xdist", "-n1"],
}
TESTS = """\
import os, pytest
@pytest.mark.parametrize('n', range(int(os.environ['SIZE'])))
def test_it(n): pass
"""


class Timing(NamedTuple):
    """The seconds that one run took, in CPU time of all its processes and on the clock."""

    cpu: float
    clock: float


def cpu_seconds_of_children():
    times = os.times()
    return times.children_user + times.children_system


def time_run(folder, size, flags):
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "SIZE": str(size)}
    command = [sys.executable, "-m", "pytest", "-q", *flags]
    cpu_before, clock_before = cpu_seconds_of_children(), time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    return Timing(cpu_seconds_of_children() - cpu_before, time.perf_counter() - clock_before)


def milliseconds_per_test(timings, mode, field):
    """Return the cost of one more test, from the fastest run of each size of suite."""
    small = min(getattr(timing, field) for timing in timings[mode, SMALL_SUITE])
    large = min(getattr(timing, field) for timing in timings[mode, LARGE_SUITE])
    return (large - small) / (LARGE_SUITE - SMALL_SUITE) * 1000


def main():
    timings = {(mode, size): [] for mode in MODES for size in (SMALL_SUITE, LARGE_SUITE)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_trivial.py").write_text(TESTS)
        # The modes take turns, so that a busy moment on the machine does not slow just one of them.
        for _ in range(ROUNDS):
            for mode, size in timings:
                timings[mode, size].append(time_run(folder, size, MODES[mode]))

    print("| Run | CPU per test | Clock per test |\n|---|---|---|")
    for mode in MODES:
        cells = []
        for field in Timing._fields:
            cost = milliseconds_per_test(timings, mode, field)
            baseline = milliseconds_per_test(timings, BASELINE, field)
            cells.append(f"{cost:.2f} ms ({cost / baseline:.2f})")
        print(f"| {mode} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
