"""A history in a git remote loses nothing, changes no clone, and says when it is out of date."""

import base64
import contextlib
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import time

import pytest

from pytest_quarantine.cli import main
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.history import database, ingest, opening
from pytest_quarantine.history.git import changes
from pytest_quarantine.history.git import remote as git_remote
from pytest_quarantine.history.git.local_copy import open_copy
from pytest_quarantine.history.git.remote import REF, CommitChain, find_remote
from pytest_quarantine.history.locations import HistoryLocation, find_history
from pytest_quarantine.policy.settings import Policy

from support import posix_only
from support.clones import git
from support.commands import rules_in
from support.git_history import Remote, dump, load, varied_runs
from support.history import TEST, Runs
from support.repositories import Repository, snapshot

INGEST = [sys.executable, "-m", "pytest_quarantine", "ingest", "--history=git:origin"]


@pytest.fixture(autouse=True)
def global_settings(tmp_path, monkeypatch):
    """The file of git's global settings, which is empty and so has no user's name."""
    path = tmp_path / "gitconfig"
    path.touch()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.delenv(name, raising=False)
    return path


@pytest.fixture
def remote(tmp_path):
    return Remote(tmp_path)


@pytest.fixture
def records(tmp_path):
    """A function that writes some runs, and returns their folder."""
    return lambda name, count=3: varied_runs(name, count).save(tmp_path / f"records-{name}")


@pytest.fixture
def in_sqlite(tmp_path):
    """A function that returns what an SQLite history holds once it has loaded some paths."""

    def load_and_dump(*paths, **options):
        load(tmp_path, *paths, where=tmp_path / "reference.db", **options)
        return dump(tmp_path, tmp_path / "reference.db")

    return load_and_dump


def read(folder, where="git:origin", policy=None):
    location = HistoryLocation(where, folder)
    with opening.open_history(location, folder, policy or Policy(), time.time()) as stored:
        return stored


def test_a_laptop_needs_only_the_ini_key_and_changes_no_rule_from_an_old_copy(project, remote):
    remote.connect(project.path)
    project.ini("quarantine_history = git:origin")
    project.write("tests/test_a.py", "def test_new(): pass")
    assert "Nothing to do" in project.command("sync", "--apply").stdout
    broken = {f"t.py::test_{number}": "P" for number in range(9)}
    steady = {f"t.py::test_steady_{number}": "P" for number in range(200)}
    runs = Runs(2).add({TEST: "FP", **broken, **steady}, 4)
    runs.add({TEST: "FP", **dict.fromkeys(broken, "FFF"), **steady}, 5).ingest(project)
    assert len(remote.commits()) == 1
    shutil.rmtree(project.path / ".git/quarantine")
    status = project.command("status", "--json", cwd="tests").json
    assert ([each["test"] for each in status["flaky"]], status["warnings"]) == ([TEST], [])
    (add,) = status["broken"][0]["commands"]
    assert "--broken" in add and "--history" not in add

    (path,) = project.path.glob(".git/quarantine/*/history.db")
    with contextlib.closing(sqlite3.connect(path)) as copy, copy:
        copy.execute("UPDATE quarantine_copy SET fetched = fetched - 5 * 3600")
    away = remote.path.rename(remote.path.with_name("away.git"))
    for arguments in (["status"], ["sync"], ["report", "-o", "report.html"]):
        done = project.command(*arguments)
        assert (done.returncode, "a copy that is 5 h old" in done.stdout) == (0, True)
    assert "a copy that is 5 h old" in (project.path / "report.html").read_text("utf-8")
    assert "copy that is 5 h old" in project.command("bisect", "tests/test_a.py::test_new").stderr
    for done in (project.command("sync", "--apply"), project.shell(add)):
        assert (done.returncode, "could not be fetched" in done.stderr) == (1, True)
    assert not (project.path / "quarantine.toml").exists()

    away.rename(remote.path)
    assert project.command("sync", "--apply").returncode == 0
    assert [rule.test for rule in rules_in(project)] == [TEST]
    assert project.shell(add).returncode == 0
    assert not (project.path / ".quarantine").exists()


