"""Put the findings about a project into words, once for `status`, `sync` and `report`.

The text says no more than the runs show. For example, it gives no rate for a handful of runs, and
names no first bad run of a test that has never been seen to pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytest_quarantine.core import rules
from pytest_quarantine.core.text import format_duration, plural
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.findings import Flakiness
from pytest_quarantine.policy.overview import FlakyTest
from pytest_quarantine.policy.runs import Run, platform_of
from pytest_quarantine.project.run_problems import RunProblem
from pytest_quarantine.project.status import (
    BreakageSummary,
    ProjectStatus,
    RedSummary,
    ReviewedRule,
)

_MIN_RUNS_FOR_A_RATE = 10


class Fact(NamedTuple):
    """A short label with its value, and perhaps the link to a run in the CI."""

    label: str
    text: str
    url: str = ""

    def __str__(self) -> str:
        return f"{self.label:<10} {'  '.join(filter(None, (self.text, self.url)))}"


def about_run(label: str, run: Run) -> Fact:
    started = steps.format_time(run.started)
    return Fact(label, f"{started}  {run.commit[:10]}".strip(), run.url)


def describe_job(run: Run) -> str:
    """Return a run's platform and Python, such as `linux py3.12`, or "" if they are not known."""
    python_tags = [tag for tag in sorted(run.tags) if tag.startswith("py3")]
    return " ".join([platform_of(run.tags), *python_tags]).strip()


def describe_failed_runs(summary: BreakageSummary) -> str:
    """Return a line such as `failed every attempt of its last 5 runs on linux py3.12`."""
    count = summary.failed_run_count
    runs = f"its last {count} runs" if count > 1 else "its last run"
    job = describe_job(summary.breakage.first_bad)
    line = f"failed every attempt of {runs}{steps.on_platforms(job)}"
    if summary.is_regression:
        line += ", and its rule hides the failures"
    if summary.is_preexisting:
        line += ", but also fails on the merge base"
    return line


def describe_change(summary: BreakageSummary) -> list[Fact]:
    """Name the last good run, the first bad run, and the packages that changed between them."""
    breakage = summary.breakage
    last_good, first_bad = breakage.last_good, breakage.first_bad
    if not last_good:
        return [Fact("last good", "none known"), about_run("first seen", first_bad)]
    facts = [about_run("last good", last_good), about_run("first bad", first_bad)]
    if breakage.package_changes:
        facts.append(Fact("changed", ", ".join(map(str, breakage.package_changes))))
    elif last_good.packages and first_bad.packages:
        # We can only say that nothing changed if both runs recorded their packages.
        facts.append(Fact("changed", "no package"))
    return facts


def describe_errors(summary: BreakageSummary) -> list[str]:
    """Return a line for each kind of error. If there are several, each counts its tests."""
    if len(summary.errors) == 1:
        return [error for error, _ in summary.errors if error]
    return [f"{len(tests):,} x {error or 'an unknown error'}" for error, tests in summary.errors]


def has_a_rate(flakiness: Flakiness) -> bool:
    """Say whether a test had enough runs for its share of flakes to be worth a percentage."""
    return flakiness.run_count >= _MIN_RUNS_FOR_A_RATE


def describe_flaky(status: ProjectStatus, flaky: FlakyTest) -> list[str]:
    """Return one line on how often a test has flaked, and one on what that has cost."""
    flakiness = flaky.flakiness
    how_often = steps.describe_flake_count(flakiness) + steps.on_platforms(*flakiness.platforms)
    if has_a_rate(flakiness):
        how_often = steps.describe_flakes(flakiness)
    red_builds = plural(flaky.red_builds, "red build")
    cost = f"{red_builds}, {format_duration(flaky.retry_seconds)} in retries"
    return [how_often, f"{cost}, last on {steps.format_date(status.last_flake_time(flaky))}"]


def describe_red_runs(summary: RedSummary) -> str:
    line = f"made {plural(summary.run_count, 'run')} red{steps.on_platforms(*summary.platforms)}"
    if summary.outage_count:
        line += f", including {plural(summary.outage_count, 'outage')}"
    return line


def describe_run_problem(problem: RunProblem) -> str:
    """Return a line such as `2 runs on linux collected no test (exit code 5)`."""
    runs = plural(problem.run_count, "run") + steps.on_platforms(problem.platform)
    return f"{runs} {problem.ending.summary}"


def describe_outlook(status: ProjectStatus, reviewed: ReviewedRule) -> str:
    """Say when a rule can be released. Runs that are not recent cannot tell what happens now."""
    rule, review = reviewed
    if not status.has_expired(rule):
        if review.streaks:
            return "not ready, because its latest run failed"
        if status.is_stale and review.tests and not review.release_status.is_ready:
            return "not ready, and no run is recent enough to say when it will be"
    return steps.describe_outlook(rule, review, status.now)


def describe_group(status: ProjectStatus, group: Sequence[ReviewedRule]) -> str:
    """Sum up a rule that lists several tests. `group` is one of `ProjectStatus.rule_groups`."""
    ready = sum(map(status.is_ready, group))
    line = f"{ready:,} ready for release"
    return line if ready == len(group) else f"{line}; furthest from it is {group[-1].rule.test}"


def place_of(reviewed: ReviewedRule) -> str:
    return reviewed.rule.issue or str(rules.origin(reviewed.rule))


def describe_totals(status: ProjectStatus) -> str:
    """Count the findings. A test that has one on several platforms is counted once."""
    flaky_count = sum(status.meets_policy(flaky) for flaky in status.flaky_tests)
    rarely_flaky_count = len(status.flaky_tests) - flaky_count
    totals = [f"{flaky_count:,} flaky", f"{len(status.broken_tests):,} broken"]
    if rarely_flaky_count:
        totals[0] += f" and {rarely_flaky_count:,} with too few flakes for a rule"
    failing = {test for summary in status.breakages for test in summary.tests}
    if failing_count := len(failing - status.broken_tests):
        totals.append(f"{failing_count:,} failing")
    if status.red_tests:
        totals.append(f"{len(status.red_tests):,} with other red runs")
    if run_count := sum(problem.run_count for problem in status.run_problems):
        totals.append(f"{plural(run_count, 'run')} that ended badly")
    totals.append(plural(len(status.rule_groups), "rule"))
    retry_time = format_duration(sum(status.retry_seconds.values()))
    return f"{', '.join(totals)}; {retry_time} lost to retries"
