"""Tiny wheels, and an environment and an index that keep uv and pip on this machine."""

import os
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import support
from support import ROOT


def build_wheel(folder, name, version, files, requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = files | {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel


class UserEnvironment:
    """A user's environment that borrows our packages, and an index that is an empty folder."""

    def __init__(self, folder, installer):
        self.root, self.wheels = folder / "venv", folder / "wheels"
        builder = venv.EnvBuilder(symlinks=os.name != "nt")
        builder.create(self.root)
        self.python = builder.ensure_directories(self.root).env_exe
        self.packages = next(self.root.glob("[Ll]ib/**/site-packages"))
        ours = [str(ROOT), *site.getsitepackages()]
        (self.packages / "ours.pth").write_text("\n".join(ours))
        (folder / "index").mkdir()
        index = (folder / "index").as_uri()
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_"))}
        self.environ |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index}
        self.environ |= {"UV_NO_CONFIG": "1", "UV_CACHE_DIR": str(folder / "cache")}
        self.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        # If uv is not told of the index, pip must be used, whether uv is there or not.
        if installer == "uv":
            uv = Path(support.program("uv"))
            self.environ["UV_DEFAULT_INDEX"] = index
            self.environ["PATH"] = f"{uv.parent}{os.pathsep}{os.environ['PATH']}"

    def publish(self, name, version, files, requires=(), install=False):
        wheel = build_wheel(self.wheels, name, version, files, requires)
        if install:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.packages)
        return wheel

    def run(self, *arguments, cwd):
        command = [self.python, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=self.environ, capture_output=True, text=True)
        print(done.stdout)
        print(done.stderr, file=sys.stderr)
        return done

    def bisect(self, *arguments, cwd):
        links = f"--find-links={self.wheels}"
        done = self.run("-m", "pytest_quarantine", "bisect", links, *arguments, cwd=cwd)
        assert "Traceback" not in done.stderr
        return done
