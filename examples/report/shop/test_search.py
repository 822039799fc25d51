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


def test_spelling():
    assert "kettle".startswith("ket")


@pytest.mark.xfail(reason="plurals are not supported yet")
def test_plurals():
    assert "kettles" == "kettle"


@pytest.mark.skip(reason="needs a GPU")
def test_image_search():
    pass


def test_suggestions():
    if sometimes(0.08):
        raise KeyError("ket")
