"""Throwaway environments, with real installers. Each test runs in a user's own environment."""

import os

import pytest

from support.repositories import snapshot
from support.wheels import UserEnvironment

MAKE_AND_RUN = """
import os, subprocess, sys
from pytest_quarantine.bisection.environments import EnvironmentMaker, UserPackages
from pytest_quarantine.bisection.installer import Installer, PackageIndex
from pytest_quarantine.checkouts.programs import Workspace
from pytest_quarantine.process.launcher import ChildCommand
workspace = Workspace(300)
installer = Installer(PackageIndex(None, [sys.argv[1]]), workspace)
pins = {"lib": "1.0", "extra": None}
made = EnvironmentMaker(UserPackages(), installer).make(workspace.path / "env", pins, "lib")
print(installer.name, sorted(made.versions.items()), flush=True)
command = made.command(ChildCommand(None, os.environ))
subprocess.run([command.python, "-c", sys.argv[2]], env=command.environ)
if os.name != "nt":
    subprocess.run(["lib-version"], env=command.environ)
workspace.close()
"""
LOOK_AROUND = """
import space.lib, space.other, dep
from importlib.metadata import version
from importlib.util import find_spec
print(space.lib.V, version("lib"), dep.V, find_spec("space.added"), find_spec("extra"))
"""


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_nothing_of_a_replaced_package_shows_through(tmp_path, installer):
    user = UserEnvironment(tmp_path, installer)
    script = {"lib-1.0.dist-info/entry_points.txt": "[console_scripts]\nlib-version=space.lib:main"}
    old = {"space/lib.py": "V = 1\ndef main(): print('command', V)"}
    user.publish("lib", "1.0", old | script, ["dep<2", "other", "absent; extra == 'x'"])
    user.publish("lib", "2.0", {"space/lib.py": "V = 2", "space/added.py": ""}, install=True)
    user.publish("other", "1.0", {"space/other/__init__.py": ""}, install=True)
    user.publish("other", "2.0", {})
    user.publish("extra", "1.0", {"extra/__init__.py": ""}, install=True)
    user.publish("dep", "1.5", {"dep.py": "V = 1.5"})
    user.publish("dep", "2.0", {"dep.py": "V = 2"}, install=True)
    user.run("-c", "import extra", cwd=tmp_path)
    before = snapshot(user.root)
    done = user.run("-c", MAKE_AND_RUN, user.wheels, LOOK_AROUND, cwd=tmp_path)
    assert done.stdout.splitlines() == [
        f"{installer} [('dep', '1.5'), ('extra', None), ('lib', '1.0')]",
        "1 1.0 1.5 None None",
        *(["command 1"] if os.name != "nt" else []),
    ]
    assert snapshot(user.root) == before