def test_it_holds_what_sqlite_would_as_runs_are_added_replaced_and_moved(
    remote, records, in_sqlite, tmp_path, monkeypatch
):
    monkeypatch.setattr(changes, "_MAX_FILE_BYTES", 1000)
    bot, laptop = remote.clone("bot"), remote.clone("laptop")
    whole, cut = records("a"), tmp_path / "cut"
    shutil.copytree(whole, cut)
    for path in cut.iterdir():
        path.write_text("".join(path.read_text().splitlines(True)[:2]))
    steps = [([cut], None), ([whole], None), ([records("b"), whole], "api")]
    for paths, rootdir in steps:
        load(bot, *paths, rootdir=rootdir)
        assert dump(laptop) == in_sqlite(*paths, rootdir=rootdir)
    assert dump(remote.clone("new")) == dump(bot) == in_sqlite()
    commits = remote.commits()
    assert len(commits) > len(steps)
    assert (load(laptop, whole, rootdir="api").known_runs, remote.commits()) == (3, commits)


def test_a_writer_that_comes_second_keeps_both_writers_runs(remote, records, in_sqlite):
    slow, quick = remote.clone("slow"), remote.clone("quick")
    ours, theirs, both = records("ours"), records("theirs"), records("both")
    with opening.open_for_writing(HistoryLocation("git:origin", slow), time.time()) as (draft, _):
        origin = ingest.junit.JUnitOrigin(None, None, frozenset())
        ingest.load_files(draft, [str(ours), str(both)], origin, time.time())
        load(quick, theirs, both)
    assert len(remote.commits()) == 2
    assert dump(quick) == in_sqlite(ours, theirs, both)


def test_processes_that_write_at_once_lose_nothing(remote, records, in_sqlite):
    folders = [records(name) for name in "abcd"]
    shared = remote.clone("shared")
    clones = [shared, shared, remote.clone("c"), remote.clone("d")]
    writers = [
        subprocess.Popen([*INGEST, folder], cwd=clone)
        for folder, clone in zip(folders, clones, strict=True)
    ]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert dump(shared) == in_sqlite(*folders)


@posix_only
@pytest.mark.parametrize(("hook", "known"), [("pre-receive", 0), ("post-receive", 3)])
def test_a_writer_that_is_killed_while_it_pushes_can_be_run_again(
    remote, records, in_sqlite, tmp_path, hook, known
):
    bot, first, second = remote.clone("bot"), records("a"), records("b")
    load(bot, first)
    pid = shlex.quote(str(tmp_path / "pid"))
    script = remote.hook(hook, f"kill -9 $(cat {pid}); exit 1")
    start = ["sh", "-c", f'echo $$ > {pid}; exec "$@"', "sh"]
    assert subprocess.run([*start, *INGEST, second], cwd=bot).returncode == -9
    script.unlink()
    # A git that is killed too leaves these locks behind.
    for ref in bot.glob(".git/quarantine/*/commits.git/refs/quarantine/*"):
        ref.with_suffix(".lock").touch()
    assert load(bot, second).known_runs == known
    assert dump(bot) == in_sqlite(first, second)


@posix_only
def test_a_shallow_clone_stays_as_it_is_whatever_its_hooks_and_settings(
    records, tmp_path, global_settings, monkeypatch
):
    origin = Repository(tmp_path / "origin", {"a.py": "1"})
    origin.commit({"a.py": "2"})
    origin.git("config", "uploadpack.allowFilter", "true")
    clone = origin.clone(tmp_path / "clone", "--depth=1", "--filter=blob:none")
    clone.write({"a.py": "3"}).git("add", "a.py")
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    for name in ("pre-push", "pre-commit", "reference-transaction"):
        (hooks / name).write_text("#!/bin/sh\nexit 1\n")
        (hooks / name).chmod(0o755)
    origin.git("config", "core.hooksPath", os.devnull)
    global_settings.write_text(
        f"[core]\nhooksPath = {hooks}\nautocrlf\n[commit]\ngpgSign\n[push]\ngpgSign\n"
        "[user]\nuseConfigOnly\n[safe]\nbareRepository = explicit\n[transfer]\nfsckObjects\n"
    )
    origin.git("config", "receive.fsckObjects", "true")
    before = snapshot(clone.root)
    with monkeypatch.context() as in_hook:
        in_hook.setenv("GIT_DIR", str(clone.root / ".git"))
        in_hook.setenv("GIT_INDEX_FILE", str(clone.root / ".git/index"))
        assert load(clone.root, records("a")).added_runs == 3
        assert len(read(clone.root).history.runs) == 3
    shutil.rmtree(clone.root / ".git/quarantine")
    assert snapshot(clone.root) == before
    global_settings.write_text("")
    fresh = origin.clone(tmp_path / "fresh")
    tip = origin.git("rev-parse", REF)
    assert tip not in fresh.git("cat-file", "--batch-all-objects", "--batch-check")


