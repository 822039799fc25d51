"""A rule may list several tests, and is still read and edited test by test."""

import dataclasses
import json
import random
from collections import Counter

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core import rule_lists, rules
from pytest_quarantine.core.errors import InputError, SourceError
from pytest_quarantine.formats import base, issue_body, issue_writing, native, reading, toml_editing
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.formats.toml_editing import TomlFile

# Each piece means something in TOML, in JSON, in Markdown or in an exact pattern.
PIECES = [
    *("<at>", "<*>", "<number>", "<or>", "'", '"', "'''", '"""', "\\", "\\n", "*", "**", "#"),
    *("|", "_", " ", "  ", "<br>", "<b>", "&amp;", "[a](b)", "]", "[[rule]]", "@boss", "é", "😀"),
    *("-->", "~~~", "Platforms: linux", ",", "=", ":", "$x$", "\N{NO-BREAK SPACE}", "tests = "),
]


def random_group(rng, first_number=0):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 6)))

    optional = {
        "error": f"exactly: E: {text()}",
        "platforms": ["linux", "macos+arm64"],
        "reruns": rng.randint(0, 3),
        "fresh_reruns": rng.randint(0, 3),
        "rerun_delay": rng.choice([0, 0.00001, 0.5, 30]),
        "expires": "2099-01-02",
        "managed": True,
    }
    fields = dict(rng.sample(sorted(optional.items()), rng.randint(0, len(optional))))
    numbers = range(first_number, first_number + rng.choice([1, 2, 5]))
    return [Rule(f"t.py::test_{n}[{text()}]", "rerun", **fields) for n in numbers]


def read(text, name="list.toml"):
    parsed = ParsedList(name, None)
    reading.read(text.encode(), parsed)
    return parsed


def read_issue(title, body):
    parsed = ParsedList("tracker", None)
    issue_body.add_issue(parsed, "issue 1", title, body, None)
    return parsed


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.toml", '[[rule]]\naction = "mute"\n" Tests" = ["test_a", " test_b "]'),
        ("list.json", '{"rules": [{"tests": ["test_a", "test_b"], "action": "mute"}]}'),
    ],
)
def test_a_list_of_tests_gives_one_rule_for_each(name, text):
    found = read(text, name).rules
    assert found == [Rule("test_a", "mute"), Rule("test_b", "mute")]
    assert rules.origin(found[1]).as_target() == f"this test from rule 1 of {name}"


def test_a_list_of_one_test_is_a_whole_rule_to_remove():
    (rule,) = read('[[rule]]\ntests = ["test_a"]').rules
    assert rules.origin(rule).as_target() == "rule 1 from list.toml"


@pytest.mark.parametrize(
    ("fields", "message", "kept"),
    [
        ("tests = []", '"tests" is empty', []),
        ('tests = "test_a"', '"tests" must be a list', []),
        ('test = ["test_a"]', 'write "tests"', []),
        ('test = "test_a"\ntests = ["test_b"]', "given twice", []),
        ('Tests = ["test_a"]\ntests = ["test_b"]', "given twice", []),
        ('tests = ["test_a", "test_b"]\nerror = " "\naction = "mute"', "error is blank", []),
        ('tests = ["test_a", "test_b"]\nplatfroms = ["linux"]', 'mean "platforms"', []),
        ('tests = ["test_a", "*"]', "every test", ["test_a"]),
        ('tests = [["test_a"], "test_b"]', "must be text", ["test_b"]),
    ],
)
def test_a_mistake_in_a_group_is_reported_once(fields, message, kept):
    parsed = read(f"[[rule]]\n{fields}")
    (problem,) = parsed.problems
    assert problem.startswith("list.toml, rule 1: ") and message in problem
    assert [rule.test for rule in parsed.rules] == kept


def test_the_tests_of_all_groups_count_toward_the_limit_on_rules(monkeypatch):
    monkeypatch.setattr(base, "MAX_RULES", 3)
    with pytest.raises(SourceError, match="more than the limit of 3 rules"):
        read('[[rule]]\ntests = ["test_a", "test_b"]\n' * 2)


def test_a_download_cannot_multiply_a_long_field_by_its_tests():
    parsed = ParsedList("list")
    parsed.is_download = True
    group = {"tests": ["test_a"] * 1000, "reason": "x" * 100_000}
    with pytest.raises(SourceError, match="the text that its rules share"):
        reading.read(json.dumps({"rules": [group]}).encode(), parsed)


