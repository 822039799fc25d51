"""Whether an experiment and its control differ by more than chance."""

from __future__ import annotations

from collections.abc import Callable

from pytest_quarantine.core import statistics

# If every pair goes as foretold, this many will do: luck manages that one time in 1,024 at best.
CLEAN_PAIRS = 5
# Otherwise Fisher's test is made after every so many pairs, and is strict to allow for that.
_LOOK_EVERY, _MOST_PAIRS, _CHANCE = 6, 48, 0.0005


def differs(
    pair: Callable[[], tuple[bool, bool]], clean: int = CLEAN_PAIRS, only_clean: bool = False
) -> bool:
    """`pair` runs both once, and says of each whether it showed the effect."""
    shown = control = 0
    for made in range(1, _MOST_PAIRS + 1):
        first, second = pair()
        shown, control = shown + first, control + second
        if shown - control == made:
            if made >= clean:
                return True
        elif only_clean:
            return False
        elif made % _LOOK_EVERY == 0:
            if statistics.fisher(shown, control, made) < _CHANCE:
                return True
            if shown - control < made / 8:
                return False
    return False
