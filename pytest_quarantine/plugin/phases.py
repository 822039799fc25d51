"""Run one attempt at a test: setup, call and teardown, with no report logged."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pytest

from pytest_quarantine.plugin import compat

if TYPE_CHECKING:
    from pytest_quarantine.plugin.trial import Trial

Phase = Literal["setup", "call", "teardown"]


_HOOKS = {when: f"pytest_runtest_{when}" for when in ("setup", "call", "teardown")}


def stops(config: pytest.Config) -> tuple[type[BaseException], ...]:
    """Return the exceptions that end the run, and not just a phase."""
    both = (pytest.exit.Exception, KeyboardInterrupt)
    return both[:1] if getattr(config.option, "usepdb", False) else both


class Phases:
    """Fixtures wider than the test stay up for as long as a retry may follow."""

    def __init__(
        self,
        item: pytest.Item,
        trial: Trial | None,
        hooks: Any,
        start_trial: Callable[[Phases, pytest.TestReport | None], Trial],
    ) -> None:
        """Without a `trial`, one is started at the first sign that the test may not just pass."""
        self._item = item
        self._hooks = hooks
        self._stops = stops(item.config)
        self.trial = trial
        self._start_trial = start_trial
        self.reports: list[pytest.TestReport] = []

    def _in_trial(self, report: pytest.TestReport | None = None) -> Trial:
        self.trial = self.trial or self._start_trial(self, report)
        return self.trial

    def take(self, report: pytest.TestReport) -> bool:
        self.reports.append(report)
        if report.outcome != "passed":
            self._in_trial(report)
        return True

    def run(self, nextitem: pytest.Item | None) -> None:
        item = self._item
        compat.open_request(item)
        try:
            if self._phase("setup").outcome == "passed":
                if getattr(item.config.option, "setupshow", False):
                    compat.show_item(item)
                self._phase("call")
            if self.trial is not None:
                self._teardown(nextitem, self.trial.will_stay())
            else:
                # An error at the session's own teardown would get no report.
                is_last = item.session.shouldfail or item.session.shouldstop
                self._teardown(None if is_last else nextitem, will_retry=False)
        finally:
            compat.close_request(item)

    def _phase(self, when: Phase, **more: object) -> pytest.TestReport:
        item, hooks, name = self._item, self._hooks, _HOOKS[when]
        if self.trial and self.trial.hidden:
            hook = compat.hook_without(item, hooks, name, self.trial.hidden)
        else:
            hook = getattr(hooks, name)
        made = pytest.CallInfo.from_call(partial(hook, item=item, **more), when, self._stops)
        report: pytest.TestReport
        if made.excinfo is None:
            report = hooks.pytest_runtest_makereport(item=item, call=made)
        else:
            report = self._in_trial().current.report_error(made)
        self.take(report)
        if made.excinfo is not None and compat.is_interactive(made, report):
            hooks.pytest_exception_interact(node=item, call=made, report=report)
        return report

    def _teardown(self, nextitem: pytest.Item | None, will_retry: bool) -> None:
        item = self._item
        displaced = bool(compat.unreported_errors(item))
        if not will_retry and nextitem is not None and nextitem.parent is item.parent:
            self._phase("teardown", nextitem=nextitem)
            went_wider, wider_error = False, None
        else:
            went_wider, wider_error = self._tear_down_by_steps(nextitem, will_retry)
        if self.trial or displaced:
            self._in_trial().current.review_teardown(went_wider, wider_error, displaced)

    def _tear_down_by_steps(
        self, nextitem: pytest.Item | None, will_retry: bool
    ) -> tuple[bool, BaseException | None]:
        """Return whether it came to the wider fixtures, and what those raised."""
        item = self._item
        went_wider = False
        wider_error: BaseException | None = None

        def tear_down() -> None:
            nonlocal went_wider, wider_error
            # An error here leaves the wider fixtures up too: it may earn a retry.
            compat.tear_down_to(item, item.parent)
            if not will_retry and not compat.is_torn_down_to(item, nextitem):
                went_wider = True
                try:
                    compat.tear_down_to(item, nextitem)
                except BaseException as error:
                    wider_error = error
                    raise

        with compat.replaced_teardown(item, tear_down):
            self._phase("teardown", nextitem=item if will_retry else nextitem)
        return went_wider, wider_error
