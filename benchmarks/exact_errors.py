"""Measure how much a written mute hides, and how many `add` commands a real flaky test needs.

`python benchmarks/exact_errors.py hidden` puts a bug into each of three published projects, and
mutes the failures. It then swaps the bug for another that gives other wrong values, and counts the
failures that the rules hide. `python benchmarks/exact_errors.py flaky CASES.json` takes the real
flaky tests of `diagnosis.py`. Give `--install PATH` to measure another checkout of the plugin.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

CHECKOUT = Path(__file__).parents[1]
GREEN_RUNS = 20
# We give up on a test that has not failed once in this many runs.
MAX_RUNS = 100
ADD = ["pytest_quarantine", "add", "--last-failed", "--action", "mute"]
# Each project has its packages, pytest's arguments, and its edits. An edit is a file, a regex for
# some correct code, and what the first and the second bug put there.
PROJECTS = {
    "inflection==0.5.1": (
        [],
        ["test_inflection.py", "inflection", "--doctest-modules"],
        [
            ("inflection/__init__.py", r"word.lower\(\)$", "word.upper()", "word.title()"),
            ("inflection/__init__.py", r'return "th"', 'return "st"', 'return ""'),
        ],
    ),
    "num2words==0.5.13": (
        [],
        [f"tests/test_{language}.py" for language in ("de", "en", "fr", "nl")],
        [("num2words/__init__.py", r"\(number, \*\*kwargs\)$", r"\g<0>[1:]", r"\g<0>[:-1]")],
    ),
    "toolz==1.0.0": (
        [],
        ["toolz", "--doctest-modules", "-k", "dicttoolz or itertoolz"],
        [
            ("toolz/dicttoolz.py", r"return (rv|d2)$", r"return {**\1, 0: 0}", "return {}"),
            ("toolz/itertoolz.py", r"return (rv|d|dict\(d\))$", r"return {0: \1}", "return {}"),
        ],
    ),
}


class Suite:
    """A published project, unpacked, with the Python of an environment that has the plugin."""

    def __init__(self, python, sdist, packages, home):
        self.python = python
        only_source = ["--no-deps", "--no-binary", sdist.partition("=")[0]]
        pip = [python, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "download", *only_source, "-d", home / "sdist", sdist], check=True)
        if packages:
            subprocess.run([*pip, "install", *packages], check=True)
        shutil.unpack_archive(next((home / "sdist").iterdir()), home / "source")
        self.folder = next((home / "source").iterdir())

    def run(self, *arguments):
        # An edit that keeps a file's size could otherwise meet its old bytecode.
        command = [self.python, "-B", "-m", *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def failures(self, *arguments):
        """Run pytest, and return the text of each failure by its test, without memory addresses."""
        self.run("pytest", "--junitxml=junit.xml", "--tb=short", *arguments)
        cases = ElementTree.parse(self.folder / "junit.xml").iter("testcase")
        found = ((case, case.find("failure")) for case in cases)
        return {
            (case.get("classname"), case.get("name")): re.sub(r"0x\w+", "", failure.text)
            for case, failure in found
            if failure is not None
        }


def measure_hidden(suite, arguments, edits):
    """Return a table's cells: muted, still red, failing with another value, and hidden."""
    correct = {file: (suite.folder / file).read_text("utf-8") for file, *_ in edits}

    def plain_failures_with_bug(number):
        texts = dict(correct)
        for file, code, *bugs in edits:
            texts[file] = re.sub(f"(?m){code}", bugs[number], texts[file])
        for file, text in texts.items():
            (suite.folder / file).write_text(text, "utf-8")
        failures = suite.failures("-p", "no:quarantine", "-vv", *arguments)
        # The words are sorted, because pytest prints a set in another order in each run.
        return {
            test: sorted(re.findall(r"\w+", text))
            for test, text in failures.items()
            if re.search("[Aa]ssert|Got", text)
        }

    first = plain_failures_with_bug(0)
    suite.run("pytest", *arguments)
    suite.run(*ADD).check_returncode()
    still_red = suite.failures(*arguments)
    second = plain_failures_with_bug(1)
    changed = {test for test in first if second.get(test, first[test]) != first[test]}
    hidden = changed - set(suite.failures(*arguments))
    return len(first), len(still_red), len(changed), len(hidden)


def measure_flaky(suite, fails_with):
    """Return how many `add` commands it takes until the runs are green, and how many runs."""
    arguments = fails_with["order"]
    if fails_with.get("twice"):
        arguments = ["--keep-duplicates", *[arguments[0].partition("::")[0]] * 2]
    spin = [sys.executable, "-c", "while True: pass"]
    load = [subprocess.Popen(spin) for _ in range(4 if fails_with.get("cpu_contention") else 0)]
    adds = green = runs = 0
    try:
        while runs < MAX_RUNS and not (adds and green == GREEN_RUNS):
            runs += 1
            green += 1
            if suite.run("pytest", *arguments).returncode:
                suite.run(*ADD).check_returncode()
                adds, green = adds + 1, 0
    finally:
        for process in load:
            process.kill()
    rules = suite.folder / "quarantine.toml"
    print(rules.read_text("utf-8") if adds else "It never failed.", file=sys.stderr)
    return adds, runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["hidden", "flaky"])
    parser.add_argument("cases", nargs="?", type=Path, help="Read the flaky tests from this file.")
    parser.add_argument("--install", default=CHECKOUT, help="Measure the plugin in this folder.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        python = work / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
        subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
        subprocess.run([python, "-m", "pip", "--quiet", "install", args.install], check=True)
        if args.what == "hidden":
            print("Project | Muted | Still red | Then another value | Hidden")
            for sdist, (packages, arguments, edits) in PROJECTS.items():
                suite = Suite(python, sdist, packages, work / sdist.partition("=")[0])
                print(sdist, *measure_hidden(suite, arguments, edits), sep=" | ", flush=True)
        else:
            print("Project | Adds | Runs")
            for case in json.loads(args.cases.read_text("utf-8")):
                suite = Suite(python, case["sdist"], case["deps"], work / case["name"])
                cells = measure_flaky(suite, case["fails_with"])
                print(case["sdist"], *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
