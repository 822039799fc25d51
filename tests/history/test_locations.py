"""A command finds its history from the option, the variable, the ini file or a folder above."""

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history.locations import find_history

from support.history import Runs
from support.repositories import write


def test_the_option_wins_over_the_variable_and_that_over_the_ini_key(tmp_path, monkeypatch):
    assert not find_history(None, None, tmp_path).is_in_use
    configured = find_history(None, "git:origin", tmp_path)
    assert (configured.git_remote, configured.is_in_use) == ("origin", True)
    monkeypatch.setenv("PYTEST_QUARANTINE_HISTORY", "variable.db")
    assert find_history(None, "git:origin", tmp_path).where == "variable.db"
    named = find_history("git://forge/shop", "git:origin", tmp_path)
    assert (named.git_remote, named.needs_option) == ("git://forge/shop", True)
    with pytest.raises(InputError, match="names no remote"):
        find_history("git: ", None, tmp_path)
    monkeypatch.setenv("PYTEST_QUARANTINE_HISTORY", "")
    with pytest.raises(InputError, match="is empty"):
        find_history(None, "git:origin", tmp_path)


def test_the_default_is_the_nearest_file_in_the_repository(tmp_path, monkeypatch):
    write(tmp_path, {".quarantine/history.db": "", "shop/.git": "", "shop/api/tests/a.py": ""})
    monkeypatch.chdir(tmp_path / "shop/api/tests")
    rootdir = tmp_path / "shop/api"
    assert find_history(None, None, rootdir).where == "../.quarantine/history.db"
    for start in ("../../", "../", ""):
        write(rootdir / "tests", {f"{start}.quarantine/history.db": ""})
        assert find_history(None, None, rootdir).where == f"{start}.quarantine/history.db"


@pytest.mark.parametrize("path", [None, "var/runs.db"])
def test_commands_in_a_subfolder_use_the_project_s_history(project, path):
    project.ini(f"quarantine_history = {path or ''}")
    records = Runs(1).add("P", 2).save(project.path / "records")
    assert project.command("ingest", ".", cwd=records).returncode == 0
    assert (project.path / (path or ".quarantine/history.db")).exists()
    assert "2 runs of trunk" in project.command("report", "-o", "page.html", cwd=records).stdout
