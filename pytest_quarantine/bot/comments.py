"""Write the Markdown of the bot's issues and status comments, for `bot.issue_store`.

The notices and the issues for broken tests reuse the parts that show a run, a test or a failure.

Any text that came from a test or a person goes inside a code span or a code block. There it cannot
mention a user, link to an issue or trigger one of GitLab's quick actions.

The status comment is a stored format. Later syncs read its stamp, and the stamp has a digest of the
comment's first part (see `status_comment`). If you change the wording of that part, the bot will
rewrite its comment on every open issue.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.bot.markers import OPENED_BY_BOT_MARK, digest_of
from pytest_quarantine.core import error_patterns
from pytest_quarantine.core.markdown import code, fenced, folded_traceback, handles_in, link
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import clip, plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.locations import HistoryLocation
from pytest_quarantine.policy import breakages, steps
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.rule_matches import RuleMatches
from pytest_quarantine.policy.runs import History, Observation, Run, platform_of
from pytest_quarantine.policy.steps import Review, RuleGroup, Step
from pytest_quarantine.project.owners import Owners
from pytest_quarantine.project.status import command_line, history_arguments

# One issue may be for hundreds of tests, so its list of owners has a limit.
MAX_OWNERS = 10
# These limits keep an issue, including its `Test:` lines, under GitHub's 65,536 characters.
_MAX_ERROR_LENGTH = 1500
_MAX_TRACEBACK_LENGTH = 6000
_MAX_REPRO_LENGTH = 4000
_MAX_CODE_SPAN_LENGTH = 300
_MAX_ID_LENGTH_IN_COMMAND = 1000
_MAX_COMMIT_LENGTH = 64
_MAX_RUNS_LISTED = 5
_MAX_PROBLEMS_LISTED = 5
_MAX_PACKAGES_LISTED = 20
_MAX_PROGRESS_LINES = 30
_MAX_TESTS_LISTED = 50
# Comparing test ids is slow, so we look for a likely misspelling among at most this many.
_MAX_IDS_COMPARED = 2000


class StatusComment(NamedTuple):
    """The status comment that an open issue should have now."""

    text: str
    # This digest changes whenever the comment is worth rewriting.
    digest: str
    # These few words tell the user of `sync` what the comment is about.
    summary: str


class SyncEvidence(NamedTuple):
    """What a sync knows about broken tests, from which it writes notices and issues."""

    stored: StoredHistory
    location: HistoryLocation
    broken_streaks: Sequence[Streak]
    owners: Owners


def new_issue_text(stored: StoredHistory, step: Step) -> str:
    """Return the evidence and the instructions that go above the field lines of a new issue."""
    if step.moved_from is None:
        evidence = _flake_paragraphs(stored, step)
    else:
        evidence = [f"This rule was split from #{step.moved_from}.", bullet_list(step.evidence)]
    instructions = (
        "**To end the quarantine**, close this issue. You can also put `Fixes` and this issue's "
        "number in a pull request, whose runs must then prove the fix. The bot closes this issue "
        "itself once the flakes have stopped for long enough. Edit the lines below to change the "
        "rule, or add `Managed: no` to stop the bot from changing it."
    )
    return "\n\n".join([*evidence, instructions, OPENED_BY_BOT_MARK])


def _flake_paragraphs(stored: StoredHistory, step: Step) -> list[str]:
    """Return one failure of a new issue's tests, how flaky they are, and their latest flakes."""
    oldest_first = sorted(
        (flake, test) for test, flakiness in step.flakiness_by_test for flake in flakiness.flakes
    )
    newest_first = oldest_first[::-1]
    # The issue shows the newest flake that the new rule covers, or else the newest flake of all.
    covered = ((flake, test) for flake, test in newest_first if step.covers(stored.history, flake))
    shown_flake, shown_test = next(covered, newest_first[0])
    run_numbers = list(dict.fromkeys(flake.run for flake, _ in newest_first))[:_MAX_RUNS_LISTED]
    subject = "This test was" if len(step.rules) == 1 else f"These {len(step.rules)} tests were"
    how_flaky, action_and_reason = step.evidence[:2]
    return [
        *failure_paragraphs(stored, shown_test, shown_flake),
        f"{subject} {how_flaky}. The action is {action_and_reason}. The latest flakes were",
        bullet_list([format_run(stored.history.runs[number]) for number in run_numbers]),
    ]


