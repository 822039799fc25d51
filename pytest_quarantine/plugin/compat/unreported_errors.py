"""Learn of a test's errors at the moment when unittest or pytest puts them aside.

Both go on after an error, to run `tearDown`, cleanups and other finalizers, and report it only
afterwards. If the process dies in between, the error is lost. Call these functions only after
`private_names.UNREPORTED_ERRORS` has been checked.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

ErrorListener = Callable[[BaseException], None]


@contextmanager
def watching_test_case(item: Any, on_error: ErrorListener) -> Iterator[None]:
    """Call `on_error` for each error of a unittest `TestCase`. Other items are left alone."""
    if not hasattr(item, "_addexcinfo"):
        yield
        return
    queue_error = item._addexcinfo

    def queue_and_tell(raw_excinfo: object) -> None:
        queue_error(raw_excinfo)
        on_error(item._excinfo[-1].value)

    item._addexcinfo = queue_and_tell
    if sys.version_info < (3, 11):
        _watch_outcome(item.instance, on_error)
    try:
        yield
    finally:
        del item._addexcinfo


def watch_finalizers(item: Any, on_error: ErrorListener) -> None:
    """Call `on_error` for each error in the teardown of a test's function-scoped fixtures."""
    own_finalizers, _ = item.session._setupstate.stack.get(item, ([], None))
    fixtures = getattr(getattr(item, "_request", None), "_fixture_defs", {}).values()
    of_fixtures = [
        each._finalizers for each in fixtures if getattr(each, "scope", "") == "function"
    ]
    for finalizers in (own_finalizers, *of_fixtures):
        finalizers[:] = [partial(_run_finalizer, each, on_error) for each in finalizers]


def _run_finalizer(finalizer: Callable[[], object], on_error: ErrorListener) -> None:
    __tracebackhide__ = True
    try:
        finalizer()
    except (Exception, pytest.fail.Exception) as error:
        on_error(error)
        raise


def _watch_outcome(case: Any, on_error: ErrorListener) -> None:
    """Watch the list in which Python 3.10 keeps all errors of a `TestCase` until its very end."""

    class WatchedErrors(list[Any]):
        def append(self, entry: Any) -> None:
            super().append(entry)
            _test, raw_excinfo = entry
            if raw_excinfo:
                on_error(raw_excinfo[1])

    def watch_and_set_up() -> None:
        # The list does not exist until unittest is about to call `setUp`.
        del case._callSetUp
        case._outcome.errors = WatchedErrors(case._outcome.errors)
        case._callSetUp()

    case._callSetUp = watch_and_set_up
