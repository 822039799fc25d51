"""A disk that fills up causes no internal error, and hides no failure."""

import pytest

from support import posix_only

pytestmark = posix_only
SURVIVE = "--quarantine-survive-crashes"
# A limit on the size of files stands in for a full disk. It does not affect a pipe.
DISK = """
import resource
def fill(): resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
def free(): resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
"""


def run(project, *options):
    done = project.shell(f"python -m pytest -p no:cacheprovider {' '.join(options)}")
    output = done.stdout + done.stderr
    assert "INTERNALERROR" not in output
    assert "Traceback" not in output
    return done.returncode, output


@pytest.mark.parametrize(
    "how", [SURVIVE, "-n1 --quarantine-reruns=1", "--quarantine-fresh-reruns=1"]
)
def test_the_run_goes_on_while_the_disk_is_full(project, how):
    project.tests(
        DISK
        + """
def test_fills(): fill(); assert False
@pytest.mark.parametrize("n", range(100), ids=lambda n: f"{n:0100}")
def test_meanwhile(n): pass
def test_frees(): free()
"""
    )
    code, output = run(project, how, "-v")
    assert (code, "1 failed, 101 passed" in output) == (1, True)


def test_a_crash_is_not_muted_if_the_child_could_not_report_what_came_before(project):
    project.tests(
        DISK
        + """
@pytest.fixture
def fatal():
    yield
    die()
def test_it(fatal): fill(); assert False
"""
    )
    project.rules({"test": "test_it", "action": "mute", "error": "Crash"})
    code, output = run(project, SURVIVE)
    assert (code, "is the disk full?" in output) == (1, True)


def test_the_tests_run_in_the_first_process_if_no_child_can_start(project):
    project.write("conftest.py", DISK + "fill()")
    project.tests("def test_it(): pass")
    code, output = run(project, SURVIVE)
    assert (code, "1 passed" in output, "no child could start" in output) == (0, True, True)
