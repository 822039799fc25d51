def total(prices):
    return sum(prices)


def with_tax(price):
    # This is the bug on main: the rate should be 20%.
    return price * 102 // 100
