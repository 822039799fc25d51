"""Give each collected test its `Plan`: the rules that apply to it, and its retries or repeats.

A test's rules come from the run's lists and from its own `quarantine` markers. Most tests have
none, and share one default plan. A `skip` rule is carried out here, by adding pytest's own `skip`
marker. The other rules are carried out by `plugin.running`.
"""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError, closest_match
from pytest_quarantine.core.matching import params_fit
from pytest_quarantine.core.messages import skip_reason
from pytest_quarantine.core.rules import Origin, Rule, with_default
from pytest_quarantine.core.selectors import selector_for
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Mode, Plan
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.planning.item_names import aliases_of, rule_id_of, target_of
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.plugin.retry_plugins import RetryRequest, RetryRequestReader

# An item has this in its stash only if its plan is not the default one.
_PLAN = pytest.StashKey[Plan]()
# An item has this if a rule or the `flaky` marker names it, even for some other platform.
_IS_NAMED = pytest.StashKey[bool]()
_ACTIONS = [action.value for action in Action]


class Plans:
    """Makes the plans when collection ends, and answers questions about them during the run."""

    def __init__(
        self, config: pytest.Config, active_rules: ActiveRules, faults: Faults, is_fresh_retry: bool
    ) -> None:
        self._config = config
        self._rules = active_rules
        self._faults = faults
        self._is_fresh_retry = is_fresh_retry
        settings = self._settings = active_rules.settings
        self.retry_requests = RetryRequestReader(config, settings)
        # With `--pdb` nothing is retried, so that the run ends with the failure that was debugged.
        self._may_retry = settings.enabled and not config.getoption("usepdb", False)
        self._default = Plan()
        if settings.probing:
            self._default = Plan(mode=Mode.PROBE, repeats=settings.probe)
        elif self._may_retry:
            self._default = Plan(
                reruns=self.retry_requests.own_reruns,
                fresh_reruns=settings.fresh_reruns,
                rerun_crashes=settings.rerun_crashes,
            )
        # This says whether there is any test that we must run in place of pytest.
        self.any_intervenes = self._default.intervenes
        self.any_has_rules = False
        self.has_baseline = bool(settings.baseline)
        self.any_has_fresh_retries = self._default.fresh_reruns > 0
        # pytest's `skip` marker crashes on an item that has no line number, so these items must be
        # skipped in another way.
        self.skipped_without_marker: dict[pytest.Item, str] = {}

    def assign(self, items: list[pytest.Item]) -> None:
        """Give each item its plan. In a probe, also deselect the items that have no rule."""
        self._rules.refresh(is_collected=True)
        self._plan_each(items)
        if self._settings.probing:
            others = [item for item in items if not self.of(item).rules]
            items[:] = [item for item in items if self.of(item).rules]
            self._config.hook.pytest_deselected(items=others)

    def take_in_late_markers(self, items: list[pytest.Item]) -> None:
        """Plan the marked items again, because hooks may have added markers since `assign`."""
        self._plan_each(_with_markers(items, {"quarantine", "flaky"}))

    def of(self, item: pytest.Item) -> Plan:
        return item.stash.get(_PLAN, self._default)

    def needs_only_a_pass(self, item: pytest.Item) -> bool:
        """Say whether there is nothing to decide or report if this test passes at once."""
        has_own_plan = _PLAN in item.stash
        return not (has_own_plan or self._default.repeats or self.retry_requests.other_plugins)

    def with_retry_request(self, item: pytest.Item) -> tuple[Plan, RetryRequest]:
        """Return the plan of a test that we run, with the retries that it asks of other plugins."""
        return self._add_retry_request(item, self.of(item))

    def for_rules(self, selected: list[Rule]) -> Plan:
        """Return the plan for a test or a file that these rules name."""
        settings = self._settings
        # A rule lacks an action only if it was read for one of our commands.
        selected = [with_default(rule, settings.action) for rule in selected]
        active, expired = self._rules.conditions.split(selected)
        if self._rules.reenabled(selected):
            return Plan(mode=Mode.PROVE, repeats=max(settings.fix_runs, settings.stress_runs))
        if not self._may_retry and not settings.probing:
            active = tuple(rule for rule in active if rule.action != Action.RERUN)
        if self._config.getoption("runxfail", False):
            active = tuple(rule for rule in active if rule.action != Action.XFAIL)
        return self._default._replace(rules=active, expired=expired)

    def may_hide_failure(self, item: pytest.Item) -> bool:
        """Say whether a rule, a retry or the baseline check could hide this test's failure."""
        hides_any = self._is_fresh_retry or self._default.intervenes or self.has_baseline
        return hides_any or _IS_NAMED in item.stash

    def _plan_each(self, items: list[pytest.Item]) -> None:
        guard = self._faults.guard(Job.PLANNING)
        with_rule_marker = set(map(id, _with_markers(items, {"quarantine"})))
        with_flaky_marker = set(map(id, _with_markers(items, {"flaky"})))
        has_aliases = bool(self._config.hook.pytest_quarantine_aliases.get_hookimpls())
        has_rules, is_enabled = len(self._rules.index) > 0, self._settings.enabled
        for item in items:
            has_rule_marker = id(item) in with_rule_marker
            has_flaky_marker = id(item) in with_flaky_marker
            if has_rules or has_rule_marker or has_flaky_marker or self._settings.stress_runs:
                with guard:
                    named = self._rules_of(item, has_rule_marker, has_aliases) if is_enabled else []
                    self._plan(item, named, has_flaky_marker)
        has_markers = bool(with_rule_marker or with_flaky_marker)
        if guard.has_failed and self._must_stop_after_a_fault(has_markers):
            guard.end_the_run()

    def _must_stop_after_a_fault(self, has_markers: bool) -> bool:
        """Say whether the run must stop because a test could not be given its plan.

        It must in strict mode. It also must if the lost plan may have been able to fail a test that
        passes, as an `xfail` rule, a marker, a stress run or a claimed fix can. And it must if the
        plans choose which tests run.
        """
        settings = self._settings
        if settings.strict or settings.stress_runs or self._rules.run_config.has_claims:
            return True
        if settings.probing or "quarantined" in self._config.getoption("markexpr", ""):
            return True
        return has_markers or any(rule.action == Action.XFAIL for rule in self._rules.index)

    def _plan(self, item: pytest.Item, named_by: list[Rule], has_flaky_marker: bool) -> None:
        plan = self._default
        if named_by:
            plan = self.for_rules(named_by)
            item.stash[_IS_NAMED] = True
        if plan.mode is not Mode.PROVE and self._is_stressed(item):
            repeats = self._settings.stress_runs
            plan = Plan(plan.rules, plan.expired, mode=Mode.STRESS, repeats=repeats)
        # If another retry plugin is installed, a test that has only the marker is left to it.
        if has_flaky_marker and not self.retry_requests.other_plugins:
            plan, request = self._add_retry_request(item, plan)
            if request is not self.retry_requests.default and self._may_retry:
                item.stash[_IS_NAMED] = True
        if plan is not self._default and plan != item.stash.get(_PLAN, None):
            self._adopt(item, plan)

    def _rules_of(self, item: pytest.Item, has_marker: bool, has_aliases: bool) -> list[Rule]:
        """Return the rules that name this test, whether or not their conditions hold."""
        target = target_of(item)
        try:
            from_markers = rules_from_markers(item) if has_marker else ()
            named_by = [rule for rule in from_markers if params_fit(rule, target.params)]
            aliases = aliases_of(item, target, asks_hook=has_aliases and len(self._rules.index) > 0)
            return named_by + self._rules.index.select(target, aliases)
        except InputError as error:
            raise pytest.UsageError(f"{item.nodeid}, {error}") from None

    def _add_retry_request(self, item: pytest.Item, plan: Plan) -> tuple[Plan, RetryRequest]:
        if plan.repeats or not self._may_retry:
            return plan, RetryRequest()
        request = self.retry_requests.request_of(item)
        if (request.reruns, request.min_passes) != (plan.reruns, plan.min_passes):
            plan = plan._replace(reruns=request.reruns, min_passes=request.min_passes)
        if request is not self.retry_requests.default:
            # A marker's retries are for this one test, so they cover its crashes as a rule's do.
            plan = plan._replace(rerun_crashes=True)
            if not request.reruns:
                # A test opts out of all retries with `flaky(reruns=0)`.
                plan = plan._replace(fresh_reruns=0)
        return plan, request

    def _is_stressed(self, item: pytest.Item) -> bool:
        if not self._settings.stress_runs:
            return False
        changes = self._rules.run_config.changes
        if changes is None:
            return True
        from pytest_quarantine.plugin import changed_tests

        return changed_tests.touches(changes, item, target_of(item))

    def _adopt(self, item: pytest.Item, plan: Plan) -> None:
        item.stash[_PLAN] = plan
        self.any_intervenes |= plan.intervenes
        self.any_has_rules |= bool(plan.rules or plan.expired)
        self.any_has_fresh_retries |= any(rule.fresh_reruns for rule in plan.rules)
        if plan.rules:
            item.add_marker("quarantined")
        if rule := plan.skipped_by:
            if item.location[1] is None:
                self.skipped_without_marker[item] = skip_reason(rule)
            else:
                item.add_marker(pytest.mark.skip(reason=skip_reason(rule)), append=False)


