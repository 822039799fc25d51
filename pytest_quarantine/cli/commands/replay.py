"""Run a failed test again, after the tests that came before it."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator

from pytest_quarantine.cli import console
from pytest_quarantine.core import errors
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import plural
from pytest_quarantine.experiments import scheduler
from pytest_quarantine.experiments.context import ExperimentContext
from pytest_quarantine.experiments.recipes import Recipe
from pytest_quarantine.experiments.run import Interpreter, RunningExperiment
from pytest_quarantine.process import crashes
from pytest_quarantine.project import failed_tests
from pytest_quarantine.project.loading import Project
from pytest_quarantine.records.reading import Record
from pytest_quarantine.system import environment, git

EXAMPLE = "tests/test_api.py::test_resume --record run.jsonl -- --pdb"
_MOST_PACKAGES = 15
_MOST_TIMES = 100_000


def declare(parser: argparse.ArgumentParser) -> None:
    failed_tests.offer(parser)
    group = parser.add_argument_group("in place of a record, as in the commands of `diagnose`")
    group.add_argument("--after", action="append", metavar="TEST", help="run this before it")
    group.add_argument(
        "--import", action="append", dest="files", metavar="FILE", help="only collect this first"
    )
    group.add_argument("--times", type=int, metavar="N", help="run it N times in one process")
    group.add_argument("--seed", type=int, metavar="N", help="for generators that have none")
    group.add_argument("--load", action="store_const", const=True, help="keep every core busy")


def run(given: argparse.Namespace) -> int:
    if not 0 < (1 if given.times is None else given.times) <= _MOST_TIMES:
        raise errors.UsageError(f"--times must be from 1 to {_MOST_TIMES:,}")
    spelt = (given.after, given.files, given.times, given.seed, given.load)
    is_spelt_out = given.test and not given.record and any(each is not None for each in spelt)
    here = failed_tests.look_around(given)
    record = None if is_spelt_out else failed_tests.chosen_record(given, here)
    setting, *others = failed_tests.settings(given, here, record)
    if record and setting.entry is None:
        raise InputError(f"the last bad run here did not have {setting.test}; give --record")
    if others:
        console.complain(f"{plural(len(others), 'other test')} failed too; name one", "note")
    recipe = _recipe(given, here, setting)
    # The recorded seeds of plugins go with it.
    setting.seed = recipe.seed
    earlier = f"after {plural(len(recipe.before), 'test')}" if recipe.before else "alone"
    console.say(f"Replaying {setting.test} {earlier}.")
    if record and (taken := [*setting.recorded_options, *setting.seed_options, *setting.variables]):
        console.say(f"From the record: {' '.join(taken)}")
    sys.stdout.flush()
    runner = Interpreter(setting, recipe.hash_seed, is_shown=True)
    with (
        failed_tests.stopping_cleanly(),
        contextlib.closing(
            RunningExperiment(setting, recipe, runner, needs_all=bool(given.after))
        ) as launch,
    ):
        _wait(launch)
        for note in _notes(setting, launch, record, here):
            console.complain(note, "note")
        return _verdict(setting, launch, bool(given.after))


def _recipe(given: argparse.Namespace, here: Project, setting: ExperimentContext) -> Recipe:
    recorded = setting.recorded or Recipe()
    after, files = (list(map(here.from_rootdir, each or ())) for each in (given.after, given.files))
    for name in (*after, *files):
        if not os.path.isfile(here.rootdir / file_of(name)):  # noqa: PTH113 (never raises)
            raise InputError(f"{file_of(name)}: no such file")
    return Recipe(
        (*recorded.before, *after),
        (*recorded.files, *files),
        given.times or 1,
        setting.hash_seed,
        given.seed,
        bool(given.load),
    )


def _wait(launch: RunningExperiment) -> None:
    try:
        while not launch.is_over():
            time.sleep(0.02)
    except KeyboardInterrupt:
        # A terminal has sent it to pytest too, which has fixtures to tear down.
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and not launch.is_over():
            time.sleep(0.02)
        raise


def _notes(
    setting: ExperimentContext, launch: RunningExperiment, record: Record | None, here: Project
) -> Iterator[str]:
    yield from setting.notes
    if not (record and setting.entry):
        return
    if launch.before is not None and (gone := len(launch.recipe.before) - len(launch.before)):
        yield f"{plural(gone, 'earlier test')} could not be found here"
    commit, ours = record.provenance.commit, git.ask_git(here.rootdir, "rev-parse", "HEAD")
    if commit and not (ours or "").startswith(commit):
        yield f"that run tested commit {commit[:10]}, and this is {(ours or 'no checkout')[:10]}"
    elif commit and git.ask_git(here.rootdir, "status", "--porcelain", "--untracked-files=no"):
        yield "files have been edited since the commit"
    worker, packages = record.worker(setting.entry.worker), environment.installed_packages()
    names = sorted(worker.packages.keys() | packages.keys(), key=lambda n: (n != "python", n))
    changed = [
        f"{name} {worker.packages.get(name, 'absent')} there, {packages.get(name, 'absent')} here"
        for name in (names if worker.packages else ())
        if worker.packages.get(name) != packages.get(name)
    ]
    changed.sort(key=lambda line: "absent" in line)
    yield from changed[:_MOST_PACKAGES]
    if len(changed) > _MOST_PACKAGES:
        yield f"{len(changed) - _MOST_PACKAGES:,} more packages differ"
    for where, tags in (
        ("there", worker.tags - {*launch.tags}),
        ("here", {*launch.tags} - worker.tags),
    ):
        if tags and launch.tags:
            yield f"tags only {where}: {', '.join(sorted(tags))}"
    if "failed" in launch.outcomes:
        return
    yield "of that run's variables, only those that repro commands keep are known (see repro_env)"
    if setting.hash_seed is None:
        yield "that run had no PYTHONHASHSEED, so its order of sets cannot be repeated"


def _verdict(setting: ExperimentContext, launch: RunningExperiment, must_find_all: bool) -> int:
    if launch.at is not None:
        console.say(f"pytest ended ({crashes.describe_exit(launch.returncode)}) in {launch.at}.")
        return 1
    if (
        must_find_all
        and launch.before is not None
        and (gone := {*launch.recipe.before} - {*launch.before})
    ):
        raise InputError(f"no test has the id {min(gone)}")
    if not launch.outcomes:
        raise scheduler.missing(launch, setting)
    if failed := launch.outcomes.count("failed"):
        often = f" in {failed} of {len(launch.outcomes)} runs" * (len(launch.outcomes) > 1)
        console.say(f"It failed{often}: {headline(launch.error)}")
        return 1
    if "passed" not in launch.outcomes:
        console.say(f"It was {launch.outcomes[0]}, which shows nothing.")
        return 1
    console.say("It passed." + " The run failed for another reason." * bool(launch.returncode))
    return int(bool(launch.returncode))
