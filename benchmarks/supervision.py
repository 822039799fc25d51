"""Measure what surviving crashes costs per trivial test, beside a plain run and one xdist worker.

Usage: python benchmarks/supervision.py. Start-up is taken out by running two sizes of suite.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SMALL, LARGE = 500, 5500
ROUNDS = 5
MODES = {
    "Plain pytest": [],
    "`--quarantine-survive-crashes`": ["-p", "quarantine", "--quarantine-survive-crashes"],
    "`-n1`": ["-p", "xdist", "-n1"],
}


def run(folder, size, flags):
    """Return the CPU time of all processes, and the time on the clock."""
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "SIZE": str(size)}
    before, began = os.times(), time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", *flags]
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - began


def main():
    times = {(mode, size): [] for mode in MODES for size in (SMALL, LARGE)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_trivial.py").write_text(
            "import os, pytest\n"
            "@pytest.mark.parametrize('n', range(int(os.environ['SIZE'])))\n"
            "def test_it(n): pass\n"
        )
        for _ in range(ROUNDS):
            for mode, size in times:
                times[mode, size].append(run(folder, size, MODES[mode]))

    def per_test(mode, kind):
        small, large = (min(each[kind] for each in times[mode, size]) for size in (SMALL, LARGE))
        return (large - small) / (LARGE - SMALL) * 1000

    print("| Run | CPU per test | Clock per test |\n|---|---|---|")
    for mode in MODES:
        pairs = ((per_test(mode, kind), per_test("Plain pytest", kind)) for kind in (0, 1))
        cells = (f"{cost:.2f} ms ({cost / plain:.2f})" for cost, plain in pairs)
        print(f"| {mode} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
