"""Build the features that a run needs, and register them with pytest.

Each feature is a small plugin object, which is imported and registered only if it is switched on.
That happens at two moments. The features that plan and report start with the session. Those that
watch and run tests start when collection has ended, because only then do we know if any test has a
rule. Both moments are before the first test, so no import of ours can meet a test's mocks.

The order of registration matters, because pytest calls the hooks of later plugins first.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import pytest

from pytest_quarantine.plugin import run_config
from pytest_quarantine.plugin.compat import private_names
from pytest_quarantine.plugin.faults import Faults, Job, reading_rules
from pytest_quarantine.plugin.parent_link import CHILD_LINK, ParentLink, RetryBudget
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.planning.collection import CollectionRules
from pytest_quarantine.plugin.planning.plans import MarkerlessSkipper, Plans
from pytest_quarantine.plugin.reporting import late_failure, record_files, terminal
from pytest_quarantine.plugin.reporting.exit_code import ExitCodeAdjuster
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.plugin.repro import Invocation, ReproBuilder
from pytest_quarantine.plugin.run_config import IMPOSED_SETTINGS, ProcessInfo, RunConfig
from pytest_quarantine.plugin.running.observer import Observer

if TYPE_CHECKING:
    from pytest_quarantine.checkouts import BaseRef
    from pytest_quarantine.plugin.baseline.held_tests import HeldTests
    from pytest_quarantine.plugin.running.retries import FreshRetry

# With any of these options no test runs, or a person is at the keyboard. The tests then stay in
# this process, even if the run is meant to survive crashes.
_UNSUPERVISED_OPTIONS = ("collectonly", "setuponly", "setupshow", "usepdb", "trace", "showfixtures")
# With any of these options no test runs, or the run must stop at a failure for a person to see it.
_OPTIONS_WITHOUT_BASELINE = ("collectonly", "setuponly", "setupplan", "usepdb", "trace", "stepwise")


class PluginSession:
    """The plugin's objects for one pytest session in one process.

    The first process of a run reads the rules and reports the results. An xdist worker or a child
    has a parent. It gets the rules from that parent, and leaves the reporting to it.
    """

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        config = self._config = session.config
        parent = _link_to_parent(config)
        self._has_parent = parent is not None
        base_ref = None
        if parent is None:
            run = run_config.read_run_config(config)
            base_ref = _find_base_ref(config, run)
        else:
            run = run_config.unpack(parent.packed, config)
        self._run = run
        self._settings = settings = run.settings
        self._link = link = parent or ParentLink()
        self._faults = faults = Faults(run.warnings)
        self._runs_tests = not (config.option.collectonly or config.getoption("setuponly", False))
        self._is_collected = False
        self._held_tests: HeldTests | None = None
        if settings.baseline:
            _prepare_for_baseline(session, link, self._has_parent)

        self.process_info = ProcessInfo(config, settings)
        self.invocation = Invocation(config, settings, self.process_info.environ)
        self.rules = ActiveRules(config, run, self.process_info)
        self.plans = Plans(config, self.rules, faults, is_fresh_retry=link.alone)
        self._repro = ReproBuilder(config, settings, self.invocation, faults)
        self._observer = Observer(config, self.plans, self._repro, faults)
        self._register(CollectionRules(self.rules, self.plans, self._repro, link, faults))
        if parent is None:
            self._results = ResultCollector(config, run, self._repro, faults)
            link.budget = RetryBudget(self._retry_limit(), run.warnings)
            self._start_reporting()
            if base_ref:
                self._start_baseline(base_ref)
            self._start_supervising(link.budget)
        else:
            from pytest_quarantine.plugin.crashes.progress import ReportAnnotator

            # Only a worker may have other packages than its parent, since it may run elsewhere.
            with_packages = bool(settings.record) and CHILD_LINK not in config.stash
            self._annotator = ReportAnnotator(self.process_info, faults, with_packages)
            self._register(self._annotator)
            has_work = link.drives_all or run.rules or self.plans.any_intervenes
            if has_work or CHILD_LINK in config.stash:
                self._start_sending_progress()

    def start_testing(self) -> None:
        """Register what watches and runs the tests. Being the last, its wrappers are outermost."""
        plans, link = self.plans, self._link
        # A plugin may make pytest collect again in the middle of a run.
        is_first_collection = not self._is_collected
        if is_first_collection:
            self._is_collected = True
            plans.take_in_late_markers(self._session.items)
            self._describe_process()
        self._register(self._observer)
        if plans.skipped_without_marker:
            self._register(MarkerlessSkipper(plans.skipped_without_marker))
        if self._runs_tests and (plans.any_intervenes or link.drives_all or link.earlier.tests):
            if self._has_parent:
                self._start_sending_progress()
            self._start_driving()
        if self._held_tests and self._config.getoption("maxfail"):
            from pytest_quarantine.plugin.baseline.held_tests import EarlyCheck

            self._register(EarlyCheck(self._held_tests))
        if self._runs_tests and is_first_collection:
            self._start_fingerprinting()

    def _register(self, *features: object) -> None:
        """Register each feature, unless one of its class is already registered."""
        for feature in features:
            name = f"quarantine-{type(feature).__name__}"
            if not self._config.pluginmanager.has_plugin(name):
                self._config.pluginmanager.register(feature, name)

    def _retry_limit(self) -> int:
        # The limit of pytest-rerunfailures also holds for the tests that we take over from it.
        theirs: int | None = getattr(self._config.option, "max_suite_reruns", None)
        ours = self._settings.max_reruns
        return ours if theirs is None else min(ours, theirs)

    def _start_reporting(self) -> None:
        session, config, run, settings = self._session, self._config, self._run, self._settings
        results, repro, faults, info = self._results, self._repro, self._faults, self.process_info
        exit_code = ExitCodeAdjuster(config, settings, results, faults)
        summary = terminal.Summary(config, self.rules, results, exit_code, repro, faults)
        self._register(results, exit_code, summary)
        # The setting `history` has no effect on a run, so it is no reason to print our header.
        if run.sources or settings.given - {"history"}:
            self._register(terminal.Header(self.rules, faults))
        # A pytest that one of our commands has started is not a run of the user's.
        if IMPOSED_SETTINGS in config.stash:
            return
        run_lines = record_files.RunLines(config, run, info, self.invocation, results.workers)
        has_record = bool(settings.record) and self._runs_tests
        if self._runs_tests:
            self._register(record_files.LastBadRunWriter(session, run_lines, results, faults))
            config.stash[late_failure.RUN_LINES] = (session, run_lines)
        if settings.repro_file and not config.option.collectonly:
            with faults.guard(Job.REPRO_FILE):
                path = settings.repro_file
                self._register(record_files.ReproFileWriter(path, results, run.warnings, faults))
        if getattr(config.option, "xmlpath", None):
            with faults.guard(Job.JUNIT):
                private_names.require(private_names.JUNIT)
                from pytest_quarantine.plugin.reporting.junit import JUnitReporter

                record_id = run_lines.run_id if has_record else None
                self._register(JUnitReporter(config, results, record_id, faults))
        if info.environ.get("GITHUB_ACTIONS") == "true":
            with faults.guard(Job.GITHUB):
                from pytest_quarantine.plugin.reporting.github_actions import GitHubActionsReporter

                self._register(
                    GitHubActionsReporter(
                        config, info.environ, results, repro, run.warnings, faults
                    )
                )
        if has_record:
            with faults.guard(Job.RECORD):
                self._register(record_files.RecordWriter(session, run, run_lines, results, faults))

    def _start_baseline(self, ref: BaseRef) -> None:
        with self._faults.guard(Job.BASELINE):
            names = private_names
            names.require(names.RUNNING, names.CHILD_PROCESSES, names.FILE_RULES)
            from pytest_quarantine.plugin.baseline.held_tests import HeldTests
            from pytest_quarantine.plugin.crashes.crash_reports import CrashReporter

            reporter = CrashReporter(self._config, self._results)
            self._held_tests = HeldTests(self._session, self._run, ref, reporter, self._faults)
            self._register(self._held_tests, self._held_tests.summary)
            self._held_tests.start_holding()

    def _start_supervising(self, budget: RetryBudget) -> None:
        """Look after the processes that run the tests, if this process is not going to."""
        config, survives = self._config, self._settings.outlives_crashes
        if config.pluginmanager.has_plugin("dsession"):
            from pytest_quarantine.plugin.crashes.crash_reports import CrashReporter
            from pytest_quarantine.plugin.crashes.xdist_workers import WorkerSupervisor

            reporter, packed = CrashReporter(config, self._results), run_config.pack(self._run)
            supervisor = WorkerSupervisor(config, packed, budget, reporter, survives, self._faults)
            self._register(terminal.StatusWords(), supervisor)
            if self._held_tests:
                self._held_tests.on_hold = supervisor.pytest_runtest_logreport
        elif survives and not any(config.getoption(name, False) for name in _UNSUPERVISED_OPTIONS):
            with self._faults.guard(Job.CRASH_SURVIVAL):
                self._start_supervising_children(budget)

    def _start_supervising_children(self, budget: RetryBudget) -> None:
        private_names.require(private_names.RUNNING, private_names.CHILD_PROCESSES)
        from pytest_quarantine.plugin.crashes.crash_reports import CrashReporter
        from pytest_quarantine.plugin.crashes.spawn import Spawner
        from pytest_quarantine.plugin.crashes.supervisor import Supervisor

        config = self._config
        if _has_plugin_objects(config):
            self._run.warnings.append(
                "plugin objects given to pytest.main() see the reports, "
                "but are not in the child process that runs the tests"
            )
        spawner = Spawner(config, run_config.pack(self._run))
        supervisor = Supervisor(
            self._session, spawner, budget, CrashReporter(config, self._results), self._faults
        )
        self._register(terminal.StatusWords(), supervisor)

    def _start_sending_progress(self) -> None:
        from pytest_quarantine.plugin.crashes.progress import ProgressSender

        if self._observer.send_report is None:
            saves_coverage = self._settings.outlives_crashes
            sender = ProgressSender(
                self._config, self._link, saves_coverage, self.plans.may_hide_failure, self._faults
            )
            self._observer.send_report = sender.send_report
            self._register(sender, sender.early_errors)

    def _start_fingerprinting(self) -> None:
        """Note which parameters the tests have, so that another process can find the same ones."""
        items = self._session.items
        starts_children = self.plans.any_has_fresh_retries or self.plans.has_baseline
        may_hand_over = starts_children or self._observer.send_report is not None
        # Otherwise only the record of a failed case needs a fingerprint, and it is taken then.
        if may_hand_over or any(hasattr(item, "callspec") for item in items):
            from pytest_quarantine.plugin.fingerprints import Fingerprints

            fingerprints = Fingerprints(items)
            self._observer.fingerprint_of = fingerprints.of
            if may_hand_over:
                self._link.send_fingerprints(fingerprints.take_all())

    def _describe_process(self) -> None:
        """Note this process's tags and files for the record. Collection has settled them."""
        if self._has_parent:
            self._annotator.describe_process()
        else:
            with self._faults.guard(Job.RECORD):
                self._results.workers["main"] = self.process_info.for_record(with_packages=False)

    def _start_driving(self) -> None:
        """Register the `Driver`, which runs the tests that have rules or retries."""
        if self._config.pluginmanager.has_plugin("quarantine-Driver"):
            return
        with self._faults.guard(Job.RUNNING) as starting:
            private_names.require(private_names.RUNNING)
            from pytest_quarantine.plugin.running.driver import Driver
            from pytest_quarantine.plugin.running.reset import BrokenFixtures
            from pytest_quarantine.plugin.running.retries import RetryServices

            fixtures = BrokenFixtures()
            services = RetryServices(
                self.plans, self._observer, fixtures, self._link, self._faults, self._fresh_retry()
            )
            driver = Driver(self._config, services, self._has_parent)
            self._register(terminal.StatusWords(), fixtures, driver)
        # Without the driver, pytest runs each test once and every failure counts. That is safe,
        # unless a test could pass in that way and yet should have failed the run.
        if starting.has_failed:
            plans = map(self.plans.of, self._session.items)
            if self._settings.strict or any(plan.needs_more_than_a_pass for plan in plans):
                starting.end_the_run()

    def _fresh_retry(self) -> FreshRetry | None:
        """Return the function that retries a test in a new process, if the run may need it."""
        if self.plans.any_has_fresh_retries:
            with self._faults.guard(Job.FRESH_RETRY):
                private_names.require(private_names.CHILD_PROCESSES)
                from pytest_quarantine.plugin.crashes import spawn

                is_user_s_run = not (self._has_parent or IMPOSED_SETTINGS in self._config.stash)
                if is_user_s_run and _has_plugin_objects(self._config):
                    self._run.warnings.append(
                        "plugin objects given to pytest.main() are not in a retry's new process, "
                        "so a test that one of them fails can pass there"
                    )
                spawner = spawn.Spawner(self._config, run_config.pack(self._run.without_rules()))
                return partial(spawn.attempt_in_new_process, spawner=spawner)
        return None


