"""The index matches rules to files, aliases, modules and generated tests."""

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core import matching, selectors
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rule_lists import DeferredRule
from pytest_quarantine.core.rules import Origin

TEST = "t/test_a.py::TestB::test_c[1]"


def rule(selector, base=""):
    return Rule(selector, _origin=Origin("list", "", base))


def selects(selector, target, *aliases, base=""):
    return bool(
        RuleIndex([rule(selector, base)]).select(target, list(map(target.aliased, aliases)))
    )


@pytest.mark.parametrize("test", [TEST, "t/test_a.py::test_c", "t/test_a.py::test_c[]", "t"])
def test_a_target_gives_its_id_back(test):
    assert Target.from_id(test).id == test


@pytest.mark.parametrize(
    ("selector", "alias", "expected"),
    [
        ("Other.test_d", "Other.test_d", True),
        ("Other.test_d[1]", "Other.test_d", True),
        ("Other.test_d[2]", "Other.test_d[2]", True),
        ("Other.test_d[1]", "Other.test_d[2]", False),
        ("u/test_o.py", "u/test_o.py::test_d", True),
        ("u/test_o.py::test_d[1]", "u/test_o.py::test_d", True),
        ("test_d (any.mod.Other)", "test_d (__main__.Other)", True),
        ("test_d (any.mod.Other)", "Other.test_d", False),
        ("test_d (any.mod.Another)", "test_d (__main__.Other)", False),
        ("test_d (any.mod.Other)", "test_d (__main__.Outer.Other)", False),
        ("*/Other", "Other.test_d", False),
        ("*::test_d[1]", "test_d", False),
        ("*/b", "test_a/b (__main__.Other)", False),
    ],
)
def test_an_alias_is_matched_like_a_real_name(selector, alias, expected):
    assert selects(selector, Target.from_id(TEST), alias) is expected


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        *((each, True) for each in (TEST, "t/test_a.py::TestB", "test_c[1]", "TestB")),
        *((each, False) for each in ("t/test_a.py::TestB::test_c", "test_c", "TestB.test_c")),
    ],
)
def test_brackets_in_a_method_s_own_name_make_it_another_test(selector, expected):
    assert selects(selector, Target.from_id(TEST)._replace(indivisible=True)) is expected


@pytest.mark.parametrize(
    ("selector", "test", "expected"),
    [
        ("test_a.test_c", "t/test_a.py::test_c", True),
        ("t.test_a.test_c", "t/test_a.py::test_c", True),
        ("pkg.base.test_c", "t/test_a.py::test_c", True),
        ("test_b.test_c", "t/test_a.py::test_c", False),
        ("test_a.test_c", "t/test_a.rs::test_c", False),
        ("test_a.test_c", "t/test_a.py::TestB::test_c", False),
        ("Outer.TestB.test_c", "t/test_a.py::Outer::TestB::test_c", True),
        ("Other.TestB.test_c", "t/test_a.py::Outer::TestB::test_c", False),
        ("mod.function", "pkg/mod.py::pkg.mod.function", True),
        ("test_a.test_*", "t/test_a.py::test_c", True),
        ("base.test_*", "t/test_a.py::test_c", True),
        ("test_a.test_*[1]", "t/test_a.py::test_c[1]", True),
        ("test_a.Test*[1]", TEST, False),
        ("Tes*B[1]", TEST, False),
        ("test_*[1]", TEST, True),
        ("test_*[2]", TEST, False),
        ("t/*.py::TestB[1]", TEST, False),
        ("t/*.py::TestB::test_c[2]", TEST, False),
        ("test_a*c", "t/test_a.py::test_c", False),
    ],
)
def test_a_dotted_name_may_include_the_module(selector, test, expected):
    assert selects(selector, Target.from_id(test)._replace(modules=("pkg.base",))) is expected