def test_groups_survive_toml_then_json_then_toml():
    rng = random.Random(1)
    for _ in range(150):
        groups = [random_group(rng) for _ in range(3)]
        file = TomlFile("list.toml", toml_editing.text_of([]))
        for group in groups:
            file.append_group(group)
        exported = native.json_of(read(file.text).rules)
        assert [entry["test"] for entry in json.loads(exported)["rules"]] == [
            rule.test for group in groups for rule in group
        ]
        from_json = read(exported, "list.json").rules
        assert rule_lists.as_written(from_json) == groups
        assert toml_editing.text_of(from_json) == file.text


def test_a_group_survives_the_text_of_an_issue_and_its_edits():
    rng = random.Random(2)
    for _ in range(200):
        old = random_group(rng)
        title, body = issue_writing.as_issue(old)
        assert read_issue(title, body).rules == old
        other = random_group(rng, 10)
        tests = [rule.test for rule in (*old, *other) if rng.random() < 0.6] or [old[0].test]
        new = [dataclasses.replace(other[0], test=test) for test in tests]
        title, body = issue_writing.changed(title, f"A note.\n\n{body}", old, new)
        assert read_issue(title, body).rules == new
        assert (title, "A note.\n" in body) == (issue_writing.as_issue(new)[0], True)


@pytest.mark.parametrize(
    ("error", "written"),
    [
        ("exactly: E: a * b <at> <*>", '"exactly: E: a * b <at> <*>"'),
        ('exactly: E: "C:\\a"', "'exactly: E: \"C:\\a\"'"),
        ("exactly: E: 'a' != \"b\" #", "'''exactly: E: 'a' != \"b\" #'''"),
    ],
)
def test_an_error_is_written_without_escapes(error, written):
    rule = Rule("test_a", "mute", error=error)
    assert f"\nerror = {written}\n" in toml_editing.text_of([rule])
    assert f"\nError: `{error}`\n" in issue_writing.as_issue([rule])[1]


HAND_WRITTEN = """\
version = 1

# The upgrade.
[[rule]]
action = "mute"  # for now
tests = [
  # The cart.
  "test_a",  # slow too
  'test_b',  # see the log
  "test_c",
]

# About d.
[[rule]]
test = "test_d" # alone
owner = "@shop"
"""


def edited(edit):
    file = TomlFile("list.toml", HAND_WRITTEN)
    edit(file)
    file.verify()
    return file.text


def test_deleting_a_test_removes_only_its_line():
    assert edited(lambda file: file.delete(1)) == HAND_WRITTEN.replace(
        "  'test_b',  # see the log\n", ""
    )


def test_a_table_goes_with_its_last_test():
    assert edited(lambda file: file.delete_all([2, 0, 1])) == (
        "version = 1\n\n# The upgrade.\n" + HAND_WRITTEN[HAND_WRITTEN.index("\n# About d") :]
    )


def test_a_changed_test_moves_to_its_own_table_with_its_comment():
    assert edited(lambda file: file.change(1, Rule("test_b", "xfail"))) == (
        HAND_WRITTEN.replace("  'test_b',  # see the log\n", "")
        + '\n[[rule]]\ntest = "test_b"  # see the log\naction = "xfail"\n'
    )


def test_a_change_to_every_test_is_made_in_place():
    def edit(file):
        members = file.group_of(1)
        file.change_all({n: dataclasses.replace(file.rules[n], owner="@me") for n in members})

    assert edited(edit) == HAND_WRITTEN.replace("tests = [", 'owner = "@me"\ntests = [')


def test_tests_join_a_group_or_make_one_of_a_single_rule():
    assert edited(lambda file: file.add_to_group(0, ["test_e"])) == HAND_WRITTEN.replace(
        '"test_c",\n', '"test_c",\n  "test_e",\n'
    )
    assert edited(lambda file: file.add_to_group(3, ["test_e"])) == (
        HAND_WRITTEN.replace('test = "test_d" # alone\n', "")
        + 'tests = [\n    "test_d", # alone\n    "test_e",\n]\n'
    )


