"""The real time, in a process whose clock a conftest or a test may have frozen.

A frozen clock would revive an expired rule, keep an old copy of a list in force, and misdate the
record. pytest imports this module before any conftest. We read the wall clock once, at that moment,
and from then on add the time that has passed.
"""

from __future__ import annotations

import time
from datetime import datetime, timezone

# freezegun replaces a clock function wherever it is an attribute of a module, so we keep ours in a
# tuple. time-machine patches the functions themselves, but leaves `perf_counter` alone.
_START = (time.time(), time.perf_counter(), time.perf_counter)


def timestamp() -> float:
    """Return the seconds since 1970, as `time.time()` would if nothing had patched it."""
    wall_clock, counter, read_counter = _START
    return wall_clock + read_counter() - counter


def now() -> datetime:
    """Return the present moment in UTC."""
    return datetime.fromtimestamp(timestamp(), timezone.utc)