def release_text(step: Step) -> str:
    """Return the status comment for an issue that the bot has just closed."""
    evidence = bullet_list(step.evidence)
    return (
        f"**Released.** The quarantine has ended, so failures count again.\n\n{evidence}\n\n"
        "Reopen this issue to undo that."
    )


def partial_release_text(step: Step) -> str:
    """Return the comment for an issue from which the bot has just removed some of the tests."""
    paragraphs = [
        f"**Released {plural(len(step.rules), 'test')}.** Failures count again for",
        list_of_tests([rule.test for rule in step.rules]),
        "The evidence is",
        bullet_list(step.evidence[:_MAX_PROGRESS_LINES]),
        "The other tests stay quarantined. To quarantine a released test again, open an issue "
        "for it. If you only put its line back, the next sync will remove that again.",
    ]
    return "\n\n".join(paragraphs)


def status_comment(
    stored: StoredHistory,
    group: RuleGroup | None,
    review: Review | None,
    problems: list[str],
    now: float,
) -> StatusComment:
    """Return the status comment for an open issue.

    `group` and `review` are None if the issue gives no rule. `problems` are the reasons that the
    issue, or a part of it, is ignored.

    The comment has two parts. The first part has the problems, any likely regression and the rule
    as we understood it. The second part has the figures, which change with every run. The digest
    covers the first part and the date of the newest run. A change to the first part is therefore
    written at once, while the figures alone cause at most one edit a day.
    """
    history = stored.history
    findings = list(_problem_paragraphs(problems, has_rules=group is not None))
    figures: list[str] = []
    summary = "the issue's mistakes" if problems else "the issue's rule and progress toward release"
    if group and review:
        regressions = [streak for streak in review.streaks if streak.is_regression]
        if regressions:
            breakage = breakages.find_breakages(history, regressions)[0]
            findings += _regression_paragraphs(breakage)
            latest_failure = breakages.latest_failure(history, regressions[0])
            figures += failure_paragraphs(stored, regressions[0].test, latest_failure)
            summary = "a likely regression"
        findings.append(_describe_rules(group.rules))
        findings += _misspelling_hints(history, group.rules[0], review)
        if review.tests and len(group.rules) > 1:
            findings += _unknown_tests(history, group.rules)
        if review.tests:
            figures += _progress_paragraphs(history, group.rules[0], review, now)
            if len(group.rules) > 1 and group.rules[0].managed:
                figures.append(
                    "The progress is that of the test which is furthest from its release. "
                    "Each test is released as soon as it is ready."
                )
            if not regressions:
                figures += _last_failure_paragraphs(stored, review)
    day = steps.format_date(history.latest_start) if review and review.tests else ""
    digest = digest_of([findings, day])
    return StatusComment("\n\n".join([*findings, *figures]), digest, summary)


def _problem_paragraphs(problems: Sequence[str], has_rules: bool) -> Iterator[str]:
    if problems:
        yield "**Part of this is ignored.**" if has_rules else "**This issue quarantines nothing.**"
        yield bullet_list([short_code(problem) for problem in problems[:_MAX_PROBLEMS_LISTED]])


def _regression_paragraphs(breakage: breakages.Breakage) -> Iterator[str]:
    yield (
        f"**Likely regression.** {short_code(breakage.streaks[0].test)} now fails every time, "
        "and this issue hides that."
    )
    yield list_of_changes(breakage)


