"""Change what the test under investigation sees of the clock, folders, threads and event loops.

Each disturbance is something that can also happen by itself, such as a thread that is slow to
start. `plugin.children.experiment` switches on those that an experiment asks for, before any
conftest is loaded. They last until the process ends.
"""

from __future__ import annotations

import glob
import os
import pathlib
import sys
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from itertools import count
from os import fsdecode, stat
from random import Random
from time import sleep, time
from typing import Any

import pytest

from pytest_quarantine.process.experiment_events import (
    LONGEST_PAUSE,
    SORTED_LISTINGS,
    UNCHANGED_LISTINGS,
    ExperimentInstructions,
)
from pytest_quarantine.system.clock import timestamp

# The imports start this long before the chosen moment, so that the clock need not be put back.
_SECONDS_FOR_IMPORTS = 30
# Threads wait for these shares of the delay in turn, so that a later one can overtake an earlier.
_SHARES_OF_DELAY = (1.0, 0.75, 0.5)
# The two processes of a pair pause for different times, so that they do not fall into step.
_PAUSE_OF_TEST = 0.05
_PAUSE_OF_NEIGHBOUR = 0.03
# After a port has been bound, we look for a call of `listen` among this many calls and returns.
_EVENTS_UNTIL_LISTENING = 5000


class Disturbances:
    """The plugin that applies an experiment's disturbances."""

    def __init__(self, instructions: ExperimentInstructions) -> None:
        self._instructions = instructions
        self._pauses = _Pauses()
        self._thread_numbers = count()
        self._traveller: Any = None
        self._must_set_clock = False
        self._has_run = False
        if instructions.clock is not None:
            import time_machine

            self._traveller = time_machine.travel(instructions.clock - _SECONDS_FOR_IMPORTS).start()
        if instructions.listing_order is not None:
            _Listings(instructions.listing_order).install()
        if instructions.thread_delay is not None and instructions.thread_delay < 0:
            self._pause_after(threading.Thread, "start", -instructions.thread_delay)
        elif instructions.thread_delay is not None:
            threading.setprofile(self._start_late)
        if instructions.loop_stall is not None:
            import asyncio

            # Every timer is set through this method, as for `asyncio.sleep`.
            self._pause_after(asyncio.BaseEventLoop, "call_at", instructions.loop_stall)

    def start_run(self) -> None:
        """Prepare for one run of the test. Until the first, nothing is paused."""
        self._pauses.renew()
        self._thread_numbers = count()
        self._must_set_clock = self._traveller is not None and not self._has_run
        self._has_run = True

    def pause_after_this_call(self, is_binding: bool) -> None:
        """Pause this thread when it has opened the file or port that it is about to open.

        That gives another process the time to get in the way, as a busy machine does by chance.
        """
        seconds = _PAUSE_OF_NEIGHBOUR if self._instructions.is_neighbour else _PAUSE_OF_TEST

        event_numbers = count()

        def pause(_frame: object, event: str, function: Any) -> None:
            number = next(event_numbers)
            # Most servers let others bind their port too, for as long as they do not listen.
            has_listened = event == "c_return" and function.__name__ == "listen"
            if has_listened or not is_binding or number > _EVENTS_UNTIL_LISTENING:
                sys.setprofile(None)
            if has_listened or number == 0:
                self._pauses.take(seconds)

        # An audit event comes before its operation. The next profiling event comes after it.
        sys.setprofile(pause)

    # time-machine's clock stands still from `move_to` until it is first read. The test's first
    # reading is therefore the chosen moment exactly, however busy the machine is. pytest reads the
    # clock between the phases, so we set it again if no fixture has read it.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        moment = self._instructions.clock
        if moment is None or not self._must_set_clock or self._instructions.clock_skips_setup:
            return (yield)
        self._traveller.move_to(moment)
        result = yield
        self._must_set_clock = abs(time() - moment) < 1e-6
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        if self._must_set_clock:
            self._must_set_clock = False
            self._traveller.move_to(self._instructions.clock)
        return (yield)

    def _start_late(self, *_: object) -> None:
        """Delay a new thread. Python calls this in that thread, as its `run` method begins."""
        sys.setprofile(None)
        share = _SHARES_OF_DELAY[next(self._thread_numbers) % len(_SHARES_OF_DELAY)]
        self._pauses.take(share * (self._instructions.thread_delay or 0))

    def _pause_after(self, owner: type, name: str, seconds: float) -> None:
        """Patch a method of a class, so that it blocks its caller before it returns."""
        real_method = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            result = real_method(*args, **kwargs)
            self._pauses.take(seconds)
            return result

        setattr(owner, name, method)


