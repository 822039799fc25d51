"""Run a failed test again as a recorded run did, and compare that run with this machine.

The `replay` command calls `plan_replay`, prints what is about to happen, and calls `run_replay`.
The replay is a single experiment whose pytest keeps the terminal, so that the user sees its output
and can use a debugger.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import plural
from pytest_quarantine.experiments.context import (
    TIME_MACHINE_HINT,
    ExperimentContext,
    can_set_clock,
    format_moment,
)
from pytest_quarantine.experiments.created_files import restoring
from pytest_quarantine.experiments.recipes import Recipe
from pytest_quarantine.experiments.run import Interpreter, RunningExperiment
from pytest_quarantine.experiments.scheduler import not_reached_error
from pytest_quarantine.process import crashes
from pytest_quarantine.process.experiment_events import UseKind
from pytest_quarantine.project import failed_tests
from pytest_quarantine.project.failed_tests import FailureQuery
from pytest_quarantine.project.loading import Project
from pytest_quarantine.records.reading import Record
from pytest_quarantine.system import environment, git, local_settings

_MAX_PACKAGES_SHOWN = 15
_POLL_SECONDS = 0.02
# After Ctrl-C, pytest gets this long to tear its fixtures down before we kill it.
_TEARDOWN_SECONDS = 5


class ReplayOptions(NamedTuple):
    """The conditions that the user has given on the command line. None means "not given"."""

    after: Sequence[str] | None = None
    imports: Sequence[str] | None = None
    times: int | None = None
    seed: int | None = None
    load: bool | None = None
    clock: float | None = None
    clock_skips_setup: bool | None = None
    listing_order: int | None = None
    thread_delay: float | None = None
    loop_stall: float | None = None
    beside: str | None = None


class ReplayPlan(NamedTuple):
    """The test to replay, and how it will be run."""

    context: ExperimentContext
    recipe: Recipe
    record: Record | None
    # A missing earlier test is an error if the user named any with `--after`, and otherwise a note.
    needs_all_earlier_tests: bool
    # The record has this many other failed tests, which are not replayed.
    other_failures: int

    @property
    def taken_from_record(self) -> list[str]:
        """The options, and the names of the variables, that the record adds to the replay."""
        context = self.context
        return [*context.recorded_options, *context.seed_options, *context.recorded_variables]


class ReplayOutcome(NamedTuple):
    """How a replay ended."""

    # This is set only if the test passed and pytest exited with 0.
    succeeded: bool
    summary: str


class ReplayResult(NamedTuple):
    """The outcome of a replay, with notes on how it differed from the recorded run."""

    # The error for a test that never ran is returned and not raised, as the notes may explain it.
    outcome: ReplayOutcome | InputError
    notes: list[str]


def plan_replay(query: FailureQuery, options: ReplayOptions) -> ReplayPlan:
    """Choose the test and the record, and work out the recipe to run.

    A named test with any of the options uses no record unless one is named too. The repro commands
    of `diagnose` rely on that to run the same way, whatever failed last.
    """
    if options.clock is not None and not can_set_clock():
        raise InputError(f"--at cannot set the clock; {TIME_MACHINE_HINT}")
    project = failed_tests.locate_project(query)
    is_self_contained = query.test and not query.record_path and options != ReplayOptions()
    record = None if is_self_contained else failed_tests.choose_record(query, project)
    context, *others = failed_tests.build_contexts(query, project, record)
    if record and context.recorded_test is None:
        raise InputError(
            f"the last run that had a failure did not include {context.test}; give --record"
        )
    recipe = _recipe(options, project, context)
    # With equal seeds in the context and the recipe, plugins get their recorded seed options.
    context.seed = recipe.seed
    return ReplayPlan(context, recipe, record, bool(options.after), len(others))


def run_replay(plan: ReplayPlan) -> ReplayResult:
    """Run pytest on the user's terminal as the plan says, and wait until it ends."""
    with restoring(_files_at_risk(plan)):
        interpreter = Interpreter(plan.context, plan.recipe.hash_seed, is_shown=True)
        experiment = RunningExperiment(
            plan.context, plan.recipe, interpreter, needs_all=plan.needs_all_earlier_tests
        )
        with contextlib.closing(experiment):
            _wait_for(experiment)
            notes = [*plan.context.notes, *_differences_from_record(plan, experiment)]
            return ReplayResult(_outcome(plan, experiment), notes)


def _files_at_risk(plan: ReplayPlan) -> list[str]:
    """Return the files that overlapping tests could damage, by running them in turn first."""
    context, beside = plan.context, plan.recipe.beside
    if not beside:
        return []
    recipe = Recipe(before=() if beside == context.test else (beside,), seed=plan.recipe.seed)
    interpreter = Interpreter(context, plan.recipe.hash_seed)
    with contextlib.closing(RunningExperiment(context, recipe, interpreter)) as experiment:
        _wait_for(experiment)
    uses = (use for each in experiment.uses.values() for use in each)
    return [use.name for use in uses if use.kind is UseKind.CHANGES_FILE]


def _recipe(options: ReplayOptions, project: Project, context: ExperimentContext) -> Recipe:
    """Return the recorded order, if there is one, with the user's conditions added."""
    recorded = context.recorded_recipe or Recipe()
    after = [project.relative_to_rootdir(test) for test in options.after or ()]
    imports = [project.relative_to_rootdir(file) for file in options.imports or ()]
    beside = project.relative_to_rootdir(options.beside) if options.beside else None
    for file in map(file_of, (*after, *imports, *filter(None, [beside]))):
        if not os.path.isfile(project.rootdir / file):  # noqa: PTH113 (never raises)
            raise InputError(f"{file}: no such file")
    return Recipe(
        before=(*recorded.before, *after),
        files=(*recorded.files, *imports),
        times=options.times or 1,
        hash_seed=context.hash_seed,
        seed=options.seed,
        load=bool(options.load),
        clock=options.clock,
        clock_skips_setup=bool(options.clock_skips_setup),
        listing_order=options.listing_order,
        thread_delay=options.thread_delay,
        loop_stall=options.loop_stall,
        beside=beside,
    )


