"""The confidence interval of a failure rate has the right bounds."""

import pytest

from pytest_quarantine.core import statistics


def test_the_interval_is_the_wilson_score_interval():
    assert statistics.interval(3, 100) == pytest.approx((0.01025, 0.08452), abs=1e-5)
    assert statistics.interval(0, 10) == pytest.approx((0, 0.27753), abs=1e-5)
