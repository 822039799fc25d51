"""CODEOWNERS patterns match the files that they match on the forges."""

import pytest

from pytest_quarantine.project.owners import Owners


@pytest.mark.parametrize(
    ("pattern", "path", "is_match"),
    [
        ("test_?.py", "tests/test_a.py", True),
        ("test_?.py", "tests/test_ab.py", False),
        ("test_?.py", "tests/test_.py", False),
        ("/tests?test_a.py", "tests/test_a.py", False),
        ("v?/", "tests/v1/test_a.py", True),
        ("v?/", "tests/v10/test_a.py", False),
        ("docs/*", "docs/test_a.py", True),
        ("docs/*", "docs/deep/test_a.py", False),
        ("docs/**", "docs/deep/test_a.py", True),
        ("test_[ab].py", "test_a.py", False),
        ("/pages/[id]/", "pages/[id]/test_a.py", True),
        ("!test_a.py", "test_b.py", False),
        ("Tests/", "tests/test_a.py", False),
        (r"my\ tests/", "my tests/test_a.py", True),
        ("*a" * 30 + "b", "a" * 100 + ".py", False),
    ],
)
def test_a_pattern_matches_only_its_files(tmp_path, pattern, path, is_match):
    (tmp_path / "CODEOWNERS").write_text(f"* @others\n{pattern} @owner\n")
    assert Owners(tmp_path).of(f"{path}::test_it") == ("@owner" if is_match else "@others")


def test_a_file_s_own_owner_line_comes_before_codeowners(tmp_path):
    (tmp_path / "CODEOWNERS").write_text("* @others\n")
    (tmp_path / "test_a.py").write_text('# Owner(s): ["module: nn", "oncall: jit"]\n')
    assert Owners(tmp_path).of("test_a.py::test_it") == "module: nn, oncall: jit"
