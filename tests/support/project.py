"""A throwaway project, and real pytest runs of it in their own processes."""

import itertools
import json
import os
import re
import subprocess
import sys
import textwrap
import xml.etree.ElementTree as ET
from functools import cached_property
from pathlib import Path

import pytest

import support
from support import WINDOWS, missing

# `from tally import ...` in a project's tests: state that outlives an attempt and a process.
TALLY = '''
import pathlib

def count(name="attempt"):
    """Return 1 at the first call with this name, then 2, and so on."""
    with pathlib.Path(__file__).with_name(f"count-{name}").open("ab", buffering=0) as file:
        file.write(b".")
        return file.tell()

def die(name="SIGABRT"):
    """End this process with the signal, or on Windows in the way that corresponds to it."""
    import faulthandler, os, signal, sys
    if sys.platform == "win32":
        if name == "SIGABRT":
            faulthandler._sigabrt()
        if name == "SIGSEGV":
            faulthandler._raise_exception(0xC0000005)
        os.kill(os.getpid(), 9)
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), getattr(signal, name))

def note(event):
    with pathlib.Path(__file__).with_name("events").open("a") as file:
        file.write(f"{event}\\n")
'''
# Installed for other tests, and slow to start: by our name for them, and by pytest's.
_OPTIONAL = {
    "asyncio": "asyncio",
    "cov": "pytest_cov",
    "django": "django",
    "hypothesis": "hypothesispytest",
}


def _peer(name):
    """Return the folder of a plugin that would change every run if it were installed with us."""
    folder = Path(os.environ.get("QUARANTINE_TESTS_PEERS", "nowhere"), name)
    return str(folder) if folder.is_dir() else missing(f"{name} (see .ci/run)")


class Project:
    def __init__(self, pytester, scratch):
        self.path = pytester.path
        self._pytester = pytester
        self._scratch = scratch
        self._numbers = itertools.count()
        self.write("pytest.ini", "[pytest]\n")
        (scratch / "tally.py").write_text(TALLY)

    def write(self, name, text=""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def tests(self, text, name="test_it.py"):
        header = "import os, signal, unittest, pytest\nfrom tally import count, die, note\n"
        return self.write(name, header + textwrap.dedent(text))

    def run_at_python_start(self, code):
        (self._scratch / "sitecustomize.py").write_text(code)

    def ini(self, *lines):
        self.write("pytest.ini", "\n".join(["[pytest]", *lines, ""]))

    def rules(self, *rules, name="quarantine.toml"):
        tables = ("\n".join(f"{k} = {json.dumps(v)}" for k, v in rule.items()) for rule in rules)
        self.write(name, "version = 1\n" + "".join(f"\n[[rule]]\n{table}\n" for table in tables))

    def count(self, name="attempt"):
        path = self._scratch / f"count-{name}"
        return path.stat().st_size if path.exists() else 0

    @property
    def events(self):
        path = self._scratch / "events"
        return path.read_text().splitlines() if path.exists() else []

    def forget(self):
        for path in [*self._scratch.glob("count-*"), *self._scratch.glob("events")]:
            path.unlink()

    def environment(self, plugins=(), **more):
        peers = [_peer(name) for name in plugins if name not in _OPTIONAL]
        return {
            **os.environ,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(self._scratch), *peers]),
            **more,
        }

    def start(self, *args, env=None, cwd=".", plugins=(), bare=False, **popen):
        """Start a run that leaves a record and a JUnit file, unless it is to be `bare`."""
        folder = self._scratch / f"run-{next(self._numbers)}"
        folder.mkdir()
        if not bare:
            off = [f"-pno:{theirs}" for ours, theirs in _OPTIONAL.items() if ours not in plugins]
            args = (*off, f"--quarantine-record={folder}", f"--junitxml={folder}/junit.xml", *args)
        with (folder / "output").open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *map(str, args)],
                cwd=self.path / cwd,
                env=self.environment(plugins, **env or {}),
                stdin=popen.pop("stdin", subprocess.DEVNULL),
                stdout=output,
                stderr=output,
                **popen,
            )
        return Run(process, folder)

    def run(self, *args, **how):
        return self.start(*args, **how).wait()

    def command(self, *args, cwd=".", **env):
        """Run `pytest-quarantine`."""
        done = subprocess.run(
            [sys.executable, "-m", "pytest_quarantine", *map(str, args)],
            cwd=self.path / cwd,
            env=self.environment(**env),
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        print(args, done.stdout[:5000], done.stderr, sep="\n")
        assert "Traceback (most recent" not in done.stderr or "pytest could not" in done.stderr
        done.json = json.loads(done.stdout) if done.stdout.startswith("{") else None
        return done

    def shell(self, command, cwd=".", program=None, plugins=(), **env):
        """Paste a command into `program`, or else into sh or cmd.exe.

        On Windows, a command that says that it needs PowerShell is pasted there instead.
        """
        if not program and WINDOWS and command.endswith("# PowerShell"):
            program = [support.program("pwsh"), "-NoProfile", "-Command"]
            # Without this, PowerShell turns every exit code but 0 into 1.
            command += "\nexit $LASTEXITCODE"
        done = subprocess.run(
            [*program, command] if program else command,
            shell=not program,
            cwd=self.path / cwd,
            env=self.environment(plugins, **env),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=300,
        )
        print(command, done.stdout, done.stderr, sep="\n")
        return done


class Run:
    def __init__(self, process, folder):
        self.process = process
        self.folder = folder

    def wait(self, timeout=300):
        try:
            self.exit = self.process.wait(timeout)
        finally:
            self.process.kill()
            self.output = (self.folder / "output").read_text("utf-8", "replace")
            print(self.output)
        assert "INTERNALERROR" not in self.output or self.exit == 3
        return self

    def shows(self, *patterns):
        pytest.LineMatcher(self.output.splitlines()).fnmatch_lines(patterns)

    @cached_property
    def counts(self):
        """The numbers on the last line."""
        line = [each for each in self.output.splitlines() if re.search(r" in [\d.]+s", each)][-1]
        found = {word: int(n) for n, word in re.findall(r"(\d+) ([a-z]+)", line)}
        return {"error" if k == "errors" else k: n for k, n in found.items() if "warning" not in k}

    @cached_property
    def record(self):
        (path,) = self.folder.glob("*.jsonl")
        return [json.loads(line) for line in path.read_text("utf-8").splitlines()]

    @cached_property
    def results(self):
        """The record's line for each test, by the last part of its id."""
        lines = [line for line in self.record if line["kind"] == "test"]
        named = {line["test"].split("::", 1)[-1]: line for line in lines}
        assert len(named) == len(lines), "a test has two verdicts"
        return named

    @property
    def verdicts(self):
        return {name: line["verdict"] for name, line in self.results.items()}

    @cached_property
    def junit(self):
        return ET.parse(self.folder / "junit.xml").getroot()

    def case(self, name):
        (found,) = (case for case in self.junit.iter("testcase") if case.get("name") == name)
        return found

    def tags_of(self, name):
        return [child.tag for child in self.case(name) if child.tag != "properties"]