def _wait_for(experiment: RunningExperiment) -> None:
    try:
        while not experiment.is_over():
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        # A terminal sends Ctrl-C to pytest too, which then needs time to tear its fixtures down.
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        while time.monotonic() < deadline and not experiment.is_over():
            time.sleep(_POLL_SECONDS)
        raise


def _outcome(plan: ReplayPlan, experiment: RunningExperiment) -> ReplayOutcome | InputError:
    """Say how the replay ended, or return the error that explains why the test never ran."""
    outcomes = experiment.outcomes
    if experiment.in_progress is not None:
        ending = crashes.describe_exit(experiment.returncode)
        return ReplayOutcome(False, f"pytest ended ({ending}) in {experiment.in_progress}.")
    if plan.needs_all_earlier_tests and experiment.earlier_tests is not None:
        missing = set(plan.recipe.before) - set(experiment.earlier_tests)
        if missing:
            return InputError(f"no test has the id {min(missing)}")
    if not outcomes:
        return not_reached_error(experiment, plan.context.test)
    neighbour = experiment.neighbour
    if neighbour and plan.recipe.beside and not (neighbour.outcomes or neighbour.uses):
        return not_reached_error(neighbour, plan.recipe.beside)
    if failures := outcomes.count("failed"):
        how_often = f" in {failures} of {len(outcomes)} runs" if len(outcomes) > 1 else ""
        return ReplayOutcome(False, f"It failed{how_often}: {headline(experiment.error)}")
    if neighbour and set(neighbour.outcomes) == {"skipped"}:
        return ReplayOutcome(False, f"It ran alone, because {plan.recipe.beside} was skipped.")
    if "passed" not in outcomes:
        return ReplayOutcome(False, f"It was {outcomes[0]}, so it neither passed nor failed.")
    if not experiment.is_recorded_case:
        return ReplayOutcome(False, "It passed, but may not be the case that failed.")
    if experiment.returncode:
        return ReplayOutcome(False, "It passed. The run failed for another reason.")
    return ReplayOutcome(True, "It passed.")


def _differences_from_record(plan: ReplayPlan, experiment: RunningExperiment) -> Iterator[str]:
    """Yield a note for each way in which the replay differed, or may differ, from the record."""
    context, record = plan.context, plan.record
    if not (record and context.recorded_test):
        return
    if experiment.earlier_tests is not None:
        missing = len(plan.recipe.before) - len(experiment.earlier_tests)
        if missing:
            yield f"{plural(missing, 'earlier test')} could not be found here"
    for test in context.other_ids:
        yield f"the case with the recorded parameters is {test} here, so that was run"
    if experiment.outcomes and not experiment.is_recorded_case:
        yield "the test could not be shown to have the parameters that it has in the record"
    worker = record.worker(context.recorded_test.worker)
    yield from _commit_differences(record.provenance.commit, context.rootdir)
    yield from _package_differences(worker.packages)
    yield from _tag_differences(worker.tags, set(experiment.tags))
    if "failed" in experiment.outcomes:
        return
    # The failure did not come back, so we also mention the differences that rarely matter, and what
    # a record cannot tell us.
    here = local_settings.read({**os.environ, **context.recorded_variables})
    for name, recorded, local in zip(here._fields, worker.settings, here, strict=True):
        if recorded and recorded != local:
            yield f"{name} {recorded} there, {local} here"
    started = next((each.started for each in context.recorded_test.attempts if each.started), 0)
    if started and plan.recipe.clock is None:
        yield f"to set the clock to the time of that failure, add --at={format_moment(started)}"
    yield (
        "that run may have had other environment variables; a record has only those that "
        "repro commands keep (see the repro_env setting)"
    )
    if context.hash_seed is None:
        yield "that run had no PYTHONHASHSEED, so sets may have had another order there"


def _commit_differences(recorded: str | None, rootdir: Path) -> Iterator[str]:
    if not recorded:
        return
    head = git.ask_git(rootdir, "rev-parse", "HEAD") or ""
    if not head.startswith(recorded):
        yield f"that run tested commit {recorded[:10]}, and this is {(head or 'no checkout')[:10]}"
    elif git.ask_git(rootdir, "status", "--porcelain", "--untracked-files=no"):
        yield "files have been edited since the commit"


def _package_differences(recorded: Mapping[str, str]) -> Iterator[str]:
    """Yield the versions that differ. Python is first, and packages that one side lacks last."""
    if not recorded:
        return
    installed = environment.installed_packages()
    names = sorted({*recorded, *installed}, key=lambda name: (name != "python", name))
    lines = [
        f"{name} {recorded.get(name, 'absent')} there, {installed.get(name, 'absent')} here"
        for name in names
        if recorded.get(name) != installed.get(name)
    ]
    lines.sort(key=lambda line: "absent" in line)
    yield from lines[:_MAX_PACKAGES_SHOWN]
    if len(lines) > _MAX_PACKAGES_SHOWN:
        yield f"{len(lines) - _MAX_PACKAGES_SHOWN:,} more packages differ"


def _tag_differences(recorded: Set[str], local: Set[str]) -> Iterator[str]:
    # The local tags are unknown if pytest stopped before the end of collection.
    if not local:
        return
    for place, tags in (("there", recorded - local), ("here", local - recorded)):
        if tags:
            yield f"tags only {place}: {', '.join(sorted(tags))}"
