"""JUnit XML from pytest and other tools is read into attempts, verdicts and errors."""

import pytest

from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.records import junit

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
        path.read_bytes(), path.name, origin, junit.Checkout(rootdir, lambda: known), 0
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


DOCTESTS = '''
    """
    >>> print("a\\\\n\\\\nb")
    c
    """
    def raises():
        """
        >>> 1
        1
        >>> import json; json.loads("")
        """
    def silent():
        """
        >>> None
        1
        """
    def continued():
        """
        >>> max(1,
        ...     2)
        1
        """
'''


def test_doctests_have_the_ids_and_errors_of_a_live_run(project, tmp_path):
    project.write("docs/guide.rst", ">>> 1 + 1\n3\n")
    project.write("shop/__init__.py", '"""\n>>> 1\n2\n"""')
    project.write("shop/cart.py", DOCTESTS)
    run = project.run("--doctest-modules", "--doctest-glob=*.rst")
    live = {line["test"]: line["attempts"][0]["error"] for line in run.results.values()}
    assert len(live) == 6
    live["shop/cart.py::shop.cart.continued"] = "DocTestFailure: max(1,"
    # The second folder has none of the files, so the ids must be guessed.
    for folder in (project.path, tmp_path / "nowhere"):
        entries = read_junit(run.folder / "junit.xml", folder)
        assert {test: entry.attempts[0].error for test, entry in entries.items()} == live


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="this pytest has no subtests")
def test_subtests_do_not_hide_the_retries_of_rerunfailures(project):
    project.tests("""
        def test_flaky(): assert count("flaky") > 1
        def test_flaky_part(subtests):
            with subtests.test(): assert count("part") > 1
        def test_steady(subtests):
            for _ in range(5):
                with subtests.test(): pass
    """)
    options = ("-pno:quarantine", "--reruns=1", "--junitxml=j.xml")
    project.run(*options, plugins=["pytest-rerunfailures"], bare=True)
    found = outcomes(read_junit(project.path / "j.xml", project.path))
    assert list(found.values()) == ["fp", "fp", "p"]


CHILDREN = {
    "p": "",
    "f": '<failure message="KeyError"/>',
    "t": '<error message="failed on teardown with &quot;OSError&quot;"/>',
}


@pytest.mark.parametrize(
    ("declared", "cases", "expected"),
    [
        pytest.param(2, "api.cases/x/f api.cases/x/p", ["f"], id="one name, first fails"),
        pytest.param(2, "api.cases/x/p api.cases/x/f", ["f"], id="one name, last fails"),
        pytest.param(3, "api.cases/x/p api.cases/x/p test_a/y/p", ["pp", "p"], id="both pass"),
        pytest.param(
            3, "api.cases/x/p api.cases/x/p test_a/y/p test_a/y/p", ["pp", "fp"], id="and a retry"
        ),
        pytest.param(1, "api.cases/x/p api.cases/x/p", ["fp"], id="retry in a data file"),
        pytest.param(9, "test_a/x/f test_a/x/p test_a/y/p", ["f", "p"], id="failure is final"),
        pytest.param(3, "test_a/x/p test_a/x/p test_b/y/p", ["fp", "p"], id="subtest evens out"),
        pytest.param(3, "test_a/x/p test_a/x/p", ["fp"], id="own subtests"),
        pytest.param(
            6, "test_a/x/p test_a/y/p test_a/x/p test_a/y/p", ["pp", "pp"], id="each, with subtests"
        ),
        pytest.param(
            3, "test_a/x/f test_a/x/t api.cases/y/p api.cases/y/p", ["f", "pp"], id="teardown"
        ),
    ],
)
def test_a_repeated_id_is_a_flake_only_if_it_was_retried(tmp_path, declared, cases, expected):
    """Each case is written as classname/name/outcome."""
    text = "".join(
        f'<testcase classname="{classname}" name="{name}">{CHILDREN[outcome]}</testcase>'
        for classname, name, outcome in (case.split("/") for case in cases.split())
    )
    path = tmp_path / "j.xml"
    path.write_text(f'<testsuites><testsuite tests="{declared}">{text}</testsuite></testsuites>')
    assert list(outcomes(read_junit(path, tmp_path)).values()) == expected


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("0,25", 0.25), ("1,024.5", 1024.5), ("1.024,5", 1024.5), ("1,000,000", 1e6), ("soon", 0)],
)
def test_a_time_may_have_a_decimal_comma(tmp_path, time, seconds):
    path = tmp_path / "j.xml"
    path.write_text(f'<testsuite><testcase classname="A" name="x" time="{time}"/></testsuite>')
    assert read_junit(path, tmp_path)["A::x"].attempts[0].duration == seconds


@pytest.mark.parametrize("entity", ['"lol"', 'SYSTEM "pytest.ini"'])
def test_entities_are_refused(project, entity):
    text = f'<!DOCTYPE t [<!ENTITY e {entity}>]><testsuite><testcase name="&e;"/></testsuite>'
    done = project.command("ingest", project.write("j.xml", text))
    assert (done.returncode, "j.xml, line 1: XML entities are not" in done.stderr) == (1, True)