def list_of_changes(breakage: breakages.Breakage) -> str:
    """Return a list of the last good run, the first bad run, and the packages that changed."""
    lines = []
    if breakage.last_good:
        lines.append(f"The last good run was {format_run(breakage.last_good)}")
    lines.append(f"The first bad run was {format_run(breakage.first_bad)}")
    lines += (short_code(str(change)) for change in breakage.package_changes[:_MAX_PACKAGES_LISTED])
    if (unlisted := len(breakage.package_changes) - _MAX_PACKAGES_LISTED) > 0:
        lines.append(f"and {plural(unlisted, 'more package')}")
    return bullet_list(lines)


def bisect_paragraphs(evidence: SyncEvidence, breakage: breakages.Breakage) -> Iterator[str]:
    """Yield the `bisect` commands for a breakage's first test."""
    good, bad, test = breakage.last_good, breakage.first_bad, breakage.streaks[0].test
    if len(test) > _MAX_ID_LENGTH_IN_COMMAND:
        return
    folder = evidence.stored.packages.ids_start_at
    where = "" if folder == "." else f" in {short_code(folder)}"
    # From the history, `bisect` can only start with ordinary runs, and a skipped test has none.
    is_in_history = breakage.streaks[0].is_in_ordinary_runs(evidence.stored.history)
    if good and is_in_history:
        yield f"To find the commit or the package that is at fault, run this command{where}."
        yield fenced(command_line("bisect", test, *history_arguments(evidence.location)), "sh")
    # The reader may not have the history, for example because it is in the CI's cache.
    if good and good.commit != bad.commit and all(map(is_plain_commit, (good.commit, bad.commit))):
        yield f"To search only the commits, which needs no history, run this command{where}."
        commits = (f"--good={good.commit}", f"--bad={bad.commit}")
        yield fenced(command_line("bisect", test, *commits), "sh")
    elif not (good and is_in_history):
        yield f"To find the cause, add a commit at which the test passed, and run this{where}."
        yield fenced(command_line("bisect", test, "--good"), "sh")


def is_plain_commit(commit: str) -> bool:
    """Say whether a recorded commit is a short word, as a hash is. A record may hold any text."""
    return commit.isascii() and commit.isalnum() and len(commit) <= _MAX_COMMIT_LENGTH


def owner_paragraphs(owners: Iterable[str | None]) -> Iterator[str]:
    """Yield a paragraph that mentions the handles in these `owner` texts, if there are any."""
    handles = dict.fromkeys(handle for owner in owners for handle in handles_in(owner or ""))
    if handles:
        yield f"Please take a look, {', '.join(list(handles)[:MAX_OWNERS])}."


def _describe_rules(issue_rules: Sequence[Rule]) -> str:
    """Return a sentence that restates an issue's rules, so that its author can spot a mistake."""
    # The rules of one issue differ only in their test.
    rule = issue_rules[0]
    tests = short_code(rule.test) if len(issue_rules) == 1 else plural(len(issue_rules), "test")
    platforms = short_code(", ".join(rule.platforms)) if rule.platforms else "every platform"
    conditions = [f"on {platforms}"]
    if rule.params:
        conditions.append(f"for the parameters {short_code(rule.params)}")
    if rule.versions:
        conditions.append(f"with {short_code(', '.join(rule.versions))}")
    if rule.error and rule.action != Action.SKIP:
        conditions.append(f"when it fails with {short_code(error_patterns.shown(rule.error))}")
    if rule.action == Action.RERUN and rule.fresh_reruns:
        conditions.append(f"with {plural(rule.fresh_reruns, 'attempt')} in a new process")
    if rule.action == Action.RERUN and rule.rerun_delay:
        conditions.append(f"with a wait of {rule.rerun_delay:g} s")
    if rule.expires:
        conditions.append(f"until {rule.expires}")
    return f"Understood as **{rule.action}** {tests}, {', '.join(conditions)}."


