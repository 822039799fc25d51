"""Diagnose tests with real pytest processes, and put together what the user is shown.

This is where the `diagnose` command enters the package. It shares the budget out among the tests,
connects a `Strategy` to a `ProcessScheduler` for each one, and hands back an `Explanation`.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.shell import LOCAL_SHELL
from pytest_quarantine.diagnose.clues import Clues, gather_clues
from pytest_quarantine.diagnose.evidence import Cause, Diagnosis
from pytest_quarantine.diagnose.explanation import Explanation
from pytest_quarantine.diagnose.state_changes import describe_changes
from pytest_quarantine.diagnose.strategy import Strategy
from pytest_quarantine.experiments.context import TIME_MACHINE_HINT, ExperimentContext
from pytest_quarantine.experiments.created_files import CreatedFiles
from pytest_quarantine.experiments.recipes import Recipe
from pytest_quarantine.experiments.scheduler import ProcessScheduler, ProgressCallback, new_seed
from pytest_quarantine.system.files import relative

# This gets a test's name and its budget in seconds. It opens a progress display for that test.
ProgressDisplay = Callable[[str, float], contextlib.AbstractContextManager[ProgressCallback]]

_MAX_FILES_SHOWN = 5
_COMPARED_ERROR_LENGTH = 60
_UNEXPLAINED = (Cause.INTERMITTENT, Cause.UNFINISHED, Cause.BROKEN, Cause.NOT_REPRODUCED)


def diagnose_tests(
    contexts: Sequence[ExperimentContext], deadline: float, jobs: int, display: ProgressDisplay
) -> Iterator[Explanation | InputError]:
    """Diagnose the tests in turn, and yield each explanation as soon as it is ready.

    Each test gets an equal share of the time left until `deadline`, which is a value of
    `time.monotonic()`. For a test that cannot be run, the error is yielded instead of raised, so
    that the other tests are still diagnosed. An interrupted diagnosis is the last one.
    """
    for index, context in enumerate(contexts):
        budget = (deadline - time.monotonic()) / (len(contexts) - index)
        try:
            explanation = _diagnose_test(context, budget, jobs, display)
        except InputError as error:
            yield error
            continue
        yield explanation
        if explanation.was_interrupted:
            return


def _diagnose_test(
    context: ExperimentContext, budget: float, jobs: int, display: ProgressDisplay
) -> Explanation:
    context.seed = new_seed()
    hash_seed = new_seed() if context.hash_seed is None else context.hash_seed
    seeds = Recipe(hash_seed=hash_seed, seed=context.seed)
    recorded = context.recorded_recipe
    if recorded is not None:
        recorded = recorded._replace(hash_seed=hash_seed, seed=context.seed)
    # If the record names earlier tests, we run no others unless the user gave pytest arguments.
    may_run_suite = bool(context.pytest_args) or not (recorded and recorded.before)
    clues = gather_clues(context)
    with display(context.test.rpartition("::")[2], budget) as on_progress:
        scheduler = ProcessScheduler(context, budget, jobs, on_progress)
        strategy = Strategy(scheduler, context.test, seeds, recorded, may_run_suite, clues)
        with contextlib.closing(scheduler):
            diagnosis = strategy.diagnose()
    if context.ran_another_case and not diagnosis.recipe and not strategy.was_interrupted:
        raise InputError(
            f"{context.test} did not fail, but could not be shown to have the parameters that it "
            "has in the record, so that says nothing about the recorded failure"
        )
    notes = list(_notes(context, diagnosis, strategy.was_interrupted, scheduler.created_files))
    if diagnosis.cause in _UNEXPLAINED:
        notes += [*strategy.other_failures, *_untried_conditions(clues)]
    return Explanation(
        context.test,
        diagnosis,
        repro=context.repro_command(diagnosis.recipe, LOCAL_SHELL) if diagnosis.recipe else None,
        changes=describe_changes(diagnosis.with_culprits, diagnosis.without_culprits),
        notes=list(dict.fromkeys(notes)),
        experiment_count=scheduler.started_count,
        was_interrupted=strategy.was_interrupted,
        recorded_error=clues.failures[0].error if clues.failures else "",
        has_repeated_recorded_failure=strategy.has_repeated_recorded_failure,
    )


def _untried_conditions(clues: Clues) -> Iterator[str]:
    """Yield a note on each condition that this machine cannot give the test."""
    recorded = clues.recorded
    if not clues.can_set_clock:
        yield f"the clock was not tried as a cause; {TIME_MACHINE_HINT}"
    if not clues.can_set_zone and recorded.zone not in ("", clues.here.zone):
        yield f"the recorded run had the time zone {recorded.zone}, which cannot be set on Windows"
    if recorded.locale not in ("", clues.here.locale, *clues.installed_locales):
        yield f"the recorded run had the locale {recorded.locale}, which is not installed here"


def _notes(
    context: ExperimentContext,
    diagnosis: Diagnosis,
    was_interrupted: bool,
    files: CreatedFiles,
) -> Iterator[str]:
    """Yield what the user should know in order to judge the diagnosis."""
    yield from context.notes
    if context.other_ids:
        yield "the test's id changes between processes, so its case was found by its parameters"
    if context.ran_another_case:
        yield "in some experiments, the test may have had other parameters than in the record"
    if diagnosis.is_partial:
        reason = "the diagnosis was interrupted" if was_interrupted else "the budget ran out"
        yield f"{reason}; this result may be incomplete"
    if files.removed:
        paths = _list_paths(files.removed)
        yield f"tests leave files behind, which were removed after each experiment: {paths}"
    if missing := files.missing_originals():
        yield f"a test has moved or removed files that later runs may need: {_list_paths(missing)}"
    if diagnosis.cause is Cause.SHARED_RESOURCE and diagnosis.culprits == (context.test,):
        yield "this matters only if two runs of the test can overlap, as on a shared CI machine"
    attempts = context.recorded_test.attempts if context.recorded_test else ()
    recorded_errors = [attempt.error for attempt in attempts if attempt.error]
    matches_record = _comparable(diagnosis.error) in map(_comparable, recorded_errors)
    if diagnosis.error and recorded_errors and not matches_record:
        yield f"the recorded run failed in another way: {headline(recorded_errors[0])}"


def _list_paths(paths: Iterable[Path]) -> str:
    return ", ".join(relative(path, Path.cwd()) for path in islice(paths, _MAX_FILES_SHOWN))


def _comparable(error: str) -> str:
    """Return the start of an error without the words that have digits, which vary between runs."""
    return re.sub(r"[\w/.-]*\d[\w/.-]*", "", headline(error))[:_COMPARED_ERROR_LENGTH]
