"""List what may differ between machines: time zone, locale, terminal width and listing order."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_quarantine.diagnose.causes.clock import TIME_WORDS
from pytest_quarantine.diagnose.clues import Clues
from pytest_quarantine.diagnose.evidence import ALONE, Cause, ExperimentLog, Suspicion
from pytest_quarantine.experiments.recipes import Recipe
from pytest_quarantine.process.experiment_events import SORTED_LISTINGS, UNCHANGED_LISTINGS, UseKind
from pytest_quarantine.system.local_settings import DEFAULT_WIDTH, LocalSettings

# At any time, one of the first two has another date than UTC. The third is off by half an hour.
_FAR_ZONES = ("Pacific/Kiritimati", "Pacific/Pago_Pago", "America/St_Johns")
_UTC_NAMES = ("UTC", "Etc/UTC")
_FAR_WIDTHS = (40, 200)
_LOCALE_WORDS = r"Unicode\w+Error|codec|locale|encoding"
_WIDTH_WORDS = r"columns|width|terminal|usage:"
# Two files have only two orders, so it takes this many shuffles to be fairly sure to try the other.
_SHUFFLES = 8
# A test that was not seen to list a folder may still have done so while it was imported.
_SHUFFLES_WITHOUT_A_CLUE = 3


def recorded_settings(clues: Clues) -> Iterator[Suspicion]:
    """Yield each setting of the recorded run that differs from this machine's."""
    recorded, here = clues.recorded, clues.here
    suspicions: list[Suspicion] = []
    if recorded.zone and recorded.zone != here.zone:
        suspicions += _zone(clues, recorded.zone, here.zone)
    if recorded.encoding and (recorded.locale, recorded.encoding) != (here.locale, here.encoding):
        is_installed = recorded.locale in clues.installed_locales
        # ASCII is the nearest that we can get to a legacy encoding whose locale is missing.
        stand_in = "C.UTF-8" if recorded.encoding == "utf-8" else "C"
        suspicions += _locale(
            clues, recorded if is_installed else recorded._replace(locale=stand_in)
        )
    if recorded.width and recorded.width != here.width:
        suspicions.append(_width(recorded.width, here.width))
    for suspicion in suspicions:
        condition = f"{suspicion.condition}, as in the recorded run"
        yield suspicion._replace(condition=condition, is_likely=True, comes_and_goes=True)


def far_settings(clues: Clues) -> Iterator[Suspicion]:
    """Yield settings that differ much from the usual ones."""
    for zone in (*_FAR_ZONES, *(["UTC"] if clues.here.zone not in _UTC_NAMES else [])):
        for suspicion in _zone(clues, zone, clues.here.zone):
            yield suspicion._replace(is_likely=clues.error_mentions(TIME_WORDS))
    for name, encoding in (("C", "ascii"), *((name, "") for name in clues.installed_locales)):
        for suspicion in _locale(clues, LocalSettings(locale=name, encoding=encoding)):
            yield suspicion._replace(is_likely=clues.error_mentions(_LOCALE_WORDS))
    for width in _FAR_WIDTHS:
        yield _width(width, clues.here.width)._replace(is_likely=clues.error_mentions(_WIDTH_WORDS))


def listing_orders(log: ExperimentLog) -> Iterator[Suspicion]:
    """Yield shuffles of the listings of folders."""
    is_likely = log.test_uses(UseKind.LISTING)
    control = ALONE._replace(listing_order=UNCHANGED_LISTINGS)
    for seed in range(1, 1 + (_SHUFFLES if is_likely else _SHUFFLES_WITHOUT_A_CLUE)):
        suspect = ALONE._replace(listing_order=seed)
        condition = "when the files of a folder are listed in another order"
        yield Suspicion(
            Cause.LISTING_ORDER, condition, suspect, control, is_likely, comes_and_goes=True
        )


def unusual_settings_here(clues: Clues) -> Iterator[Suspicion]:
    """Yield each setting of this machine that is not the usual one, with that as its control."""
    here = clues.here
    suspicions: list[Suspicion] = []
    if here.zone not in _UTC_NAMES:
        suspicions += _zone(clues, here.zone, "UTC")
    if here.encoding != "utf-8" or not here.locale.startswith(("C", "POSIX", "en_US")):
        usual = _with_locale(LocalSettings(locale="C.UTF-8", encoding="utf-8"))
        suspicions += (each._replace(control=usual) for each in _locale(clues, here))
    if here.width != DEFAULT_WIDTH:
        suspicions.append(_width(here.width, DEFAULT_WIDTH))
    return (suspicion._replace(is_likely=True) for suspicion in suspicions)


def other_settings_here(clues: Clues, log: ExperimentLog) -> Iterator[Suspicion]:
    """Yield this machine's settings and its order of listings, with far ones as their controls."""
    for zone in _FAR_ZONES:
        yield from _zone(clues, clues.here.zone, zone)
    yield _width(clues.here.width, max(_FAR_WIDTHS))
    if log.test_uses(UseKind.LISTING):
        condition = "with the order in which this file system lists the files of a folder"
        for order in (SORTED_LISTINGS, *range(1, _SHUFFLES)):
            yield Suspicion(
                Cause.LISTING_ORDER, condition, ALONE, ALONE._replace(listing_order=order)
            )


def _zone(clues: Clues, zone: str, control: str) -> Iterator[Suspicion]:
    if clues.can_set_zone:
        condition = f"in the time zone {zone} and not in {control}"
        yield Suspicion(Cause.TIME_ZONE, condition, _with(TZ=zone), _with(TZ=control))


def _locale(clues: Clues, settings: LocalSettings) -> Iterator[Suspicion]:
    is_ascii = settings.locale in ("C", "POSIX") and settings.encoding != "utf-8"
    if clues.can_use_ascii or not is_ascii:
        condition = f"in the locale {settings.locale}"
        if is_ascii:
            condition += ", whose encoding is ASCII"
        yield Suspicion(Cause.LOCALE, condition, _with_locale(settings), ALONE)


def _width(width: int, control: int) -> Suspicion:
    condition = f"in a terminal of {width} columns and not in one of {control}"
    suspect = _with(COLUMNS=str(width))
    return Suspicion(Cause.TERMINAL_WIDTH, condition, suspect, _with(COLUMNS=str(control)))


def _with_locale(settings: LocalSettings) -> Recipe:
    # In the locale C, Python switches to UTF-8 unless it is told not to.
    return _with(LC_ALL=settings.locale, PYTHONUTF8=str(int(settings.encoding == "utf-8")))


def _with(**variables: str) -> Recipe:
    return ALONE._replace(variables=tuple(variables.items()))