def test_a_group_that_toml_cannot_hold_leaves_the_file_as_it_is():
    file = TomlFile("list.toml", HAND_WRITTEN)
    bad = {0: Rule("test_a", "xfail"), 1: Rule("test_b", reason="\udc80")}
    with pytest.raises(InputError, match="not valid Unicode"):
        file.change_all(bad)
    file.verify()
    assert file.text == HAND_WRITTEN


LAYOUTS = [
    '[[rule]]\ntests = ["test_a", "test_b","test_c"] # kept\n',
    '[[ rule ]]\n  TESTS = [ # kept\n\t"test_a"\n\t, "test_b"\n\t, "test_a"\n]\n  action = "mute"',
    '[[rule]]\n"tests" = [\n  "test_a",\n\n  # kept\n  "test_b", "test_c"\n  # kept\n]\n',
    '[[rule]]\n# kept\nTest = "test_a"\n# kept\nreason = """\ntests = [\n"""\n',
    '[[rule]]\nreason = """\ntests = [\n"""\n# kept\ntests = ["test_a", "test_b"]\n',
]


def test_any_series_of_edits_gives_the_intended_rules_and_keeps_the_comments():
    rng = random.Random(3)
    for _ in range(150):
        layout = rng.choice(LAYOUTS)
        file = TomlFile("list.toml", f"{layout}\n# About the policy.\n[policy]\nmost_new = 3\n")
        expected = list(file.rules)
        for number in range(10, 50, 10):
            # The first rule is never changed alone or deleted, so its table has to stay.
            some = rng.sample(range(1, len(expected)), rng.randint(0, len(expected) - 1))
            index, group = rng.randrange(len(expected)), random_group(rng, number)
            edit = rng.choice(["append", "join", "change", "change group", "delete"])
            if edit == "append":
                file.append_group(group)
                expected += group
            elif edit == "join":
                file.add_to_group(index, [rule.test for rule in group])
                expected += [dataclasses.replace(expected[index], test=rule.test) for rule in group]
            elif edit == "delete":
                file.delete_all(some)
                expected = [rule for n, rule in enumerate(expected) if n not in some]
            else:
                changes = {
                    n: dataclasses.replace(expected[n], error=group[0].error, reruns=number)
                    for n in (some if edit == "change" else file.group_of(index))
                }
                file.change_all(changes)
                expected = [changes.get(n, rule) for n, rule in enumerate(expected)]
            assert file.rules == expected
            assert Counter(read(file.text).rules) == Counter(expected), file.text
        assert file.text.count("# kept") == layout.count("# kept"), file.text
        assert "# About the policy.\n[policy]\nmost_new = 3\n" in file.text


def test_editing_an_issue_keeps_what_people_wrote_between_its_tests():
    body = (
        "Action: mute\r\n\r\nThe cart:\r\n* Test: test_a\r\n* Test: test_b\r\n\r\n"
        "1. Test: run it twice\r\n\r\nThe rest:\r\n* **Test:** test_c\r\n* Test: not a name\r\n"
    )
    old = read_issue("DISABLED the upgrade", body).rules
    new = [dataclasses.replace(old[0], test=f"test_{name}", reruns=1) for name in "acd"]
    expected = body.replace("* Test: test_b\r\n", "").replace("mute", "mute\r\nReruns: 1")
    assert issue_writing.changed("DISABLED the upgrade", body, old, new) == (
        "DISABLED the upgrade",
        f"{expected}* Test: `test_d`\r\n",
    )


def test_a_test_whose_line_cannot_be_removed_is_not_reported_as_removed():
    body = "Test: test_a\nTest: test_b <!-- why -->"
    old = read_issue("DISABLED both", body).rules
    with pytest.raises(InputError, match="cannot be written as field lines"):
        issue_writing.changed("DISABLED both", body, old, old[:1])


@pytest.mark.parametrize(
    "body",
    [
        "Fresh reruns: 1\nRerun delay: 2.5",
        "**fresh\\_reruns:** `1`\n- RERUN-DELAY = 2.5",
        "### Fresh reruns\n\n1\n\n### Rerun delay\n\n2.5",
    ],
)
def test_fields_of_two_words_are_read_from_an_issue(body):
    (rule,) = read_issue("DISABLED test_a", body).rules
    assert (rule.reruns, rule.fresh_reruns, rule.rerun_delay) == (None, 1, 2.5)
