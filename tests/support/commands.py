"""Helpers that the tests of several commands share."""

import pytest

from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import ParsedList

# `explain` and `check` collect these tests: a plain one, a parametrized one and a marked one.
SUITE = """
    def test_upload(): pass
    @pytest.mark.parametrize("device", ["cpu"])
    def test_kernel(device): pass
    @pytest.mark.quarantine("mute", error="KeyError")
    def test_marked(): pass
"""


def rules_in(project, name="quarantine.toml"):
    """Return the rules in one of the project's files, and assert that all of them are valid."""
    parsed = ParsedList(name, None)
    reading.read((project.path / name).read_bytes(), parsed)
    assert parsed.problems == []
    return parsed.rules


def assert_shows(done, *patterns):
    """Assert that a command's output has lines that match these glob patterns, in this order."""
    pytest.LineMatcher(done.stdout.splitlines()).fnmatch_lines(patterns)
