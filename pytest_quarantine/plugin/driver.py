"""Take over the tests that have rules or retries, and give each attempt a whole protocol."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_quarantine.plugin.holding import Gate
from pytest_quarantine.plugin.observer import Observer
from pytest_quarantine.plugin.phases import BrokenFixtures
from pytest_quarantine.plugin.plans import Plans
from pytest_quarantine.plugin.trial import Bench, Trial


class Driver:
    def __init__(self, config: pytest.Config, plans: Plans, observer: Observer) -> None:
        self._config = config
        self._plans = plans
        self._bench = Bench(observer, Gate(), BrokenFixtures())
        self._trial: Trial | None = None
        config.pluginmanager.register(self._bench.gate)
        config.pluginmanager.register(self._bench.fixtures)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        plan = self._plans.of(item)
        if self._trial is not None or not plan.intervenes:
            return (yield)
        trial = self._trial = Trial(item, nextitem, plan, self._bench)
        try:
            result = yield
            # From out here, other plugins' wrappers start afresh: timeouts are armed again.
            while trial.prepare_retry():
                self._config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        except BaseException as stop:
            # A retry that calls pytest.exit(returncode=0) has not cleared the failure before it.
            if trial.abandon() and isinstance(stop, pytest.exit.Exception) and stop.returncode == 0:
                stop.returncode = pytest.ExitCode.TESTS_FAILED
            raise
        finally:
            self._trial = None
        return result

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_run_attempt(self, item: pytest.Item) -> bool | None:
        if self._trial is None or self._trial.item is not item:
            return None
        self._trial.attempt(self._delegate)
        return True

    def _delegate(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Offer the attempt to plugins with a protocol of their own, such as pytest-forked."""
        given = {"item": item, "nextitem": nextitem}
        return any(
            hook.function(*(given[name] for name in hook.argnames)) is not None
            for hook in reversed(self._config.hook.pytest_runtest_protocol.get_hookimpls())
            if not (hook.wrapper or hook.hookwrapper or hook.plugin is self)
            and hook.plugin_name != "runner"
        )