class _Pauses:
    """Limits the time that pauses add to one run of the test, so that a fair timeout never expires.

    Pauses of several threads count only once for as long as they overlap.
    """

    def __init__(self) -> None:
        self._seconds_left = 0.0
        self._paused_until = 0.0

    def renew(self) -> None:
        self._seconds_left = LONGEST_PAUSE

    def take(self, seconds: float) -> None:
        now = timestamp()
        already_paused = max(self._paused_until - now, 0)
        seconds = min(seconds, already_paused + self._seconds_left)
        if seconds > already_paused:
            self._seconds_left -= seconds - already_paused
            self._paused_until = now + seconds
        if seconds > 0:
            sleep(seconds)


class _Listings:
    """Reorders what `os.listdir` and `os.scandir` return, and so also `glob` and `os.walk`.

    As on a real file system, one folder keeps its order, and two folders with the same names may
    have different orders.
    """

    def __init__(self, order: int | str) -> None:
        self._order = order
        # A temporary folder has a new path in each process, so its path cannot decide its order.
        # We number the folders that had the same names when they were first listed instead.
        self._numbers: dict[tuple[int, int], int] = {}
        self._folders_by_names: Counter[frozenset[str]] = Counter()

    def install(self) -> None:
        real_listdir, real_scandir = os.listdir, os.scandir

        def listdir(path: Any = None) -> list[Any]:
            names = real_listdir(path)
            return self._reordered(path, names, names)

        def scandir(path: Any = None) -> _Entries:
            with real_scandir(path) as iterator:
                entries = list(iterator)
            return _Entries(self._reordered(path, entries, [entry.name for entry in entries]))

        # Some versions of Python keep the two functions in classes of `glob` and `pathlib` too.
        members = (*vars(glob).values(), *vars(pathlib).values())
        classes = [member for member in members if isinstance(member, type)]
        for real, replacement in ((real_listdir, listdir), (real_scandir, scandir)):
            setattr(os, real.__name__, replacement)
            for holder in classes:
                if getattr(holder, real.__name__, None) is real:
                    setattr(holder, real.__name__, staticmethod(replacement))

    def _reordered(self, folder: Any, items: list[Any], raw_names: list[Any]) -> list[Any]:
        if self._order == UNCHANGED_LISTINGS or len(items) < 2:
            return items
        names = [fsdecode(name) for name in raw_names]
        keys: list[Any] = names
        if self._order != SORTED_LISTINGS:
            number = self._number_of(folder, frozenset(names))
            keys = [Random(ascii((self._order, number, name))).random() for name in names]
        return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__)]

    def _number_of(self, folder: Any, names: frozenset[str]) -> int:
        try:
            status = stat("." if folder is None else folder)  # noqa: PTH116 (may be a descriptor)
        except OSError:
            return 0
        identity = (status.st_dev, status.st_ino)
        if identity not in self._numbers:
            self._numbers[identity] = self._folders_by_names[names]
            self._folders_by_names[names] += 1
        return self._numbers[identity]


class _Entries(Iterator[Any]):
    """Stands for the iterator that `os.scandir` returns, which is also a context manager."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
