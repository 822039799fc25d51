"""Stands for the outside world: the same bad luck each time that the example is run."""

import os
import random
import time

DAY = float(os.environ["SHOP_DAY"])
_luck = random.Random(DAY)


def sometimes(chance):
    if unlucky := _luck.random() < chance:
        time.sleep(_luck.uniform(0.02, 0.15))
    return unlucky
