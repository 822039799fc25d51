"""A pattern starts with all of a failure's values, and loses only those that were seen to vary."""

import random

import pytest

from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.core.error_patterns import covers, error_pattern, kind_of, merge, widen


def exact(*signatures):
    return "exactly: " + " <or> ".join(signatures)


def asserted(values, statement="assert f() == g()"):
    return f"AssertionError: assert {values} <at> {statement}"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (asserted("0 == 6"), asserted("5 == 6"), asserted("<number> == 6")),
        (asserted("0 == 6"), asserted("None == 6"), asserted("<word> == 6")),
        (asserted("['ab'] == []"), asserted("['cd'] == []"), asserted("['<word>'] == []")),
        (asserted("['<word>'] == []"), asserted("['c d'] == []"), asserted("[<string>] == []")),
        ("E: 'we have lost a b'", "E: 'we have lost c'", "E: 'we have lost <*>'"),
        (asserted("<number> == 6"), asserted("[] == 6"), asserted("<*> == 6")),
        (asserted("[1, 2] == [3]"), asserted("[1] == [3]"), asserted("[1<*>] == [3]")),
        (asserted("[1] == [3]"), asserted("[1, 2] == [4]"), asserted("[1<*>] == [<number>]")),
        ("E: user 'ann' has 3 carts", "E: user 'bo b' has 3 carts", "E: user <string> has 3 carts"),
        ("E: key a1-b2 is lost", "E: key c3-d4 is lost", "E: key <word>-<word> is lost"),
        ("E: try 1 <from> F: x", "E: try 2 <from> F: x", "E: try <number> <from> F: x"),
    ],
)
def test_only_the_part_that_differs_is_widened(old, new, expected):
    assert widen(exact(old), exact(new)) == exact(expected)
    assert kind_of(exact(old)) == kind_of(exact(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (asserted("0 == 6"), asserted("0 == 6", "assert h() == 6")),
        ("E: connection refused", "E: permission denied"),
        ("E: try 1", "F: try 1"),
        ("E: failed <from> F: x", "E: failed <from> G: x"),
        ("E: failed", "E: failed <from> G: x"),
        ("Crash: exit 1", "Crash: exit 3"),
    ],
)
def test_another_error_is_listed_beside_the_first_and_widens_nothing(old, new):
    assert widen(exact(old), exact(new)) is None
    assert merge([exact(old), exact(new)]) == exact(old, new)


def test_exceptions_that_were_raised_together_are_no_evidence_of_variation():
    together = Failure("call", "", signatures=("E: row 1", "E: row 2"))
    subtests = [Failure("call", f"E: row {n}", subtest=f"n={n}") for n in (1, 2)]
    assert error_pattern([together]) == exact("E: row 1", "E: row 2")
    assert error_pattern(subtests) == exact("E: row 1 <in> n=1", "E: row 2 <in> n=2")


def test_very_many_subtests_share_one_signature():
    subtests = [Failure("call", f"E: row {n}", subtest=f"n={n}") for n in range(100)]
    assert error_pattern(subtests) == exact("E: row <number> <in> n=<number>")


def test_no_pattern_is_made_for_an_assertion_of_which_nothing_is_known():
    assert error_pattern([Failure("call", "AssertionError: assert False")]) is None


def test_a_pattern_that_is_not_exact_is_never_widened():
    assert covers("assert f() == g();", exact(asserted("0 == 6")))
    assert not covers("KeyError", exact("Failed: DID NOT RAISE KeyError"))
    assert widen("assert 0 == 6", exact(asserted("5 == 6"))) is None


def test_a_merged_pattern_covers_all_that_was_seen_and_no_other_statement():
    rng = random.Random(15)
    values = ["0", "-1.5", "None", "'a b'", "''", "[1, 2]", "[]", "x1", "1.2.3", "<uuid>", "a == b"]

    def signature():
        left, right = (", ".join(rng.choices(values, k=rng.randint(1, 3))) for _ in "lr")
        return rng.choice(
            [asserted(f"{left} == {right}"), f"E: got {left}", f"E: {left} <in> {right}"]
        )

    for _ in range(300):
        seen = [
            exact(*(signature() for _ in range(rng.randint(1, 3))))
            for _ in range(rng.randint(1, 12))
        ]
        merged = merge(seen)
        assert all(covers(merged, pattern) for pattern in seen), (merged, seen)
        assert not covers(merged, exact(asserted("0 == 0", "assert h()")))
        assert not covers(merged, exact("F: got 0"))
