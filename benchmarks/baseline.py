"""Check on real projects that `baseline` excuses the base's failures, and never the change's.

Run it as `python benchmarks/baseline.py WORK [NAME...]` on Linux or macOS, with git and a C
compiler. Each project's source is downloaded from the package index into the folder WORK.

A mutation breaks a project's `main`. Harmless changes on top of that should be green. Changes that
have a second mutation must be red if plain pytest shows that a test then fails differently. About
half of those are in the function that is already broken, where only the error may differ.

The name `flask` times the check of Flask 2.2.2's failures under Werkzeug 2.3.8 instead.
"""

import argparse
import ast
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mutation import replaceable_nodes, replacements

CHECKOUT = Path(__file__).parents[1]
IGNORED = "__pycache__/\n.pytest_cache/\n*.egg-info/\nbuild/\n*.so\n"
GIT = ("git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
# Addresses differ from run to run, and so do the lines with which a diff points at their digits.
ADDRESSES = re.compile(r"0x\w+|\n *\? .*")
CHANGES_PER_BASE = 7
# A mutation can cause an endless loop, which may also fill the memory.
CPU_SECONDS = 10
MEMORY_BYTES = 1 << 30


class Spec(NamedTuple):
    """A published project, how it is installed, and which of its modules and tests we use."""

    sdist: str
    # This is "editable", "copy", or "" for a project that is imported from its own folder.
    install: str
    modules: tuple[str, ...]
    tests: tuple[str, ...]
    dependencies: tuple[str, ...] = ()
    # This is a file that is compiled, a text in it, and a wrong text to put there.
    compiled_mutation: tuple[str, str, str] | None = None


PROJECTS = {
    # It has a src layout, and a C extension that is built in place.
    "markupsafe": Spec(
        "markupsafe==3.0.2",
        "editable",
        ("src/markupsafe/__init__.py", "src/markupsafe/_native.py"),
        ("tests", "--ignore=tests/test_leak.py"),
        compiled_mutation=("src/markupsafe/_speedups.c", "= 'g';", "= 'G';"),
    ),
    # It has a flat layout, with the tests inside the package.
    "toolz": Spec(
        "toolz==1.0.0",
        "",
        ("toolz/itertoolz.py", "toolz/dicttoolz.py"),
        ("toolz/tests/test_itertoolz.py", "toolz/tests/test_dicttoolz.py"),
    ),
    # It is installed as a copy, and has a generated `_version.py` that git ignores.
    "humanize": Spec(
        "humanize==4.11.0",
        "copy",
        ("src/humanize/number.py", "src/humanize/filesize.py"),
        ("tests/test_number.py", "tests/test_filesize.py"),
        dependencies=("coverage",),
    ),
}
FLASK = Spec(
    "flask==2.2.2",
    "editable",
    ("src/flask/app.py",),
    ("tests",),
    ("werkzeug==2.3.8", "jinja2", "itsdangerous", "click<8.2", "blinker", "asgiref", "pytest<9"),
)


class Project:
    """A project in a git repository, with an environment of its own."""

    def __init__(self, spec, home):
        self.spec, self._home, self.root = spec, home, home / "repository"
        self._python = home / "venv/bin/python"
        self._environ = {**os.environ, "PYTHONHASHSEED": "0"}
        self._environ["PATH"] = os.pathsep.join([str(self._python.parent), os.environ["PATH"]])
        if not self.root.exists():
            self._download()
        self.git("checkout", "-qf", "-B", "main", "release")
        self.git("clean", "-qfd")
        self._pip("install", "-e", CHECKOUT, *spec.dependencies)
        self.install()

    def _download(self):
        subprocess.run([sys.executable, "-m", "venv", self._home / "venv"], check=True)
        sdist, folder = self.spec.sdist, self._home / "sdist"
        self._pip("download", "--no-deps", "--no-binary", sdist.split("=")[0], "-d", folder, sdist)
        shutil.unpack_archive(next(folder.iterdir()), self._home / "unpacked", filter="data")
        next((self._home / "unpacked").iterdir()).rename(self.root)
        self.append(".gitignore", IGNORED)
        self.git("init", "-q", "-b", "main")
        self.commit()
        self.git("tag", "release")
        self.git("tag", sdist.split("=")[-1])

    def _pip(self, *arguments):
        subprocess.run([self._python, "-m", "pip", "-q", *arguments], check=True)

    def install(self):
        if self.spec.install:
            editable = ["-e"] if self.spec.install == "editable" else []
            self._pip("install", "--no-deps", "--force-reinstall", *editable, self.root)

    def git(self, *arguments):
        subprocess.run([*GIT, *arguments], cwd=self.root, check=True)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "change")

    def start_branch(self, name, start):
        self.git("checkout", "-qf", "-B", name, start)
        self.git("clean", "-qfd")

    def append(self, path, text):
        with (self.root / path).open("a", encoding="utf-8") as file:
            file.write(text)

    def pytest(self, *options, limit=None):
        """Return the finished run, and the CPU seconds that it and its children took."""
        for module in self.spec.modules:
            # Python cannot see an edit that keeps a file's size and falls in the same second.
            folder = (self.root / module).parent
            if self.spec.install == "copy":
                # This has the effect of installing again, in a fraction of the time.
                folder = next(self._home.glob(f"venv/lib/*/site-packages/{folder.name}"))
                shutil.copy(self.root / module, folder)
            for bytecode in folder.glob(f"__pycache__/{Path(module).stem}.*"):
                bytecode.unlink()
        before = sum(os.times()[2:4])
        command = [self._python, "-m", "pytest", "--color=no", *self.spec.tests, *options]
        done = subprocess.run(
            command, cwd=self.root, env=self._environ, capture_output=True, preexec_fn=limit
        )
        return done, sum(os.times()[2:4]) - before

    def failures(self):
        """Return each failed test's error in a run without the plugin, or None if it never ends."""
        report = self._home / "junit.xml"
        options = ("-p", "no:quarantine", "-vv", "--tb=line", f"--junitxml={report}")
        done, _ = self.pytest(*options, limit=limit_resources)
        if done.returncode not in (0, 1, 2) or b"MemoryError" in done.stdout:
            return None
        return {
            (case.get("classname"), case.get("name")): ADDRESSES.sub("", fault.get("message"))
            for case in ET.parse(report).iter("testcase")
            for fault in (*case.iter("failure"), *case.iter("error"))
        }

    def is_green(self, expected, name):
        """Run with the baseline. Keep the output and the change if the result is not `expected`."""
        done, _ = self.pytest("-q", "--tb=line", "--quarantine-baseline=main")
        if done.returncode not in (0, 1, 2):
            sys.exit(f"pytest exited with {done.returncode}:\n{done.stdout}\n{done.stderr}")
        if (done.returncode == 0) != expected:
            self.git("tag", "-f", name)
            (self._home / f"{name}.txt").write_bytes(done.stdout + done.stderr)
            print(f"unexpected: see {self._home / name}.txt, and the tag {name}", flush=True)
        return done.returncode == 0


