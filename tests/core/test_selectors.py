"""Each form of selector is parsed or refused, and selects exactly the tests that it names."""

import contextlib
import random

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core import selectors
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Origin

TEST = "tests/unit/test_a.py::TestB::test_c[1-x]"


def covers(selector, test=TEST, **fields):
    return bool(RuleIndex([Rule(selector, **fields)]).select(Target.from_id(test)))


@pytest.mark.parametrize(
    "selector",
    [
        TEST,
        "tests/unit/test_a.py::TestB::test_c",
        "tests/unit/test_a.py::TestB",
        "tests/unit/test_a.py",
        "tests/unit/",
        "tests/unit",
        "tests/",
        "./tests",
        "./tests/unit/test_a.py",
        "tests\\unit\\test_a.py::TestB",
        "  tests/unit/test_a.py :: TestB :: test_c  ",
        "test_c (tests.unit.test_a.TestB)",
        "test_c (test_a.TestB)",
        "test_c (test_a.TestB.test_c)",
        "test_c (__main__.TestB)",
        "test_c (main.TestB)",
        "test_c  ( __main__. TestB )",
        "test_c(__main__.TestB)",
        "test_c (__main__.TestB",
        "TestB.test_c (__main__.TestB)",
        "test_c (TestB)",
        "test_c[1-x] (TestB)",
        "TestB.test_c",
        "TestB::test_c",
        "TestB::test_c[1-x]",
        "test_a.TestB.test_c",
        "test_c",
        "test_c[1-x]",
        "TestB",
        "__main__.TestB",
        "tests/*/test_a.py",
        "tests/*::test_c",
        "*/test_a.py::Test*::test_c[1-x]",
        "tests/unit/test_a.py::*",
        "test_*",
        "*_c",
        "Test*.test_c",
        "test_* (TestB)",
        "test_* (unit.test_a.TestB)",
        'tests/unit/test_a.py::TestB::test_c[r"\\d-[xy]"]@regexp',
        'test_c[r"1"]@regexp',
    ],
)
def test_selector_covers(selector):
    assert covers(selector)


@pytest.mark.parametrize(
    "selector",
    [
        "tests/unit/test_a.py::TestB::test_c[1-y]",
        "tests/unit/test_a.py::TestB::test_c[1-*]",
        "tests/unit/test_a.py::TestB::test_c[]",
        "tests/unit/test_a.py::TestB[1-x]",
        "tests/unit/test_a.py::TestB::test_",
        "tests/unit/test_a.py::Test",
        "tests/unit/test_a.py::test_c",
        "tests/unit/test_a",
        "tests/uni",
        "unit/",
        "tests",
        "test_a",
        "test_a.py",
        "test_a*",
        "test_*1-x*",
        "test_c (other.TestB)",
        "test_c (est_a.TestB)",
        "test_* (other.TestB)",
        "test_c (__main__.TestBB)",
        "test_c (__main__.estB)",
        "TEST_C",
        "test_cd",
        "TestB[1-x]",
        "Test*[1-x]x]",
        "tests/*/test_b.py",
        'test_c[r"x"]@regexp',
    ],
)
def test_selector_does_not_cover(selector):
    assert not covers(selector)


@pytest.mark.parametrize(
    "params", ["a::b", "x]y[", "a b", "*", "a/b.py::c", "f(x) -> y", " (A)", "[0]", "a\\b", "", "é"]
)
@pytest.mark.parametrize("prefix", ["t/test_a.py::", ""])
def test_text_in_brackets_is_literal(prefix, params):
    assert covers(f"{prefix}test_c[{params}]", f"t/test_a.py::test_c[{params}]")
    assert not covers(f"{prefix}test_c[{params}]", f"t/test_a.py::test_c[{params}z]")


