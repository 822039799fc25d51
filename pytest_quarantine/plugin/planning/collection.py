"""Apply the rules that cover a whole file or folder, while pytest collects.

A file that a `skip` rule covers is never imported, since importing it may be the very problem. If a
file fails to import and a `mute` or `xfail` rule covers that error, the file is reported as skipped
and the run goes on. A file whose import has killed a process is handled here too, by the process
that replaces the dead one.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from traceback import format_exc

import pytest

from pytest_quarantine.core.attempts import Attempt, FailureKind, Outcome
from pytest_quarantine.core.matching import Target, lies_within, names_exactly
from pytest_quarantine.core.messages import shielded_reason, skip_reason
from pytest_quarantine.core.rules import Rule, origin
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Plan, Result, Verdict, judge_collection
from pytest_quarantine.plugin import exceptions, reports
from pytest_quarantine.plugin.compat import failures
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.parent_link import ParentLink
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.planning.plans import Plans
from pytest_quarantine.plugin.reports import import_path, path_of, printed_paths
from pytest_quarantine.plugin.repro import ReproBuilder
from pytest_quarantine.system.files import relative

# An xdist worker tells the controller under this key whether rules removed all of its files.
_RULES_TOOK_ALL = "quarantine_took_all"
# With these options, pytest-split and pytest-test-groups choose a shard's tests by their position.
_SPLITTING_OPTIONS = ("splits", "test-group-count")


class CollectionRules:
    """The plugin that skips files and folders, and judges the ones that cannot be collected."""

    def __init__(
        self,
        active_rules: ActiveRules,
        plans: Plans,
        repro: ReproBuilder,
        link: ParentLink,
        faults: Faults,
    ) -> None:
        self._rules = active_rules
        self._plans = plans
        self._repro = repro
        self._link = link
        self._faults = faults
        self._reenabled: list[Rule] | None = None
        self._unexcused_crashes = 0
        # These files and folders gave no tests because of a rule.
        self._excused: list[Path] = []
        # These three decide whether a run that has no tests was emptied by rules.
        self._rule_took_a_target = False
        self._saw_other_file = False
        self._answers_of_workers: list[bool] = []

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_skip_collector(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Return a report in place of collecting, if a rule or an earlier crash calls for that."""
        with self._faults.guard(Job.PLANNING):
            return self._report_of_crashed(collector) or self._report_of_skipped(collector)
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Judge a collector that has failed, before any other plugin sees its report."""
        try:
            report = yield
        except SystemExit as error:
            # A module has called `sys.exit()`. Unless a rule names the module, we let that end the
            # run with the module's own exit code, as it does in plain pytest.
            if not isinstance(collector, pytest.Session):
                with self._faults.guard(Job.JUDGING):
                    report = pytest.CollectReport(collector.nodeid, "failed", format_exc(), [])
                    if self._judge(collector, report, error):
                        return report
            raise
        if isinstance(collector, pytest.Session):
            if self._excused:
                with self._faults.guard(Job.FILE_RULES):
                    failures.forgive_arguments(collector, self._is_excused)
            return report
        crashes = self._earlier_crashes(collector)
        if crashes and report.skipped and not self._is_excused(str(collector.path)):
            # The file crashed and then skipped itself, so it has never been imported to the end.
            report = _crash_report(collector, crashes[0])
        if report.failed:
            with self._faults.guard(Job.JUDGING):
                self._judge(collector, report, failures.collection_error(report))
        if isinstance(collector, pytest.File) and not self._is_excused(str(collector.path)):
            self._saw_other_file = True
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # An ordinary collection error stops the run. A crash only loses the tests of its own file.
        if 0 < session.testsfailed <= self._unexcused_crashes:
            session.config.option.continue_on_collection_errors = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        if (output := getattr(node, "workeroutput", None)) is not None:
            self._answers_of_workers.append(output.get(_RULES_TOOK_ALL, False))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # pytest exits with 5 when no test was collected. If rules removed every file of this run,
        # as can happen to a CI shard, we exit with 0. If any other file was collected we keep the
        # 5, so that a mistyped `-k` is still noticed.
        took_all = self._rule_took_a_target and not self._saw_other_file
        getattr(session.config, "workeroutput", {})[_RULES_TOOK_ALL] = took_all
        if self._answers_of_workers:
            took_all = all(self._answers_of_workers)
        if took_all and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def _plan_of(self, spellings: list[Target]) -> Plan:
        """Return the plan that the rules for a whole file or folder make."""
        self._rules.refresh()
        if self._reenabled is None:
            self._reenabled = self._rules.reenabled(self._rules.index)
        # A test whose fix must be proved has to run, so no rule may remove the file that it is in.
        if any(lies_within(rule, each.path) for rule in self._reenabled for each in spellings):
            return Plan()
        found = self._rules.index.select(spellings[0], spellings[1:])
        return self._plans.for_rules([rule for rule in found if not self._may_shift_shards(rule)])

    def _may_shift_shards(self, rule: Rule) -> bool:
        """Say whether leaving out a rule's files could make the shards of a run miss other tests.

        A shard that has read the tracker later may have a rule that the others lack. If that rule
        kept a file from being collected, the later tests would move to other shards, and some would
        run in none. So we collect the file, and the rule then skips its tests one by one.
        """
        is_unpinned = origin(rule).source == self._rules.run_config.unpinned_source
        if not (is_unpinned and rule.action == Action.SKIP):
            return False
        return any(self._rules.config.getoption(name, None) for name in _SPLITTING_OPTIONS)

    def _spellings_of(self, collector: pytest.Collector) -> list[Target]:
        """Return the paths by which a rule may name a collector's file or folder."""
        spellings = [Target(path_of(collector))]
        if installed := import_path(collector):
            spellings.append(Target(installed))
        is_in_a_file = not isinstance(collector, pytest.Directory)
        if is_in_a_file and len(self._rules.index) and file_of(collector.nodeid):
            spellings += [Target(path, spelled_levels=1) for path in printed_paths(collector)]
        return spellings

    def _report_of_skipped(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.File | pytest.Directory):
            return None
        path = path_of(collector)
        plan = self._plan_of(self._spellings_of(collector))
        if plan.skipped_by is None:
            if isinstance(collector, pytest.File):
                self._rules.process_info.files[collector.path] = None
            return None
        report = pytest.CollectReport(collector.nodeid, "skipped", None, [])
        attempts = (Attempt(Outcome.SKIPPED),)
        result = Result(path, Verdict.SKIPPED, attempts, plan.rules, plan.skipped_by)
        reports.note(report, reports.RESULT, result.to_data())
        self._excuse(collector, report, skip_reason(plan.skipped_by))
        return report

    def _earlier_crashes(self, collector: pytest.Collector) -> list[Attempt]:
        """Return an attempt for each process that has died while collecting this."""
        if isinstance(collector, pytest.Session):
            return []
        packed = self._link.earlier.collectors.get(collector.nodeid or ".", ())
        return [Attempt.from_data(data) for data in packed]

    def _report_of_crashed(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Return the report of a collector that has crashed, unless it may be tried again."""
        if not (crashes := self._earlier_crashes(collector)):
            return None
        spellings = self._spellings_of(collector)
        plan = self._plan_of(spellings)
        is_covered = (
            judge_collection(plan, _named_path(plan, spellings), crashes[0]).rule is not None
        )
        retries = min(plan.retries_for(crashes[0]), self._rules.settings.max_reruns)
        if not is_covered and len(crashes) <= retries:
            return None
        return _crash_report(collector, crashes[0])

    def _judge(
        self, collector: pytest.Collector, report: pytest.CollectReport, error: BaseException | None
    ) -> bool:
        """Give a failed collector its verdict, and say whether any rule applies to it."""
        file = failures.broken_conftest(error) or collector.path
        spellings = self._spellings_of(collector)
        if file != collector.path:
            spellings = [Target(relative(file, collector.config.rootpath))]
        plan = self._plan_of(spellings)
        path = _named_path(plan, spellings)
        if error is not None:
            reports.add_failure(report, exceptions.describe(error, "collect", collector.config))
        failure = reports.failures_of(report)[0]
        is_in_a_file = isinstance(collector, pytest.File | pytest.Class) or file != collector.path
        attempt = Attempt(Outcome.FAILED, failures=(failure,))
        verdict, rule, _ = judge_collection(plan, path if is_in_a_file else "", attempt)
        attempts = self._earlier_crashes(collector)
        if failure.kind is not FailureKind.CRASH:
            attempts.append(attempt)
            # The file crashed before. A rule for this later error must not hide that crash.
            if len(attempts) > 1:
                verdict, rule = Verdict.FAILED, None
        elif rule is None:
            self._unexcused_crashes += 1
        names = [] if isinstance(collector, pytest.Directory) else collector.nodeid.split("::")[1:]
        test = "::".join([path_of(collector), *names])
        if installed := import_path(collector):
            reports.note(report, reports.RULE_ID, "::".join([installed, *names]))
        may_be_hidden = bool(plan.rules) or self._plans.has_baseline
        command = self._repro.for_collector(collector, rules_off=may_be_hidden)
        shown = len(attempts) - 1
        result = Result(
            test, verdict, tuple(attempts), plan.rules, rule, plan.expired, shown, repro=command
        ).to_data()
        # The report is changed last, so that a fault above leaves it as the failure that it was.
        if rule is not None:
            self._excuse(collector, report, shielded_reason(verdict, rule, failure.error))
        reports.note(report, reports.RESULT, result)
        reports.add_repro(report, command)
        return bool(plan.rules)

    def _excuse(self, collector: pytest.Collector, report: pytest.CollectReport, why: str) -> None:
        """Turn a collector's report into a skip."""
        # pytest also visits folders that only lie on the way, and such a folder may hold no tests.
        is_target = collector.session.isinitpath(collector.path, with_parents=True)
        self._rule_took_a_target |= is_target or isinstance(collector, pytest.File)
        self._excused.append(collector.path)
        report.outcome = "skipped"
        report.longrepr = (str(collector.path), 1, why)
        failures.forget_collection_error(report)

    def _is_excused(self, argument: str) -> bool:
        """Say whether a path or test id lies in a file or folder that a rule has removed."""
        if not self._excused:
            return False
        path = Path(argument.partition("::")[0])
        return any(excused == path or excused in path.parents for excused in self._excused)


def _named_path(plan: Plan, spellings: list[Target]) -> str:
    """Return the spelling of a path that one of the plan's rules uses, or else the first one."""
    paths = [spelling.path for spelling in spellings]
    named = (path for path in paths for rule in plan.rules if names_exactly(rule, path))
    return next(named, paths[0])


def _crash_report(collector: pytest.Collector, attempt: Attempt) -> pytest.CollectReport:
    report = pytest.CollectReport(collector.nodeid, "failed", attempt.traceback, [])
    reports.add_failure(report, attempt.failures[0])
    return report