def limit_resources():
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


def wrong_versions(node):
    """Yield slightly wrong versions of a node, including ones that only change a result."""
    yield from replacements(node)
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) < 12:
        yield ast.Constant(node.value + "x")
    if isinstance(node, ast.Call) and node.args and not isinstance(node.args[0], ast.Starred):
        yield node.args[0]
    if isinstance(node, ast.Return) and node.value:
        yield ast.Return(ast.Constant(None))


def mutations(project):
    """Return the module, the function's line and the new source for each possible mutation."""
    found = []
    for module in project.spec.modules:
        source = (project.root / module).read_bytes()
        lines = source.splitlines(keepends=True)
        functions = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.FunctionDef))
        for function in functions:
            # Positions within an f-string are not reliable before Python 3.12.
            strings = (n for n in ast.walk(function) if isinstance(n, ast.JoinedStr))
            skipped = {part for string in strings for part in ast.walk(string)}
            for node, _ in replaceable_nodes(ast.Module(function.body, [])):
                if node in skipped or getattr(node, "lineno", 0) != getattr(node, "end_lineno", 1):
                    continue
                before, line = lines[: node.lineno - 1], lines[node.lineno - 1]
                for wrong in wrong_versions(node):
                    text = ast.unparse(wrong).encode()
                    text = b"(%s)" % text if isinstance(wrong, ast.expr) else text
                    edited = line[: node.col_offset] + text + line[node.end_col_offset :]
                    new_source = b"".join([*before, edited, *lines[node.lineno :]])
                    found.append((module, function.lineno, new_source))
    return found


