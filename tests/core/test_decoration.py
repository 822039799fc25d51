"""A line with other text around a test's id is understood, or reported with its number."""

import pytest

from pytest_quarantine.core import decoration
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import ParsedList

TESTS = ["tests/test_x.py::test_bad", "tests/test_x.py::TestA::test_bad[a[0] - b]"]


def read(text, existing=()):
    parsed = ParsedList("skips.txt")
    parsed.path_exists = lambda path: path in existing
    reading.read(text.encode(), parsed)
    return parsed


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    "form",
    [
        "FAILED {}",
        "FAILED {} - assert [1] == [2]",
        "ERROR {} - OSError: no disk",
        "FAILED {}@db - KeyError: 'k'",
        "{} FAILED",
        "{} ERROR                [ 50%]",
        "{} <- tests/base.py FAILED [ 3/12]",
        "[gw0] [100%] FAILED {} ",
        "\x1b[31mFAILED\x1b[0m {}\x1b[0m - assert False",
        "--deselect {}",
        "--deselect={}",
        "  --deselect '{}' \\",
        '--deselect="{}"  # slow',
    ],
)
def test_a_line_from_pytest_gives_its_test(form, test):
    parsed = read(form.format(test))
    assert [rule.test for rule in parsed.rules] == [test]
    assert parsed.problems + parsed.notes == []


def test_ignore_takes_a_file_or_a_folder():
    parsed = read("--ignore=tests/test_x.py\n--ignore docs\n")
    assert [rule.test for rule in parsed.rules] == ["tests/test_x.py", "docs/"]


@pytest.mark.parametrize(
    "test", [*TESTS, "tests/test_x.py", "test_x.py::test_bad", "t/api.yaml::log in", "test_bad"]
)
@pytest.mark.parametrize(
    "form",
    [
        *("- {}", '- "{}"', "* {}", "+ {}", "• {}", "1. {}", "- [x] {}", "> {}", "| {} |", "-{}"),
        *('"{}"', "'{}',", "`{}`", "“{}”", "({})", "<{}>", "~~{}~~", "[{}](url)", "[{}]"),
        *("{},", "{};", "{} \\", "\N{ZERO WIDTH SPACE}{}", "{}\N{ZERO WIDTH SPACE}"),
        *("test: {}", "pytest {}", "-k {}", "--ignore-glob={}", "--deselect {0} --deselect {0}"),
        *("PASSED {}", "{} PASSED [ 50%]", "{} SKIPPED (why) [ 50%]", "XFAIL {} - why"),
        *("{} - assert [1] == [2]", "2027-01-04T17:40:00Z FAILED {}", "{}\x1b[0m"),
    ],
)
def test_any_other_decoration_is_reported_and_selects_nothing(form, test):
    parsed = read(f"test_other\n\n{form.format(test)}\n")
    (message,) = parsed.problems + parsed.notes
    assert message.startswith("skips.txt, line 3: ")
    assert not RuleIndex(parsed.entries).select(Target.from_id(test))


@pytest.mark.parametrize(
    "line",
    [
        *("t.py::test_a()", "t.py::TestA.test_b", "t.py::test_a#why", "t.py::test_a.", "test_a()"),
        *("t.py::test_a flaky", "t.py::test_a t.py::test_b", "t.py::test_a[1], t.py::test_a[2]"),
        *("**t.py::test_a**", "t.py::test_a:", "t/test_?.py"),
    ],
)
def test_a_line_that_was_valid_is_kept_and_cannot_end_a_strict_run(line):
    parsed = read(line)
    assert (len(parsed.entries), parsed.problems, len(parsed.notes)) == (1, [], 1)


def test_the_warning_shows_what_to_write_in_any_format():
    assert read('[[rule]]\ntest = "- t/a.py::test_b[1]"').notes == [
        'skips.txt, rule 1: "- t/a.py::test_b[1]" probably matches no test; '
        'write only the test\'s id or path, as in "t/a.py::test_b[1]"'
    ]


@pytest.mark.parametrize(
    "line",
    [
        *("my tests/test_a.py::test_b", "[1]/test_a.py::test_b", "a=b/test_a.py", "my tests/*"),
        *("t.py::test_a[[1], [2]]", "t.py::test_a[FAILED - x]", "t.py::test_a@db", "t.py::mypy-x"),
        *('a.yaml::says "hi" - twice', "pkg/m.py::pkg.m.TestA.test_b", "::test_a", "../t/a.py"),
        *("test_a, b (__main__.TestB)", "t/*::test_*", 't.py::test_a[r"1, .*"]@regexp', "tests/"),
        *("t.py::test_a b,@literal", "TestA.test_dtype_<i4", "t.py::TestA::test_dtype_>i4"),
    ],
)
def test_an_unusual_selector_that_can_match_gives_no_warning(line):
    parsed = read(line, existing={"my tests", "[1]", "a=b"})
    assert ([rule.test for rule in parsed.rules], parsed.problems + parsed.notes) == ([line], [])


def test_a_line_whose_id_could_end_at_two_brackets_is_not_guessed():
    assert decoration.selector_in_pytest_line("FAILED t.py::test_p[q] - z] - OSError") is None
