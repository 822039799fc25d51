# Owner(s): ["@payments"]
import pytest
from bad_luck import DAY, sometimes


@pytest.mark.parametrize("card", ["visa", "mastercard", "amex", "expired", "stolen"])
def test_card(card):
    assert card


def test_sandbox_payment():
    if sometimes(0.3):
        raise TimeoutError("the payment sandbox gave no reply in 2 s")


def test_refund():
    if DAY < 6 and sometimes(0.6):
        raise ConnectionResetError(104, "Connection reset by peer")


def test_invoice_total():
    lines = [19.99, 5.01]
    if DAY >= 27 or sometimes(0.2):
        lines.pop()
    assert sum(lines) == pytest.approx(25)
