"""`init` writes a small set-up for each forge, and never harms what a project has."""

import json
import random
import subprocess
import sys
from pathlib import Path

import iniconfig
import pytest
import tomlkit
import yaml

from pytest_quarantine.ci import addresses, ini_editing
from pytest_quarantine.core.errors import InputError

from support import ROOT, program
from support.runners import git, printed_lines

PACKAGE = "https://github.com/acme/pytest-quarantine"
INSTALL_FROM = f"--install-from={PACKAGE}"
KEYS = {"quarantine_sources": ["github:acme/shop"], "quarantine_history": "git:origin"}


def clone_of(folder, origin):
    git(folder, "init", "-q", "-b", "main")
    git(folder, "remote", "add", "origin", origin)
    return folder


def files_in(project):
    paths = (path for path in project.path.rglob("*") if path.is_file())
    found = {path.relative_to(project.path).as_posix(): path.read_bytes() for path in paths}
    return {name: content for name, content in found.items() if not name.startswith(".git/")}


@pytest.mark.parametrize(
    ("forge", "example", "written", "printed"),
    [
        ("github", "github_actions", ".github/workflows/quarantine.yml", "tests.yml"),
        ("gitlab", "gitlab_ci", ".gitlab/quarantine.yml", "gitlab-ci.yml"),
    ],
)
def test_the_examples_are_what_init_gives_once(project, forge, example, written, printed):
    clone_of(project.path, f"git@{forge}.com:acme/shop.git")
    before = files_in(project)
    assert f"would write {written}" in project.command("init", INSTALL_FROM, "--dry-run").stdout
    assert files_in(project) == before

    done = project.command("init", INSTALL_FROM)
    folder = ROOT / "examples" / example
    assert (project.path / written).read_text() == (folder / "quarantine.yml").read_text()
    assert printed_lines(done.stdout) == (folder / printed).read_text()
    assert printed_lines(done.stdout) in (ROOT / "docs/ci.md").read_text("utf-8")
    after = files_in(project)
    assert len(after) == len(before) + 2
    assert project.command("init", INSTALL_FROM).stdout.count("is set up already") == 3
    assert files_in(project) == after


@pytest.mark.parametrize("forge", ["github", "gitea", "gitlab"])
def test_the_set_up_of_a_package_with_an_odd_name_is_small_and_valid(project, forge):
    folder = "libs/it's; {a} #b"
    project.write(f"{folder}/pytest.ini", "[pytest]")
    clone_of(project.path, f"https://{forge}.com/acme/shop")
    done = project.command("init", INSTALL_FROM, cwd=folder)
    (workflow,) = project.path.glob(f".{forge}/**/quarantine.yml")
    lines = printed_lines(done.stdout)
    assert len(workflow.read_text().splitlines()) <= 40
    assert lines.count("# new") <= 8
    assert f": {json.dumps(folder)}\n" in workflow.read_text()
    assert "quarantine_history" in (project.path / folder / "pytest.ini").read_text()
    if forge != "gitlab":
        steps = yaml.safe_load(lines)["jobs"]["test"]["steps"]
        assert steps[-1]["with"]["working-directory"] == folder
        tests = project.write(f".{forge}/workflows/tests.yml", lines)
        subprocess.run([program("actionlint"), workflow, tests], check=True)


def test_the_project_s_files_and_settings_are_kept(project):
    clone_of(project.path, "https://gitea.com/acme/shop")
    git(project.path, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/develop")
    project.ini("quarantine_sources = gitea:acme/shop?label=flaky", "quarantine_history = runs.db")
    project.write(".github/workflows/quarantine.yml", "mine")
    before = files_in(project)
    done = project.command("init", INSTALL_FROM)
    assert ".github/workflows/quarantine.yml has other content, and is kept" in done.stdout
    after = files_in(project)
    assert after.items() >= before.items()
    # A folder .gitea/workflows would make Gitea ignore the project's workflows in .github.
    assert set(after) - set(before) == {".gitea/ISSUE_TEMPLATE/disable-test.md", "quarantine.toml"}
    assert b'labels: ["flaky"]\n---' in after[".gitea/ISSUE_TEMPLATE/disable-test.md"]
    assert b'branches = ["develop"]' in after["quarantine.toml"]


def test_a_project_with_other_sources_is_told_to_add_the_tracker(project):
    clone_of(project.path, "https://gitea.com/acme/shop")
    advice = "Add the tracker to quarantine_sources"
    assert advice not in project.command("init", INSTALL_FROM, "--dry-run").stdout
    project.ini("quarantine_sources = skips.txt")
    assert advice in project.command("init", INSTALL_FROM).stdout


@pytest.mark.parametrize(
    ("origin", "arguments", "exit_code", "message"),
    [
        (None, [INSTALL_FROM], 1, "git remote add origin"),
        ("/srv/shop.git", [INSTALL_FROM], 1, "not a repository on a server"),
        ("git@github.com:a/b", ["--install-from=https://h/a/b@$(id)"], 2, "is not a git URL"),
    ],
)
def test_bad_input_writes_nothing(project, origin, arguments, exit_code, message):
    if origin:
        clone_of(project.path, origin)
    before = files_in(project)
    done = project.command("init", *arguments)
    assert (done.returncode, message in done.stderr) == (exit_code, True)
    assert files_in(project) == before


@pytest.mark.parametrize(
    ("origin", "tracker"),
    [
        ("https://me:secret@github.com/acme/shop.git/", "github:acme/shop"),
        ("ssh://git@ssh.github.com:443/acme/shop.git", "github:acme/shop"),
        ("git@GitHub.com:acme/shop.git", "github:acme/shop"),
        ("git@github.com-work:acme/shop.git", "github:acme/shop"),
        ("acme@acme.ghe.com:acme/shop.git", "github:acme/shop?api=https://api.acme.ghe.com"),
        ("git@gitlab.com:acme/web/shop.git", "gitlab:acme/web/shop"),
        ("ssh://git@gitlab.test:22/a/b", "gitlab:a/b?api=https://gitlab.test/api/v4"),
        ("https://gitea.test:3000/git/a/b", "gitea:a/b?api=https://gitea.test:3000/git/api/v1"),
    ],
)
def test_origin_names_the_tracker(tmp_path, origin, tracker):
    assert addresses.find_project_home(clone_of(tmp_path, origin), None).tracker == tracker


def test_a_server_of_unknown_kind_is_not_guessed(tmp_path, server):
    clone_of(tmp_path, f"http://127.0.0.1:{server.server_port}/acme/shop")
    with pytest.raises(InputError, match="--forge"):
        addresses.find_project_home(tmp_path, None)
    (tmp_path / ".gitlab-ci.yml").touch()
    assert addresses.find_project_home(tmp_path, None).forge == "gitlab"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PACKAGE, (PACKAGE, "main")),
        (f"git+{PACKAGE}.git@release/3.1#egg=x", (f"{PACKAGE}.git", "release/3.1")),
        ("git@github.com:acme/pytest-quarantine@v1", (PACKAGE, "v1")),
        ("git+ssh://git@github.com/acme/pytest-quarantine@v1", (PACKAGE, "v1")),
        (PACKAGE.replace("://", "://me:secret@"), (PACKAGE, "main")),
    ],
)
def test_install_from_takes_the_usual_forms(text, expected):
    assert addresses.parse_package_home(text) == expected