@pytest.mark.parametrize(
    ("selector", "levels", "expected"),
    [
        (TEST, 1, True),
        ("t/test_a.py::TestB", 1, False),
        ("t/test_a.py::TestB", 2, True),
        *((each, 2, False) for each in ("t/test_a.py", "t/test_a.py::*", "TestB.test_c")),
    ],
)
def test_a_path_that_is_only_printed_must_be_spelled_out(selector, levels, expected):
    assert selects(selector, Target.from_id(TEST)._replace(spelled_levels=levels)) is expected


@pytest.mark.parametrize("test", ["Makefile::check", "Makefile::check[1]"])
@pytest.mark.parametrize("base", ["", "sub/"])
def test_a_selector_that_is_exactly_a_test_s_id_selects_it(test, base):
    assert selects(base + test, Target.from_id(test), base=base)


def test_an_alias_with_brackets_of_its_own_does_not_take_the_test_s_unescaped_ones():
    target = Target.from_id(r"t/test_a.py::test_c[caf\xe9]")
    assert selects("test_d[café]", target, "test_d")
    assert not selects("test_d[café]", target, "test_d[1]")


@pytest.mark.parametrize("glob", ["café*", r"caf\xe9*"])
def test_a_glob_may_spell_the_parameters_as_typed_or_as_pytest_prints_them(glob):
    assert matching.params_fit(Rule("test_c", params=glob), r"caf\xe9-1")


def test_a_regex_selects_only_tests_with_brackets():
    assert not selects('test_c[r".*"]@regexp', Target.from_id("t/test_a.py::test_c"))
    assert selects('test_c[r".*"]@regexp', Target.from_id("t/test_a.py::test_c[]"))


@pytest.mark.parametrize(
    ("selector", "base", "path", "exactly", "within"),
    [
        ("t/test_a.py", "", "t/test_a.py", True, True),
        ("t/test_a.py::test_c", "", "t/test_a.py", False, True),
        ("t/test_a.py", "", "t", False, True),
        ("t/", "", "t/test_a.py", False, False),
        ("tt/test_a.py", "", "t", False, False),
        ("t/test_a.py", "", ".", False, True),
        ("test_c", "", ".", False, False),
        ("a/b/", "a/b/", ".", True, True),
        ("a/c/", "a/b/", ".", False, False),
        ("a/b/t.py", "a/b/", "t.py", True, True),
        ("a/c/t.py", "a/b/", "../c/t.py", True, True),
        ("c/t.py", "a/b/", "../../c/t.py", True, True),
        ("../c/t.py", "a/", "../../c/t.py", True, True),
        ("../c/t.py", "", "../c/t.py", True, True),
    ],
)
def test_whether_a_rule_names_a_path_or_something_inside_it(selector, base, path, exactly, within):
    listed = rule(selector, base)
    assert matching.names_exactly(listed, path) is exactly
    assert matching.lies_within(listed, path) is within


@pytest.mark.parametrize(
    ("selector", "test", "expected"),
    [
        (TEST, TEST, True),
        ("test_c (__main__.TestB)", TEST, True),
        ("test_add", "t/test_a.py::TestB::test_add_float32", True),
        ("mod.function", "pkg/mod.py::pkg.mod.function", True),
        ("t/test_a.py", "t/test_a.py", True),
        ("t/", "t/test_a.py", False),
        ("t/test_a.py", TEST, False),
        ("t/test_a.py::TestB", TEST, False),
        ("TestB", TEST, False),
        ("t/*.py::TestB::test_c", TEST, False),
    ],
)
def test_whether_a_rule_names_the_test_itself(selector, test, expected):
    assert matching.spells_out(Rule(selector), test) is expected


def deferred(selector):
    return DeferredRule(selectors.lookup_key(selector), {"test": selector}, "list", "")


def test_a_deferred_rule_that_is_added_late_selects_a_test_that_was_looked_up_before():
    index, target = RuleIndex([deferred("test_d (TestB)")]), Target.from_id(TEST)
    assert index.select(target) == []
    index.extend([deferred("test_c (TestB)")])
    assert index.select(target) == [Rule("test_c (TestB)")]


def test_a_deferred_rule_is_the_same_object_each_time():
    index = RuleIndex([deferred(TEST)])
    (found,) = index.select(Target.from_id(TEST))
    assert next(iter(index)) is found
