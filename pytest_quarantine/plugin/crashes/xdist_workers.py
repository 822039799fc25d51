"""pytest-xdist: hand each worker the snapshot, and put a test back in line when its worker dies.

The controller judges nothing. The next worker to get the test is told of its earlier
attempts, and either makes another or reports the verdict.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import queue
import shutil
import tempfile
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.plugin.compat import pytest_internals, xdist_and_coverage
from pytest_quarantine.plugin.parent_link import RETRY, ParentLink, RetryBudget
from pytest_quarantine.plugin.reporting.results import CrashReporter
from pytest_quarantine.plugin.reports import plain_id
from pytest_quarantine.process.crashes import AttemptsBeforeCrash, ChildProgress

KEY = "quarantine"
_EARLIER = "earlier"
_PATIENCE = 60


class WorkerLink(ParentLink):
    """A worker's end of the channel that runs beside xdist's own."""

    def __init__(self, config: pytest.Config) -> None:
        # Taken out, since other plugins may expect all that is left to be plain data.
        given = config.workerinput.pop(KEY)  # type: ignore[attr-defined]
        super().__init__(earlier=AttemptsBeforeCrash(**given["earlier"]))
        self.packed = given["snapshot"]
        self.drives_all = given["drives_all"]
        folder = Path(given["folder"])
        self.folder = folder if folder.is_dir() else None
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._channel = given["channel"]
        self._channel.setcallback(self._receive)

    def _receive(self, event: list[Any]) -> None:
        if event[0] == RETRY:
            self._answers.put(event[1])
        else:
            self.earlier.tests[event[1]] = event[2]

    def _send(self, event: list[Any]) -> None:
        self._channel.send(event)

    def take_retry(self) -> bool:
        self.tell(RETRY)
        try:
            return self._answers.get(timeout=_PATIENCE)
        except queue.Empty:
            return False


@dataclasses.dataclass
class _Worker:
    channel: Any
    watch: ChildProgress
    # It has told us something, so it has rules or retries to look after.
    is_watched: bool = False
    # The dead node whose place it takes.
    replaces: Any = None


class WorkerSupervisor:
    """The controller's side."""

    def __init__(
        self,
        config: pytest.Config,
        packed_snapshot: str,
        budget: RetryBudget,
        casualties: CrashReporter,
        drives_all: bool,
    ) -> None:
        self._config = config
        self._snapshot = packed_snapshot
        self._budget = budget
        self._casualties = casualties
        self._drives_all = drives_all
        self._lock = threading.Lock()
        self._workers: dict[Any, _Worker] = {}
        self._earlier = AttemptsBeforeCrash()
        # With --dist=each every worker runs every test, so each has a past of its own.
        self._each = config.getoption("dist") == "each"
        self._pasts = [self._earlier]
        self._inherited: AttemptsBeforeCrash | None = None
        self._last_dead: Any = None
        self._collection: list[str] | None = None
        self._mismatch: list[str] = []
        self._requeue = False
        self._deaths: list[Any] = []
        self._gate = pytest_internals.Gate(config)
        self._scratch = Path(tempfile.mkdtemp(prefix="pytest-quarantine-"))
        config.add_cleanup(lambda: shutil.rmtree(self._scratch, ignore_errors=True))

    def pytest_configure_node(self, node: Any) -> None:
        xdist_and_coverage.tolerate_death(node)
        earlier, self._inherited = self._inherited or self._earlier, None
        if self._each and earlier is self._earlier:
            earlier = AttemptsBeforeCrash(collectors=self._earlier.collectors)
            self._pasts.append(earlier)
        folder = self._scratch / str(len(self._workers))
        folder.mkdir()
        worker = self._workers[node] = _Worker(
            node.gateway.newchannel(), ChildProgress(folder, earlier)
        )
        worker.replaces = self._last_dead
        worker.channel.setcallback(functools.partial(self._receive, worker))
        node.workerinput[KEY] = {
            "snapshot": self._snapshot,
            "earlier": dataclasses.asdict(earlier),
            "drives_all": self._drives_all,
            "folder": str(folder),
            "channel": worker.channel,
        }

    def _receive(self, worker: _Worker, event: list[Any]) -> None:
        """Called in the thread that listens to this worker."""
        with self._lock:
            worker.is_watched = True
            if event[0] == RETRY:
                with contextlib.suppress(OSError):
                    worker.channel.send([RETRY, self._budget.take()])
            else:
                worker.watch.note(*event)

    def pytest_testnodeready(self, node: Any) -> None:
        if self._each and self._workers[node].replaces:
            xdist_and_coverage.hold_replacement(self._config, node)

    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        dead = self._workers[node].replaces
        if self._collection is None:
            self._collection = list(ids)
        elif dead and list(ids) != self._collection:
            # xdist would go on, and hand it positions in a list that it does not have.
            self._mismatch = sorted(set(ids) ^ set(self._collection)) or ["(in another order)"]
            xdist_and_coverage.stop_workers(self._config)
            return
        if self._each and dead:
            xdist_and_coverage.release_replacement(self._config, node, dead, ids)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if worker := self._workers.get(vars(report).get("node")):
            with self._lock:
                worker.watch.finished(plain_id(report.nodeid, self._config))

    def pytest_testnodedown(self, node: Any) -> None:
        worker = self._workers[node]
        self._requeue = False
        if hasattr(node, "workeroutput") or not worker.is_watched:
            return
        watch = worker.watch
        self._inherited, self._last_dead = watch.earlier, node
        crash = watch.crash(xdist_and_coverage.worker_returncode(node))
        if not watch.charge(crash):
            self._deaths.append(crash)
            return
        xdist_and_coverage.forgive_worker_death(self._config)
        if watch.test is None:
            return
        self._requeue = True
        # Before xdist hands the test to any of them.
        for other in self._workers.values():
            if other is not worker and other.watch.earlier is watch.earlier:
                with contextlib.suppress(OSError):
                    other.channel.send([_EARLIER, watch.test, watch.earlier.tests[watch.test]])

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> bool | None:
        if not self._requeue:
            # xdist fails the test that was next in line, so the death is not lost.
            if self._deaths and self._workers[report.node].is_watched:
                report.longrepr = f"{self._deaths.pop().traceback}\n{report.longrepr}"
            return None
        xdist_and_coverage.requeue(sched, crashitem, report.node)
        self._gate.take = lambda logged: logged is report
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            for earlier in self._pasts:
                self._casualties.report_unjudged(earlier)
            if self._mismatch:
                error = "after a crash, the new worker collected other tests, so the rest never ran"
                self._casualties.report_fault(error, "\n".join(self._mismatch[:20]))
            for crash in self._deaths:
                self._casualties.report_death(crash)
