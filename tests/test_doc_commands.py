"""Every command that the docs show is run as it stands, in a project that has what it names."""

import re
import shutil
import subprocess

import pytest

from support import ROOT, program
from support.commands import rules_in
from support.forges import FakeGitHub

# These have tests of their own, or are no use of the plugin.
ELSEWHERE = (
    "bisect.md",
    "architecture.md",
    "ci.md",
    "incident.md",
    "monorepos.md",
    "performance.md",
    "simulation.md",
)
# `init` needs a remote on a forge, and is run in tests/ci.
NOT_RUN = "pip |python benchmarks|pytest-quarantine init"


def commands_in(path):
    text = path.read_text("utf-8")
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        lines = block.replace("\\\n", "").splitlines()
        yield from (line for line in lines if not re.match(NOT_RUN, line))
    if path.name == "moving.md":
        yield from re.findall(r"\| `(python -m pytest .*?)` \|", text)


PAGES = {
    path.relative_to(ROOT).as_posix(): commands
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


def test_the_set_up_for_a_monorepo_quarantines_only_the_flaky_package_s_test(project):
    (project.path / "pytest.ini").unlink()
    bodies = {"api": "assert count(str(os.getpid())) > 1", "web": "pass"}
    for package, body in bodies.items():
        project.write(f"{package}/pytest.ini", "[pytest]")
        project.tests(f"def test_y(): {body}", f"{package}/tests/test_x.py")
    git = [program("git"), "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in ("init -b main", "add .", "commit -m first"):
        subprocess.run([*git, *words.split()], cwd=project.path, check=True, capture_output=True)
    run_api, run_web, ingest, sync, *_ = commands_in(ROOT / "docs/monorepos.md")
    for command in (run_api, run_api, run_api, run_web, ingest, sync):
        assert project.shell(command, CI="true").returncode == 0, command
    assert [rule.test for rule in rules_in(project)] == ["api/tests/test_x.py::test_y"]
