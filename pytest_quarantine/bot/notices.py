"""Tell a rule's owner of a likely regression, or that the rule is about to expire.

The status comment shows both, but an edit to a comment notifies nobody. So each gets a new comment,
which we call a notice. A notice and the record that it was sent are one write, because its stamp is
its first line. A sync that is killed can therefore neither lose nor repeat a notice.
"""

from __future__ import annotations

import calendar
import datetime
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.bot import comments, markers
from pytest_quarantine.bot.comments import SyncEvidence
from pytest_quarantine.bot.issue_store import IssueStore
from pytest_quarantine.bot.markers import NoticeKind, NoticeStamp
from pytest_quarantine.bot.stores import SyncEdit
from pytest_quarantine.core import rules
from pytest_quarantine.core.markdown import handles_in
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import breakages, steps
from pytest_quarantine.policy.findings import Streak
from pytest_quarantine.policy.incidents import has_passed_since
from pytest_quarantine.policy.rule_matches import RuleMatches
from pytest_quarantine.policy.steps import RuleGroup

# A rule is about to expire from this long before its last day.
_EXPIRY_WARNING = datetime.timedelta(days=7)


class _Notice(NamedTuple):
    """A comment that is due, before the owners have been added to it."""

    stamp: NoticeStamp
    paragraphs: list[str]
    # These few words tell the user of `sync` what the notice is about.
    summary: str
    # The owners of these tests are mentioned if the rule names no owner.
    tests: Sequence[str]


def post_notices(
    store: IssueStore, groups: Sequence[RuleGroup], evidence: SyncEvidence, now: float, apply: bool
) -> list[SyncEdit]:
    """Post the notices that these issues should have but lack, or only list them."""
    history, session = evidence.stored.history, store.session
    matches = RuleMatches(history, [rule for group in groups for rule in group.rules])
    regressions = [streak for streak in evidence.broken_streaks if streak.is_regression]
    edits = []
    for group in groups:
        rule, issue = group.rules[0], store.issue_of(group)
        tests = {test for member in group.rules for test in matches.tests_of(member)}
        hidden = _hidden_by(rule, [each for each in regressions if each.test in tests], evidence)
        if not (hidden or _expires_soon(rule, now)):
            continue
        with session.continue_after_failure(issue.url):
            posted = session.notices_on(issue)
            for notice in (
                *_regression_notice(evidence, hidden, posted),
                *_expiry_notice(rule, sorted(tests), posted, now),
            ):
                owners = [rule.owner] if rule.owner else evidence.owners.of_all(notice.tests)
                mention = list(comments.owner_paragraphs(owners))
                if apply:
                    text = "\n\n".join([notice.paragraphs[0], *mention, *notice.paragraphs[1:]])
                    session.tracker.comment(issue.number, f"{notice.stamp}\n{text}")
                whom = (
                    ", ".join(handles_in(" ".join(mention))) or "nobody, as no owner has a handle"
                )
                edits.append(
                    SyncEdit("notify", issue.url, (), (notice.summary, f"mentions {whom}"))
                )
    return edits


def expiry_warnings(groups: Sequence[RuleGroup], now: float) -> list[str]:
    """Return a warning for each rule that is about to expire. A file has no place for a notice."""
    warnings = (
        f"{rules.origin(rule)}: the rule expires after {rule.expires}"
        + (f"; its owner is {rule.owner}" if rule.owner else "")
        for rule in (group.rules[0] for group in groups)
        if _expires_soon(rule, now)
    )
    # A table for several tests is a group for each of them.
    return list(dict.fromkeys(warnings))


def _expires_soon(rule: Rule, now: float) -> bool:
    today = steps.to_datetime(now).date()
    return rule.expires is not None and today <= rule.expires <= today + _EXPIRY_WARNING


def _hidden_by(rule: Rule, regressions: Sequence[Streak], evidence: SyncEvidence) -> list[Streak]:
    """Return the regressions that this rule hides. Another issue may have the other platforms."""
    if not regressions or rule.action not in (Action.MUTE, Action.SKIP):
        return []
    covered_runs = evidence.stored.history.runs_on_platforms(rule.platforms)
    return [streak for streak in regressions if streak.failed_runs & covered_runs]


def _regression_notice(
    evidence: SyncEvidence, regressions: Sequence[Streak], posted: Sequence[NoticeStamp]
) -> Iterator[_Notice]:
    """Yield a notice for the regressed tests that have had none, or have recovered since theirs."""
    stored, history = evidence.stored, evidence.stored.history
    digests = {
        test: markers.digest_of_test(stored, test)
        for test in sorted({streak.test for streak in regressions})[: markers.MAX_TESTS_IN_STAMP]
    }
    told = {
        streak.test
        for streak in regressions
        for stamp in posted
        if digests.get(streak.test) in stamp.tests
        and not has_passed_since(history, streak, stamp.at)
    }
    tests = [test for test in digests if test not in told]
    if not tests:
        return
    breakage = breakages.find_breakages(history, [s for s in regressions if s.test in tests])[0]
    subject = comments.short_code(tests[0]) if len(tests) == 1 else plural(len(tests), "test")
    first = breakage.streaks[0]
    paragraphs = [
        f"**Likely regression.** {subject} now {'fails' if len(tests) == 1 else 'fail'} every "
        "time, and this issue hides that from the builds.",
        *([comments.list_of_tests(tests), "The failures began here."] if len(tests) > 1 else []),
        comments.list_of_changes(breakage),
        *comments.failure_paragraphs(stored, first.test, breakages.latest_failure(history, first)),
        *comments.bisect_paragraphs(evidence, breakage),
        "Fix the fault, or close this issue so that the failures count again.",
    ]
    stamp = NoticeStamp(
        NoticeKind.REGRESSION, int(history.latest_start), (*map(digests.pop, tests),)
    )
    yield _Notice(stamp, paragraphs, "a likely regression", tests)


def _expiry_notice(
    rule: Rule, tests: Sequence[str], posted: Sequence[NoticeStamp], now: float
) -> Iterator[_Notice]:
    """Yield a notice if the rule is about to expire, and has had none for this date."""
    if rule.expires is None or not _expires_soon(rule, now):
        return
    stamp = NoticeStamp(NoticeKind.EXPIRY, calendar.timegm(rule.expires.timetuple()))
    if stamp not in posted:
        paragraphs = [
            f"**This quarantine is about to expire.** Its last day is {rule.expires} (UTC). "
            "After that, failures count again.",
            "To extend it, change the date in this issue's `Expires:` line. If the quarantine is "
            "no longer needed, close this issue.",
        ]
        summary = f"the rule expires after {rule.expires}"
        yield _Notice(stamp, paragraphs, summary, tests or [rule.test])
