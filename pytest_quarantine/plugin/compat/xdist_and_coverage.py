"""Access to the private parts of pytest-xdist, pytest-cov and coverage.

In xdist's words, a node is the controller's object for one worker, and the scheduler hands tests to
the nodes. The functions for crashes need `private_names.XDIST_CRASHES`. The functions for coverage
only set private attributes or look them up with a default, so a renamed one cannot raise.
"""

from __future__ import annotations

import contextlib
import subprocess
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

_SECONDS_TO_WAIT_FOR_EXIT = 5


def worker_returncode(node: Any) -> int | None:
    """Return the exit code of a dead xdist worker, if it was a process on this machine."""
    process = getattr(node.gateway._io, "popen", None) if node.gateway.spec.popen else None
    try:
        return None if process is None else int(process.wait(_SECONDS_TO_WAIT_FOR_EXIT))
    except subprocess.TimeoutExpired:
        return None


def forgive_worker_death(config: pytest.Config) -> None:
    """Keep a death from counting toward xdist's default limit on restarts.

    We limit the attempts at each test instead. A limit that the user has set still holds.
    """
    if config.option.maxworkerrestart is None:
        _controller(config)._failed_nodes_count -= 1


def tolerate_death(node: Any) -> None:
    """Keep xdist from stopping if it sends tests to a worker that has only just died.

    Those tests stay on the worker's list, and xdist requeues them when it learns of the death.
    """
    send = getattr(node, "sendcommand", None)
    if send is None:
        return

    def send_if_alive(name: str, **values: Any) -> None:
        with contextlib.suppress(OSError):
            send(name, **values)

    node.sendcommand = send_if_alive


def requeue(scheduler: Any, test: str, dead_node: Any) -> None:
    """Put the test of a dead worker back in the scheduler's queue."""
    try:
        scheduler.mark_test_pending(test)
    except NotImplementedError:
        # The schedulers for loadscope, loadfile and loadgroup have already requeued the test. The
        # one for `each` has not.
        if hasattr(scheduler, "_removed2pending"):
            index = scheduler.node2collection[dead_node].index(test)
            scheduler._removed2pending.setdefault(dead_node, []).insert(0, index)


def ignore_maxfail(config: pytest.Config) -> None:
    """Keep xdist's controller, if this is one, from ending the run for `-x` or `--maxfail`."""
    if controller := _controller(config):
        controller.maxfail = 0


def stop_workers(config: pytest.Config) -> None:
    _controller(config).triggershutdown()


def hold_replacement(config: pytest.Config, node: Any) -> None:
    """With `--dist=each`, keep a new worker from being given tests before it has collected."""
    scheduler = _controller(config).sched
    if scheduler.collection_is_completed:
        scheduler._started.append(node)


def release_replacement(config: pytest.Config, node: Any, dead: Any, ids: Sequence[str]) -> None:
    """With `--dist=each`, let a new worker take over the tests of the dead one that it replaces."""
    scheduler = _controller(config).sched
    if node in scheduler._started and dead in scheduler._removed2pending:
        scheduler._started.remove(node)
        # xdist does not note a replacement's collection, but needs it if this worker dies too.
        scheduler.node2collection[node] = list(ids)
        # xdist gives the new worker the first list that fits, so the dead worker's must be first.
        waiting = scheduler._removed2pending
        scheduler._removed2pending = {dead: waiting[dead], **waiting}


def coverage_file(config: pytest.Config) -> Path | None:
    """Return pytest-cov's data file if it is measuring. It combines the files beside that one."""
    coverage = _coverage(config)
    return config.invocation_params.dir / coverage.config.data_file if coverage else None


def silence_coverage_report(config: pytest.Config) -> None:
    """Make a child measure coverage, but leave the report and the threshold to its parent."""
    if coverage := _coverage(config):
        plugin: Any = config.pluginmanager.get_plugin("_cov")
        plugin.options.cov_report, plugin.options.cov_fail_under = {}, None
        coverage._warn_no_data = False


def measure_no_coverage(config: pytest.Config) -> None:
    """Switch pytest-cov off. Call this before the first conftests load, which is when it starts."""
    if getattr(config.known_args_namespace, "cov_source", None):
        config.known_args_namespace.cov_source = []


def keep_earlier_coverage(config: pytest.Config) -> None:
    """Keep a worker that replaces a dead one from erasing the coverage that others have saved."""
    # A pytest that a test starts inherits the worker's variables. This early, the only way to tell
    # the two apart is to see whether execnet's code has called pytest.
    frames = (frame for frame, _ in traceback.walk_stack(None))
    caller = next((f.f_back for f in frames if f.f_code.co_name == "_prepareconfig"), None)
    if caller and caller.f_globals.get("__name__") == "__channelexec__":
        config.known_args_namespace.cov_append = True


def expect_no_coverage_here(config: pytest.Config) -> None:
    """Silence coverage's warnings in a process whose children run all the tests."""
    if coverage := _coverage(config):
        coverage._warn_no_data = coverage._warn_unimported_source = False


def flush_coverage(coverage: Any) -> None:
    """Write out what has been measured. `save()` would also search for files that never ran."""
    flush = getattr(getattr(coverage, "_collector", None), "flush_data", coverage.save)
    flush()


def _controller(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("dsession")


def _coverage(config: pytest.Config) -> Any:
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    return getattr(controller, "cov", None)
