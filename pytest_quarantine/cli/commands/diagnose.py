"""Find out why a test is flaky, and give a command that makes it fail."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import re
import time
from pathlib import Path

from pytest_quarantine.cli import console
from pytest_quarantine.core import errors
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.shell import LOCAL_SHELL
from pytest_quarantine.core.text import plural
from pytest_quarantine.diagnose import explanation
from pytest_quarantine.diagnose.evidence import Cause, Diagnosis
from pytest_quarantine.diagnose.explanation import Explanation
from pytest_quarantine.diagnose.strategy import Strategy
from pytest_quarantine.experiments.context import ExperimentContext
from pytest_quarantine.experiments.recipes import Recipe
from pytest_quarantine.experiments.scheduler import ProcessScheduler, new_seed
from pytest_quarantine.project import failed_tests
from pytest_quarantine.system.files import relative

EXAMPLE = "tests/test_api.py::test_resume --budget 600 -- tests"
_MOST_TESTS = 5
_MOST_JOBS = 4


def declare(parser: argparse.ArgumentParser) -> None:
    failed_tests.offer(parser)
    parser.add_argument(
        "--budget", type=float, default=300, metavar="SECONDS", help="for all tests together (300)"
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(os.cpu_count() or 1, _MOST_JOBS),
        metavar="N",
        help="experiments at once, where that seems safe; 1 for never",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a line of JSON for each test")
    form.add_argument("--markdown", action="store_true", help="print text to paste into an issue")


def run(given: argparse.Namespace) -> int:
    if not (0 < given.budget < math.inf and given.jobs > 0):
        raise errors.UsageError("--budget and --jobs must be above 0")
    deadline = time.monotonic() + given.budget
    here = failed_tests.look_around(given)
    settings = failed_tests.settings(given, here, failed_tests.record_of(given, here))
    if (more := len(settings) - _MOST_TESTS) > 0:
        console.complain(f"{plural(more, 'more test')} failed; name each to diagnose it", "note")
    code, waiting = 0, settings[:_MOST_TESTS]
    with failed_tests.stopping_cleanly():
        while waiting:
            budget = (deadline - time.monotonic()) / len(waiting)
            try:
                answer, was_interrupted = _diagnose(waiting.pop(0), budget, given)
            except InputError as error:
                for line in str(error).splitlines():
                    console.complain(line)
                code = 1
                continue
            _show(answer, given)
            if was_interrupted:
                return 130
            code |= (
                answer.finding.cause is not Cause.NOT_REPRODUCED or not answer.finding.tried.runs
            )
    return code


def _diagnose(
    setting: ExperimentContext, budget: float, given: argparse.Namespace
) -> tuple[Explanation, bool]:
    setting.seed = new_seed()
    hash_seed = new_seed() if setting.hash_seed is None else setting.hash_seed
    seeds = Recipe(hash_seed=hash_seed, seed=setting.seed)
    recorded = setting.recorded and setting.recorded._replace(hash_seed=hash_seed, seed=seeds.seed)
    # Nothing is run that neither the record nor the user has named, unless there is no record.
    may_explore = bool(given.pytest_args) or not (recorded and recorded.before)
    with console.ticker(setting.test.rpartition("::")[2], budget) as tell:
        bench = ProcessScheduler(setting, budget, given.jobs, tell)
        inquiry = Strategy(bench, setting.test, seeds, recorded, may_explore)
        with contextlib.closing(bench):
            finding = inquiry.conclude()
    notes = list(dict.fromkeys([*setting.notes, *_notes(setting, finding, inquiry, bench)]))
    repro = finding.recipe and setting.command(finding.recipe, LOCAL_SHELL)
    changed = explanation.state_changes(*finding.watched)
    return Explanation(
        setting.test, finding, repro, changed, notes, bench.count
    ), inquiry.was_interrupted


def _notes(
    setting: ExperimentContext, finding: Diagnosis, inquiry: Strategy, bench: ProcessScheduler
) -> list[str]:
    notes = []
    if finding.is_partial:
        why = "it was interrupted" if inquiry.was_interrupted else "the budget ran out"
        notes.append(f"{why}; this is what was known by then")
    if removed := list(bench.leftovers.removed):
        some = ", ".join(relative(each, Path.cwd()) for each in removed[:5])
        notes.append(f"tests leave files behind, which were removed after each experiment: {some}")
    recorded = (
        [each.error for each in setting.entry.attempts if each.error] if setting.entry else []
    )
    if finding.error and recorded and _gist(finding.error) not in map(_gist, recorded):
        notes.append(f"the recorded run failed in another way: {headline(recorded[0])}")
    return notes


def _gist(error: str) -> str:
    return re.sub(r"[\w/.-]*\d[\w/.-]*", "", headline(error))[:60]


def _show(answer: Explanation, given: argparse.Namespace) -> None:
    if given.json:
        console.say_json(answer.data(), on_one_line=True)
    elif given.markdown:
        console.say_lines(answer.markdown() + "\n")
    else:
        console.say(answer.test)
        for label, text in answer.lines():
            console.say(f"{label:<9} {text}", 2, whole=label == "repro")
