import contextlib
import random

from pytest_quarantine.core import rules, selectors
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target, shelve
from pytest_quarantine.core.rule_lists import Shelf, digest_of
from pytest_quarantine.core.rules import Origin, Rule

FOLDERS = ["", "a/", "a/b.c/", "../a/", "b.c/"]
FILES = ["t.py", "u.py", "c.txt"]
NAMES = ["A", "b", "c", "t", "A.b", "x/y", "é", "x:c"]
PARAMS = ["", "", "[1]", "[a::b.c]"]


def some_id(rng):
    names = "::".join(rng.choices(NAMES, k=rng.randint(1, 2)))
    return f"{rng.choice(FOLDERS)}{rng.choice(FILES)}::{names}{rng.choice(PARAMS)}"


def some_rules(rng):
    for number in range(40):
        a, b = rng.choices(NAMES, k=2)
        forms = [some_id(rng), a, f"{a}.{b}", f"{a} (__main__.{b})", f"{a}::{b}[1]", f"{a}*"]
        forms += [rng.choice(FOLDERS), rng.choice(FILES), "b.c", some_id(rng).rpartition("::")[0]]
        where = Origin("list", f"line {number}", rng.choice(["", "", "b.c/"]))
        with contextlib.suppress(InputError):
            yield Rule(rng.choice(forms), "skip", _origin=where)


def shown(found):
    return [rules.to_data(rule) for rule in found]


def test_rules_on_a_shelf_select_as_they_do_in_a_list():
    rng = random.Random(5)
    hits = 0
    for _ in range(150):
        before, listed, after = (list(some_rules(rng))[:n] for n in (2, 40, 2))
        plain = RuleIndex([*before, *listed, *after])
        packed = RuleIndex([*before, Shelf(shelve(listed).parts), *after])
        for _ in range(5):
            test = Target.from_id(some_id(rng))
            target = rng.choice([test, test, Target(test.path)])
            aliases = [test.aliased(rng.choice(["b (__main__.A)", "c"]))] * rng.randint(0, 1)
            expected = shown(plain.select(target, aliases))
            assert shown(packed.select(target, aliases)) == expected
            hits += len(expected)
        assert (len(packed), shown(packed)) == (len(plain), shown(plain))
    assert hits > 1000


def test_a_shelf_denies_naming_only_tests_that_no_rule_selects():
    rng = random.Random(6)
    denied = 0
    for _ in range(300):
        for rule in list(some_rules(rng))[:10]:
            shelf, test = shelve([rule]), some_id(rng)
            parts = [*selectors.split_id(test)[0].split("/"), *selectors.all_names([test])]
            if not shelf.loose and not shelf.may_name(parts):
                denied += 1
                assert not RuleIndex([rule]).select(Target.from_id(test))
    assert denied > 500


def test_the_digest_follows_every_field_but_not_order_or_repeats():
    a, b = {"test": "a", "action": "skip"}, {"test": "b", "platforms": ["linux"]}
    assert digest_of([a, b]) == digest_of([b, a, b])
    others = ([a], [a, b], [a, {"test": "b", "versions": ["linux"]}], [{**a, "action": "mute"}], [])
    assert len(set(map(digest_of, others))) == len(others)
