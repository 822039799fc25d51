"""Check that `diagnose` names the known cause in small projects, and print a table of results.

Run it as `python benchmarks/diagnosis_projects.py [NAME...]`, with time-machine and pytest-xdist
installed. The projects are in diagnosis_projects.toml. If a project has a command under
`record_with`, that command is run first, so that `diagnose` finds the record of a failure.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tomlkit

CASES = Path(__file__).with_suffix(".toml")
# Each repro command is run this many times, to see how reliably it fails.
REPRO_RUNS = 3


def check(case, folder, budget):
    """Diagnose one project, print its row of the table, and return whether the answer is right."""
    for name, text in {"pytest.ini": "[pytest]\n", **case["files"]}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environ = {**os.environ, "PATH": path, **case.get("env", {})}

    def run(command):
        return subprocess.run(
            command, shell=True, cwd=folder, env=environ, capture_output=True, text=True
        )

    if "record_with" in case and run(case["record_with"]).returncode == 0:
        print(f"| {case['name']} | the command for its record did not fail |", flush=True)
        return False
    test = case.get("test", "test_it.py::test_it")
    done = run(f"pytest-quarantine diagnose {test} --json --budget={budget}")
    if not done.stdout:
        sys.exit(done.stderr)
    found = json.loads(done.stdout)
    repro_runs = REPRO_RUNS if found["repro"] else 0
    outputs = [run(found["repro"]).stdout for _ in range(repro_runs)]
    failed = sum(f"FAILED {test}" in output or f"ERROR {test}" in output for output in outputs)
    print(
        f"| {case['name']} | {case['cause']} | {found['cause']} | {found['condition'] or ''} "
        f"| {found['failed']} of {found['runs']} | {failed} of {repro_runs} "
        f"| {found['experiments']} |",
        flush=True,
    )
    return found["cause"] == case["cause"] and (failed > 0 or not found["condition"])


def main():
    """Return 1 if any cause was wrong or any repro command never failed, and otherwise 0."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Run only the projects with these names.")
    parser.add_argument("--cases", type=Path, default=CASES, help="Read the projects from here.")
    parser.add_argument("--budget", default=300, help="Give each diagnosis this many seconds.")
    args = parser.parse_args()
    print("| Project | Cause | Found | Condition | Said | As pasted | Experiments |")
    print("|---|---|---|---|---|---|---|")
    wrong = 0
    for case in tomlkit.parse(args.cases.read_text("utf-8")).unwrap()["case"]:
        if not args.names or case["name"] in args.names:
            with tempfile.TemporaryDirectory() as folder:
                wrong += not check(case, Path(folder), args.budget)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
