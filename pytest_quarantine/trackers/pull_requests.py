"""The fixes that the pull request under test claims, in its text and in its commits."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.core.claims import (
    REPOSITORY_PATTERN,
    ClaimedFixes,
    IssueReference,
    parse_reference,
)
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.formats import markdown
from pytest_quarantine.system.git import ask_git
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.connection import Forge

_TIME_LIMIT = 13.0


class _Request(NamedTuple):
    repository: str
    number: str
    # Its title and description, where the forge would act on them.
    texts: list[str]
    base: str
    head: str
    is_cut: bool = False


def claimed(folder: Path, may_ask: bool, warnings: list[str]) -> ClaimedFixes:
    """With `may_ask`, get from the forge what the CI's variables and the clone do not hold."""
    forge = connection.running_ci()
    request = (_gitlab() if forge is Forge.GITLAB else _actions(forge, warnings)) if forge else None
    if forge is None or request is None:
        return ClaimedFixes(
            home=os.environ.get("GITHUB_REPOSITORY") or os.environ.get("CI_PROJECT_PATH", "")
        )
    texts = list(request.texts)
    log = ask_git(
        folder, "log", "--format=%B", "--end-of-options", f"{request.base}..{request.head}"
    )
    messages = [log or ""]
    if may_ask and (log is None or request.is_cut):
        try:
            if not (api := connection.own_api(forge)):
                raise InputError("the CI names no API")
            address = connection.Address(forge, request.repository, api.rstrip("/"))
            with connection.connect(address, time.monotonic() + _TIME_LIMIT) as tracker:
                if request.is_cut:
                    texts.append(tracker.description(int(request.number)))
                if log is None:
                    messages = tracker.commit_messages(int(request.number))
        except InputError as error:
            what = "commits are not in this clone" if log is None else "description is cut short"
            warnings.append(
                f"a claimed fix may have been missed: the pull request's {what}, "
                f"and asking {forge} failed: {error}"
            )
    said = (line for text in texts for line in markdown.outside_code(text))
    # A commit message is not Markdown.
    lines = [*map(without_code_spans, said), *"\n".join(messages).splitlines()]
    found = closed_by(lines, forge, request.repository)
    return ClaimedFixes(tuple(dict.fromkeys(found)), request.repository)


def _actions(forge: Forge, warnings: list[str]) -> _Request | None:
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event: Any = json.loads(Path(path).read_bytes())
        if not (request := event.get("pull_request")):
            return None
        base, head = request.get("base") or {}, request.get("head") or {}
        about = event.get("repository") or {}
        texts = [str(request.get("body") or "")]
        if forge is Forge.GITEA:
            texts.append(str(request.get("title") or ""))
        elif len({base.get("ref"), about.get("default_branch")} - {None}) > 1:
            texts = []  # GitHub closes nothing for a pull request into another branch.
        return _Request(
            os.environ.get("GITHUB_REPOSITORY") or str(about.get("full_name", "")),
            str(request.get("number") or event.get("number")),
            texts,
            str(
                base.get("sha") or f"origin/{base.get('ref') or os.environ.get('GITHUB_BASE_REF')}"
            ),
            str(head.get("sha") or "HEAD"),
        )
    except (OSError, ValueError, AttributeError):
        warnings.append("a claimed fix may have been missed: GITHUB_EVENT_PATH cannot be read")
        return None


def _gitlab() -> _Request | None:
    def told(name: str) -> str:
        return os.environ.get(f"CI_MERGE_REQUEST_{name}", "")

    if not (told("IID") or told("DESCRIPTION")):
        return None
    closes = len({told("TARGET_BRANCH_NAME"), os.environ.get("CI_DEFAULT_BRANCH", "")} - {""}) < 2
    is_cut = closes and told("DESCRIPTION_IS_TRUNCATED") == "true"
    # The cut may have come in the middle of a number.
    description = told("DESCRIPTION").rpartition(" ")[0] if is_cut else told("DESCRIPTION")
    return _Request(
        told("PROJECT_PATH") or os.environ.get("CI_PROJECT_PATH", ""),
        told("IID"),
        [told("TITLE"), description] if closes else [],
        told("DIFF_BASE_SHA") or f"origin/{told('TARGET_BRANCH_NAME')}",
        "HEAD",
        is_cut,
    )


_ANY_URL = r"https?://[^\s/]+/[\w./-]+/(?:issues|work_items)/\d+"
_NINE = r"close[sd]?|fix(?:e[sd])?|resolve[sd]?"
_GITLAB_REFERENCE = rf"(?:(?:{REPOSITORY_PATTERN}*)?#\d+|{_ANY_URL})\b"
_CLOSING = {
    Forge.GITHUB: re.compile(
        rf"\b(?:{_NINE})(?::[ \t]*|[ \t]+)((?:{REPOSITORY_PATTERN})?#\d+|GH-\d+|{_ANY_URL})\b", re.I
    ),
    Forge.GITEA: re.compile(
        rf"(?<![^\s(\[])(?:{_NINE}):? ((?:{REPOSITORY_PATTERN})?#\d+|{_ANY_URL})"
        r"(?=[\s)\]'\"]|[:;,.?!](?:\s|$)|$)",
        re.I,
    ),
    # Here only the first letter may be a capital, and one keyword covers a list.
    Forge.GITLAB: re.compile(
        r"\b(?:[Cc]los(?:e[sd]?|ing)|[Ff]ix(?:e[sd]|ing)?|[Rr]esolv(?:e[sd]?|ing)"
        r"|[Ii]mplement(?:s|ed|ing)?):? +"
        rf"((?:(?:issues? +)?{_GITLAB_REFERENCE}(?: *,? +and +| *,? *))+)"
    ),
}
_CODE_SPAN = re.compile(r"(`+)[^`\n].*?\1")


def closed_by(lines: Iterable[str], forge: Forge, repository: str) -> Iterator[IssueReference]:
    """Yield the issues that these lines, written in `repository`, say are fixed."""
    home = repository.lower()
    for line in lines:
        for closing in _CLOSING[forge].finditer(line):
            for word in re.findall(rf"{_ANY_URL}|[\w./-]*#\d+|GH-\d+", closing[1], re.IGNORECASE):
                key, named = parse_reference(word)
                if named and "/" not in named:  # GitLab's `project#12`, in the same group.
                    named = f"{home.rpartition('/')[0]}/{named}"
                yield IssueReference(key, named or home)


def without_code_spans(line: str) -> str:
    return _CODE_SPAN.sub("`", line)
