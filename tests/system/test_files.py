"""Relative paths stay correct while a test has mocked parts of `os`."""

from unittest import mock

import pytest

from pytest_quarantine.system.files import relative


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
