"""Give each collected test its plan, and mark those that rules apply to."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, closest_match
from pytest_quarantine.core.matching import Target, params_fit
from pytest_quarantine.core.messages import skip_reason
from pytest_quarantine.core.rules import Origin, Rule, with_default
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Mode, Plan
from pytest_quarantine.plugin import changed_tests
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.reports import path_of, plain_id
from pytest_quarantine.plugin.retry_plugins import RetryRequest, RetryRequestReader
from pytest_quarantine.plugin.run_config import flatten

_PLAN = pytest.StashKey[Plan]()
# A rule or the flaky marker names the test, here or on some other platform.
_RULED = pytest.StashKey[bool]()
_ACTIONS = [action.value for action in Action]


class Plans:
    def __init__(self, config: pytest.Config, rulebook: ActiveRules, alone: bool) -> None:
        self._config = config
        self._rulebook = rulebook
        self._alone = alone
        settings = self._settings = rulebook.settings
        self.wishes = RetryRequestReader(config, settings)
        # A debugger session must end with the failure that was debugged.
        self._retries = settings.enabled and not config.getoption("usepdb", False)
        self._default = Plan()
        if settings.probing:
            self._default = Plan(mode=Mode.PROBE, repeats=settings.probe)
        elif self._retries:
            self._default = Plan(reruns=self.wishes.own_reruns, fresh_reruns=settings.fresh_reruns)
        self.any_intervenes = self._default.intervenes

    def of(self, item: pytest.Item) -> Plan:
        return item.stash.get(_PLAN, self._default)

    def is_routine(self, item: pytest.Item) -> bool:
        """Say whether a pass at the first attempt is all there would be to say of this test."""
        return not (_PLAN in item.stash or self._default.repeats or self.wishes.peers)

    def for_trial(self, item: pytest.Item) -> tuple[Plan, RetryRequest]:
        """Return the plan of a test that we run, with the retries asked of other plugins."""
        return self._with_wish(item, self.of(item))

    def _with_wish(self, item: pytest.Item, plan: Plan) -> tuple[Plan, RetryRequest]:
        if plan.repeats or not self._retries:
            return plan, RetryRequest()
        wish = self.wishes.of(item)
        if (wish.reruns, wish.min_passes) != (plan.reruns, plan.min_passes):
            plan = dataclasses.replace(plan, reruns=wish.reruns, min_passes=wish.min_passes)
        if wish is not self.wishes.default and not wish.reruns:
            # `flaky(reruns=0)` is how a test opts out.
            plan = dataclasses.replace(plan, fresh_reruns=0)
        return plan, wish

    def for_rules(self, selected: list[Rule]) -> Plan:
        # Only for the command's survey is a rule's action left open.
        selected = [with_default(rule, self._settings.action) for rule in selected]
        active, expired = self._rulebook.conditions.split(selected)
        if self._rulebook.claimed(selected):
            repeats = max(self._settings.fix_runs, self._settings.stress_runs)
            return Plan(mode=Mode.PROVE, repeats=repeats)
        if not self._retries and not self._settings.probing:
            active = tuple(rule for rule in active if rule.action != Action.RERUN)
        if self._config.getoption("runxfail", False):
            active = tuple(rule for rule in active if rule.action != Action.XFAIL)
        return dataclasses.replace(self._default, rules=active, expired=expired)

    def may_hide(self, item: pytest.Item) -> bool:
        """Say whether a rule or a retry could keep this test's failure from showing."""
        return self._alone or self._default.intervenes or item.stash.get(_RULED, False)

    def assign(self, items: list[pytest.Item]) -> None:
        self._rulebook.refresh(collected=True)
        self._plan_each(items)
        if self._settings.probing:
            others = [item for item in items if not self.of(item).rules]
            items[:] = [item for item in items if self.of(item).rules]
            self._config.hook.pytest_deselected(items=others)

    def review(self, items: list[pytest.Item]) -> None:
        """Take in the markers that other hooks have added since `assign`."""
        self._plan_each([i for i in items if "quarantine" in i.keywords or "flaky" in i.keywords])

    def _plan_each(self, items: list[pytest.Item]) -> None:
        has_aliases = bool(self._config.hook.pytest_quarantine_aliases.get_hookimpls())
        for item in items:
            plan = self._default
            if self._settings.enabled and (selected := self._select(item, has_aliases)):
                plan = self.for_rules(selected)
                item.stash[_RULED] = True
            if plan.mode is not Mode.PROVE and self._is_stressed(item):
                repeats = self._settings.stress_runs
                plan = Plan(plan.rules, plan.expired, mode=Mode.STRESS, repeats=repeats)
            # With another retry plugin here, the marker alone leaves the test to that plugin.
            if "flaky" in item.keywords and not self.wishes.peers:
                plan, wish = self._with_wish(item, plan)
                if wish is not self.wishes.default and self._retries:
                    item.stash[_RULED] = True
            if plan is not self._default and plan != item.stash.get(_PLAN, None):
                self._adopt(item, plan)

    def _select(self, item: pytest.Item, has_aliases: bool) -> list[Rule]:
        index = self._rulebook.index
        try:
            selected = list(marked(item)) if "quarantine" in item.keywords else []
            if selected:
                selected = [rule for rule in selected if params_fit(rule, target_of(item).params)]
            if len(index):
                target = target_of(item)
                selected += index.select(target, aliases_of(item, target) if has_aliases else ())
        except InputError as error:
            raise pytest.UsageError(f"{item.nodeid}, {error}") from None
        return selected

    def _is_stressed(self, item: pytest.Item) -> bool:
        if not self._settings.stress_runs:
            return False
        changed = self._rulebook.snapshot.changes
        return changed is None or changed_tests.touches(changed, item, target_of(item))

    def _adopt(self, item: pytest.Item, plan: Plan) -> None:
        item.stash[_PLAN] = plan
        self.any_intervenes |= plan.intervenes
        if plan.rules:
            item.add_marker("quarantined")
            # pytest's skip marker crashes on an item that has no line; the observer skips those.
            if plan.skipped_by and item.location[1] is not None:
                item.add_marker(pytest.mark.skip(reason=skip_reason(plan.skipped_by)), append=False)


