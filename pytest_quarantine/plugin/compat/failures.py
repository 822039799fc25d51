"""Access to what pytest knows about an error in collection or in a fixture's teardown.

Every run imports this module, so it looks up no private name until there is an error to examine.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType

import _pytest.config
import pytest

from pytest_quarantine.plugin.compat import private_names


def collection_error(report: pytest.CollectReport) -> BaseException | None:
    """Return the exception that made a collector fail, if pytest still has it."""
    call = getattr(report, "call", None)
    return call.excinfo.value if call and call.excinfo else None


def forget_collection_error(report: pytest.CollectReport) -> None:
    """Keep pytest from starting the debugger for an error that a rule has covered."""
    report.__dict__.pop("call", None)


def broken_conftest(error: BaseException | None) -> Path | None:
    """Return the path of the conftest that failed to import, if that is what `error` says."""
    # If pytest renames this class, the error is blamed on the folder. That can only make fewer
    # rules match it.
    wrapper = getattr(_pytest.config, "ConftestImportFailure", ())
    return getattr(error, "path", None) if isinstance(error, wrapper) else None


def forgive_arguments(session: pytest.Session, is_excused: Callable[[str], bool]) -> None:
    """Withdraw pytest's "not found" error for the arguments that `is_excused` accepts.

    An argument such as `test_a.py::test_b` cannot be found once a rule has skipped `test_a.py`.
    """
    private_names.require(private_names.FILE_RULES)
    session._notfound[:] = [entry for entry in session._notfound if not is_excused(entry[0])]


def is_in_wider_teardown(entries: Sequence[TracebackType]) -> bool:
    """Say whether a traceback passes through the teardown of a fixture that tests share."""
    finish = pytest.FixtureDef.finish.__code__
    return any(
        entry.tb_frame.f_code is finish and entry.tb_frame.f_locals["self"].scope != "function"
        for entry in entries
    )
