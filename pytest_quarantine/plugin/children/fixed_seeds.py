"""Make the generators that nobody has seeded follow one seed.

One that the project seeds is left alone, or tests would fail in ways that they otherwise cannot.
"""

from __future__ import annotations

import random
import sys
from collections import Counter
from typing import Any

# What numpy asks `secrets` for, when it is given no seed.
_NUMPY_BITS = 128


def fix(seed: int) -> None:
    real_seed, real_bits = random.Random.seed, random.SystemRandom.getrandbits
    made: Counter[tuple[object, int]] = Counter()

    def next_seed() -> str:
        """Seeds go by the place that asks, so that one more import does not shift them all."""
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals is vars(random):
            frame = frame.f_back
        place = (frame.f_globals.get("__name__"), frame.f_lineno)
        made[place] += 1
        return f"{seed} {place} {made[place]}"

    def seeded(self: random.Random, a: Any = None, version: int = 2) -> None:
        real_seed(self, next_seed() if a is None else a, version)

    def bits(self: random.SystemRandom, k: int) -> int:
        if k == _NUMPY_BITS and "numpy.random.bit_generator" in sys.modules:
            return random.Random(next_seed()).getrandbits(k)
        return real_bits(self, k)

    patched: Any = random
    patched.Random.seed, patched.SystemRandom.getrandbits = seeded, bits
    patched.seed = patched._inst.seed
    random.seed(seed)
