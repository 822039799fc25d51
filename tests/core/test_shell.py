import json
import random
import re
import subprocess
import sys

from pytest_quarantine.core import shell, text
from pytest_quarantine.core.shell import Shell
from pytest_quarantine.core.text import mask_secrets

from support import posix_only, program

ECHO = "import json, os, sys; print(json.dumps([os.environ['VALUE'], *sys.argv[1:]]))"
PIECES = [
    *"ab -_.,:;=@#$%&|<>(){}[]*?!~`'\"\\/\t\né\u2018\u2019\u201c",
    *("$(exit 3)", "##[error]", "##vso[x]", "::", "--", "--%", "1kb", "0x1"),
]


def words(seed, count):
    rng = random.Random(seed)
    made = ("".join(rng.choices(PIECES, k=rng.randrange(1, 6))) for _ in range(count))
    # Each ends in a letter: sh drops a line break at the end of a substitution.
    return [f"{word}z" for word in made] + ["-p", "no:x", "--a=b.c", "-o", "a=", "-x.y", "", "007"]


def received(command, tmp_path, dialect, sent):
    (tmp_path / "echo.py").write_text(ECHO)
    line = shell.command_line(
        ["python", "echo.py", *sent[1:]], {"VALUE": sent[0], "A B": "x"}, dialect
    )
    assert line.splitlines() == [line]
    assert not re.search(r"(?i)##(vso)?\[", line)
    call = "& " if dialect is Shell.POWERSHELL else ""
    line = line.replace("python echo.py", f"{call}'{sys.executable}' echo.py", 1)
    (tmp_path / command[-1]).write_text(line, encoding="utf-8")
    return json.loads(subprocess.check_output(command, cwd=tmp_path))


@posix_only
def test_sh_delivers_every_word_intact(tmp_path):
    sent = ["it's\n$HOME", *words(1, 500)]
    assert received(["sh", "run.sh"], tmp_path, Shell.SH, sent) == sent


def test_powershell_delivers_every_word_intact(tmp_path, monkeypatch):
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    # On Linux, PowerShell expands a leading ~ and globs in any word that is not a plain literal.
    sent = ["it's\n$HOME", *(word for word in words(2, 300) if not word.startswith("~"))]
    command = [program("pwsh"), "-NoProfile", "-NonInteractive", "-File", "run.ps1"]
    assert received(command, tmp_path, Shell.POWERSHELL, sent) == sent


def test_printed_text_cannot_be_a_runner_command():
    line = text.one_line("::error::a\n::add-mask::b\x1b[31m ##[group]c ##VSO[task]\ud800")
    assert line == ": :error::a ::add-mask::b [31m ## [group]c ##VSO [task]\\ud800"


def test_secrets_are_masked():
    assert mask_secrets("--api-token", "abc") == "***"
    assert mask_secrets("DB_PASSWORD", "abc") == "***"
    assert mask_secrets("-o", "secret_key=abc") == "secret_key=***"
    assert mask_secrets("--db", "pg://me:pw@host/db?x=1") == "pg://***@host/db?***"
    assert mask_secrets("--db", "pg://me:a/b#c@host/db") == "pg://***@host/db"
    assert mask_secrets("--db", "host=h password=x port=1") == "host=h password=*** port=1"
    assert mask_secrets("--header", "Authorization: Bearer x==") == "Authorization: ***"
    assert mask_secrets("SHOP_KEY", "0123456789abcdef") == "***"
    assert mask_secrets("--sort-key", "name") == "name"
    assert mask_secrets("--max-tokens", "5") == "5"
    assert mask_secrets("--url", "http://host:80/a@b") == "http://host:80/a@b"
    assert mask_secrets("--keyboard", "us") == "us"
