"""Crashes under xdist: replacement workers, `--dist=each` and workers that die together."""

import pytest

SCHEDULERS = ["load", "worksteal", "loadscope", "loadfile", "loadgroup"]


def test_with_dist_each_every_worker_has_its_own_attempts(project):
    project.tests(
        "def test_a():\n    if count() == 1: die()\ndef test_b(): pass\ndef test_c(): die()"
    )
    run = project.run("-n2", "--dist=each", "--quarantine-reruns=1")
    assert run.counts == {"passed": 3, "flaky": 1, "failed": 2}


@pytest.mark.parametrize("workers", [1, 2])
def test_with_dist_each_a_replacement_worker_may_die_too(project, workers):
    project.tests("def test_a(): count(); die()\ndef test_b(): pass\ndef test_c(): pass")
    run = project.run(f"-n{workers}", "--dist=each", "--quarantine-reruns=2")
    assert run.counts == {"failed": workers, "passed": 2 * workers}
    assert project.count() == 3 * workers


@pytest.mark.parametrize("scheduler", [*SCHEDULERS, "each"])
def test_a_replacement_worker_that_collects_other_tests_fails_the_run(project, scheduler):
    project.write("data/b")
    project.tests(
        """
    def test_a():
        if count() == 1: open("data/a", "w"); die()
    @pytest.mark.parametrize("name", sorted(os.listdir("data")))
    def test_file(name): pass
    def test_last(): pass
    """
    )
    run = project.run("-n1", f"--dist={scheduler}", "--quarantine-reruns=2")
    assert run.exit == 1
    run.shows("*the new worker collected other tests*", "test_it.py::test_file[[]a[]]")


def test_a_crash_that_no_worker_retries_fails_the_run(project):
    project.tests("def test_it():\n    if count() == 1: die()")
    run = project.run("-n1", "--max-worker-restart=0", "--quarantine-reruns=1")
    assert (run.exit, run.verdicts) == (1, {"test_it": "failed"})


def test_two_workers_may_die_at_the_same_moment(project):
    # The conftest prolongs the moment in which a worker is dead but xdist has not noticed yet.
    project.write(
        "conftest.py",
        """
        import time
        nodes = []
        def pytest_configure_node(node): nodes.append(node)
        def pytest_testnodedown():
            time.sleep(1)
            for node in nodes[:2]:
                node._down = False
        """,
    )
    project.tests("""
        import time
        @pytest.mark.parametrize('n', range(60))
        def test_it(n):
            if count("started") <= 2:
                while count("waiting") < 20:
                    time.sleep(0.02)
                die()
    """)
    run = project.run("--quarantine-reruns=1", "-n2", "--maxschedchunk=1")
    assert (run.exit, run.counts) == (0, {"passed": 58, "flaky": 2})
