import pytest

from support.clones import git


@pytest.fixture
def branch(project):
    """Return a function that commits the project as main, and then writes a change on a branch."""

    def start(**files):
        project.write(".gitignore", "__pycache__/\n.pytest_cache/\n")
        for words in ("init -q -b main", "add -A", "commit -q -m base", "checkout -q -b change"):
            git(project.path, *words.split())
        for name, text in files.items():
            project.write(f"{name}.py", text)
        git(project.path, "add", "-A")
        git(project.path, "commit", "-q", "--allow-empty", "-m", "change")

    project.write("side.py", "CHANGED = False")
    return lambda **files: start(**{"side": "CHANGED = True", **files})