def test_gitea_takes_the_ref_with_a_checkout_s_token_and_lets_a_reader_read(
    gitea, remote, records, global_settings, tmp_path
):
    url = f"{gitea.root}/{gitea.repository}.git"
    writer, reader = (gitea.environment(user)["GITEA_TOKEN"] for user in ("boss", "dev"))
    gitea.call("PATCH", "", {"private": True})
    bot = remote.clone("bot", url)
    with pytest.raises(InputError, match=r"could not be fetched.*prompts disabled"):
        load(bot, records("a"))
    # actions/checkout stores this header in the clone's settings, or in a file that they include.
    login = base64.b64encode(f"x-access-token:{writer}".encode()).decode()
    key = f"http.{gitea.root}/.extraheader"
    git(bot, "config", "--file", str(tmp_path / "login"), key, f"AUTHORIZATION: basic {login}")
    git(bot, "config", f"includeIf.gitdir:{bot}/.git.path", str(tmp_path / "login"))
    assert load(bot, records("a")).added_runs == 3
    assert [branch["name"] for branch in gitea.call("GET", "/branches")] == ["main"]

    where = "git:" + url.replace("://", f"://dev:{reader}@")
    outside = tmp_path / "no clone"
    outside.mkdir()
    assert dump(outside, where) == dump(bot)
    for token, problem in ((reader, "were not stored"), ("wrong-token", "could not be fetched")):
        with pytest.raises(InputError, match=problem) as refusal:
            load(outside, records("b"), where=where.replace(reader, token))
        assert token not in str(refusal.value)
    files = [*outside.rglob("*"), *bot.glob(".git/quarantine/**/*")]
    stored = b"".join(path.read_bytes() for path in files if path.is_file())
    assert not any(secret.encode() in stored for secret in (reader, writer, login))


def test_each_setting_counts_once_and_in_git_s_own_order(
    remote, server, global_settings, monkeypatch
):
    clone = remote.clone("clone", server.url)
    global_settings.write_text("[http]\nextraHeader = X-From: global\n")
    git(clone, "config", "http.extraHeader", "X-From: clone")

    def headers_sent():
        with pytest.raises(InputError):
            read(clone)
        return server.requests[-1].headers.get_all("X-From")

    server.behaviour = lambda request: request.answer(status=500)
    assert headers_sent() == ["global", "clone"]
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    for number, value in enumerate(["", "X-From: global"]):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", "http.extraHeader")
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
    assert headers_sent() == ["global"]


def test_a_server_that_never_answers_is_given_up(remote, server, monkeypatch):
    monkeypatch.setattr(git_remote, "_FETCH_SILENCE_SECONDS", 1)
    server.behaviour = lambda request: request.hang()
    with pytest.raises(InputError, match=r"could not be fetched.*no answer for 1 s"):
        read(remote.clone("clone", server.url))


@posix_only
def test_a_push_that_stores_nothing_is_an_error(remote, records, tmp_path):
    bot = remote.clone("bot")
    remote.hook("pre-receive", "echo only branches are allowed; exit 1")
    with pytest.raises(InputError, match=r"were not stored.*only branches are allowed"):
        load(bot, records("a"))
    git(tmp_path, "init", "-q", "--bare", "fork.git")
    git(bot, "config", "remote.origin.pushurl", str(tmp_path / "fork.git"))
    with pytest.raises(InputError, match=r"were not stored.*another repository.*delete that ref"):
        load(bot, records("a"))
    with pytest.raises(InputError, match="no history yet"):
        read(bot)


def test_a_newer_format_is_refused_and_left_as_it_is(remote, records, tmp_path):
    bot = remote.clone("bot")
    load(bot, records("a"))
    newer = CommitChain(find_remote("origin", bot), tmp_path / "newer.git")
    content = b'{"format":"pytest-quarantine-history","version":2}\n'
    newer.push(newer.commit(newer.fetch(), [content]))
    commits = remote.commits()
    for attempt in (lambda: read(bot), lambda: load(bot, records("b"))):
        with pytest.raises(InputError, match=f"{commits[0][:10]}.*version 2.*upgrade"):
            attempt()
    assert remote.commits() == commits


