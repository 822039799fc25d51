"""A rule for a crash does not hide an error that pytest had not reported when the process died."""

import pytest

from support import posix_only

pytestmark = posix_only

SUITE = """
class TestTearDown(unittest.TestCase):
    def tearDown(self): die()
    def test_fails(self): self.assertEqual("real", "")
    def test_only_crashes(self): pass
    def test_skips_and_only_crashes(self): self.skipTest("not here")
class TestOthers(unittest.TestCase):
    def test_cleanups(self):
        self.addCleanup(die)
        self.addCleanup(self.fail, "real")
    def test_subtests(self):
        self.addCleanup(die)
        with self.subTest(1): self.fail("real")
        with self.subTest(2): die()
@pytest.fixture
def fatal():
    yield
    die()
@pytest.fixture
def checked(request):
    request.addfinalizer(die)
    yield
    assert not "real"
def test_finalizers(checked): pass
@pytest.mark.xfail
def test_is_expected_to_fail_and_only_crashes(fatal): assert False
"""


@pytest.mark.parametrize("how", ["--quarantine-survive-crashes", "-n1"])
def test_an_error_before_a_crash_in_the_same_phase_still_counts(project, how):
    project.tests(SUITE)
    project.rules({"test": "test_it.py", "action": "mute", "error": "Crash: SIGABRT"})
    run = project.run(how)
    assert len(run.results) == 7
    for name, result in run.results.items():
        errors = [failure["error"] for failure in result["attempts"][0]["failures"]]
        if "only_crashes" in name:
            assert (name, result["verdict"]) == (name, "muted")
        else:
            assert (name, result["verdict"], len(errors)) == (name, "failed", 2)
            assert "real" in errors[0]
