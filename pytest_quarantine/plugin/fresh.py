"""One attempt at a test, alone in a new process."""

from __future__ import annotations

import pytest

from pytest_quarantine.core.attempts import Attempt, Failure, Outcome
from pytest_quarantine.plugin import reports, spawning, wire
from pytest_quarantine.plugin.nodes import plain_id
from pytest_quarantine.process import remains
from pytest_quarantine.process.journal import Event
from pytest_quarantine.process.watch import Earlier, Watch

_ALONE = {
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "pyargs"), False),
    **dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset"), False),
    "maxfail": 0,
}


def attempt_alone(item: pytest.Item, spawner: spawning.Spawner) -> list[pytest.TestReport]:
    """Return the attempt's reports."""
    config = item.config
    test = plain_id(item.nodeid, config)
    heard: dict[str, Event] = {}
    with spawner.child([test], _ALONE, alone=item.path) as child:
        watch = Watch(child.folder, Earlier())

        def handle(event: Event) -> None:
            watch.note(*event)
            heard[event[0]] = event

        try:
            for event in child.events():
                handle(event)
        except KeyboardInterrupt:
            spawning.wind_down(child, handle, lambda: wire.STOPPED in heard)
            raise
        if wire.STOPPED in heard and watch.test:
            raise spawning.stop_like(item.session, heard[wire.STOPPED])
        finished = heard.get(wire.FINISHED)
        if finished is None or finished[1] != child.returncode:
            return reports.standing_for(
                item, watch.attempt_ending_in(watch.crash(child.returncode))
            )
        packed = heard[wire.REPORTS][2] if wire.REPORTS in heard else []
        held = [wire.unpack_report(config, data) for data in packed]
        if not held or (child.returncode and not any(map(reports.is_failure, held))):
            error = f"its new process ended with exit code {child.returncode}"
            text = remains.tail(child.folder / remains.TERMINAL) + remains.tail(
                child.folder / remains.DUMP
            )
            failure = Failure("setup", error, f"{error}\n{text}")
            return reports.standing_for(item, Attempt(Outcome.FAILED, failures=(failure,)))
    for report in held:
        report.nodeid = item.nodeid
        vars(report).pop(reports.RESULT, None)
        vars(report).pop(reports.WORKER, None)
    return held
