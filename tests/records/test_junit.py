"""JUnit XML from pytest and other tools is read into attempts, verdicts and errors."""

import pytest

from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.records import junit
from pytest_quarantine.records.junit_ids import JUnitIdResolver

from support import data

SUITE = """
    def test_flaky(): assert count() > 2
    def test_always(): raise KeyError("k")
    class TestIn:
        @pytest.mark.parametrize("x", ["a.b::c/d [1]"])
        def test_odd(self, x): pass
"""


def read_junit(path, rootdir, known=()):
    origin = junit.JUnitOrigin(None, None, frozenset())
    record = junit.parse(
        path.read_bytes(), path.name, origin, JUnitIdResolver(rootdir, lambda: known), 0
    )
    return {entry.test: entry for entry in record.entries}


def outcomes(entries):
    """Return each test's attempts as letters, such as "ffp" for two failures and a pass."""
    return {t: "".join(a.outcome.value[0] for a in e.attempts) for t, e in entries.items()}


@pytest.mark.parametrize(
    ("name", "test", "expected", "error"),
    [
        ("surefire-acme-flaky", "org.acme.FlakyTest::testFlaky", "ffffp", "AssertionFailedError: "),
        ("surefire-flaky", "io.olamy.FlakyTest::testApp", "ffp", ""),
        ("surefire-always-fail", "io.olamy.AlwaysFailTest::testApp", "ffff", ""),
        ("nextest", "fixture-project::basic::test_failure_assert", "fff", "thread 'test_failure"),
        ("nextest", "fixture-project::basic::test_flaky_mod_4", "fffp", "thread 'test_flaky"),
        ("marathon", "com.mikepenz.Class::testFlakyFailure", "fp", "AssertionFailedError"),
        ("pytest-rerunfailures-xunit1", "tests/test_r.py::test_flaky", "ffp", None),
        ("pytest-rerunfailures-xunit2", "tests/test_r.py::test_flaky", "ffp", None),
        ("pytest-rerunfailures-xunit2", "tests/test_r.py::test_always", "fff", "Assertion"),
        ("pytest-rerunfailures-xunit1", "tests/sub.dir/test_d.py::test_d", "p", None),
        ("pytest-rerunfailures-xunit2", "tests/test_bad.py", "f", "ModuleNotFoundError: No module"),
    ],
)
def test_real_files_of_other_tools_give_their_attempts_and_errors(
    tmp_path, name, test, expected, error
):
    entries = read_junit(data(f"junit/{name}.xml"), tmp_path)
    assert outcomes(entries)[test] == expected
    errors = [attempt.error for attempt in entries[test].attempts if attempt.failures]
    assert errors == [] if error is None else errors[0].startswith(error)


@pytest.mark.parametrize(
    ("options", "plugins"),
    [
        (["--quarantine-reruns=2"], []),
        (["--quarantine-reruns=2", "--junit-prefix=all", "-ojunit_family=xunit1"], []),
        (["-pno:quarantine", "--reruns=2"], ["pytest-rerunfailures"]),
    ],
)
def test_files_that_pytest_writes_give_its_ids_and_attempts(project, options, plugins):
    project.tests(SUITE, "sub.dir/check_it.py")
    project.run("sub.dir/check_it.py", "--junitxml=j.xml", *options, plugins=plugins, bare=True)
    found = outcomes(read_junit(project.path / "j.xml", project.path))
    if plugins and pytest.version_tuple < (9,) and found["sub.dir/check_it.py::test_always"] == "f":
        pytest.skip("with this pytest, pytest-rerunfailures leaves no trace of retries")
    assert found == {
        "sub.dir/check_it.py::test_flaky": "ffp",
        "sub.dir/check_it.py::test_always": "fff",
        "sub.dir/check_it.py::TestIn::test_odd[a.b::c/d [1]]": "p",
    }


def test_an_error_read_from_junit_makes_a_rule_that_works(project):
    project.tests("""
        import json
        @pytest.fixture
        def db(): raise OSError("port 123 is taken")
        def test_module(): json.loads("")
        def test_setup(db): pass
        def test_assert(): assert len("ab") == 3
    """)
    run = project.run()
    entries = read_junit(run.folder / "junit.xml", project.path).values()
    project.rules(
        *(
            {"test": e.test, "action": "mute", "error": error_pattern(e.attempts[0].failures)}
            for e in entries
        )
    )
    muted = project.run()
    assert muted.counts == {"muted": 3}
    assert {e.verdict for e in read_junit(muted.folder / "junit.xml", project.path).values()} == {
        "muted"
    }


def test_a_test_that_really_ran_twice_is_not_taken_for_a_flake(tmp_path):
    case = '<testcase classname="test_a" name="test_x"/>'
    path = tmp_path / "each.xml"
    path.write_text(f'<testsuites><testsuite tests="2">{case * 2}</testsuite></testsuites>')
    assert outcomes(read_junit(path, tmp_path)) == {"test_a.py::test_x": "pp"}


@pytest.mark.parametrize("entity", ['"lol"', 'SYSTEM "pytest.ini"'])
def test_entities_are_refused(project, entity):
    text = f'<!DOCTYPE t [<!ENTITY e {entity}>]><testsuite><testcase name="&e;"/></testsuite>'
    done = project.command("ingest", project.write("j.xml", text))
    assert (done.returncode, "j.xml, line 1: XML entities are not" in done.stderr) == (1, True)
