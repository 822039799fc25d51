"""Run the check against the merge base for one simulated test, with the plugin's own decisions."""

from pytest_quarantine.core.baseline import Finding, Side, next_step
from pytest_quarantine.core.same_error import ErrorComparison
from pytest_quarantine.core.verdicts import Verdict


def checked_verdict(verdict, attempts, regression_failures, episode):
    """Return the verdict that a failed or muted test has after the check.

    If the change has a regression, each run on the change has its `regression_failures`. In every
    other run the test's `episode` decides, or the test passes if it is not flaky.
    """
    comparison = ErrorComparison(attempts)
    while True:
        step = next_step(
            comparison.tally(Side.CHANGE),
            comparison.tally(Side.BASE),
            is_muted=verdict is Verdict.MUTED,
            has_new_error=verdict is Verdict.FAILED and comparison.has_new_error(),
        )
        if isinstance(step, Finding):
            return step.verdict_for(verdict)
        if step is Side.CHANGE and regression_failures:
            failures = regression_failures
        else:
            failures = episode.run_in_check() if episode else ()
        comparison.add(step, failures, [failure.error for failure in failures])