@pytest.mark.parametrize(
    "test",
    [
        "my tests/test_a.py::test_c",
        "a[1]/test_a.py::test_c[2]",
        "docs/guide.rst::guide.rst",
        "notes.txt::notes.txt",
        "cases.yaml::log in as admin",
        "pkg/mod.py::pkg.mod.function",
        "../other/test_a.py::test_c",
    ],
)
def test_any_full_id_selects_its_test(test):
    assert covers(test, test)
    assert covers(test.partition("::")[0], test)


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "*", "**", "*::*", "*/*", "* (*)", "*.*", "./", "/", "__main__.*"),
        *("!tests/test_a.py", "windows:", "{"),
        *("/abs/test_a.py", "C:\\tests\\test_a.py", "tests/test_a.py::", "test_a.py::t[1"),
        *("pull / linux-py3.8 / test (dynamo)", "some prose here", "a\nb", "test_a.py test_b.py"),
        *("test_c (__main__.TestB) (dtype=float)", 't[r"("]@regexp', "tests/test_a.py:12"),
    ],
)
def test_text_that_names_no_test_is_refused(text):
    with pytest.raises(InputError):
        selectors.parse_selector(text)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (" ", "is empty"),
        ("t" * 100_001, "at most 100,000"),
        ("test_a[\x1b]", "control character"),
        ("tests/test_a.py[1]", 'needs "::"'),
        ("https://forge.example/test_a.py", "not a path"),
        ("test_c (a b)", "the form is"),
        ("test_c (__main__TestB)", "the form is"),
        ("test_c[1", 'the "]"'),
        ("test_c[1 (TestB)", 'the "]"'),
        ("TestB..test_c", "not a test id"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_says_why(text, why):
    with pytest.raises(InputError, match=why):
        selectors.parse_selector(text)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("test_c (__main__.TestB)", {"name": "TestB.test_c", "any_module": True}),
        ("__main__.TestB.test-c", {"name": "TestB.test-c", "any_module": True}),
        ("test_c (TestB)", {"name": "TestB.test_c"}),
        ("test_a, b/c.d (__main__.TestB)", {"name": "TestB.test_a, b/c.d", "any_module": True}),
        ("test_a[0]_b (__main__.TestB)", None),
        (
            "test_a[0]_b[1] (__main__.TestB)",
            {"name": "TestB.test_a", "params": "0]_b[1", "any_module": True},
        ),
        ("t/a.yaml::log in (admin)", {"path": "t/a.yaml::log in (admin)"}),
        ("t/a[1]::test_c", {"path": "t/a[1]::test_c"}),
        ("Test*.test_c", {"name": "Test*.test_c"}),
        ("*[1]", {"name": "*", "params": "1"}),
        ("t" * 100_000, {"name": "t" * 100_000}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_parts_of_a_selector(text, parts):
    if parts is None:
        with pytest.raises(InputError):
            selectors.parse_selector(text)
    else:
        assert selectors.parse_selector(text) == selectors.Selector(**parts)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (TEST, "tests/unit/test_a.py::TestB::test_c"),
        ("test_c (__main__.TestB)", "test_c"),
        ("test_c-d (pkg.mod.TestB)", "test_c-d"),
        *((text, None) for text in ("t/", "t/test_a.py", "test_*", "t/*.py::test_c", "a.b")),
        *((text, None) for text in ("test_c (__main__TestB)", "./t.py::c", "t.py::c[\x1b]")),
    ],
)
def test_only_a_simple_selector_has_a_lookup_key(text, key):
    assert selectors.lookup_key(text) == key


@pytest.mark.parametrize(
    ("test", "parts"),
    [
        ("t/a.py", ("t/a.py", (), None)),
        ("t/a.py::[1]", ("t/a.py", (), "1")),
        ("t/a.py::B::c[1::[2]]", ("t/a.py", ("B", "c"), "1::[2]")),
        ("t/a.py::c[1]d", ("t/a.py", ("c[1]d",), None)),
        ("t/a.py::c]", ("t/a.py", ("c]",), None)),
    ],
)
def test_the_parts_of_an_id(test, parts):
    assert (selectors.split_id(test), selectors.file_of(test)) == (parts, "t/a.py")


@pytest.mark.parametrize(
    ("glob", "expected"), [("*-x", True), ("1-?", True), ("1", False), ("*-X", False)]
)
def test_params_is_a_glob_over_the_brackets(glob, expected):
    assert covers("test_c", params=glob) is expected
    assert not covers("test_c", "test_a.py::test_c", params=glob)


def test_paths_are_relative_to_a_list_above_the_rootdir():
    above = {"_origin": Origin("quarantine.toml", "rule 1", "libs/one/")}
    assert covers("libs/one/tests/unit/test_a.py::TestB", **above)
    assert covers("libs/", **above)
    assert covers("libs/*/tests/unit", **above)
    assert covers("libs/two/test_a.py", "../two/test_a.py::test_c", **above)
    assert not covers("tests/unit/test_a.py", **above)
    assert not covers("libs/two/", **above)


def test_wildcards_agree_with_a_regex():
    import re

    rng = random.Random(1)
    for _ in range(5000):
        pattern = "".join(rng.choices("ab*", k=rng.randrange(7)))
        text = "".join(rng.choices("ab", k=rng.randrange(7)))
        expected = re.fullmatch(pattern.replace("*", ".*"), text) is not None
        assert selectors.wildcard_matches(pattern, text) is expected, (pattern, text)


def test_index_agrees_with_a_scan_of_a_simple_model():
    rng = random.Random(2)
    tests = [
        (f"{folder}/test_{file}.py", (*cls, f"test_{name}"), params)
        for folder in ("t", "t/sub", "tt")
        for file in ("a", "ab")
        for cls in ((), ("TestX",), ("TestXY",), ("TestX", "TestIn"))
        for name in ("c", "cd")
        for params in (None, "1", "1-2")
    ]

    def spellings(path, names, params):
        """Return every selector without wildcards that covers the test."""
        folders = path.split("/")
        found = {"/".join(folders[:n]) + "/" for n in range(1, len(folders))}
        runs = [names[i:j] for j in range(1, len(names) + 1) for i in range(j)]
        found |= {"::".join([path, *names[:n]]) for n in range(len(names) + 1)}
        found |= {".".join(run) for run in runs}
        if params:
            found |= {f"{each}[{params}]" for each in found if each.endswith(names[-1])}
        return found

    pool = sorted(set().union(*(spellings(*test) for test in tests)))
    for _ in range(20):
        listed = rng.sample(pool, 40)
        index = RuleIndex(map(Rule, listed))
        for test in tests:
            expected = [each for each in listed if each in spellings(*test)]
            assert [rule.test for rule in index.select(Target(*test))] == expected


