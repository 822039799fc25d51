"""A value's text is its `repr` in a fixed order, and is made with a bounded amount of work."""

import pytest

from pytest_quarantine.core.stable_repr import stable_repr


@pytest.mark.parametrize("value", [[], (1,), ([1],), {"a": [1, (2, None)]}, set(), [[], {}, 1.5]])
def test_an_ordinary_value_has_its_repr(value):
    assert stable_repr(value) == repr(value)


def test_sets_and_dicts_are_sorted():
    assert stable_repr({"b": {"z", "y"}, "a": 1}) == "{'a': 1, 'b': {'y', 'z'}}"


def test_a_graph_is_cut_short():
    nodes = [{"name": n} for n in range(30)]
    for node in nodes:
        node["peers"] = list(nodes)
    assert len(stable_repr(nodes[0])) < 5_000_000


def test_only_so_many_objects_are_asked_for_their_repr():
    class Counted:
        calls = 0

        def __repr__(self):
            Counted.calls += 1
            raise RuntimeError

    assert stable_repr([Counted()] * 2000).startswith("[<Counted that cannot be printed>, ")
    assert Counted.calls <= 500
