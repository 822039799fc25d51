"""Make an experiment repeatable, by deriving the seeds of unseeded random generators from one seed.

This covers the `random` module, `random.Random()` and numpy's generators. A generator that the
project seeds itself keeps its seed. Changing that seed would make tests fail in ways that they
never do in a real run.
"""

from __future__ import annotations

import random
import sys
from collections import Counter
from random import Random, SystemRandom
from typing import Any

# When numpy is given no seed, it asks `secrets` for this many random bits.
_NUMPY_SEED_BITS = 128


def fix_seeds(seed: int) -> None:
    """Patch the `random` module for the rest of this process's life."""
    real_seed, real_getrandbits = Random.seed, SystemRandom.getrandbits
    calls_by_place: Counter[tuple[object, int]] = Counter()

    def next_seed() -> str:
        """Return a seed that depends on the calling line, and on how often that line has asked.

        With one counter for all callers, importing one more module could change every later seed.
        """
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals is vars(random):
            frame = frame.f_back
        place = (frame.f_globals.get("__name__"), frame.f_lineno)
        calls_by_place[place] += 1
        return f"{seed} {place} {calls_by_place[place]}"

    def patched_seed(self: Random, a: Any = None, version: int = 2) -> None:
        real_seed(self, next_seed() if a is None else a, version)

    def patched_getrandbits(self: SystemRandom, k: int) -> int:
        if k == _NUMPY_SEED_BITS and "numpy.random.bit_generator" in sys.modules:
            return Random(next_seed()).getrandbits(k)
        return real_getrandbits(self, k)

    module: Any = random
    module.Random.seed = patched_seed
    module.SystemRandom.getrandbits = patched_getrandbits
    # `random.seed` is a method of a hidden instance, and was bound before we patched the class.
    module.seed = module._inst.seed
    random.seed(seed)
