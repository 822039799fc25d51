"""A download that would take too much memory or time is refused with a message."""

import json

import pytest

from pytest_quarantine.core.errors import SourceError
from pytest_quarantine.formats import base, reading
from pytest_quarantine.formats.base import ParsedList


def read(text, is_download=True):
    parsed = ParsedList("list")
    parsed.is_download = is_download
    reading.read(text.encode(), parsed)
    return parsed


def issue(body):
    return json.dumps([{"title": "DISABLED test_a", "body": body}])


@pytest.mark.parametrize(
    ("start", "piece", "count", "why"),
    [
        ("test_a", "\n", 2_100_000, "more lines or values"),
        ('{"rules": [', "[],", 2_100_000, "more lines or values"),
        ("rule = [", "[],", 900_000, "more lines or values"),
        ("version = 1\n", "a.", 40, "32 parts"),
        (f"# {'x' * 100_000}\n", "t.py::test_a\n", 1000, "text that its rules share"),
    ],
    ids=["lines", "json", "toml", "dotted-key", "shared-reason"],
)
def test_a_costly_download_is_refused(start, piece, count, why):
    with pytest.raises(SourceError, match=why):
        read(start + piece * count)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("test_a[" + " #[" * 300_000, "at most 100,000 characters"),
        (issue("x" * 1_100_000), "1,048,576 characters"),
        (issue("- <a>\n" * 40_000), "65,536 lines and Markdown marks"),
        (json.dumps({"rules": [{"test": "a", "platforms": "a," * 60_000}]}), "at most 100,000"),
    ],
    ids=["line", "body", "markdown", "platforms"],
)
def test_a_huge_entry_is_dropped(text, why):
    (problem,) = read(text).problems
    assert why in problem


@pytest.mark.parametrize("text", ["test_a", "not a test", '[[rule]]\ntest = "a"', issue("")])
def test_only_a_download_has_a_time_limit(monkeypatch, text):
    monkeypatch.setattr(base, "MAX_READING_SECONDS", -1)
    with pytest.raises(SourceError, match="takes more than the limit"):
        read(text)
    local = read(text, is_download=False)
    assert len(local.entries) + len(local.problems) == 1


def test_running_out_of_memory_is_a_fault_of_the_source(monkeypatch):
    def exhaust(_text):
        raise MemoryError

    monkeypatch.setattr(json, "loads", exhaust)
    with pytest.raises(SourceError, match="not enough memory"):
        read("{}", is_download=False)