def change_harmlessly(project, module, number):
    """Make one of several kinds of change that leave every existing test as it was."""
    file, tests = project.root / module, Path(project.spec.tests[0])
    kind = number % 5
    if kind == 0:
        file.write_bytes(b"# This comment moves every line.\n" + file.read_bytes())
    elif kind == 1:
        project.append(module, "\n\ndef added_function():\n    return 1\n")
    elif kind == 2:
        project.append(next(project.root.glob("README*")), "\nOne more line.\n")
    elif kind == 3:
        test_file = tests if tests.suffix else tests / "test_added.py"
        project.append(test_file, "\n\ndef test_added():\n    assert True\n")
    else:
        project.append(file.with_name("added_module.py"), "VALUE = 1\n")


def break_main(project, chance):
    """Commit a mutation to `main` that fails tests. Return its place, and the tests' errors."""
    project.start_branch("main", "release")
    candidates = mutations(project)
    while True:
        project.start_branch("main", "release")
        module, function, source = chance.choice(candidates)
        (project.root / module).write_bytes(source)
        if failures := project.failures():
            project.commit()
            return module, function, failures


def measure(project, bases, chance):
    """Return the counts of changes, and of green runs, for one project."""
    counts = Counter()
    if project.failures() != {}:
        sys.exit(f"the tests of {project.spec.sdist} fail before any mutation")
    for base in range(bases):
        module, function, on_base = break_main(project, chance)
        candidates = mutations(project)
        chance.shuffle(candidates)
        nearby = [each for each in candidates if each[:2] == (module, function)]
        others = [each for each in candidates if each[:2] != (module, function)]
        for number in (2 * base, 2 * base + 1):
            project.start_branch("change", "main")
            change_harmlessly(project, module, number)
            project.commit()
            counts["harmless"] += 1
            counts["harmless and green"] += project.is_green(True, f"harmless-{number}")
        tried = 0
        while tried < CHANGES_PER_BASE:
            project.start_branch("change", "main")
            mutated, _, source = (nearby if nearby and tried % 2 == 0 else others).pop()
            (project.root / mutated).write_bytes(source)
            change_harmlessly(project, module, tried)
            on_change = project.failures()
            if on_change is None or on_change.items() <= on_base.items():
                counts["mutations left out"] += 1
                continue
            project.commit()
            tried += 1
            counts["fail differently"] += 1
            counts["only in their errors"] += on_change.keys() <= on_base.keys()
            counts["false greens"] += project.is_green(False, f"mutated-{base}-{tried}")
        print(f"  after {base + 1} of {bases} bases: {dict(counts)}", flush=True)
    if project.spec.compiled_mutation:
        path, right, wrong = project.spec.compiled_mutation
        project.start_branch("change", "main")
        (project.root / path).write_text((project.root / path).read_text().replace(right, wrong))
        project.commit()
        project.install()
        if project.failures().items() <= on_base.items():
            sys.exit(f"the mutation of {path} changed no test")
        counts["fail differently"] += 1
        counts["false greens"] += project.is_green(False, "compiled")
    return counts


def time_flask(project):
    project.start_branch("change", "main")
    change_harmlessly(project, FLASK.modules[0], 1)
    project.commit()
    # On a busy machine, the default budget could end the check early.
    checked = ("--quarantine-baseline=main", "--quarantine-baseline-budget=3600")
    # This run fills the caches. Without tracebacks it is the quickest that the suite can be.
    project.pytest("-q", "--tb=no")
    for style in ("--tb=auto", "--tb=no"):
        _, plain = project.pytest("-q", style, "-p", "no:quarantine")
        done, whole = project.pytest("-q", style, *checked)
        print(f"flask {style}: exit {done.returncode}, {done.stdout.decode().splitlines()[-1]}")
        print(f"  {plain:.1f} CPU s without the plugin, {whole:.1f} with the check", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the projects, which can be reused")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(PROJECTS)} and flask")
    parser.add_argument("--bases", type=int, default=10, help="broken bases for each project")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    total = Counter()
    for name in arguments.names or [*PROJECTS, "flask"]:
        if name not in (*PROJECTS, "flask"):
            parser.error(f'unknown project "{name}"')
        project = Project(PROJECTS.get(name, FLASK), arguments.work.resolve() / name)
        if name == "flask":
            time_flask(project)
        else:
            counts = measure(project, arguments.bases, random.Random(arguments.seed))
            print(f"{name}: {dict(counts)}", flush=True)
            total.update(counts)
    if total:
        print(f"in all: {dict(total)}")
    return bool(total["false greens"]) or total["harmless and green"] < 0.95 * total["harmless"]


if __name__ == "__main__":
    sys.exit(main())
