"""Sets of small numbers, held as the bits of an int, so that one operation covers every run."""

from __future__ import annotations

from collections.abc import Collection, Iterator


def of(numbers: Collection[int]) -> int:
    if len(numbers) < 8:
        return sum(1 << number for number in set(numbers))
    low = min(numbers)
    digits = bytearray(b"0") * (max(numbers) - low + 1)
    for number in numbers:
        digits[number - low] = 49
    return int(digits[::-1], 2) << low


def first(bits: int) -> int:
    """Return the lowest member, or -1 if there is none."""
    return (bits & -bits).bit_length() - 1


def last(bits: int) -> int:
    """Return the highest member, or -1 if there is none."""
    return bits.bit_length() - 1


def since(bits: int, start: int) -> int:
    return bits >> start << start


def before(bits: int, end: int) -> int:
    return bits & ((1 << end) - 1)


def newest(bits: int, count: int) -> int:
    """Return the `count` highest members."""
    low, high = 0, bits.bit_length()
    while low < high:
        middle = (low + high) // 2
        if (bits >> middle).bit_count() > count:
            low = middle + 1
        else:
            high = middle
    return since(bits, low)


def descending(bits: int) -> Iterator[int]:
    while bits:
        yield (member := last(bits))
        bits ^= 1 << member
