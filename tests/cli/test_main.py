"""All commands share the handling of `--help`, `--version` and wrong arguments."""

import importlib.metadata
import re

import pytest

from pytest_quarantine.cli import COMMAND_SUMMARIES

from support import ROOT


@pytest.mark.parametrize(
    "arguments",
    [
        "add",
        "add *",
        "add a --last-failed",
        "add a --action=mutte",
        "add a --reruns=3",
        "add a --to=x.txt",
        "add a --issue=1 --to=gitea:a/b?api=http://127.0.0.1:9",
        "check --require=onwer",
        "nosuch",
    ],
)
def test_wrong_arguments_exit_with_2(project, arguments):
    assert project.command(*arguments.split()).returncode == 2


def test_version_prints_the_installed_release(project):
    expected = f"pytest-quarantine {importlib.metadata.version('pytest-quarantine')}\n"
    assert project.command("--version").stdout == expected


@pytest.mark.parametrize("name", ["add", "remove", "list", "explain", "check", "export", "expect"])
def test_each_command_has_help_with_an_example_and_is_documented(project, name):
    assert f"example:\n  pytest-quarantine {name} " in project.command(name, "--help").stdout
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    flags = set(
        re.findall(r"^  (?:-o \w*, )?(--[a-z-]+)", project.command(name, "--help").stdout, re.M)
    )
    assert f"## {name}" in page
    assert [flag for flag in flags - {"--output"} if flag not in page] == []


def test_the_main_help_lists_every_command_with_its_summary(project):
    modules = {path.stem for path in ROOT.glob("pytest_quarantine/cli/commands/[a-z]*.py")}
    assert set(COMMAND_SUMMARIES) == modules
    text = " ".join(project.command("--help").stdout.split())
    assert [name for name in modules if f"{name} {COMMAND_SUMMARIES[name]}" not in text] == []


@pytest.mark.parametrize("name", COMMAND_SUMMARIES)
def test_help_fits_a_terminal_and_names_no_module(project, name):
    text = project.command(name, "--help", COLUMNS="80").stdout
    description = text.partition("\n\n")[2].partition("\nexample:")[0]
    assert [line for line in description.splitlines() if len(line) > 80] == []
    assert not re.search(r"`(bot|cli|diagnose|history|project|report)\.\w", text)


@pytest.mark.parametrize(
    ("conftest", "addopts"),
    [
        ("", ""),
        ("", "-p quarantine"),
        ("", "-p pytest_quarantine.plugin"),
        ("pytest_plugins = ['pytest_quarantine.plugin']", ""),
    ],
)
def test_commands_work_without_plugin_autoload(project, conftest, addopts):
    project.write("conftest.py", conftest)
    project.ini(f"addopts = {addopts}")
    project.rules({"test": "test_gone", "platforms": ["gpu"]})
    arguments = ("check", "--", "--quarantine-platform=gpu")
    done = project.command(*arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "no collected test matches test_gone" in done.stdout