def test_no_accepted_address_means_anything_to_a_shell_or_to_yaml():
    choose, special, accepted = random.Random(18), "'\"`$;&|<>(){}[]*\\ \n\t!", 0
    for _ in range(3000):
        text = list(f"{PACKAGE}@v3.1.0")
        text.insert(choose.randrange(len(text) + 1), choose.choice(special + "@#:/-ab"))
        try:
            home = addresses.parse_package_home("".join(text))
        except InputError:
            continue
        accepted += 1
        assert not set(home.url + home.ref) & set(special)
        assert not home.ref.startswith("-")
    assert accepted > 100


def test_the_address_comes_from_how_the_package_was_installed(tmp_path, monkeypatch):
    def installed_from(**source):
        info = tmp_path / "site/pytest_quarantine-3.1.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text("Name: pytest-quarantine\nVersion: 3.1.0\n")
        (info / "direct_url.json").write_text(json.dumps(source))
        monkeypatch.setattr(sys, "path", [str(info.parent), *sys.path])
        return addresses.find_package_home()

    assert installed_from(url=PACKAGE, vcs_info={"vcs": "git", "commit_id": "ab12"}) == (
        PACKAGE,
        "ab12",
    )
    with pytest.raises(InputError, match="--install-from"):
        installed_from(url=tmp_path.as_uri(), dir_info={})
    # A commit that was never pushed is of no use to CI.
    clone_of(tmp_path, PACKAGE)
    git(tmp_path, "commit", "-q", "--allow-empty", "-m", "pushed")
    git(tmp_path, "update-ref", "refs/remotes/origin/HEAD", "HEAD")
    git(tmp_path, "commit", "-q", "--allow-empty", "-m", "local")
    expected = (PACKAGE, git(tmp_path, "rev-parse", "HEAD~"))
    assert installed_from(url=tmp_path.as_uri(), dir_info={}) == expected


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "text", "table"),
    [
        ("pytest.ini", "", "pytest"),
        ("pytest.ini", "\ufeff[pytest] ; ours\nmarkers =\n    slow", "pytest"),
        ("tox.ini", "[tox]\nquarantine_history = x\n\n[pytest]\n\n[testenv]\na = 1\n", "pytest"),
        ("setup.cfg", "[metadata]\nname = a\n[tool:pytest]\n", "tool:pytest"),
        ("pytest.toml", "# ours\n[pytest]\nminversion = '9'\n", "pytest"),
        ("pyproject.toml", "[tool.a]\nb = 1\n[project]\nname = 'a'", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest]\nstrict = true\n\n[tool.b]\n", "tool.pytest"),
        ("pyproject.toml", "[tool.pytest.ini_options]\na = 1 # b\n", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest]\nini_options.a = 1\n", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool]\npytest.ini_options.a = 1\n", "tool.pytest.ini_options"),
        ("pyproject.toml", "[tool.pytest]\nini_options = {a = 1}\n", "tool.pytest.ini_options"),
    ],
)
def test_keys_are_added_to_each_kind_of_configuration(name, text, table, line_break):
    old = text.replace("\n", line_break)
    new, added = ini_editing.with_keys(Path(name), old, KEYS)
    assert added == list(KEYS)
    remaining = iter(new)
    assert all(character in remaining for character in old), "something was changed or lost"
    plain = new.replace(line_break, "\n")
    assert not old or plain.count("\n") == new.count(line_break)
    if name.endswith(".toml"):
        section = tomlkit.parse(plain).unwrap()
        for part in table.split("."):
            section = section[part]
    else:
        section = iniconfig.IniConfig(name, plain.removeprefix("\ufeff"))[table]
    assert ["".join(section[key]) for key in KEYS] == ["github:acme/shop", "git:origin"]
    assert ini_editing.with_keys(Path(name), new, KEYS) == (new, [])
