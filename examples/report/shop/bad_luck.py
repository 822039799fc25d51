"""Make the shop's tests fail at random. The day is the seed, so the example is repeatable."""

import os
import random
import time

DAY = float(os.environ["SHOP_DAY"])
_random = random.Random(DAY)


def sometimes(chance):
    """Return True with this probability. It then also waits a moment, as a real timeout would."""
    unlucky = _random.random() < chance
    if unlucky:
        time.sleep(_random.uniform(0.02, 0.15))
    return unlucky
