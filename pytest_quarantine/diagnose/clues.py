"""What is known before the first experiment: the recorded failure, and this machine's settings.

`diagnose.runner` gathers the clues. The files in `causes` use them to choose their experiments, and
to decide which come first.
"""

from __future__ import annotations

import contextlib
import locale
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from pytest_quarantine.core.attempts import Attempt, Failure
from pytest_quarantine.experiments.context import ExperimentContext, can_set_clock
from pytest_quarantine.system import local_settings
from pytest_quarantine.system.local_settings import LocalSettings

# German has a decimal comma and its own names for the months. Turkish has a dotless i as well.
_FAR_LOCALES = ("de_DE.UTF-8", "tr_TR.UTF-8")


class Clues(NamedTuple):
    """The facts that are known about one test's failure, and about what can be tried here."""

    # The diagnosis started at this time, in seconds since 1970.
    now: float
    # An experiment has these settings unless its recipe changes them.
    here: LocalSettings
    # The test failed with these settings, and in these attempts, if there is a record of that.
    recorded: LocalSettings = LocalSettings()
    failed_attempts: tuple[Attempt, ...] = ()
    # These tests ran in other workers at about the time of the recorded failure.
    overlapping_tests: tuple[str, ...] = ()
    # This machine has these locales, among the recorded one and a few far ones.
    installed_locales: tuple[str, ...] = ()
    can_set_clock: bool = True
    can_set_zone: bool = True
    # With ASCII as its encoding, pytest could not find a test whose path has other characters.
    can_use_ascii: bool = True
    rootdir: str = ""

    @property
    def failures(self) -> list[Failure]:
        """The failures in the record."""
        return [failure for attempt in self.failed_attempts for failure in attempt.failures]

    def error_mentions(self, pattern: str, *other_errors: str) -> bool:
        """Return whether a regular expression occurs in a recorded error or in another one."""
        texts = (f"{failure.error} {failure.statement}" for failure in self.failures)
        return any(re.search(pattern, text, re.IGNORECASE) for text in (*texts, *other_errors))


def gather_clues(context: ExperimentContext) -> Clues:
    attempts = context.recorded_test.attempts if context.recorded_test else ()
    recorded = context.recorded_settings
    # These values become environment variables, which cannot hold every character.
    if not f"{recorded.zone}{recorded.locale}".isprintable():
        recorded = recorded._replace(zone="", locale="")
    return Clues(
        time.time(),
        local_settings.read({**os.environ, **context.recorded_variables}),
        recorded,
        tuple(attempt for attempt in attempts if attempt.failures),
        context.overlapping_tests,
        tuple(_installed(recorded.locale, *_FAR_LOCALES)),
        can_set_clock=can_set_clock(),
        can_set_zone=hasattr(time, "tzset"),
        can_use_ascii=f"{context.rootdir}{context.test}".isascii(),
        rootdir=str(context.rootdir),
    )


def _installed(*names: str) -> Iterator[str]:
    """Yield the locales that this machine has. The only way to find out is to switch to each."""
    current = locale.setlocale(locale.LC_COLLATE)
    for name in filter(None, dict.fromkeys(names)):
        with contextlib.suppress(locale.Error):
            locale.setlocale(locale.LC_COLLATE, name)
            locale.setlocale(locale.LC_COLLATE, current)
            yield name
