"""Run `bisect` on real breakages, and on a repository of 1,000 commits.

    python benchmarks/bisect_real.py FOLDER [CASE...]

Each real case downloads a project's sdist, and installs it with a later release of a package that
is known to break its tests. This needs uv, pip and the package index. FOLDER keeps what is built.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each case has its sdist, what to install with it, its test, and the versions to search.
CASES = {
    "flask": (
        "Flask==2.2.2",
        ["pytest<9", "click<8.2", "werkzeug==2.3.8"],
        "tests/test_basic.py::test_options_work",
        "werkzeug>=2.2",
    ),
    "toolbelt": (
        "requests-toolbelt==0.10.1",
        ["pytest<9", "betamax", "urllib3==2.2.3"],
        "tests/test_multipart_encoder.py::TestMultipartEncoder::test_to_string",
        "urllib3>=1.26",
    ),
    "starlette": (
        "starlette==0.35.1",
        ["pytest<9", "trio", "anyio==4.2.0", "httpx==0.28.1"],
        "tests/test_responses.py::test_text_response",
        "httpx>=0.23",
    ),
}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def real_case(folder, sdist, packages, test, versions):
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not folder.exists():
        only_source = ["--no-deps", "--no-binary", sdist.partition("==")[0]]
        run(sys.executable, "-m", "pip", "download", "-q", *only_source, "-d", folder, sdist)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder / "source", filter="data")
        run("uv", "venv", "-q", "--python", sys.executable, folder / "venv")
        editable = ["-e", next((folder / "source").iterdir()), "-e", ROOT]
        run("uv", "pip", "install", "-q", "--compile-bytecode", "-p", python, *editable, *packages)
    command = [python, "-m", "pytest_quarantine", "bisect", test, "--package", versions]
    subprocess.run(command, cwd=next((folder / "source").iterdir()))


def many_commits(folder, count=1000, culprit=617):
    if not folder.exists():
        test = "from shop import TOTAL\ndef test_total(): assert TOTAL == 6\n"
        stream = ""
        for number in range(count + 1):
            shop = f"# {number}\nTOTAL = {6 if number < culprit else 0}\n"
            message = f"Change number {number}"
            stream += f"commit refs/heads/main\ncommitter t <t@example.invalid> {number} +0000\n"
            stream += f"data {len(message)}\n{message}\n"
            for name, text in (("shop.py", shop), ("test_shop.py", test)):
                stream += f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
        run("git", "init", "-q", "-b", "main", folder)
        run("git", "fast-import", "--quiet", input=stream.encode(), cwd=folder)
        run("git", "reset", "-q", "--hard", cwd=folder)
    print(f"The culprit is change number {culprit}.", flush=True)
    arguments = ["bisect", "test_shop.py::test_total", "--good", f"HEAD~{count}"]
    subprocess.run([sys.executable, "-m", "pytest_quarantine", *arguments], cwd=folder)


if __name__ == "__main__":
    for name in sys.argv[2:] or [*CASES, "commits"]:
        print(f"== {name}", flush=True)
        place = Path(sys.argv[1], name).resolve()
        many_commits(place) if name == "commits" else real_case(place, *CASES[name])
