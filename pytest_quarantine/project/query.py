"""TODO"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_quarantine.core.errors import InputError

# With these, pytest reads the ini file but imports nothing of the project's.
_ONLY_THE_INI_FILE = (
    *("--noconftest", "-p", "quarantine", "-p", "no:warnings"),
    *(
        "-o",
        "addopts=",
        "-o",
        "required_plugins=",
        "-o",
        "strict=false",
        "-o",
        "strict_config=false",
    ),
)
_LINES_SHOWN = 15


def ask_child_pytest(
    orders: dict[str, Any], pytest_args: Sequence[str], imports: bool
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "orders")
        path.write_text(json.dumps(orders), "ascii")
        environ = {**os.environ, "_QUARANTINE_SURVEY": str(path)}
        if not imports:
            environ |= {
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
                "PYTEST_ADDOPTS": "",
                "PYTEST_PLUGINS": "",
            }
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "pytest_quarantine.plugin.children.project_query",
        ]
        command += [
            "--collect-only",
            "-qqq",
            "--junitxml=",
            *(() if imports else _ONLY_THE_INI_FILE),
        ]
        done = subprocess.run(
            [*command, *pytest_args],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        if not path.with_suffix(".answer").exists():
            said = [
                line for line in done.stdout.decode(errors="replace").splitlines() if line.strip()
            ]
            raise InputError(
                "\n".join(
                    [
                        f"pytest could not read the project (exit code {done.returncode})",
                        *said[-_LINES_SHOWN:],
                    ]
                )
            )
        answer: dict[str, Any] = json.loads(path.with_suffix(".answer").read_bytes())
        return answer
