"""Hand the run's settings and rules to xdist's workers, and requeue the test of a dead worker.

`WorkerSupervisor` runs in xdist's controller and `WorkerLink` in each worker. They talk over a
channel of their own, beside the one that xdist uses.

When a worker dies, the controller does not decide the test's verdict. It sends the failed attempt
to the other workers. The worker that gets the test next either retries it or reports the verdict.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import pytest

from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.plugin.compat import private_names, xdist_and_coverage
from pytest_quarantine.plugin.crashes.crash_reports import CrashReporter
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.parent_link import RETRY, ParentLink, RetryBudget
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.process.crashes import AttemptsBeforeCrash, ChildProgress
from pytest_quarantine.process.orphan_watchdog import GuardedFolder

if TYPE_CHECKING:
    from pytest_quarantine.plugin.compat.running import Gate

# Our data has this key in a worker's `workerinput`.
KEY = "quarantine"
# The controller sends this event after a crash. The values are a test's id and its attempts so far.
_EARLIER_ATTEMPTS = "earlier"
_SECONDS_TO_WAIT_FOR_ANSWER = 60
_MAX_TESTS_NAMED = 20


class WorkerLink(ParentLink):
    """A worker's end of the channel to the controller."""

    def __init__(self, config: pytest.Config) -> None:
        # We remove our entry, which holds a channel. Other plugins may expect only plain data
        # there.
        data = config.workerinput.pop(KEY)  # type: ignore[attr-defined]
        super().__init__(earlier=AttemptsBeforeCrash(**data["earlier"]))
        self.packed = data["run_config"]
        self.drives_all = data["drives_all"]
        # A worker on another machine cannot see the folder that the controller made for it.
        folder = Path(data["folder"])
        self.folder = folder if folder.is_dir() else None
        self._retry_answers: SimpleQueue[bool] = SimpleQueue()
        self._channel = data["channel"]
        self._channel.setcallback(self._receive)

    def take_retry(self) -> bool:
        """Ask the controller for one retry, because all workers share the run's limit."""
        self.tell(RETRY)
        try:
            return self._retry_answers.get(timeout=_SECONDS_TO_WAIT_FOR_ANSWER)
        except Empty:
            return False

    def _receive(self, event: list[Any]) -> None:
        name, *values = event
        if name == RETRY:
            (is_granted,) = values
            self._retry_answers.put(is_granted)
        else:
            test, attempts = values
            self.earlier.tests[test] = attempts

    def _send(self, event: list[Any]) -> None:
        self._channel.send(event)


@dataclasses.dataclass
class _Worker:
    """What the controller knows about one worker."""

    channel: Any
    progress: ChildProgress
    # This is the xdist node of the dead worker that this one replaces, if any.
    replaces: Any
    # A worker with no rules or retries sends no events. We leave its death to xdist.
    has_sent_events: bool = False


