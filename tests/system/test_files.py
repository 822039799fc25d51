"""Relative paths stay correct while a test has mocked parts of `os`, and files get replaced."""

from pathlib import Path
from unittest import mock

import pytest

from pytest_quarantine.system.files import relative, replace_file


@pytest.mark.parametrize("mocked", ["os.sep", "os.path.relpath", "os.path.join", "pathlib.Path"])
def test_a_path_below_the_start_is_unaffected_by_mocks(tmp_path, mocked):
    path = tmp_path / "tests" / "test_a.py"
    with mock.patch(mocked):
        text = relative(path, tmp_path)
    assert text == "tests/test_a.py"


@pytest.mark.parametrize("mocked", ["os.sep", "os.path.relpath"])
def test_a_path_outside_the_start_is_unaffected_by_mocks(tmp_path, mocked):
    path, start = tmp_path / "tests" / "test_a.py", tmp_path / "docs"
    with mock.patch(mocked):
        text = relative(path, start)
    assert text == "../tests/test_a.py"


def test_a_replacement_that_is_denied_at_first_is_tried_again(tmp_path, monkeypatch):
    denials = [PermissionError(13, "Access is denied")] * 3
    real_replace = Path.replace

    def replace(source, target):
        if denials:
            raise denials.pop()
        return real_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    replace_file(tmp_path / "list", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("list", b"new")]