# The config's stash holds the `PluginSession` under this key, from the start of the session.
SESSION = pytest.StashKey[PluginSession]()


class SessionHooks:
    """The plugin that tells the `PluginSession` when to start each group of features."""

    # We do not start in `pytest_configure`, because `--help` must not download any list, and a
    # conftest may still change the settings then.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        with reading_rules():
            session.config.stash[SESSION] = PluginSession(session)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if plugin_session := session.config.stash.get(SESSION, None):
            plugin_session.start_testing()


def _has_plugin_objects(config: pytest.Config) -> bool:
    """Say whether `pytest.main()` was given a plugin that a child cannot load by its name."""
    return not all(isinstance(plugin, str) for plugin in config.invocation_params.plugins or ())


def _find_base_ref(config: pytest.Config, run: RunConfig) -> BaseRef | None:
    """Return what the run's failures are compared with. If there is nothing, unset `baseline`."""
    settings, ref = run.settings, None
    if not settings.baseline:
        return None
    is_off = any(config.getoption(name, False) for name in _OPTIONS_WITHOUT_BASELINE)
    if settings.enabled and not (is_off or settings.probing or IMPOSED_SETTINGS in config.stash):
        from pytest_quarantine.checkouts import find_base_ref

        environ, _sys_path = config.stash[run_config.STARTUP]
        ref = find_base_ref(settings.baseline, config.rootpath, environ)
    if ref is None:
        run.settings = settings.changed(baseline=None)
    return ref


def _prepare_for_baseline(session: pytest.Session, link: ParentLink, has_parent: bool) -> None:
    """Set up a process whose failures the baseline check may excuse."""
    config = session.config
    # Only the driver knows all the errors of a test before any of its reports is logged.
    link.drives_all = True
    if has_parent:
        # This process never learns which failures are excused, so none may stop it.
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
    if CHILD_LINK in config.stash:
        from pytest_quarantine.plugin.baseline.child_exit_code import FailuresLeftToParent

        config.pluginmanager.register(FailuresLeftToParent(session))


def _link_to_parent(config: pytest.Config) -> ParentLink | None:
    """Return the link to this process's parent, or None if it is the first process of the run."""
    if "quarantine" in getattr(config, "workerinput", ()):
        from pytest_quarantine.plugin.crashes.xdist_workers import WorkerLink

        return WorkerLink(config)
    return config.stash.get(CHILD_LINK, None)
