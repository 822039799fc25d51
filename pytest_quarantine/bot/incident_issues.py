"""Keep one issue for each incident on trunk, for `sync --report-broken`.

`policy.incidents` decides which broken tests belong together, and when they have recovered. This
module opens, updates and closes their issues, and `incident_text` words them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from pytest_quarantine.bot import comments, incident_text, markers
from pytest_quarantine.bot.comments import SyncEvidence
from pytest_quarantine.bot.markers import IncidentStamp, NoticeKind, NoticeStamp
from pytest_quarantine.bot.session import TrackerSession
from pytest_quarantine.bot.stores import SyncEdit
from pytest_quarantine.core.text import plural
from pytest_quarantine.formats import issue_body
from pytest_quarantine.policy import incidents
from pytest_quarantine.policy.incidents import FiledIncident, Incident
from pytest_quarantine.policy.runs import latest_run
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.trackers.base import Issue


class IncidentIssues:
    """Brings the issues for broken tests in line with the history, or only plans that."""

    def __init__(self, session: TrackerSession, evidence: SyncEvidence, apply: bool) -> None:
        self._session = session
        self._evidence = evidence
        self._history = evidence.stored.history
        self._apply = apply
        # This holds each issue for broken tests that we have found, by its number.
        self._issues: dict[int, tuple[Issue, IncidentStamp]] = {}
        self._edits: list[SyncEdit] = []

    def bring_up_to_date(self) -> list[SyncEdit]:
        """Open, update and close issues as needed, and return what was done or planned."""
        found = self._find_incidents()
        for incident in found:
            if incident.filed:
                issue, stamp = self._issues[incident.filed.key]
                with self._session.continue_after_failure(issue.url):
                    self._maintain(incident, issue, stamp)
        new = [incident for incident in found if incidents.needs_issue(self._history, incident)]
        new.sort(key=lambda incident: -len(incident.tests))
        limit = self._history.policy.most_new
        for incident in new[:limit]:
            with self._session.continue_after_failure(incident.tests[0]):
                self._open(incident)
        if new[limit:]:
            self._session.warnings.append(
                f"{plural(len(new[limit:]), 'more breakage')} must wait for a later sync, "
                f"because most_new is {limit}"
            )
        return self._edits

    def _find_incidents(self) -> list[Incident]:
        history, streaks = self._history, self._evidence.broken_streaks
        filed = self._read(self._session.open_issues)
        found = incidents.find_incidents(history, streaks, filed)
        starts = [
            each.breakages[0].first_bad.started
            for each in found
            if incidents.needs_issue(history, each)
        ]
        if not starts:
            return found
        # Someone may have closed the issue, or it may lack the label. Only an issue that has
        # changed since the tests broke can matter. The extra day allows for a wrong clock.
        filed += self._read(self._session.tracker.issues_changed_since(min(starts) - DAY))
        return incidents.find_incidents(history, streaks, filed)

    def _read(self, issues: Iterable[Issue]) -> list[FiledIncident]:
        """Return the incidents of those issues that are for broken tests, and are new to us."""
        filed = []
        for issue in issues:
            stamp = IncidentStamp.parse(issue.body)
            # A person may have turned the issue into a rule. It is then treated only as a rule.
            if not stamp or issue.number in self._issues or issue_body.TITLE.match(issue.title):
                continue
            # An issue that has none of our tests belongs to another package of a monorepo.
            tests = frozenset(filter(None, map(self._tests_by_digest.get, stamp.tests)))
            # An untrusted author may be the bot itself, which must not open an issue at every
            # sync. So such an issue counts for as long as it is open, where everyone can see it.
            if tests and (not issue.closed or self._session.trusts(issue)):
                self._issues[issue.number] = (issue, stamp)
                closed_at = issue.closed or None
                filed.append(
                    FiledIncident(issue.number, stamp.commit, stamp.since, tests, closed_at)
                )
        return filed

    @functools.cached_property
    def _tests_by_digest(self) -> dict[str, str]:
        stored = self._evidence.stored
        tests = (*self._history.tests, *stored.uncollected_paths)
        return {markers.digest_of_test(stored, test): test for test in tests}

    def _maintain(self, incident: Incident, issue: Issue, stamp: IncidentStamp) -> None:
        warnings = self._session.warnings
        if issue.closed:
            streaks = (streak for breakage in incident.breakages for streak in breakage.streaks)
            first_later_run = self._history.first_run_after(issue.closed)
            if any(streak.failed_runs >> first_later_run for streak in streaks):
                warnings.append(f"{issue.url} was closed, but its tests are still broken")
        elif not (self._session.trusts(issue) and self._session.tracker.has_label(issue)):
            warnings.append(_not_maintained(issue))
        elif incident.breakages:
            self._update(incident, issue, stamp)
        else:
            self._close_if_recovered(issue, stamp)

    def _open(self, incident: Incident) -> None:
        url = ""
        if self._apply:
            body = self._stamp_for(incident, ()).around(
                incident_text.body(self._evidence, incident)
            )
            issue = self._session.tracker.create(incident_text.title(incident), body)
            if not (self._session.trusts(issue) and self._session.tracker.has_label(issue)):
                self._session.warnings.append(_not_maintained(issue))
            url = issue.url
        self._edits.append(SyncEdit("report", url, (), incident_text.summarize(incident)))

    def _update(self, incident: Incident, issue: Issue, old: IncidentStamp) -> None:
        """Rewrite the bot's part of the body if other tests or jobs are broken now."""
        new = self._stamp_for(incident, old.tests)
        # If the history no longer reaches back to the last pass, the issue knows the start better.
        lacks_pass = all(streak.last_good < 0 for streak in incident.breakages[0].streaks)
        if new == old or (lacks_pass and old.since < new.since):
            return
        if body := markers.with_incident_text(
            issue.body, new.around(incident_text.body(self._evidence, incident))
        ):
            if self._apply:
                self._session.tracker.edit(issue.number, issue.title, body)
            self._edits.append(SyncEdit("update", issue.url, (), incident_text.summarize(incident)))

    def _close_if_recovered(self, issue: Issue, stamp: IncidentStamp) -> None:
        history = self._history
        # After the history has been lost, we must wait until each test has run again.
        if not all(digest in self._tests_by_digest for digest in stamp.tests):
            return
        tests = [self._tests_by_digest[digest] for digest in stamp.tests]
        recovery = incidents.recovery_of(history, tests, stamp.since)
        if recovery is None:
            return
        # If we have closed the issue before, a person has reopened it in spite of the passes. It
        # then stays open until the tests have failed and recovered once more.
        last_failure = max((latest_run(history.failed_runs.get(t, 0)) for t in tests), default=-1)
        for notice in self._session.notices_on(issue):
            is_recovery = notice.kind is NoticeKind.RECOVERY
            if is_recovery and last_failure < history.first_run_after(notice.at):
                return
        if self._apply:
            # We close the issue first. If the sync died between the two writes in the other order,
            # the next sync would conclude that a person had reopened the issue.
            self._session.tracker.close(issue.number)
            notice = NoticeStamp(NoticeKind.RECOVERY, int(history.latest_start))
            text = incident_text.recovery_comment(history, recovery)
            self._session.tracker.comment(issue.number, f"{notice}\n{text}")
        self._edits.append(
            SyncEdit("close", issue.url, (), incident_text.summarize_recovery(recovery))
        )

    def _stamp_for(self, incident: Incident, earlier_tests: Iterable[str]) -> IncidentStamp:
        """Return an incident's stamp. It keeps the digests of the tests that were in it earlier.

        A test also leaves an incident when it is skipped, and we must still wait for it to pass.
        """
        digests = [markers.digest_of_test(self._evidence.stored, test) for test in incident.tests]
        jobs = sorted({incident_text.job_of(breakage) for breakage in incident.breakages})
        first_bad = incident.breakages[0].first_bad
        return IncidentStamp(
            markers.digest_of([jobs, sorted(digests)]),
            first_bad.commit if comments.is_plain_commit(first_bad.commit) else "",
            int(first_bad.started),
            tuple(dict.fromkeys([*digests, *earlier_tests]))[: markers.MAX_TESTS_IN_STAMP],
        )


def _not_maintained(issue: Issue) -> str:
    return (
        f"{issue.url} reports broken tests, but will not be updated or closed: its author needs "
        "write access or a place in trusted_authors, and it needs the tracker's label, if any"
    )
