# Owner(s): ["@search"]
import pytest
import ranking
from bad_luck import DAY, sometimes


@pytest.mark.parametrize("page", range(40))
def test_paging(page):
    assert page < 40


def test_ranking():
    assert ranking.best(["b", "a"]) == "a"


def test_index_is_fresh():
    found = [] if DAY > 24 and sometimes(0.4) else ["kettle"]
    assert "kettle" in found


def test_suggestions():
    if sometimes(0.08):
        raise KeyError("ket")
