"""Cases drawn from public bug reports about retry plugins.

Each folder of retry_cases holds a small suite and a case.json: its `args`, its `reruns`, the
`exit` code and `junit` counts to expect, and the `events` that its tests note through probe.py.
An after.py, if there is one, runs when pytest has ended and may note more.
"""

import importlib.metadata
import json
import shutil
import subprocess
import sys

import pytest

from support import ROOT, WINDOWS, missing

CASES = ROOT / "tests/retry_cases"
PLUGINS = {"pytest-asyncio": "asyncio", "pytest-django": "django", "pytest-cov": "cov"}
# These cases use pytest-timeout's signal method, and Windows has no SIGALRM.
NEED_SIGALRM = ("timeout-is-per-attempt", "timeout-signal-applies-to-retry")


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_case(project, tmp_path, name):
    if WINDOWS and name in NEED_SIGALRM:
        pytest.skip("needs SIGALRM")
    case = json.loads((CASES / name / "case.json").read_text())
    for needed in case["needs"]:
        if not any(importlib.metadata.distributions(name=needed)):
            missing(needed)
    shutil.copytree(CASES / name, project.path, dirs_exist_ok=True)
    shutil.copy(CASES / "probe.py", project.path)
    state = tmp_path / "state"
    state.mkdir()
    (state / "events").touch()
    env = {"CASE_TMP": str(state)}
    plugins = [PLUGINS[needed] for needed in case["needs"] if needed in PLUGINS]

    run = project.run(
        f"--quarantine-reruns={case['reruns']}", *case["args"], env=env, plugins=plugins
    )
    if (project.path / "after.py").exists():
        shutil.copy(run.folder / "junit.xml", state)
        subprocess.run([sys.executable, "after.py"], env=project.environment(**env), check=True)

    assert run.exit in (case["exit"] if isinstance(case["exit"], list) else [case["exit"]])
    if "events" in case:
        arrange = sorted if case.get("any_order") else list
        assert arrange((state / "events").read_text().splitlines()) == arrange(case["events"])
    found = list(run.junit.iter("testcase"))
    tags = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {key: sum(each.find(tag) is not None for each in found) for key, tag in tags.items()}
    assert case.get("junit", {}).items() <= {**counts, "tests": len(found)}.items()
    assert list(state.glob("held-*")) == []
