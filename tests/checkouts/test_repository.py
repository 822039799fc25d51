"""Which commit is checked out, what the change is, and that the user's repository is only read."""

import os
import signal
import subprocess
import sys
import time

import pytest

from pytest_quarantine.checkouts import CannotTell, NoChange, check_out_base, find_base_ref

from support import posix_only
from support.repositories import Repository, snapshot, write


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "repo", {"a.py": "base", "b.py": "base", ".gitignore": "*.log"})


def files_of(checkout):
    files = (path for path in checkout.root.rglob("*.py"))
    return {path.relative_to(checkout.root).as_posix(): path.read_text() for path in files}


def test_the_base_is_the_merge_base_and_the_change_is_everything_since(repo):
    base = repo.commit({"c.py": "base", "d é.py": "base", "e.py": "base", "same.py": "base"})
    repo.commit({"a.py": "later on main"})
    repo.git("checkout", "-q", "-b", "change", base)
    repo.commit({"a.py": "committed", "b.py": None, "same.py": "edited"})
    repo.write({"c.py": "staged"}).git("add", "c.py")
    repo.git("update-index", "--assume-unchanged", "e.py")
    repo.write({"d é.py": "edited", "e.py": "hidden", "new/f.py": "untracked", "same.py": "base"})
    with repo.base() as checkout:
        assert checkout.commit == base
        assert checkout.change.paths == {"a.py", "b.py", "c.py", "d é.py", "e.py", "new/f.py"}
        names = ["a.py", "b.py", "c.py", "d é.py", "e.py", "same.py"]
        assert files_of(checkout) == dict.fromkeys(names, "base")
        assert Repository(checkout.root).git("status", "--porcelain") == ""
    assert not checkout.root.exists()


def test_a_file_may_become_a_folder(repo):
    repo.change({"a.py": None}).commit({"a.py/inner.py": "new"})
    with repo.base() as checkout:
        assert files_of(checkout) == {"a.py": "base", "b.py": "base"}


def test_the_users_repository_is_not_touched_even_from_a_git_hook(repo, tmp_path):
    repo.change({"a.py": "new"}).write({"b.py": "base", "run.log": "old"})
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        write(tmp_path, {f"hooks/{hook}": f"#!/bin/sh\ntouch '{repo.root}/hook-ran'"})
        (tmp_path / "hooks" / hook).chmod(0o755)
    write(tmp_path, {"config": f"[core]\nhooksPath = {tmp_path.as_posix()}/hooks"})
    repo.environ |= {
        "GIT_CONFIG_GLOBAL": str(tmp_path / "config"),
        "GIT_DIR": str(repo.root / ".git"),
        "GIT_INDEX_FILE": str(repo.root / ".git/index"),
    }
    before = snapshot(repo.root)
    assert repo.run_on_base("open('run.log', 'a').write('more'); print('done')") == "done"
    assert snapshot(repo.root) == before


@pytest.mark.parametrize(
    ("branch", "edit", "variables", "is_change"),
    [
        ("main", {}, {}, False),
        ("main", {"junit.xml": "from the last run"}, {}, False),
        ("main", {"a.py": "a developer's edit"}, {}, True),
        ("main", {"a.py": "stamped by the build"}, {"CI": "true"}, False),
        ("topic", {"new.py": "untracked"}, {}, True),
        ("topic", {"__pycache__/a.pyc": "", "env/pyvenv.cfg": "", "env/lib/x.py": ""}, {}, False),
    ],
)
def test_by_products_on_trunk_are_no_change(repo, branch, edit, variables, is_change):
    repo.git("checkout", "-q", "-B", branch)
    repo.write(edit).environ |= variables
    try:
        with repo.base():
            assert is_change
    except NoChange:
        assert not is_change


def test_what_the_run_itself_writes_is_no_change(repo):
    ref = find_base_ref("main", repo.root, repo.environ)
    repo.write({"a.py": "written by a test"})
    os.utime(repo.root / "a.py", (ref.found_at + 1,) * 2)
    with pytest.raises(NoChange), check_out_base(ref, repo.root, repo.environ):
        pass


def long_history(repo):
    """Give `main` and `change` 60 commits each, which is more than the first fetch brings."""
    base = repo.git("rev-parse", "HEAD")
    commit = "commit refs/heads/{}\ncommitter t <t@example.invalid> {} +0000\ndata 0\n{}\n"
    script = "".join(
        commit.format(branch, 2_000_000_000 + number, "" if number else f"from {base}\n")
        for branch, offset in (("main", 0), ("change", 100))
        for number in (0, *range(offset + 1, offset + 60))
    )
    script = script.replace("data 0", "data 4\nmain", 60)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repo.root, input=script.encode())
    repo.git("checkout", "-q", "change")
    repo.commit({"a.py": "new"})
    return base