def _misspelling_hints(history: History, rule: Rule, review: Review) -> Iterator[str]:
    """Yield a paragraph if no recorded run has the rule's test, and another for its platforms."""
    if not history.runs:
        return
    if not review.tests:
        start_of_name = rule.test.rpartition("::")[2][:6]
        candidates = [test for test in history.tests if start_of_name in test][:_MAX_IDS_COMPARED]
        similar = difflib.get_close_matches(rule.test, candidates, n=1, cutoff=0.8)
        hint = f" Did you mean {short_code(similar[0])}?" if similar else ""
        yield f"No recorded run has a test of that name.{hint}"
    if unknown := [name for name in rule.platforms if not history.runs_on_platforms([name])]:
        platforms = short_code(", ".join(unknown))
        yield f"No recorded run has the platform {platforms}. Is it spelt right?"


def _unknown_tests(history: History, issue_rules: Sequence[Rule]) -> Iterator[str]:
    """Yield a paragraph that names those of an issue's tests that no recorded run has."""
    matches = RuleMatches(history, issue_rules)
    if unknown := [rule.test for rule in issue_rules if not matches.tests_of(rule)]:
        yield "No recorded run has these tests. They may be misspelt, moved or deleted."
        yield list_of_tests(unknown)


def list_of_tests(tests: Sequence[str]) -> str:
    return short_list(list(map(short_code, tests)), _MAX_TESTS_LISTED)


def short_list(lines: Sequence[str], limit: int) -> str:
    """Return a list of the first `limit` lines, which ends by counting the others."""
    others = [f"and {len(lines) - limit:,} more"] if len(lines) > limit else []
    return bullet_list([*lines[:limit], *others])


def _progress_paragraphs(history: History, rule: Rule, review: Review, now: float) -> Iterator[str]:
    """Yield the recent flake rate of an issue's tests, and their progress toward release."""
    lines = []
    if review.flakiness.flakes:
        lines.append(f"lately {steps.describe_flakes(review.flakiness)}")
    lines += map(steps.describe_progress, review.release_status.platforms)
    lines.append(steps.describe_outlook(rule, review, now))
    yield f"As of {steps.format_date(history.latest_start)}"
    yield bullet_list(lines[:_MAX_PROGRESS_LINES])


def _last_failure_paragraphs(stored: StoredHistory, review: Review) -> Iterator[str]:
    """Yield the newest failure of any of an issue's tests, if one of them has failed."""
    history = stored.history
    last_failures = [
        (history.failures[test][-1], test) for test in review.tests if history.failures.get(test)
    ]
    if last_failures:
        failure, test = max(last_failures)
        yield f"It last failed at {format_run(history.runs[failure.run])}."
        yield from failure_paragraphs(stored, test, failure)


def failure_paragraphs(stored: StoredHistory, test: str, failure: Observation) -> Iterator[str]:
    """Yield the error of one failure, with its traceback and repro command if those are known."""
    error, traceback, repro = stored.failure_detail(test, failure)
    unknown_error = "The test reports of this run do not give the error."
    yield fenced(clip(error, _MAX_ERROR_LENGTH) or unknown_error)
    if traceback:
        yield folded_traceback(clip(traceback, _MAX_TRACEBACK_LENGTH))
    # A shortened command would not work, so we leave out one that is too long.
    if 0 < len(repro) <= _MAX_REPRO_LENGTH:
        yield "This command runs the test on your machine."
        yield fenced(repro, "sh")


def format_run(run: Run) -> str:
    """Return a run's start time as a link to its CI job, followed by its platform and commit."""
    started = link(f"{steps.format_time(run.started)} UTC", run.url)
    commit = f", commit {code(run.commit[:10])}" if run.commit else ""
    return f"{started}{steps.on_platforms(platform_of(run.tags))}{commit}"


def short_code(text: str) -> str:
    """Return text as a code span, and shorten the text if it is very long."""
    if len(text) > _MAX_CODE_SPAN_LENGTH:
        text = text[:_MAX_CODE_SPAN_LENGTH] + "..."
    return code(text)


def bullet_list(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
