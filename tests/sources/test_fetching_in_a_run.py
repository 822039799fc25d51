"""A real pytest run fetches a remote list once, survives a failing server and prints no secrets."""

import socket
import subprocess
import sys

import pytest

SUITE = "def test_a(): assert False\ndef test_b(): pass"


def test_sixteen_runs_at_once_make_one_request(project, server):
    project.tests(SUITE)
    server.serve("test_a\n")
    runs = [project.start(f"--quarantine={server.url}") for _ in range(16)]
    assert [run.wait().counts for run in runs] == [{"skipped": 1, "passed": 1}] * 16
    assert len(server.requests) == 1


def test_a_source_that_is_down_lets_every_test_count(project, server):
    project.tests(SUITE)
    server.behaviour = lambda request: request.answer(status=404)
    run = project.run(f"--quarantine={server.url}", "-Werror")
    assert run.counts == {"failed": 1, "passed": 1}
    run.shows("warning: *answered 404; none of its rules apply, so its tests run and count")


def test_the_cached_copy_is_the_fallback_unless_strict(project, server):
    project.tests(SUITE)
    project.ini(f"quarantine_sources = {server.url}", "quarantine_cache_ttl = 0")
    server.serve("test_a\n")
    project.run()
    server.behaviour = lambda request: request.answer(b"<html>")
    run = project.run()
    assert run.exit == 0
    run.shows("quarantine: http://* (1 rule, * s old)", "*using the cached copy, which is * s old")
    assert project.run("--quarantine-strict").exit == 4


def test_a_url_is_fetched_without_pytest_s_cache(project, server):
    project.tests(SUITE)
    server.serve("test_a\n")
    run = project.run(
        f"--quarantine={server.url}", "-pno:cacheprovider", "--quarantine-action=mute"
    )
    assert run.counts == {"muted": 1, "passed": 1}
    assert not (project.path / ".pytest_cache").exists()


@pytest.mark.parametrize("status", [200, 403])
def test_credentials_are_not_printed_cached_or_recorded(project, server, status):
    project.tests(SUITE)
    server.behaviour = lambda request: request.answer(b"test_a\ntest_b\nnot a test\n", status)
    url = server.url.replace("//", "//me:hush1@") + "?sig=hush2"
    run = project.run(
        f"--quarantine-expected-failures={url}",
        env={"PYTEST_QUARANTINE_TOKEN": "hush3", "PYTEST_QUARANTINE_REPRO_ENV": "PYTEST_Q*"},
    )
    assert run.exit == 1
    written = [*run.folder.iterdir(), *project.path.glob(".pytest_cache/**/*")]
    assert [path for path in written if path.is_file() and b"hush" in path.read_bytes()] == []


def test_a_query_that_the_server_quotes_is_not_printed(project, server):
    server.behaviour = lambda request: request.answer(f"test_a\nno {request.path} here\n".encode())
    run = project.run(f"--quarantine={server.url}?sig=hush")
    assert ("line 2" in run.output, "hush" in run.output) == (True, False)


def test_a_worker_on_another_machine_gets_the_rules_and_uses_its_own_tags(project, server):
    project.tests(SUITE + "\ndef test_c(): assert False")
    project.ini("quarantine_platform_env =\n there=THERE\n here=HERE")
    server.serve(
        '[[rule]]\ntest = "test_a"\naction = "mute"\nplatforms = ["there"]\n'
        '[[rule]]\ntest = "test_c"\nplatforms = ["here"]\n'
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    remote = project.path / "remote"
    for name in ("test_it.py", "pytest.ini"):
        project.write(f"remote/{name}", (project.path / name).read_text())
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    env = project.environment(THERE="1")
    with subprocess.Popen(command, cwd=remote, env=env, stdout=subprocess.PIPE) as gateway:
        try:
            assert any(b"Entering Accept loop" in line for line in gateway.stdout)
            where = ["-d", "--tx", f"socket={address}//chdir=.", f"--quarantine={server.url}"]
            run = project.run(*where, env={"HERE": "1"})
        finally:
            gateway.kill()
    assert run.verdicts == {"test_a": "muted", "test_b": "passed", "test_c": "failed"}
    assert len(server.requests) == 1
    assert not list(remote.glob(".pytest_cache/d/quarantine"))
    (worker,) = (line for line in run.record if line["kind"] == "worker")
    assert {"there", "here"} & set(worker["tags"]) == {"there"}
