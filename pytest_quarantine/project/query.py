"""Ask a child pytest for a project's settings, rules and tests.

Only pytest knows how a project's ini file, conftests and plugins combine, so the commands do not
work that out themselves. `project.loading` calls this module and turns the answer into a `Project`.
The code that answers in the child is `plugin.children.project_query`.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.process.launcher import RUN_PYTEST, ChildCommand, ChildMode, ChildProcess

_PLUGIN = "pytest_quarantine.plugin.children.project_query"
# This loads our main plugin, also where plugin autoload is off.
_PLUGIN_LOADER = "pytest_quarantine.plugin.children.main_plugin"
# With these options and variables, pytest reads the ini file but imports none of the project's
# code.
_INI_ONLY_OPTIONS = (
    *("--noconftest", "-p", "no:warnings"),
    *("-o", "addopts=", "-o", "required_plugins="),
    *("-o", "strict=false", "-o", "strict_config=false"),
)
_INI_ONLY_VARIABLES = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_ADDOPTS": "",
    "PYTEST_PLUGINS": "",
}


def ask_child_pytest(
    question: dict[str, Any], pytest_args: Sequence[str], imports: bool
) -> dict[str, Any]:
    """Run pytest without running any test, and return its answer as plain data.

    `question` has three keys. "settings" overrides the project's settings, "only_these" leaves
    out the default list and the rules from hooks, and "collect" asks for the tests too.
    If `imports` is false, the child loads no conftest and no other plugin.

    If the child ends without an answer, this raises `InputError` with the end of its output.
    """
    arguments = ["-p", _PLUGIN, "-p", _PLUGIN_LOADER, "--collect-only", "-qqq", "--junitxml="]
    environ = dict(os.environ)
    if not imports:
        arguments += _INI_ONLY_OPTIONS
        environ |= _INI_ONLY_VARIABLES
        # Loaded this early, the plugin can declare flags such as `--reruns`. pytest would refuse
        # to load it again under its module's name.
        if not any(argument.endswith("pytest_quarantine.plugin") for argument in pytest_args):
            arguments += ["-p", "quarantine"]
    try:
        return _run_child(question, [*arguments, *pytest_args], environ)
    except OSError as error:
        raise InputError(
            f"pytest could not be started with its files in the temporary folder: {error.strerror}"
            "; make room there, or set TMPDIR to another folder"
        ) from None


def _run_child(
    question: dict[str, Any], arguments: list[str], environ: dict[str, str]
) -> dict[str, Any]:
    with ChildProcess(ChildCommand(None, environ), ChildMode.QUIET) as child:
        child.write_instructions(question)
        child.start(RUN_PYTEST, arguments)
        child.wait()
        answers: list[dict[str, Any]] = [answer for _name, answer in child.new_events()]
        if answers:
            return answers[-1]
        output = child.last_output()
        _check_files_can_grow(child.folder)
        raise InputError(_describe_failure(child.returncode, output))


def _describe_failure(exit_code: int | None, output: Sequence[str]) -> str:
    """Return the message for a child that gave no answer, from the last lines of its output."""
    # pytest has no message of its own for a configuration file that it cannot decode or open.
    if any("findpaths.py" in line for line in output):
        return (
            "pytest could not read its configuration file, such as pytest.ini or pyproject.toml; "
            f"it must be a readable file in UTF-8 ({output[-1]})"
        )
    return "\n".join([f"pytest could not read the project (exit code {exit_code})", *output])


def _check_files_can_grow(folder: Path) -> None:
    """Raise the OSError that the child met, if its disk was too full for the answer.

    The child cannot tell us of that error, because its output goes to the same folder.
    """
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("ab") as file:
            file.write(b"\n")
