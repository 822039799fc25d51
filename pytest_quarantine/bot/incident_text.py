"""Write the issues for broken tests, for `bot.incident_issues`.

Such an issue is never a rule. Only a title that starts with DISABLED makes one, and the start of
our title is fixed. As in `bot.comments`, any text that came from a test goes inside code.
"""

from __future__ import annotations

from collections.abc import Iterator

from pytest_quarantine.bot import comments
from pytest_quarantine.bot.comments import SyncEvidence, short_code
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.formats import issue_writing
from pytest_quarantine.policy import breakages, steps
from pytest_quarantine.policy.breakages import Breakage
from pytest_quarantine.policy.incidents import Incident, Recovery
from pytest_quarantine.policy.runs import History

_MAX_JOBS_LISTED = 10
_MAX_OTHER_ERRORS_LISTED = 5


def title(incident: Incident) -> str:
    """Return the title of a new issue. It has no count, because the bot never edits it."""
    first, *others = incident.tests
    name = issue_writing.text_for_title(one_line(first))
    return f"Broken on trunk: {name} and others" if others else f"Broken on trunk: {name}"


def body(evidence: SyncEvidence, incident: Incident) -> str:
    """Return the bot's part of an issue's body, without its hidden lines."""
    return "\n\n".join(_incident_paragraphs(evidence, incident))


def recovery_comment(history: History, recovery: Recovery) -> str:
    """Return the comment for an issue that the bot has just closed."""
    return "\n\n".join(_recovery_paragraphs(history, recovery))


def _incident_paragraphs(evidence: SyncEvidence, incident: Incident) -> Iterator[str]:
    """Yield the text of an issue. No line may look like a rule's field, as `Owner: ...` would."""
    history, tests, first = evidence.stored.history, incident.tests, incident.breakages[0]
    subject = "This test fails" if len(tests) == 1 else f"These {len(tests):,} tests fail"
    yield f"**{subject} every time on trunk.**"
    yield comments.list_of_tests(tests)
    yield from comments.owner_paragraphs(evidence.owners.of_all(tests))
    yield f"The failures began in the job {short_code(job_of(first))}."
    yield comments.list_of_changes(first)
    if first.last_good and first.last_good.packages and first.first_bad.packages:
        count = len(first.package_changes)
        yield f"{plural(count, 'package') if count else 'No package'} changed between these runs."
    # We go through the breakages backwards, so that each job ends up with its earliest one.
    starts = {job_of(each): each.first_bad for each in reversed(incident.breakages)}
    if other_jobs := sorted(starts.keys() - {job_of(first)}):
        yield "These jobs are broken too."
        lines = [
            f"{short_code(job)} since {comments.format_run(starts[job])}" for job in other_jobs
        ]
        yield comments.short_list(lines, _MAX_JOBS_LISTED)
    shown = first.streaks[0]
    failure = breakages.latest_failure(history, shown)
    yield f"{short_code(shown.test)} fails with this error."
    yield from comments.failure_paragraphs(evidence.stored, shown.test, failure)
    errors = {
        history.causes.kind(cause): history.causes.first_error(cause)
        for breakage in incident.breakages
        for cause in (breakages.latest_failure(history, each).cause for each in breakage.streaks)
    }
    del errors[history.causes.kind(failure.cause)]
    if other_errors := [short_code(error) for error in errors.values() if error]:
        yield "The other failures have these errors."
        yield comments.short_list(other_errors, _MAX_OTHER_ERRORS_LISTED)
    yield from comments.bisect_paragraphs(evidence, first)
    yield (
        "This issue disables nothing, and the bot closes it when the tests pass again. Until then, "
        "`pytest-quarantine status` prints a command that mutes them."
    )


def _recovery_paragraphs(history: History, recovery: Recovery) -> Iterator[str]:
    if recovery.passing:
        yield f"**Passing again** on trunk, as of {steps.format_time(history.latest_start)} UTC."
        yield comments.list_of_tests(recovery.passing)
    if recovery.idle:
        yield (
            f"**Not run for {plural(history.policy.idle_days, 'day')}.** These tests may have been "
            "removed, renamed, skipped or marked as expected failures."
        )
        yield comments.list_of_tests(recovery.idle)


def summarize(incident: Incident) -> tuple[str, ...]:
    """Return the lines that describe an incident in the plan of `sync`."""
    first_bad = incident.breakages[0].first_bad
    start = first_bad.commit[:10] or steps.format_time(first_bad.started)
    jobs = plural(len({job_of(breakage) for breakage in incident.breakages}), "job")
    return (f"broken in {jobs} since {start}: {_name_of(incident.tests)}",)


def summarize_recovery(recovery: Recovery) -> tuple[str, ...]:
    """Return the lines that say in the plan of `sync` why an issue is closed."""
    groups = {"passing again": recovery.passing, "no longer run": recovery.idle}
    return tuple(f"{label}: {_name_of(tests)}" for label, tests in groups.items() if tests)


def _name_of(tests: list[str]) -> str:
    return f"{tests[0]} and {len(tests) - 1:,} more" if tests[1:] else tests[0]


def job_of(breakage: Breakage) -> str:
    """Return a job's name and tags, such as `test (linux, py3.12)`."""
    run = breakage.first_bad
    tags = ", ".join(sorted(run.tags))
    return f"{run.job} ({tags})" if run.job and tags else run.job or tags or "an unnamed job"
