"""In an xdist worker or a child, send the parent each error before pytest has made its report.

A test's assertion may fail, and its `tearDown` or another finalizer may then kill the process. The
parent must know of the assertion, or a rule for the crash would hide it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import ExitStack
from sys import modules, version_info

import pytest

from pytest_quarantine.core.attempts import Failure, FailureKind
from pytest_quarantine.core.text import encodable
from pytest_quarantine.plugin import exceptions
from pytest_quarantine.plugin.compat import private_names, unreported_errors
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.parent_link import ParentLink
from pytest_quarantine.process import crashes

_NOT_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception, pytest.exit.Exception)


class EarlyErrorSender:
    """The plugin that keeps the parent's list of the running test's unreported errors up to date.

    Its wrappers are the innermost, because another plugin's wrapper may be what crashes.
    """

    def __init__(
        self, link: ParentLink, may_hide_failure: Callable[[pytest.Item], bool], faults: Faults
    ) -> None:
        self._link = link
        self._may_hide_failure = may_hide_failure
        self._guard = faults.guard(Job.CRASH_DETAILS)
        self._unreported: list[tuple[BaseException, Failure]] = []
        self._phase = "setup"
        with faults.guard(Job.CRASH_DETAILS) as checking:
            private_names.require(private_names.UNREPORTED_ERRORS)
            if version_info < (3, 11):
                private_names.require(private_names.UNITTEST_OUTCOME)
        self._can_watch = not checking.has_failed

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if not self._starts_watching(item, "call"):
            return (yield)
        with ExitStack() as stack:
            with self._guard:
                stack.enter_context(unreported_errors.watching_test_case(item, self._add))
            try:
                return (yield)
            except (Exception, pytest.fail.Exception) as error:
                self._add(error)
                raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if self._starts_watching(item, "teardown"):
            with self._guard:
                unreported_errors.watch_finalizers(item, self._add)

    def forget_reported(self, call: pytest.CallInfo[None]) -> None:
        """Withdraw the errors that a report now stands for. It may show them to be expected."""
        if self._unreported:
            reported = call.excinfo.value if call.excinfo else None
            others = [entry for entry in self._unreported if entry[0] is not reported]
            self._unreported = [] if call.when == "teardown" else others
            self._send()

    def _starts_watching(self, item: pytest.Item, phase: str) -> bool:
        self._phase, self._config = phase, item.config
        if not self._may_hide_failure(item):
            return False
        if not self._can_watch:
            # We would not see an error in this phase, so no rule may hide a crash in it.
            unseen = Failure(phase, "an error may have been lost", kind=FailureKind.FINAL)
            self._unreported = [(RuntimeError(), unseen)]
            self._send()
        return self._can_watch

    def _add(self, error: BaseException) -> None:
        skip_test = getattr(modules.get("unittest"), "SkipTest", ())
        is_known = any(error is other for other, _ in self._unreported)
        if is_known or isinstance(error, (*_NOT_FAILURES, skip_test)):
            return
        failure = Failure(self._phase, error.__class__.__name__, kind=FailureKind.FINAL)
        with self._guard:
            failure = exceptions.describe(error, self._phase, self._config)
            text = exceptions.plain_traceback(error, exceptions.own_traceback(error))
            failure = failure._replace(traceback=encodable(text))
        self._unreported.append((error, failure))
        self._send()

    def _send(self) -> None:
        self._link.tell(crashes.UNREPORTED, [failure.to_data() for _, failure in self._unreported])
