"""The hidden lines in the bot's issues and comments, which are its only memory.

Each of these lines is a stored format with a version, and docs/formats.md lists them. A stamp holds
only digits, digests and fixed words, so no text from a test can end it early.
"""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

from pytest_quarantine.core.values import StrEnum
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.packages import moved_id

# This hidden line in an issue's body shows that the bot opened the issue, and not a person.
OPENED_BY_BOT_MARK = "<!-- opened by pytest-quarantine -->"
# A stamp lists at most this many tests, so that its text stays within GitHub's limit.
MAX_TESTS_IN_STAMP = 500

_STATUS_PATTERN = re.compile(
    r"<!-- pytest-quarantine v1 gist=(?P<digest>\w*) since=(?P<requested_at>\d{1,12}) "
    r"released=(?P<released>[01]) -->"
)
_NOTICE_PATTERN = re.compile(
    r"<!-- pytest-quarantine notice v1 about=(?P<kind>regression|expiry|recovery) "
    r"at=(?P<at>\d{1,12}) tests=(?P<tests>[\w,]*) -->"
)
# The next two lines must start in the first column. A test's output never does in our texts.
_INCIDENT_PATTERN = re.compile(
    r"^<!-- pytest-quarantine broken v1 gist=(?P<digest>\w*) commit=(?P<commit>\w*) "
    r"since=(?P<since>\d{1,12}) tests=(?P<tests>[\w,]*) -->",
    re.MULTILINE,
)
_END_OF_INCIDENT = "<!-- end of the text by pytest-quarantine -->"


class StatusStamp(NamedTuple):
    """The hidden first line of a status comment, which is the bot's memory of that issue.

    The bot rewrites a status comment only if the new stamp differs from the stored one.
    """

    # This is `StatusComment.digest`. It is stored as `gist`.
    digest: str = ""
    # A person last opened or reopened the issue at this time, in seconds since 1970. The value is 0
    # if only the bot has opened the issue. It is stored as `since`.
    requested_at: int = 0
    # This is true if the bot closed the issue because its tests had passed for long enough.
    released: bool = False

    @classmethod
    def parse(cls, comment_body: str) -> StatusStamp | None:
        """Return the stamp at the start of a comment, or None if the comment has no stamp."""
        match = _STATUS_PATTERN.match(comment_body)
        if match is None:
            return None
        return cls(match["digest"], int(match["requested_at"]), match["released"] == "1")

    def __str__(self) -> str:
        fields = f"gist={self.digest} since={self.requested_at} released={self.released:d}"
        return f"<!-- pytest-quarantine v1 {fields} -->"


class NoticeKind(StrEnum):
    """What a notice is about."""

    REGRESSION = "regression"
    EXPIRY = "expiry"
    RECOVERY = "recovery"


class NoticeStamp(NamedTuple):
    """The hidden first line of a notice, by which later syncs know what has been said."""

    kind: NoticeKind
    # This time is in seconds since 1970. For an expiry, it is the start of the rule's last day.
    # Otherwise it is the start of the newest run that the notice was based on.
    at: int
    # These are the `digest_of_test` of each test that has regressed.
    tests: tuple[str, ...] = ()

    @classmethod
    def parse(cls, comment_body: str) -> NoticeStamp | None:
        """Return the stamp at the start of a comment, or None if the comment is not a notice."""
        match = _NOTICE_PATTERN.match(comment_body)
        if match is None:
            return None
        return cls(NoticeKind(match["kind"]), int(match["at"]), _split(match["tests"]))

    def __str__(self) -> str:
        fields = f"about={self.kind} at={self.at} tests={','.join(self.tests)}"
        return f"<!-- pytest-quarantine notice v1 {fields} -->"


class IncidentStamp(NamedTuple):
    """The hidden line that starts the bot's text in an issue for broken tests."""

    # This digest changes with the jobs and the tests that are broken. It is stored as `gist`.
    digest: str
    # These are the commit and the start time of the first bad run.
    commit: str
    since: int
    # These are the `digest_of_test` of each test that must pass before the issue is closed.
    tests: tuple[str, ...]

    @classmethod
    def parse(cls, issue_body: str) -> IncidentStamp | None:
        """Return the first stamp in an issue's body, or None if there is none."""
        match = _INCIDENT_PATTERN.search(issue_body)
        if match is None:
            return None
        return cls(match["digest"], match["commit"], int(match["since"]), _split(match["tests"]))

    def __str__(self) -> str:
        fields = f"commit={self.commit} since={self.since} tests={','.join(self.tests)}"
        return f"<!-- pytest-quarantine broken v1 gist={self.digest} {fields} -->"

    def around(self, text: str) -> str:
        """Return `text` between this stamp and the line that ends the bot's text."""
        return f"{self}\n\n{text}\n\n{_END_OF_INCIDENT}"


def with_incident_text(issue_body: str, new_text: str) -> str | None:
    """Replace the bot's text in a body with a result of `IncidentStamp.around`.

    What people wrote above and below it stays. This returns None if either end has been deleted.
    """
    start = _INCIDENT_PATTERN.search(issue_body)
    if start is None:
        return None
    _, end, below = issue_body[start.end() :].partition(f"\n{_END_OF_INCIDENT}")
    return issue_body[: start.start()] + new_text + below if end else None


def digest_of(value: object) -> str:
    """Return twelve hexadecimal digits that stand for some text, or for lists of texts."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def digest_of_test(stored: StoredHistory, test: str) -> str:
    """Return a digest for a test, which is the same in whichever folder `sync` runs."""
    return digest_of(moved_id(test, stored.packages.ids_start_at, "."))


def _split(digests: str) -> tuple[str, ...]:
    return tuple(filter(None, digests.split(",")))