def test_what_readers_would_refuse_is_never_pushed(remote, records, tmp_path):
    bot, old = remote.clone("bot"), tmp_path / "old.db"
    load(tmp_path, records("a"), where=old)
    with database.connect(str(old)) as connection:
        connection.execute("UPDATE quarantine_runs SET failed = 'many'")
    with pytest.raises(InputError, match="nothing was pushed"):
        load(bot, old)
    assert remote.commits() == []


def test_a_history_that_the_remote_has_lost_can_be_put_back(remote, records, in_sqlite):
    laptop, before, after = remote.clone("laptop"), records("a"), records("b", 1)
    load(laptop, before)
    git(remote.path, "update-ref", "-d", REF)
    load(remote.clone("bot"), after)
    stored = read(laptop)
    assert len(stored.history.runs) == 1
    (warning,) = stored.fetch_warnings
    assert "has lost 3 runs" in warning
    assert read(laptop).fetch_warnings == load(laptop, after).warnings == [warning]
    summary = load(laptop, warning.partition("saved as ")[2])
    assert (summary.added_runs, summary.warnings, read(laptop).fetch_warnings) == (3, [], [])
    assert dump(laptop) == in_sqlite(before, after)


def test_no_page_is_green_and_no_rule_changes_while_the_remote_lacks_runs(project, remote):
    remote.connect(project.path)
    project.ini("quarantine_history = git:origin")
    runs, page = Runs(1), project.path / "quarantine-report.html"
    for outcome in "PF":
        load(project.path, runs.add(outcome).save(project.path / "records"))
    git(remote.path, "update-ref", REF, f"{REF}~1")
    for _ in range(2):
        assert main(["report"]) == 0
        assert "The history has lost runs" in page.read_text("utf-8")
    assert (main(["sync"]), main(["sync", "--apply"])) == (0, 1)
    (saved,) = project.path.glob(".git/quarantine/*/history-*.db")
    saved.unlink()
    assert main(["report"]) == main(["sync", "--apply"]) == 0
    assert "Nothing does" in page.read_text("utf-8")


def test_damaged_commits_of_the_copy_do_not_pass_for_an_offline_remote(remote, records):
    laptop = remote.clone("laptop")
    load(laptop, records("a"))
    # The copy then refers to a commit that no fetch can bring back.
    with open_copy(HistoryLocation("git:origin", laptop), time.time()) as copy:
        copy._commits.commit(None, [b"never pushed"])
    (objects,) = laptop.glob(".git/quarantine/*/commits.git/objects")
    shutil.rmtree(objects)
    objects.mkdir()
    with pytest.raises(InputError, match="only a copy and may be deleted"):
        read(laptop)


def test_a_remote_without_the_prefix_is_not_taken_for_a_new_file(remote, monkeypatch):
    clone = remote.clone("clone")
    monkeypatch.chdir(clone)
    for where in ("origin", "git@forge.example:acme/shop.git"):
        with pytest.raises(InputError, match=f"write git:{where} for that remote"):
            find_history(where, None, clone)
    assert find_history("runs", None, clone).where == "runs"
    (clone / "origin").touch()
    assert find_history("origin", None, clone).where == "origin"


def test_a_clone_of_a_fork_counts_the_runs_of_its_parent(remote, tmp_path):
    runs = Runs(1).add("P", 2, repository=remote.path.as_uri())
    load(remote.clone("bot"), runs.save(tmp_path / "records"))
    fork_url = (tmp_path / "fork.git").as_uri()
    fork = remote.clone("fork", fork_url)
    git(fork, "remote", "add", "upstream", remote.path.as_uri())
    assert len(read(fork, "git:upstream", Policy(repository=fork_url)).history.runs) == 2
    assert len(read(fork, "git:upstream", Policy(repository="acme/named")).history.runs) == 0


def test_a_wrong_remote_or_a_damaged_copy_gets_advice(remote, records, tmp_path):
    clone = remote.clone("clone")
    with pytest.raises(InputError, match=r'no remote named "orign" \(it has origin\)'):
        read(clone, "git:orign")
    with pytest.raises(InputError, match="run this command in a clone"):
        read(tmp_path)
    load(clone, records("a"))
    (path,) = clone.glob(".git/quarantine/*/history.db")
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match="only a copy of git:origin and may be deleted"):
        read(clone)
    # Where no folder can be made, as in a read-only clone, a temporary one is used.
    shutil.rmtree(clone / ".git/quarantine")
    (clone / ".git/quarantine").touch()
    assert len(read(clone).history.runs) == 3
