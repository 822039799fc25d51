"""Run the bot once: read the rules and the history, ask the policy for steps, and apply them.

The `sync` command calls `sync_rules` and prints the result. The list that the bot edits is called
the target. It is a TOML file or an issue tracker.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.bot import notices
from pytest_quarantine.bot.comments import MAX_OWNERS, SyncEvidence
from pytest_quarantine.bot.incident_issues import IncidentIssues
from pytest_quarantine.bot.issue_store import IssueStore
from pytest_quarantine.bot.stores import FileStore, RuleStore, SyncEdit
from pytest_quarantine.core.errors import UsageError
from pytest_quarantine.core.values import Action
from pytest_quarantine.history import opening
from pytest_quarantine.policy.breakages import find_breakages
from pytest_quarantine.policy.decide import decide
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import Decision, RuleGroup, Step, StepKind
from pytest_quarantine.project import editing
from pytest_quarantine.project.loading import Project
from pytest_quarantine.project.owners import Owners
from pytest_quarantine.project.package_lists import PackageLists, link_lists
from pytest_quarantine.project.status import BreakageSummary, summarize_breakage
from pytest_quarantine.sources.locations import Location


class SyncResult(NamedTuple):
    """What one sync did or would do, and what it found."""

    target_name: str
    # This line says which runs the decisions were based on.
    runs_description: str
    edits: list[SyncEdit]
    # These tests have stopped passing. The bot reports such tests, and never quarantines them.
    breakages: list[BreakageSummary]
    # This is true if a rule hides the failures of a test that has stopped passing.
    has_regression: bool
    warnings: list[str]
    # There is one error for each write that the tracker refused.
    errors: list[str]


def sync_rules(
    project: Project,
    target: str | None,
    history_option: str | None,
    now: float,
    *,
    apply: bool,
    forced_action: Action | None,
    report_broken: bool,
) -> SyncResult:
    """Plan the steps that the history calls for, and carry them out if `apply` is set.

    `target` defaults to the project's quarantine.toml, and `history_option` to the usual history.
    With `forced_action`, new rules get that action instead of the mildest one that is enough.
    With `report_broken`, the tests that are broken on trunk get issues too.
    """
    if report_broken and not Location(target or "").is_tracker:
        raise UsageError(
            "--report-broken opens issues, so the target must be a tracker such as "
            "github:OWNER/REPO"
        )
    with _open_store(target, project, now) as store:
        policy = project.load_policy(store.policy)
        location = project.find_history(history_option)
        # The bot's first job in CI may run before anything has been ingested.
        with opening.open_history(
            location, project.rootdir, policy, now, missing_ok=True, stale_ok=not apply
        ) as stored:
            history = stored.history
            lists = link_lists(project, stored, store.name)
            decision = _decide_steps(project, store, history, now, forced_action, lists)
            owners = lists.owners()
            steps = [_with_owners(step, owners) for step in decision.steps]
            groups = _without_released(store.open_groups(), steps)
            edits = store.carry_out(steps, stored, apply)
            if isinstance(store, IssueStore):
                evidence = SyncEvidence(stored, location, decision.broken_streaks, owners)
                edits += notices.post_notices(store, groups, evidence, now, apply)
                if report_broken:
                    edits += IncidentIssues(store.session, evidence, apply).bring_up_to_date()
            else:
                store.warnings += notices.expiry_warnings(groups, now)
            breakages = find_breakages(history, decision.broken_streaks)
            return SyncResult(
                target_name=store.name,
                runs_description=opening.describe_runs(stored),
                edits=edits,
                breakages=[summarize_breakage(history, each, location) for each in breakages],
                has_regression=any(streak.is_regression for streak in decision.broken_streaks),
                warnings=[*opening.history_warnings(stored, now), *decision.notes, *store.warnings],
                errors=store.errors,
            )


@contextlib.contextmanager
def _open_store(target: str | None, project: Project, now: float) -> Iterator[RuleStore]:
    """Yield the store for a target. Changes to a TOML file are saved when the block ends."""
    location = Location(target or "")
    default_action = project.settings.action
    if location.is_tracker:
        with editing.connect_to_tracker(location, project) as (tracker, feed):
            yield IssueStore(location.shown(Path.cwd()), tracker, feed, default_action, now)
    else:
        with editing.open_toml_file(target, project) as (file, path_prefix):
            yield FileStore(file, path_prefix, default_action)


def _decide_steps(
    project: Project,
    store: RuleStore,
    history: History,
    now: float,
    forced_action: Action | None,
    lists: PackageLists,
) -> Decision:
    """Ask the policy what to do with the rules in the store."""
    groups = store.open_groups()
    rules_elsewhere = [rule for rule in project.rules if not store.is_source_of(rule)]
    decision = decide(history, groups, now, rules_elsewhere, forced_action, lists.selector_for)
    # A tracker may have very many closed issues, and they matter only if some test may get a new
    # rule. We read them only in that case, and then decide again.
    if decision.has_candidates and (closed_groups := store.closed_groups()):
        groups = [*groups, *closed_groups]
        return decide(history, groups, now, rules_elsewhere, forced_action, lists.selector_for)
    return decision


def _without_released(groups: list[RuleGroup], steps: list[Step]) -> list[RuleGroup]:
    """Return the groups that still have a rule once the steps have been carried out."""
    ended = {
        step.group.key
        for step in steps
        if step.kind is StepKind.RELEASE and step.group and set(step.rules) >= set(step.group.rules)
    }
    return [group for group in groups if group.key not in ended]


def _with_owners(step: Step, owners: Owners) -> Step:
    """Return the step with `owner` filled in, if the step opens new rules.

    The rules of one step share an issue, so each of them gets the owners of all their tests.
    """
    if step.kind is not StepKind.OPEN:
        return step
    tests = (test for test, _ in step.flakiness_by_test)
    names = (name for test in tests for name in (owners.of(test) or "").split(", "))
    distinct_names = list(dict.fromkeys(filter(None, names)))
    owner = ", ".join(distinct_names[:MAX_OWNERS]) or None
    return step._replace(rules=tuple(dataclasses.replace(rule, owner=owner) for rule in step.rules))
