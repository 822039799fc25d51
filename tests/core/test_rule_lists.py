"""Deferred rules give the same results as rules that are parsed at once."""

import json
import random
import subprocess
import sys

import pytest

from pytest_quarantine.core import rule_lists, rules, selectors
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rule_lists import DeferredRule
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import reading
from pytest_quarantine.formats.base import ParsedList

from support import data

FOLDERS = ["", "", "a/", "a/b.c/", "a.py/", "../a/", "./"]
FILES = ["t.py", "t.py", "u-v.py", "c.txt"]
NAMES = ["A", "b", "c", "test_d", "test_d", "t", "py", "main", "__main__", "A.b", "x-y", "é", "x:c"]
MODULES = ["__main__.", "__main__.", "", "main.", "t.", "a.t.", "__main__"]
PARAMS = ["", "", "", "[1]", "[]", "[a::b.c]", "[* # ]", "[x (__main__.A)]", '[r"1"]@regexp']
TYPOS = [*" \t*[]().:/\\#!-\x1b\x85", "::", ""]
COMMENTS = ["", "", "why", "https://x.test/issues/1", "see https://x.test/issues/2", "t.py::b"]
ISSUES = ["", "", "https://x.test/1", " #2 ", " ", 3, 0, None, True, ["4"]]
PLATFORMS = ["linux", "Mac", "macos", "gpu", "gpu+linux", "win, rocm", "", " ", ",", "a b", 1, []]


def some_id(rng):
    names = "::".join(rng.choices(NAMES, k=rng.randint(1, 2)))
    return f"{rng.choice(FOLDERS)}{rng.choice(FILES)}::{names}{rng.choice(PARAMS)}"


def some_selector(rng):
    method, test_class = rng.choices(NAMES, k=2)
    unittest_form = f"{method} ({rng.choice(MODULES)}{test_class})"
    others = [method, f"{test_class}.{method}", f"{method}*", rng.choice(FOLDERS + FILES)]
    selector = rng.choice([some_id(rng), some_id(rng), unittest_form, rng.choice(others)])
    if rng.random() < 0.3:
        position = rng.randint(0, len(selector))
        selector = selector[:position] + rng.choice(TYPOS) + selector[position:]
    return selector


def some_text_list(rng):
    lines = ["test_first"]
    for _ in range(60):
        selector, comment = some_selector(rng), rng.choice(COMMENTS)
        lines.append(rng.choice([selector, selector, f"{selector} # {comment}", f"#{comment}", ""]))
    return "\n".join(lines)


def some_table(rng):
    table = {}
    for _ in range(60):
        platforms = rng.choices(PLATFORMS, k=rng.randint(0, 2))
        table[some_selector(rng)] = [*rng.choices(ISSUES, k=rng.randint(1, 2)), platforms]
    return json.dumps(table)


def read_both_ways(content, **defaults):
    """Return the list as a run reads it, and the list with every entry parsed at once."""
    deferred, eager = ParsedList("list", **defaults), ParsedList("list", **defaults)
    reading.read(content, deferred)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selectors, "lookup_key", lambda text: None)
        reading.read(content, eager)
    assert count_deferred(eager.entries) == 0
    return deferred, eager


def count_deferred(entries):
    return sum(isinstance(entry, DeferredRule) for entry in entries)


def with_origins(found):
    return [rules.to_data(rule) for rule in found]


def compare(deferred, eager, lookups):
    """Assert that both lists behave alike, and return how many rules the lookups found.

    The deferred list first goes through JSON, as it does on its way to an xdist worker.
    """
    assert deferred.problems == eager.problems
    before, after = Rule("test_d", "mute"), Rule("t.py", "rerun")
    sent = json.dumps(rule_lists.to_data([before, *deferred.entries, after]))
    received, expected = rule_lists.from_data(json.loads(sent)), [before, *eager.entries, after]
    assert count_deferred(received) == count_deferred(deferred.entries)
    assert rule_lists.digest(received) == rule_lists.digest(expected)
    assert [rule_lists.any_has_issue([entry]) for entry in received] == [
        rule.issue is not None for rule in expected
    ]
    index, eager_index = RuleIndex(received), RuleIndex(expected)
    assert len(index) == len(eager_index)
    found = 0
    for target, aliases in lookups:
        selected = with_origins(eager_index.select(target, aliases))
        assert with_origins(index.select(target, aliases)) == selected, (target, aliases)
        if len(received) < 100:
            # An earlier lookup may have parsed a rule that this lookup would miss on its own.
            unused_index = RuleIndex(received)
            assert with_origins(unused_index.select(target, aliases)) == selected, (target, aliases)
        found += len(selected)
    assert with_origins(index) == with_origins(expected)
    return found


@pytest.mark.parametrize("make_list", [some_text_list, some_table])
def test_generated_lists_behave_the_same_when_deferred(make_list):
    rng = random.Random(5)
    found = deferred_count = problem_count = 0
    for _ in range(300):
        deferred, eager = read_both_ways(
            make_list(rng).encode(),
            action=rng.choice([Action.SKIP, Action.XFAIL, None]),
            platform=rng.choice(["", "", "gpu", "linux+gpu"]),
            base=rng.choice(["", "", "", "a/"]),
        )
        lookups = []
        for _ in range(15):
            test = Target.from_id(some_id(rng))._replace(
                modules=rng.choice([(), ("t",), ("a.A",)]), indivisible=rng.random() < 0.2
            )
            names = rng.sample(["b (__main__.A)", "c", "t.py::A::b", "A.b[1]"], rng.randint(0, 1))
            target = rng.choice([test, test, test, Target(test.path)])
            lookups.append((target, [test.aliased(name) for name in names]))
        deferred_count += count_deferred(deferred.entries)
        problem_count += len(deferred.problems)
        found += compare(deferred, eager, lookups)
    assert min(found, deferred_count, problem_count) > 500


