import shop


def test_tax():
    assert shop.with_tax(100) == 120


def test_total():
    assert shop.total([1, 2, 3]) == 6
