"""Take over the tests that have rules or retries, and give each attempt a whole protocol."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_quarantine.core.verdicts import Step
from pytest_quarantine.plugin.holding import Gate
from pytest_quarantine.plugin.link import Link
from pytest_quarantine.plugin.observer import ERRORS, Observer
from pytest_quarantine.plugin.phases import BrokenFixtures
from pytest_quarantine.plugin.plans import Plans, plain_id
from pytest_quarantine.plugin.referee import Referee
from pytest_quarantine.plugin.snapshot import Snapshot
from pytest_quarantine.plugin.trial import Bench, Trial

if TYPE_CHECKING:
    from pytest_quarantine.plugin.spawning import Spawner


class Driver:
    def __init__(
        self,
        config: pytest.Config,
        snapshot: Snapshot,
        plans: Plans,
        observer: Observer,
        link: Link,
    ) -> None:
        self._config = config
        self._snapshot = snapshot
        self._plans = plans
        self._link = link
        self._bench = Bench(observer, Gate(), BrokenFixtures(), link, self._delegate, self._alone)
        self._trial: Trial | None = None
        self._spawner: Spawner | None = None
        config.pluginmanager.register(self._bench.gate)
        config.pluginmanager.register(self._bench.fixtures)

    def _is_ours(self, item: pytest.Item) -> bool:
        plan, link = self._plans.of(item), self._link
        if plan.intervenes or link.drives_all:
            return True
        return (
            bool(link.earlier.tests) and plain_id(item.nodeid, self._config) in link.earlier.tests
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self._trial is not None or not self._is_ours(item):
            return (yield)
        referee = Referee(item, *self._plans.for_trial(item), self._link, self._plans.wishes.peers)
        trial = self._trial = Trial(item, nextitem, referee, self._bench)
        try:
            trial.begin()
            result = yield
            # Out here no timeout is running, and each call of the hook arms them anew.
            while trial.step is not Step.DONE:
                trial.wait()
                if trial.step is Step.FRESH:
                    trial.attempt_alone()
                else:
                    self._config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        except BaseException as stop:
            # A retry that calls pytest.exit(returncode=0) has not cleared the failure before it.
            if trial.abandon() and isinstance(stop, pytest.exit.Exception) and stop.returncode == 0:
                stop.returncode = pytest.ExitCode.TESTS_FAILED
            raise
        finally:
            self._trial = None
            if ERRORS in item.stash:
                del item.stash[ERRORS]
        return result

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_run_attempt(self, item: pytest.Item) -> bool | None:
        if self._trial is None or self._trial.item is not item:
            return None
        if self._trial.step is Step.HERE:
            self._trial.attempt_here()
        return True

    def _delegate(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Offer the attempt to plugins with a protocol of their own, such as pytest-forked."""
        given = {"item": item, "nextitem": nextitem}
        passed_over = (self, *self._plans.wishes.peers.values())
        return any(
            hook.function(*(given[name] for name in hook.argnames)) is not None
            for hook in reversed(self._config.hook.pytest_runtest_protocol.get_hookimpls())
            if not (hook.wrapper or hook.hookwrapper or hook.plugin in passed_over)
            and hook.plugin_name != "runner"
        )

    def _alone(self, item: pytest.Item) -> list[pytest.TestReport]:
        from pytest_quarantine.plugin.fresh import attempt_alone
        from pytest_quarantine.plugin.spawning import Spawner

        self._spawner = self._spawner or Spawner(self._config, self._snapshot.bare().packed)
        return attempt_alone(item, self._spawner)