def test_many_wildcard_rules_select_as_each_does_alone():
    rng = random.Random(3)
    tests = [f"t/m{n % 7}/test_{n}.py::TestK{n % 5}::test_v{n}" for n in range(300)]
    rules = []
    for test in tests:
        text = rng.choice([test, test.partition("::")[2]])
        start = rng.randrange(len(text) - 4)
        with contextlib.suppress(InputError):
            rules.append(Rule(f"{text[:start]}*{text[start + rng.randrange(4) :]}"))
    index = RuleIndex(rules)
    alone = [(rule, RuleIndex([rule])) for rule in rules]
    hits = 0
    for target in map(Target.from_id, rng.sample(tests, 60)):
        expected = [rule for rule, single in alone if single.select(target)]
        assert index.select(target) == expected
        hits += len(expected)
    assert hits > 30


@pytest.mark.parametrize("count", [10, 1000])
def test_the_wildcard_index_offers_few_of_many_patterns(count):
    index = selectors.WildcardIndex()
    for number in range(count):
        index.add(f"tests/*::test_case_{number:03}x", number)
    candidates = list(index.candidates("tests/test_a.py:test_case_007x"))
    assert 7 in candidates
    assert len(candidates) < 10


@pytest.mark.parametrize(
    ("selector", "params", "expected"),
    [
        ("test_c[café]", r"caf\xe9", True),
        (r"t.py::test_c[日😀\n]", r"\u65e5\U0001f600\n", True),
        ('test_c[r"caf[éè]"]@regexp', r"caf\xe9", True),
        ("test_c[café]", r"caf\\xe9", False),
        ("t.py::test_c[1]@db", "1", True),
        ("t.py::test_c[1]@db", "2", False),
    ],
)
def test_escapes_and_xdist_groups_do_not_matter(selector, params, expected):
    assert covers(selector, f"t.py::test_c[{params}]") is expected


def test_a_glob_may_have_the_characters_that_pytest_escapes():
    assert covers("test_c", r"t.py::test_c[caf\xe9-1]", params="caf[éè]-*")
    assert not covers("test_c", "t.py::test_c[cafx-1]", params="caf[éè]-*")


@pytest.mark.parametrize(
    ("test", "selector"),
    [
        (TEST, TEST),
        ("t/a.yaml::upload [big] twice", "t/a.yaml::upload [big] twice"),
        ("tests", "tests/"),
        ("Makefile::check", "./Makefile::check"),
        ("sums.yaml::2 * 3", "sums.yaml::2 * 3@literal"),
        ("t.py::test_c[a\nb]", r"t.py::test_c[a\x0ab]@literal"),
        ("t.py::test_c[a\u2028b]", r"t.py::test_c[a\u2028b]@literal"),
        ("t.py::test_c[a\xa0b]", "t.py::test_c[a\xa0b]@literal"),
        ("t.py::test_a b,", "t.py::test_a b,@literal"),
    ],
)
def test_the_selector_for_an_id_is_the_id_where_possible(test, selector):
    assert selectors.selector_for(test) == selector


def test_the_selector_for_any_id_selects_no_other_test():
    rng = random.Random(5)
    pieces = ["a", "b", " ", "*", "[", "]", "(", ")", "@", "#", ".", "\\", "\n", "é", "x0a", '"']
    files = ["t.py", "t/a.yaml", "a.txt", "Checks", "a[/t.py", "a*/t.py", " a/t.py", "!a/t.py"]
    tests = {
        f"{rng.choice(files)}::{''.join(rng.choices(pieces, k=rng.randrange(1, 5)))}"
        for _ in range(3000)
    }
    named = {id(rule := Rule(selectors.selector_for(test))): (rule, test) for test in tests}
    index = RuleIndex(rule for rule, _ in named.values())
    for test in tests:
        selected_by = {named[id(rule)][1] for rule in index.select(Target.from_id(test))}
        # The id without its brackets rightly names all the parameter sets.
        assert selected_by - {Target.from_id(test)._replace(params=None).id} <= {test}
        assert test in selected_by


def test_any_text_parses_or_is_refused_cleanly():
    rng = random.Random(4)
    pieces = ["test_a", ".py", "::", "[", "]", "(", ")", " ", "*", "/", "\\", ".", "__main__", '"']
    parsed = 0
    for _ in range(20_000):
        with contextlib.suppress(InputError):
            rule = Rule("".join(rng.choices(pieces, k=rng.randrange(1, 9))))
            parsed += 1
            assert not RuleIndex([rule]).select(Target.from_id("x/y.rs::Z")), rule
    assert parsed > 1000
