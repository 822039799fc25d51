"""Ask a child pytest for a project's settings, rules and tests.

Only pytest knows how a project's ini file, conftests and plugins combine, so the commands do not
work that out themselves. `project.loading` calls this module and turns the answer into a `Project`.
The code that answers in the child is `plugin.children.project_query`.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.process.launcher import RUN_PYTEST, ChildCommand, ChildMode, ChildProcess

_PLUGIN = "pytest_quarantine.plugin.children.project_query"
# With these options and variables, pytest reads the ini file but imports none of the project's
# code.
_INI_ONLY_OPTIONS = (
    *("--noconftest", "-p", "quarantine", "-p", "no:warnings"),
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
    arguments = ["-p", _PLUGIN, "--collect-only", "-qqq", "--junitxml="]
    environ = dict(os.environ)
    if not imports:
        arguments += _INI_ONLY_OPTIONS
        environ |= _INI_ONLY_VARIABLES
    with ChildProcess(ChildCommand(None, environ), ChildMode.QUIET) as child:
        child.write_instructions(question)
        child.start(RUN_PYTEST, [*arguments, *pytest_args])
        child.wait()
        answers: list[dict[str, Any]] = [answer for _name, answer in child.new_events()]
        if answers:
            return answers[-1]
        problem = f"pytest could not read the project (exit code {child.returncode})"
        raise InputError("\n".join([problem, *child.last_output()]))