@pytest.mark.parametrize(
    "options", [["--depth=1"], ["--depth=1", "--no-single-branch"], ["--filter=blob:none"]]
)
def test_what_a_clone_lacks_is_fetched_elsewhere(repo, tmp_path, options):
    base = long_history(repo)
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = repo.clone(tmp_path / "clone", *options)
    before = snapshot(clone.root)
    with clone.base() as checkout:
        assert (checkout.commit, files_of(checkout)["a.py"]) == (base, "base")
    assert snapshot(clone.root) == before


def test_a_failed_fetch_says_what_to_set(repo, tmp_path):
    clone = repo.change({"a.py": "new"}).clone(tmp_path / "clone", "--depth=1")
    clone.git("remote", "set-url", "origin", str(tmp_path / "gone"))
    with pytest.raises(CannotTell, match=r"fetch-depth: 0.*GIT_DEPTH: 0.*gone"), clone.base():
        pass


@pytest.mark.parametrize("depth", [1, 2])
def test_githubs_merge_commit_is_compared_with_its_first_parent(repo, tmp_path, depth):
    repo.change({"a.py": "new"}).git("checkout", "-q", "main")
    base = repo.commit({"b.py": "later"})
    repo.git("checkout", "-q", "-b", "merged")
    repo.git("merge", "-q", "--no-edit", "change")
    clone = repo.clone(tmp_path / "clone", f"--depth={depth}")
    if depth == 2:
        clone.git("remote", "remove", "origin")
    clone.environ |= {
        "GITHUB_BASE_REF": "main",
        "GITHUB_REF": "refs/pull/7/merge",
        "GITHUB_SHA": repo.git("rev-parse", "HEAD"),
    }
    with clone.base("auto") as checkout:
        assert (checkout.commit, checkout.change.paths) == (base, {"a.py"})


def test_unrelated_histories_cannot_be_told(repo):
    repo.git("checkout", "-q", "--orphan", "other")
    repo.commit({"a.py": "new"})
    with pytest.raises(CannotTell, match="no commit in common"), repo.base():
        pass


def test_submodules_are_at_the_bases_commit(repo, tmp_path):
    library = Repository(tmp_path / "library", {"lib.py": "base", "other.py": "base"})
    for name in ("moved", "edited", "unused"):
        add = ("submodule", "-q", "add", library.root.as_uri(), name)
        repo.git("-c", "protocol.file.allow=always", *add)
    repo.commit({})
    repo.git("submodule", "-q", "deinit", "unused")
    Repository(repo.root / "moved").commit({"lib.py": "new"})
    repo.change({}).write({"edited/other.py": "new"})
    before = snapshot(repo.root)
    with repo.base() as checkout:
        assert checkout.change.paths == {"moved/lib.py", "edited/other.py"}
        assert list(files_of(checkout).values()) == ["base"] * 6
    assert snapshot(repo.root) == before
    repo.git("submodule", "-q", "deinit", "-f", "moved")
    with pytest.raises(CannotTell, match="submodule moved"), repo.base():
        pass


def test_a_project_in_a_subfolder_of_a_linked_worktree(repo, tmp_path):
    repo.commit({"api/shop.py": "print('base')"})
    repo.git("worktree", "add", "-q", "-b", "change", str(tmp_path / "linked"))
    linked = Repository(tmp_path / "linked").write({"api/shop.py": "print('new')", "web/x.py": ""})
    assert linked.run_on_base("import shop", folder="api") == "base"
    with pytest.raises(CannotTell, match="the base has no folder web"):
        linked.run_on_base("", folder="web")


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_nothing_is_left_after_a_signal_during_the_set_up(repo, tmp_path, name):
    repo.change({"a.py": "new"})
    (tmp_path / "temp").mkdir()
    setup = f'touch "{tmp_path}/started"; while :; do mkdir -p "$PWD/again"; sleep 0.02; done'
    program = (
        "import os, pathlib, signal, sys; from pytest_quarantine.checkouts import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "here = pathlib.Path.cwd(), os.environ\n"
        "with check_out_base(find_base_ref('main', *here), *here, setup=sys.argv[1]): pass"
    )
    before = snapshot(repo.root)
    environ = repo.environ | {"TMPDIR": str(tmp_path / "temp")}
    with subprocess.Popen(
        [sys.executable, "-c", program, setup], cwd=repo.root, env=environ
    ) as run:
        try:
            wait_until((tmp_path / "started").exists)
        finally:
            run.send_signal(getattr(signal, name))
    wait_until(lambda: not any((tmp_path / "temp").iterdir()))
    time.sleep(0.2)
    assert list((tmp_path / "temp").iterdir()) == []
    assert snapshot(repo.root) == before


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
