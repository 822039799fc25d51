"""Test ids are recovered from the class names in JUnit files."""

from pytest_quarantine.records.junit_ids import JUnitIdResolver


def test_an_id_comes_from_known_tests_then_from_usual_names_then_from_the_classname(tmp_path):
    ids = JUnitIdResolver(tmp_path, lambda: ["a.b/checks.py::test_other"])
    assert ids.resolve("a.b.checks.Group", "test_x", "", True) == "a.b/checks.py::Group::test_x"
    assert (
        ids.resolve("pkg.test_m.TestC", "test_x", "base.py", True) == "pkg/test_m.py::TestC::test_x"
    )
    assert ids.resolve("com.acme.CartTest", "adds", "", True) == "com.acme.CartTest::adds"
