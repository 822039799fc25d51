"""Every command that the docs show is run as it stands, in a project that has what it names."""

import re
import shutil
import subprocess

import pytest

from support import ROOT, program
from support.forges import FakeGitHub

# These have tests of their own, or are no use of the plugin.
ELSEWHERE = ("architecture.md", "incident.md", "performance.md", "simulation.md")


def commands_in(path):
    text = path.read_text("utf-8")
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        lines = block.replace("\\\n", "").splitlines()
        yield from (line for line in lines if not re.match("pip |python benchmarks", line))
    if path.name == "moving.md":
        yield from re.findall(r"\| `(python -m pytest .*?)` \|", text)


PAGES = {
    path.name: commands
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if path.name not in ELSEWHERE and (commands := list(commands_in(path)))
}


@pytest.fixture
def shop(project):
    """Its last bad run had a failure, which has been fixed since."""
    project.tests("def test_total(): pass", "tests/test_cart.py")
    project.tests("def test_resume(): assert os.path.exists('fixed')", "tests/test_api.py")
    project.tests("@pytest.mark.parametrize('p', ['1 x'])\ndef test_c(p): pass", "tests/test_a.py")
    for name in ("skip.txt", "xfails.txt", "quarantine.txt"):
        project.write(name, "tests/test_gone.py::test_it\n")
    project.write("disabled-tests.json", '{"test_it (__main__.TestGone)": ["1", "", []]}')
    for name in ("test/dynamo_expected_failures", "test/dynamo_skips"):
        project.write(f"{name}/TestGone.test_it")
    project.write("tests/dynamo_expected_failures/TestGone.test_it")
    git = [program("git"), "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in ("init -b main", "add .", "commit -m first", "branch origin/main"):
        subprocess.run([*git, *words.split()], cwd=project.path, check=True, capture_output=True)
    options = [
        "--quarantine-record=records",
        "--quarantine-platform=dynamo",
        "--junitxml=junit.xml",
    ]
    assert project.run(*options, bare=True).exit == 1
    shutil.copy(next(project.path.glob("records/*")), project.path / "run.jsonl")
    project.write("fixed")
    return project


@pytest.mark.parametrize("page", PAGES)
def test_a_page_s_commands_succeed(shop, server, page):
    server.serve("tests/test_gone.py::test_it\n")
    with FakeGitHub() as github:
        environ = {
            "GITHUB_API_URL": github.root + github.base,
            "SHA": "abcdef0",
            **github.environment(),
        }
        for command in PAGES[page]:
            command = command.replace("https://lists.example/disabled.json", server.url)
            done = shop.shell(command.replace("acme/shop", github.repository), **environ)
            assert (done.returncode, "warning:" in done.stdout) == (0, False), command