@pytest.mark.parametrize(
    "name",
    [
        "lists/array-api-compat-cupy-xfails.txt",
        "lists/jax-array-api-skips.txt",
        "lists/sparse-numba-xfails.txt",
        "lists/triton-xpu-a770-language.txt",
        "lists/triton-xpu-vllm-tdesc.txt",
        "pytorch/ascend-pytorch-disabled-tests.json.gz",
        "pytorch/disabled-tests-condensed.2026-01-09.json",
        "pytorch/disabled-tests-union.json",
        "pytorch/pytorch-disabled-tests.2field.json",
    ],
)
def test_real_lists_behave_the_same_when_deferred(name):
    deferred, eager = read_both_ways(data(name).read_bytes())
    assert count_deferred(deferred.entries) > 0
    some_test = Target("test/test_it.py")
    sample = random.Random(6).choices(eager.rules, k=200)
    lookups = [(some_test, [some_test.aliased(rule.test)]) for rule in sample]
    assert compare(deferred, eager, lookups) > 0


def test_an_overlong_id_is_not_deferred():
    deferred, eager = read_both_ways(b"t.py::" + b"a" * selectors.MAX_LENGTH)
    assert (deferred.entries, deferred.problems) == ([], eager.problems)


def test_a_lookup_parses_only_the_rules_that_may_select_the_test(monkeypatch):
    parsed = ParsedList("list")
    reading.read(b"a.py::test_c[1]\nb.py::test_c\ntest_c (B)\ntest_d (B)\na.py::test_d", parsed)
    seen, parse = [], selectors.parse_selector
    monkeypatch.setattr(selectors, "parse_selector", lambda text: seen.append(text) or parse(text))
    index = RuleIndex(parsed.entries)
    for _ in range(2):
        index.select(Target.from_id("a.py::test_c[2]"))
    assert seen == ["a.py::test_c[1]", "test_c (B)"]


@pytest.mark.parametrize(
    ("content", "reader"),
    [
        ('{"test_a (jit.B)": ["1", "", ["mac"]], "t.py::test_b[1]": ["", []]}', "pytorch"),
        ("t.py::test_a\ntest_a (__main__.B)", "plain_text"),
        ('[[rule]]\ntest = "t.py::test_a"', "native"),
    ],
)
def test_a_list_imports_only_its_own_reader_and_late_parsing_imports_nothing(content, reader):
    script = """if True:
        import sys
        from pytest_quarantine.core.matching import RuleIndex
        from pytest_quarantine.sources.loading import ParsedList, reading

        parsed = ParsedList("list")
        reading.read(sys.argv[1].encode(), parsed)
        index, before = RuleIndex(parsed.entries), set(sys.modules)
        assert list(index) and set(sys.modules) == before
        print(*before)
    """
    modules = subprocess.check_output([sys.executable, "-c", script, content], text=True).split()
    formats = {name.rpartition(".")[2] for name in modules if ".formats." in name}
    assert formats == {"base", "reading", reader}
    assert not {"markdown_it", "http", "pytest_quarantine.policy"} & set(modules)


def test_the_digest_follows_every_field_but_not_order_or_repeats():
    a, b = Rule("a", "skip"), Rule("b", platforms=["linux"])
    assert rule_lists.digest([a, b]) == rule_lists.digest([b, a, b])
    others = ([a], [a, b], [a, Rule("b", versions=["linux"])], [Rule("a", "mute")], [])
    assert len(set(map(rule_lists.digest, others))) == len(others)


def test_the_digest_is_the_one_that_earlier_releases_stored():
    listed = [Rule("test_b (__main__.A)", "skip", platforms=["mac"], issue="#1"), Rule("t.py::c")]
    assert rule_lists.digest(listed) == (
        "55e13788237ab0fcf50c21ff11139c716d66b28cdbb314876b59e09008979c99"
    )


def test_a_rule_that_is_already_parsed_stays_the_same_object():
    rule = Rule("test_a")
    assert rule_lists.as_rule(rule) is rule


def test_one_rule_with_an_issue_is_enough_for_a_claim():
    plain = Rule("test_a")
    assert rule_lists.any_has_issue([plain, Rule("test_b", issue="#7")])
    assert not rule_lists.any_has_issue([plain])


@pytest.mark.parametrize(("is_group", "sizes"), [(True, [2, 1]), (False, [1, 1, 1])])
def test_only_alike_rules_of_one_group_are_one_entry(is_group, sizes):
    origin = Origin("list", "rule 1", is_group=is_group)
    listed = [("test_a", "mute"), ("test_b", "mute"), ("test_c", "skip")]
    entries = rule_lists.as_written(Rule(*each, _origin=origin) for each in listed)
    assert list(map(len, entries)) == sizes
