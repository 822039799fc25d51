"""Run records that are cut off or damaged are read as far as is safe."""

import json
import random

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.records import reading

from support.history import TEST, Runs, result


def test_quick_and_full_parsing_agree_wherever_a_record_is_cut_off():
    rng = random.Random(5)
    for _ in range(200):
        names = ["".join(rng.choices('ab"\\é\n{}:, ', k=rng.randrange(6))) for _ in range(8)]
        tests = {f"t.py::t{n}[{x}]": rng.choice(["P", "P", "FP", "S"]) for n, x in enumerate(names)}
        (text,) = Runs().add({**tests, TEST: result("P", rule="mute")}).texts
        content = text[: rng.randrange(text.index("\n"), len(text) + 1)].encode()
        quick, full = (reading.parse(content, "r", quickly) for quickly in (True, False))
        found = [*(e.test for e in quick.entries), *quick.plain_passes.get("main", [])]
        assert sorted(found) == sorted(entry.test for entry in full.entries)
        assert len(found) >= content.count(b"\n") - 1 - full.is_complete


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"started"', '"begun"', "r, line 1: it is damaged: the key 'started' is missing"),
        ('"failed"', '"broke"', "r, line 2: it is damaged: 'broke' is not a valid"),
        ("1.5", "null", "r, line 2: it is damaged: a value has the wrong type"),
    ],
)
def test_the_error_for_a_damaged_record_names_the_line_and_the_cause(old, new, message):
    (text,) = Runs().add("FP").texts
    with pytest.raises(InputError, match=message):
        reading.parse(text.replace(old, new).encode(), "r")


def test_a_record_with_a_wrong_value_is_read_or_refused_but_never_crashes():
    rng = random.Random(6)
    (text,) = Runs().add(result("FP", rule="rerun")).texts
    refused = 0
    for _ in range(500):
        lines = [json.loads(line) for line in text.splitlines()]
        table = rng.choice([*lines, *lines[1]["attempts"], lines[1]["attempts"][0]["failures"][0]])
        table[rng.choice(list(table))] = rng.choice([None, -1, 1e999, "", "é\0", [], [1], {}])
        runs = Runs()
        runs.texts = ["".join(json.dumps(line) + "\n" for line in lines)]
        try:
            runs.history()
        except InputError:
            refused += 1
    assert 100 < refused < 400