class WorkerSupervisor:
    """The plugin that follows the workers from xdist's controller, and handles their deaths.

    If `drives_all` is set, crashes are handled for every test, and not only for those that have a
    rule or retries.
    """

    def __init__(
        self,
        config: pytest.Config,
        packed_run_config: str,
        budget: RetryBudget,
        crash_reporter: CrashReporter,
        drives_all: bool,
        faults: Faults,
    ) -> None:
        self._config = config
        self._packed_run_config = packed_run_config
        self._budget = budget
        self._crash_reporter = crash_reporter
        self._faults = faults
        self._gate: Gate | None = None
        self._drives_all = drives_all and self._can_handle_crashes()
        # Each worker's events arrive in a thread of their own.
        self._lock = threading.Lock()
        self._workers: dict[Any, _Worker] = {}
        # Workers normally share one record of earlier attempts. With `--dist=each` every worker
        # runs every test, so each has its own record, which its replacement inherits.
        self._is_dist_each = config.getoption("dist") == "each"
        self._shared_attempts = AttemptsBeforeCrash()
        self._all_attempts = [self._shared_attempts]
        self._attempts_to_inherit: AttemptsBeforeCrash | None = None
        self._last_dead_node: Any = None
        self._first_collection: list[str] | None = None
        self._collection_difference: list[str] = []
        # xdist calls `pytest_handlecrashitem` right after `pytest_testnodedown`, which sets this.
        self._should_requeue = False
        self._crashes_outside_tests: list[Failure] = []
        # Each worker keeps its output in a subfolder, where we can read it after a crash.
        self._folder: Path | None = None
        with faults.guard(Job.CRASH_DETAILS):
            folder = GuardedFolder()
            config.add_cleanup(folder.close)
            self._folder = folder.path

    def _can_handle_crashes(self) -> bool:
        """Say whether the private names that we need exist. If not, xdist handles crashes."""
        if self._gate is None:
            with self._faults.guard(Job.CRASH_SURVIVAL):
                names = private_names
                names.require(names.RUNNING, names.CHILD_PROCESSES, names.XDIST_CRASHES)
                from pytest_quarantine.plugin.compat.running import Gate

                self._gate = Gate(self._config)
        return self._gate is not None

    def pytest_configure_node(self, node: Any) -> None:
        """Give a new worker the run's settings and rules, a folder and a channel."""
        xdist_and_coverage.tolerate_death(node)
        earlier = self._attempts_to_inherit or self._shared_attempts
        self._attempts_to_inherit = None
        if self._is_dist_each and earlier is self._shared_attempts:
            earlier = AttemptsBeforeCrash(collectors=self._shared_attempts.collectors)
            self._all_attempts.append(earlier)
        # Without our folder, the worker gets a path that does not exist, and keeps no output.
        folder = Path(self._folder or os.devnull, str(len(self._workers)))
        if self._folder:
            with self._faults.guard(Job.CRASH_DETAILS):
                folder.mkdir()
        channel = node.gateway.newchannel()
        worker = _Worker(channel, ChildProgress(folder, earlier), replaces=self._last_dead_node)
        self._workers[node] = worker
        channel.setcallback(functools.partial(self._receive, worker))
        node.workerinput[KEY] = {
            "run_config": self._packed_run_config,
            "earlier": earlier.to_data(),
            "drives_all": self._drives_all,
            "folder": str(folder),
            "channel": channel,
        }

    def _receive(self, worker: _Worker, event: list[Any]) -> None:
        """Handle a worker's event. This runs in the thread that listens to that worker."""
        with self._lock:
            worker.has_sent_events = True
            if event[0] == RETRY:
                with contextlib.suppress(OSError):
                    worker.channel.send([RETRY, self._budget.take()])
            else:
                worker.progress.handle_event(*event)

    def pytest_testnodeready(self, node: Any) -> None:
        if self._is_dist_each and self._workers[node].replaces:
            xdist_and_coverage.hold_replacement(self._config, node)

    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        """Stop the run if a replacement has collected other tests than the first worker did."""
        dead_node = self._workers[node].replaces
        if self._first_collection is None:
            self._first_collection = list(ids)
        elif dead_node and list(ids) != self._first_collection:
            # xdist names tests by their position in the list, so this worker would run wrong ones.
            difference = sorted(set(ids) ^ set(self._first_collection))
            self._collection_difference = difference or ["(in another order)"]
            xdist_and_coverage.stop_workers(self._config)
            return
        if self._is_dist_each and dead_node:
            xdist_and_coverage.release_replacement(self._config, node, dead_node, ids)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if worker := self._workers.get(vars(report).get("node")):
            with self._lock:
                worker.progress.mark_reported(plain_id(report.nodeid, self._config))

    def pytest_testnodedown(self, node: Any) -> None:
        """If the worker crashed, record that as a failed attempt of whatever it was running."""
        worker = self._workers[node]
        self._should_requeue = False
        has_finished_its_session = hasattr(node, "workeroutput")
        if has_finished_its_session or not (worker.has_sent_events and self._can_handle_crashes()):
            return
        progress = worker.progress
        self._attempts_to_inherit = progress.earlier
        self._last_dead_node = node
        crash = progress.describe_crash(xdist_and_coverage.worker_returncode(node))
        if not progress.record_crash(crash):
            self._crashes_outside_tests.append(crash)
            return
        xdist_and_coverage.forgive_worker_death(self._config)
        if progress.test is None:
            return
        self._should_requeue = True
        # The other workers must know of these attempts before xdist hands the test to one of them.
        event = [_EARLIER_ATTEMPTS, progress.test, progress.earlier.tests[progress.test]]
        for other in self._workers.values():
            if other is not worker and other.progress.earlier is progress.earlier:
                with contextlib.suppress(OSError):
                    other.channel.send(event)

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> bool | None:
        """Put the crashed test back in the queue, and drop xdist's own report of the crash."""
        if not (self._should_requeue and self._gate):
            # After a crash outside any test, xdist fails the test that was next in the queue. We
            # add the crash to that report, and do not report it a second time.
            if self._crashes_outside_tests and self._workers[report.node].has_sent_events:
                crash = self._crashes_outside_tests.pop()
                report.longrepr = f"{crash.traceback}\n{report.longrepr}"
            return None
        xdist_and_coverage.requeue(sched, crashitem, report.node)
        self._gate.take = lambda logged: logged is report
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, Any]:
        """When the tests are over, report every crash that no worker has reported."""
        try:
            return (yield)
        finally:
            for earlier in self._all_attempts:
                self._crash_reporter.report_unjudged(earlier)
            if self._collection_difference:
                error = "after a crash, the new worker collected other tests, so the rest never ran"
                detail = "\n".join(self._collection_difference[:_MAX_TESTS_NAMED])
                self._crash_reporter.report_fault(error, detail)
            for crash in self._crashes_outside_tests:
                self._crash_reporter.report_death(crash)
