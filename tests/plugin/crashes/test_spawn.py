"""A retry in a fresh process works under a fixture's mocks, and cleans up when it cannot work."""

import pytest

from support import WINDOWS

MOCKED = {
    "os": ["os.getpid", "os.getppid", "os.urandom", "os.kill", "os.listdir"],
    "os.stat": ["os.stat"],
    "time": ["time.monotonic", "time.sleep"],
    "json": ["json.dumps", "json.loads", "json.JSONEncoder"],
    "subprocess": ["subprocess.Popen", "subprocess.run", "signal.signal"],
    "tempfile": ["tempfile.mkdtemp", "tempfile.gettempdir", "shutil.rmtree"],
    "open": ["builtins.open"],
}


def our_folders(temp):
    return list(temp.glob("pytest-quarantine-*"))


@pytest.mark.parametrize("mocked", MOCKED)
def test_a_fresh_retry_works_while_a_session_fixture_mocks_the_standard_library(
    project, tmp_path, mocked
):
    # The second test keeps the session fixture alive during the first test's retry.
    project.tests(f"""
        from unittest import mock
        @pytest.fixture(scope="session", autouse=True)
        def mocks():
            for name in {MOCKED[mocked]}:
                mock.patch(name).start()
            yield
            mock.patch.stopall()
        def test_flaky():
            if count() == 1:
                pytest.fail("first attempt", pytrace=False)
        def test_last(): pass
    """)
    project.ini("quarantine_repro = false")
    run = project.run("--quarantine-fresh-reruns=1", env={"TMPDIR": str(tmp_path)})
    assert (run.exit, run.verdicts) == (0, {"test_flaky": "flaky", "test_last": "passed"})
    assert our_folders(tmp_path) == []


@pytest.mark.skipif(WINDOWS, reason="`Popen` leaves its handles open there if an audit hook raises")
def test_a_fresh_retry_that_cannot_start_leaves_no_folder_and_fails_the_run(project, tmp_path):
    project.tests("""
        import sys
        def refuse_the_child(event, arguments):
            if event == "subprocess.Popen" and "supervised" in str(arguments[1]):
                raise OSError("no more processes")
        def test_it():
            sys.addaudithook(refuse_the_child)
            assert count() > 1
    """)
    project.write(
        "conftest.py",
        """
        import pathlib, tempfile, tally
        def pytest_unconfigure():
            tally.note(list(pathlib.Path(tempfile.gettempdir()).glob("pytest-quarantine-*")))
        """,
    )
    run = project.run("--quarantine-fresh-reruns=1", env={"TMPDIR": str(tmp_path)})
    assert run.exit != 0
    assert project.events == ["[]"]
