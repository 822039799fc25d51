"""All commands share the handling of `--help`, `--version` and wrong arguments."""

import importlib.metadata
import re

import pytest

from pytest_quarantine.cli import COMMANDS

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


def test_the_main_help_groups_every_command_by_task_as_the_docs_do(project):
    text = project.command("--help", COLUMNS="80").stdout
    shown = [
        (heading, re.findall(r"^  (\w+)", lines, re.M))
        for heading, lines in re.findall(r"^([A-Z].*):\n((?:  \w+  +[A-Z].*\n)+)", text, re.M)
    ]
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    table = page.partition("| Task | Commands |\n|---|---|\n")[2].partition("\n\n")[0]
    assert shown == [
        (heading, re.findall(r"\[`(\w+)`\]", links))
        for heading, links in re.findall(r"^\| (.*) \| (.*) \|", table, re.M)
    ]
    modules = [path.stem for path in ROOT.glob("pytest_quarantine/cli/commands/[a-z]*.py")]
    assert sorted(name for _, names in shown for name in names) == sorted(modules)
    assert [line for line in text.splitlines() if len(line) > 80] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_a_terminal_and_names_no_module(project, name):
    text = project.command(name, "--help", COLUMNS="80").stdout
    assert text.startswith(f"usage: pytest-quarantine {name} [-h]")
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
