"""The owner that `sync` and `report` give a test comes from CODEOWNERS or the test's file."""

import pytest

from pytest_quarantine.project.owners import Owners


@pytest.mark.parametrize(
    ("lines", "owner"),
    [
        ("* @all\n/tests/ @a @b # why", "@a, @b"),
        ("/tests/ @a\n*.js @b", "@a"),
        ("tests/* @a", None),
        ("api/ @a", "@a"),
        ("/api/ @a", None),
        ("tests/**/test_?.py @a", "@a"),
        ("* @all\n/tests/api", None),
        (
            "\ufeff[Back] @back\r\ntests/\r\n^[QA][2]\r\n*.py qa@example.invalid",
            "@back, qa@example.invalid",
        ),
        ("tests/.*\\\\.py @gitea", "@gitea"),
    ],
)
def test_the_owner_is_read_from_codeowners(tmp_path, lines, owner):
    (tmp_path / "CODEOWNERS").write_bytes(lines.encode())
    assert Owners(tmp_path).of("tests/api/test_a.py::test_b") == owner


def test_no_file_outside_the_repository_is_read_for_an_owner(tmp_path):
    (tmp_path / "other.py").write_text("# Owner(s): @else")
    (tmp_path / "repo").mkdir()
    assert Owners(tmp_path / "repo").of("../other.py::test_b") is None
