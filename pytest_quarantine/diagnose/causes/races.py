"""List the races that a test may lose: with a thread, an asyncio task, or another process.

Only the races are listed for which an earlier experiment has seen the means, such as a thread.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from pathlib import PurePath

from pytest_quarantine.diagnose.clues import Clues
from pytest_quarantine.diagnose.evidence import ALONE, Cause, ExperimentLog, Suspicion
from pytest_quarantine.process.experiment_events import LONGEST_PAUSE, Use, UseKind

# A test that fails with one of these words has measured its own speed. Any delay would fail it.
STOPWATCH_WORDS = r"elapsed|duration|latency|\btook\b|monotonic|perf_counter|time\(\) *-"
# A test that fails with one of these words has given up waiting.
TIMEOUT_WORDS = r"time(d )?out|^Hang|^Empty|\.wait\(|is_alive|deadline"
_SHARING_WORDS = r"already in use|WinError (32|10048)|File(Exists|NotFound)Error|is locked"
# The shortest pause that fails the test is the most convincing. Short ones also reach more threads
# and timers before the limit for all pauses is used up.
_PAUSES = (0.02, 0.08, LONGEST_PAUSE)
_HEAD_START = 0.08
_PORT_USES = (UseKind.BINDS_PORT, UseKind.CONNECTS_TO_PORT)
_MAX_NEIGHBOURS = 4
_MAX_RESOURCES_NAMED = 3
# Beside a neighbour, the test is repeated for about this long, but within these limits.
_SECONDS_BESIDE = 0.5
_MIN_REPEATS, _MAX_REPEATS = 3, 8


def late_threads_and_stalled_loops(clues: Clues, log: ExperimentLog) -> Iterator[Suspicion]:
    """Yield delays of the test's event loops and threads."""
    # CPU load is the better explanation for a test that measures its speed, so it gets to go first.
    texts = [f"{result.error} {result.statement}" for result in log.failures_alone()]
    is_likely = not clues.error_mentions(STOPWATCH_WORDS, *texts)
    races = []
    if log.test_uses(UseKind.EVENT_LOOP):
        races += [
            Suspicion(
                Cause.ASYNCIO_RACE,
                f"when the event loop stalls for {seconds} s",
                ALONE._replace(loop_stall=seconds),
                ALONE._replace(loop_stall=0.0),
            )
            for seconds in _PAUSES
        ]
    # A test that often loses its race anyway would fail a control without any delay too.
    races += late_threads(log, with_head_start=bool(log.failures_alone()))
    for race in races:
        yield race._replace(is_likely=is_likely, comes_and_goes=True, is_exact=False)


def late_threads(log: ExperimentLog, *, with_head_start: bool) -> Iterator[Suspicion]:
    """Yield delays of the test's threads. In the control, they have no delay or a head start."""
    if log.test_uses(UseKind.THREAD):
        control = ALONE._replace(thread_delay=-_HEAD_START if with_head_start else 0.0)
        for seconds in _PAUSES:
            condition = f"when its threads start up to {seconds} s late"
            suspect = ALONE._replace(thread_delay=seconds)
            yield Suspicion(Cause.THREAD_RACE, condition, suspect, control)


def neighbours(clues: Clues, log: ExperimentLog) -> Iterator[Suspicion]:
    """Yield the tests that take a port or file which the test uses, and then the test itself.

    The control runs the same two tests one after the other, with the same pauses.
    """
    own_uses = log.uses_of(log.test)
    others = [test for test in log.tests_with_uses() if test != log.test]
    others.sort(key=lambda test: test not in clues.overlapping_tests)
    shared = {test: _shared(own_uses, log.uses_of(test)) for test in (*others, log.test)}
    times = int(_SECONDS_BESIDE / max(log.first.seconds, 0.001))
    repeated = ALONE._replace(times=min(max(times, _MIN_REPEATS), _MAX_REPEATS))
    for test in [test for test in shared if shared[test]][:_MAX_NEIGHBOURS]:
        is_copy, has_overlapped = test == log.test, test in clues.overlapping_tests
        # A port or file that the recorded error names is the likeliest to be at fault.
        errors = " ".join(failure.error for failure in clues.failures)
        uses = [use for use in shared[test] if PurePath(use.name).name in errors] or shared[test]
        if "already in use" in errors:
            uses = [use for use in uses if use.kind in _PORT_USES] or uses
        names = " and ".join(
            dict.fromkeys(_describe(use, clues) for use in uses[:_MAX_RESOURCES_NAMED])
        )
        yield Suspicion(
            Cause.SHARED_RESOURCE,
            f"when {'a second copy of it' if is_copy else test} uses {names} at the same time",
            repeated._replace(beside=test),
            repeated._replace(beside="", before=() if is_copy else (test,)),
            is_likely=has_overlapped or clues.error_mentions(_SHARING_WORDS),
            is_exact=False,
            # Two tests can collide at many points, and each point gives another error.
            allows_any_error=has_overlapped,
            culprit=test,
        )


def _shared(own_uses: Set[Use], other_uses: Set[Use]) -> list[Use]:
    """Return the test's uses of the ports and files that another test takes, ports first."""
    ports = {use.name for use in other_uses if use.kind is UseKind.BINDS_PORT}
    paths = {PurePath(use.name) for use in other_uses if use.kind is UseKind.CHANGES_FILE}
    shared = [use for use in own_uses if use.kind in _PORT_USES and use.name in ports]
    files = [use for use in own_uses if use.name and use.kind not in _PORT_USES]
    # The other test may also remove the folder that holds the file.
    for use in sorted(files, key=lambda use: (PurePath(use.name) not in paths, -len(use.name))):
        path = PurePath(use.name)
        if not paths.isdisjoint((path, path.parent)):
            shared.append(use)
    return shared


def _describe(use: Use, clues: Clues) -> str:
    if use.kind in _PORT_USES:
        return f"port {use.name}"
    path = PurePath(use.name)
    is_in_project = path.is_relative_to(clues.rootdir)
    return (path.relative_to(clues.rootdir) if is_in_project else path).as_posix()