_HOLDER = pytest.StashKey[tuple[str, tuple[str, ...], bool]]()


def target_of(item: pytest.Item) -> Target:
    parent = item.parent or item
    if _HOLDER not in parent.stash:
        parent.stash[_HOLDER] = (path_of(item), _modules(item), _is_unittest(item))
    path, modules, is_unittest = parent.stash[_HOLDER]
    _, names, params, *_ = Target.from_id(plain_id(item.nodeid, item.config))
    return Target(path, names, params, modules, indivisible=is_unittest and params is not None)


def _modules(item: pytest.Item) -> tuple[str, ...]:
    """Return the module that the test was collected from, and the one that defines its class."""
    names = [getattr(getattr(item, "module", None), "__name__", "")]
    if cls := getattr(item, "cls", None):
        names.append(f"{cls.__module__}.{cls.__qualname__}".rpartition(".")[0])
    return tuple(dict.fromkeys(filter(None, names)))


def _is_unittest(item: pytest.Item) -> bool:
    unittest: Any = sys.modules.get("unittest")
    cls = getattr(item, "cls", None)
    return bool(unittest and cls and issubclass(cls, unittest.TestCase))


def aliases_of(item: pytest.Item, target: Target) -> list[Target]:
    try:
        names = list(flatten(item.ihook.pytest_quarantine_aliases(item=item), str))
    except InputError as error:
        raise InputError(f"pytest_quarantine_aliases: {error}") from None
    aliases = []
    for name in names:
        try:
            aliases.append(target.aliased(name))
        except InputError:
            continue  # No selector can spell it, so none is missed.
    return aliases


def marked(item: pytest.Item) -> Iterator[Rule]:
    for mark in item.iter_markers("quarantine"):
        fields = dict(mark.kwargs)
        first = mark.args[0] if mark.args else None
        # Projects have their own markers of this name, with a reason or nothing as argument.
        if isinstance(first, str) and closest_match(first, _ACTIONS, cutoff=0.8):
            fields["action"] = first
        if fields.get("action") is None:
            continue
        where = Origin(plain_id(item.nodeid, item.config), "the quarantine marker")
        try:
            if "test" in fields:
                raise InputError('it covers what it is put on, and takes no "test"')
            if mark.args[1:]:
                raise InputError("give the fields after the action by name, as in reason=...")
            test = f"{path_of(item)}::{where.source.partition('::')[2]}".removesuffix("::")
            yield rules.from_fields({**fields, "test": test}, where)
        except InputError as error:
            raise InputError(f"{where.place}: {error}") from None
