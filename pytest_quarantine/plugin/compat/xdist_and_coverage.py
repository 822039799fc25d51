"""Every use of the private parts of pytest-xdist, pytest-cov and coverage."""

from __future__ import annotations

import contextlib
import subprocess
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest


def worker_returncode(node: Any) -> int | None:
    """Return how a dead xdist worker ended, if it was a process on this machine."""
    process = getattr(node.gateway._io, "popen", None) if node.gateway.spec.popen else None
    try:
        return None if process is None else int(process.wait(5))
    except subprocess.TimeoutExpired:
        return None


def forgive_worker_death(config: pytest.Config) -> None:
    """Keep a death from counting toward xdist's default limit: attempts have their own."""
    if config.option.maxworkerrestart is None:
        session: Any = config.pluginmanager.get_plugin("dsession")
        session._failed_nodes_count -= 1


def tolerate_death(node: Any) -> None:
    """xdist stops if it hands tests to a worker of whose death it has yet to hear.

    They stay on that worker's list, and go back in line when it does hear.
    """
    send = node.sendcommand

    def send_if_alive(name: str, **values: Any) -> None:
        with contextlib.suppress(OSError):
            send(name, **values)

    node.sendcommand = send_if_alive


def requeue(scheduler: Any, test: str, dead_node: Any) -> None:
    try:
        scheduler.mark_test_pending(test)
    except NotImplementedError:
        # loadscope, loadfile and loadgroup have done it by themselves; `each` has not.
        if hasattr(scheduler, "_removed2pending"):
            index = scheduler.node2collection[dead_node].index(test)
            scheduler._removed2pending.setdefault(dead_node, []).insert(0, index)


def stop_workers(config: pytest.Config) -> None:
    session: Any = config.pluginmanager.get_plugin("dsession")
    session.triggershutdown()


def hold_replacement(config: pytest.Config, node: Any) -> None:
    """With --dist=each: keep a new worker from being given tests before it has collected."""
    session: Any = config.pluginmanager.get_plugin("dsession")
    if session.sched.collection_is_completed:
        session.sched._started.append(node)


def release_replacement(config: pytest.Config, node: Any, dead: Any, ids: Sequence[str]) -> None:
    """With --dist=each: have it take up its own forerunner's tests, and be able to die in turn."""
    session: Any = config.pluginmanager.get_plugin("dsession")
    scheduler = session.sched
    if node not in scheduler._started:
        return
    if dead in scheduler._removed2pending:
        scheduler._started.remove(node)
        scheduler.node2collection[node] = list(ids)
        waiting = scheduler._removed2pending
        scheduler._removed2pending = {dead: waiting[dead], **waiting}


def _coverage(config: pytest.Config) -> Any:
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    return getattr(controller, "cov", None)


def coverage_file(config: pytest.Config) -> Path | None:
    """Return the data file whose siblings pytest-cov will combine, if it is measuring."""
    coverage = _coverage(config)
    return config.invocation_params.dir / coverage.config.data_file if coverage else None


def silence_coverage_report(config: pytest.Config) -> None:
    """In a child: measure, but leave reports and the threshold to the parent."""
    if coverage := _coverage(config):
        plugin: Any = config.pluginmanager.get_plugin("_cov")
        plugin.options.cov_report, plugin.options.cov_fail_under = {}, None
        coverage._warn_no_data = False


def measure_no_coverage(config: pytest.Config) -> None:
    """Before pytest-cov starts, which it does while the first conftests are loaded."""
    if getattr(config.known_args_namespace, "cov_source", None):
        config.known_args_namespace.cov_source = []


def keep_earlier_coverage(config: pytest.Config) -> None:
    """Stop a worker that replaces a dead one from erasing what the others have saved."""
    # So early, only its caller tells a worker from a pytest that one of its tests has started.
    frames = (frame for frame, _ in traceback.walk_stack(None))
    caller = next((f.f_back for f in frames if f.f_code.co_name == "_prepareconfig"), None)
    if caller and caller.f_globals.get("__name__") == "__channelexec__":
        config.known_args_namespace.cov_append = True


def expect_no_coverage_here(config: pytest.Config) -> None:
    if coverage := _coverage(config):
        coverage._warn_no_data = coverage._warn_unimported_source = False


def flush_coverage(coverage: Any) -> None:
    """Write out what has been measured. `save()` would also search for files that never ran."""
    flush = getattr(getattr(coverage, "_collector", None), "flush_data", coverage.save)
    flush()