class MarkerlessSkipper:
    """The plugin that skips the items that cannot be given a `skip` marker."""

    def __init__(self, reasons: dict[pytest.Item, str]) -> None:
        self._reasons = reasons

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item in self._reasons:
            pytest.skip(self._reasons[item])


def rules_from_markers(item: pytest.Item) -> Iterator[Rule]:
    """Yield a rule for each `quarantine` marker of this item that has an action."""
    for mark in item.iter_markers("quarantine"):
        fields = dict(mark.kwargs)
        first = mark.args[0] if mark.args else None
        # Some projects have a marker of their own with this name, whose argument is a reason. So
        # the argument counts as an action only if it looks like one.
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
            test = selector_for(rule_id_of(item))
            yield rules.from_fields({**fields, "test": test}, where)
        except InputError as error:
            raise InputError(f"{where.place}: {error}") from None


def _with_markers(items: list[pytest.Item], names: set[str]) -> list[pytest.Item]:
    """Return the items that have one of these markers, on themselves or on a class or module.

    Neighbouring items share their parent, so we look at its markers only once.
    """
    marked = []
    parent, is_parent_marked = None, False
    for item in items:
        if item.parent is not parent:
            parent = item.parent
            is_parent_marked = bool(parent and any(m.name in names for m in parent.iter_markers()))
        if is_parent_marked or (
            item.own_markers and any(m.name in names for m in item.own_markers)
        ):
            marked.append(item)
    return marked
