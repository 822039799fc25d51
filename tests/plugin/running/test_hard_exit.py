"""`os._exit(0)` does not end a run green while a test's reports are held back."""

import pytest

from support import posix_only


def test_a_retry_that_exits_with_0_fails_the_run_and_shows_the_failure(project):
    project.tests("def test_it():\n    if count() > 1: os._exit(0)\n    raise KeyError('real')")
    run = project.run("--quarantine-reruns=1")
    assert run.exit == 1
    run.shows("KeyError: 'real'", "*os._exit(0) ended the run in test_it.py::test_it*")


@pytest.mark.parametrize("code", [0, 256])
def test_a_test_with_a_rule_that_exits_with_0_fails_the_run(project, code):
    project.tests(f"def test_it(): os._exit({code})\ndef test_later(): assert False")
    project.rules({"test": "test_it", "action": "mute"})
    assert project.run().exit == 1


@posix_only
def test_forks_mocks_and_later_tests_get_the_usual_exit(project):
    project.tests("""
        import pickle
        REAL = os._exit
        def test_forks():
            assert pickle.loads(pickle.dumps(os._exit)) is os._exit
            assert os.waitpid(os.fork() or os._exit(0), 0)[1] == 0
        def test_mocks(monkeypatch):
            monkeypatch.setattr(os, "_exit", note)
            os._exit(0)
            assert count() > 1
        def test_later(): assert os._exit is REAL
    """)
    project.rules({"test": "test_forks", "action": "mute"})
    assert project.run("--quarantine-reruns=1").counts == {"passed": 2, "flaky": 1}
