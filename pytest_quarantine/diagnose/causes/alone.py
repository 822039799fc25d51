"""Test the causes that need no other test: a second run in one process, seeds and CPU load.

`diagnose.strategy` decides when to call each function. A `provoke_...` function tries cheaply to
make the test fail at all. A `check_...` function compares an experiment with a control, and returns
a diagnosis if the two differ by more than chance.
"""

from __future__ import annotations

from pytest_quarantine.diagnose import evidence
from pytest_quarantine.diagnose.evidence import (
    ALONE,
    FIRST_REPEATS,
    Cause,
    Diagnosis,
    ExperimentLog,
    PairedResults,
)
from pytest_quarantine.experiments.recipes import (
    ExperimentCount,
    ExperimentMode,
    ExperimentResult,
    Recipe,
    count_failures,
)

# After this many failures with new seeds, we stop looking for seeds with which the test passes.
_MAX_TRIES_FOR_A_PASS = 30
# One call of a `provoke_...` function starts about this many processes.
_PROCESSES_WITH_NEW_SEEDS = 6
_PROCESSES_UNDER_LOAD = 2
# Repeating the test in one process is much cheaper than starting another process.
_REPEATED = ALONE._replace(times=20)
_SAMPLES_FOR_A_RATE = 20
_CHECKS_BEFORE_REMOVING_FILES = 6


def provoke_with_new_seeds(log: ExperimentLog) -> ExperimentResult | None:
    """Repeat the test in several processes with new seeds, and return the first that fails."""
    batch_size = log.scheduler.parallelism()
    for _ in range(0, _PROCESSES_WITH_NEW_SEEDS, batch_size):
        batch = [_REPEATED] * batch_size
        for result in log.run(batch, "with new seeds", ExperimentMode.TIME_LIMITED):
            if result.failed:
                return result
    return None


def provoke_with_load(log: ExperimentLog) -> ExperimentResult | None:
    """Repeat the test while every core is busy, and return the first experiment that fails."""
    recipe = ALONE._replace(times=FIRST_REPEATS, load=True)
    for _ in range(_PROCESSES_UNDER_LOAD):
        result = log.run_one(recipe, "under load", ExperimentMode.TIME_LIMITED)
        if result.failed:
            return result
    return None


def find_pass(
    log: ExperimentLog, recipe: Recipe = ALONE, max_tries: int = _MAX_TRIES_FOR_A_PASS
) -> ExperimentResult | None:
    """Return a result in which a recipe without seeds passed, trying new seeds if none is known.

    The results that the log already has for the recipe count toward `max_tries`.
    """
    while True:
        samples = log.samples_of(recipe)
        passing = next((result for result in samples if result.passed), None)
        if passing or len(samples) >= max_tries:
            return passing
        results = log.run([recipe] * log.scheduler.parallelism(), "with other seeds")
        if not any(result.failed_by_run for result in results):
            # The test no longer runs at all, so more tries would add no samples.
            return None


def check_repeated_run(log: ExperimentLog, failed: ExperimentResult) -> Diagnosis | None:
    """Check whether the test always passes at first, and then fails on the same repeat.

    In `failed`, the test passed its first run and failed a later one. Each process is its own
    control here, because we compare its last run with its first.
    """
    recipe = ALONE._replace(times=failed.failed_by_run.index(True) + 1)
    results: list[ExperimentResult] = []

    def run_pair() -> tuple[bool, bool]:
        result = log.run_one(recipe, f"{recipe.times} times in one process")
        results.append(result)
        last_run_failed = result.failed_by_run[recipe.times - 1 :] == (True,)
        first_run_passed = result.failed_by_run[:1] == (False,)
        return last_run_failed, not first_run_passed

    if evidence.differs_from_control(run_pair, only_clean=True):
        repeats, first_runs = count_failures(results), ExperimentCount(0, len(results))
        return Diagnosis(
            Cause.NOT_REPEATABLE, recipe, repeats, first_runs, (log.test,), failed.error
        )
    # If the test now fails at once in a new process, a file that it left may be the reason.
    fails_at_once = results[0].failed_by_run[:1] == (True,)
    if fails_at_once and remove_files_if_outcome_changed(log):
        return check_repeated_run(log, failed)
    return None


def check_sets_itself_up(log: ExperimentLog) -> Diagnosis | None:
    """Check whether a test that fails alone passes its second run, which its first run set up."""
    if all(log.first.failed_by_run):
        return None
    results = log.run([ALONE._replace(times=2)] * 2, "twice in one process")
    if not all(result.failed_by_run == (True, False) for result in results):
        return None
    first_runs, second_runs = count_failures(log.samples_of(ALONE)), ExperimentCount(0, 2)
    return Diagnosis(
        Cause.NEEDS_SETUP, ALONE, first_runs, second_runs, (log.test,), log.first.error
    )


def check_seeds(log: ExperimentLog, failing: Recipe) -> Diagnosis | None:
    """Check whether the hash seed or the random seed decides the outcome.

    `failing` is a recipe that has failed, with the seeds that it had then.
    """
    if not all(result.failed for result in log.run([failing] * 2, "with the same seeds")):
        return None
    passed = find_pass(log, failing.without_seeds())
    if passed is None:
        return None
    passing = passed.recipe
    # The failing hash seed with the passing random seed shows which of the two matters. We then
    # fix only that seed, and let the other one vary.
    if log.run_one(failing._replace(seed=passing.seed), "with one seed of each").failed:
        one_seed = Cause.HASH_SEED, failing._replace(seed=None), passing._replace(seed=None)
    else:
        one_seed = Cause.RANDOM, failing._replace(hash_seed=None), passing._replace(hash_seed=None)
    both_seeds = Cause.RANDOM, failing, passing
    for cause, suspect, control in (one_seed, both_seeds):
        if results := log.compare(suspect, control, "comparing two seeds", only_clean=True):
            return _diagnosis(cause, suspect, results)
    return None


def check_load(log: ExperimentLog, times: int) -> Diagnosis | None:
    """Check whether the test, run `times` times in a process, fails more when the CPU is busy."""
    idle = ALONE._replace(times=times)
    loaded = idle._replace(load=True)
    results = log.compare(loaded, idle, "with and without load", ExperimentMode.EXCLUSIVE)
    return _diagnosis(Cause.TIMING, loaded, results) if results else None


def measure_failure_rate(log: ExperimentLog, recipe: Recipe) -> ExperimentCount:
    """Run a recipe many more times, and count only those new results."""
    return count_failures(log.run([recipe] * _SAMPLES_FOR_A_RATE, "measuring the failure rate"))


def remove_files_if_outcome_changed(log: ExperimentLog) -> bool:
    """Start removing the files that tests leave, if they seem to have changed the test's outcome.

    A file that one experiment leaves, such as a lock file, affects all later ones. We suspect that
    when such files exist and the test alone now always has the opposite outcome of its very first
    run. The return value says whether the files were removed, and so whether to try a check again.
    """
    if not log.scheduler.has_leftover_files():
        return False
    failed_at_first = log.first.failed_by_run[0]
    for _ in range(_CHECKS_BEFORE_REMOVING_FILES):
        if not log.run_one(ALONE, "alone again").has_outcome(failed=not failed_at_first):
            return False
    log.scheduler.start_removing_files()
    log.forget_all_but_first()
    return True


def _diagnosis(cause: Cause, recipe: Recipe, results: PairedResults) -> Diagnosis:
    error = next(result.error for result in results.suspect if result.failed)
    suspect_count, control_count = count_failures(results.suspect), count_failures(results.control)
    return Diagnosis(cause, recipe, suspect_count, control_count, error=error)
