"""A real shell passes on every word of a quoted command exactly as it was given."""

import json
import random
import re
import subprocess
import sys

import pytest

from pytest_quarantine.core import shell
from pytest_quarantine.core.shell import Shell

from support import posix_only, program

ECHO = "import json, os, sys; print(json.dumps([os.environ['VALUE'], *sys.argv[1:]]))"
PIECES = [
    *"ab -_.,:;=@#$%&|<>(){}[]*?!~`'\"\\/\t\né\u2018\u2019\u201c日ё\U0001f600",
    *("$(exit 3)", "##[error]", "##vso[x]", "::", "--", "--%", "1kb", "0x1"),
]


def awkward_words(seed, count):
    """Return random words made of characters and sequences that are special to some shell."""
    rng = random.Random(seed)
    made = ("".join(rng.choices(PIECES, k=rng.randrange(1, 6))) for _ in range(count))
    # Each word ends in a letter, because sh drops a line break at the end of `$(...)`.
    return [f"{word}z" for word in made] + ["-p", "no:x", "--a=b.c", "-o", "a=", "-x.y", "", "007"]


def received(command, tmp_path, dialect, sent, **how):
    """Run a quoted command in a shell, and return the words that reached the program.

    The first word of `sent` is passed as an environment variable, and the others as arguments.
    """
    (tmp_path / "it's größer").mkdir()
    (tmp_path / "it's größer/echo.py").write_text(ECHO)
    line = shell.command_line(
        ["python", "echo.py", *sent[1:]],
        {"VALUE": sent[0], "A B": "x"},
        dialect,
        folder="it's größer",
        **how,
    )
    assert line.splitlines() == [line]
    assert line.isascii() == (dialect is Shell.POWERSHELL or how["ascii_only"])
    assert not re.search(r"(?i)##(vso)?\[", line)
    call = "& " if dialect is Shell.POWERSHELL else ""
    line = line.replace("python echo.py", f"{call}'{sys.executable}' echo.py", 1)
    (tmp_path / command[-1]).write_text(line, encoding="utf-8")
    return json.loads(subprocess.check_output(command, cwd=tmp_path))


@posix_only
@pytest.mark.parametrize("ascii_only", [False, True])
def test_sh_delivers_every_word_intact(tmp_path, ascii_only):
    sent = ["it's\n$HOME", *awkward_words(1, 500)]
    assert received(["sh", "run.sh"], tmp_path, Shell.SH, sent, ascii_only=ascii_only) == sent


def test_powershell_delivers_every_word_intact(tmp_path, monkeypatch):
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    # On Linux, PowerShell expands a leading ~ and globs in any word that is not a plain literal.
    sent = ["it's\n$HOME", *(word for word in awkward_words(2, 300) if not word.startswith("~"))]
    command = [program("pwsh"), "-NoProfile", "-NonInteractive", "-File", "run.ps1"]
    assert received(command, tmp_path, Shell.POWERSHELL, sent) == sent


@pytest.mark.parametrize(
    ("word", "variables", "line"),
    [
        ("t/test_a.py::test_b", {}, "pytest t/test_a.py::test_b"),
        ("test_b[a b]", {}, "pytest 'test_b[a b]'  # PowerShell"),
        ("test_b", {"SEED": "1"}, "$env:SEED='1'; pytest test_b  # PowerShell"),
        ("test_ö", {}, "pytest (''+'test_'+[char]246)  # PowerShell"),
    ],
)
def test_a_command_that_cmd_exe_cannot_run_says_that_it_is_for_powershell(word, variables, line):
    assert shell.command_line(["pytest", word], variables, Shell.POWERSHELL) == line
