"""PyTorch's lists of disabled tests, in their three JSON shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pytest_quarantine.sources import entries, issue_text
from pytest_quarantine.sources.listing import Listing, SourceError, check_count


def read_table(document: Mapping[str, Any], listing: Listing) -> None:
    """Read `{test: [number, url, platforms]}`, or the same without the number."""
    check_count(len(document))
    if document and not any(map(_is_entry, document.values())):
        raise SourceError("it is JSON, but not a list of tests")
    for number, (test, value) in enumerate(document.items(), 1):
        place = f'entry "{test.strip()}"' if len(test) < 200 else f"entry {number}"
        if not _is_entry(value):
            entries.drop(
                listing, place, 'expected ["issue number", "issue URL", ["platform", ...]]'
            )
            continue
        # Ports of PyTorch write [""] for "everywhere".
        platforms = [each for each in value[-1] if not isinstance(each, str) or each.strip()]
        issue = value[-2] or (f"#{value[0]}" if value[0] else None)
        entries.add(listing, place, {"test": test, "issue": issue, "platforms": platforms})


def _is_entry(value: object) -> bool:
    return isinstance(value, list) and len(value) in (2, 3) and isinstance(value[-1], list)


def read_search(items: object, listing: Listing) -> None:
    """Read GitHub's answer to an issue search, which also holds unrelated issues."""
    if not isinstance(items, list):
        raise SourceError('"items" must be a list of issues')
    check_count(len(items))
    for position, item in enumerate(items, 1):
        issue = {k.strip().lower(): v for k, v in item.items()} if isinstance(item, dict) else {}
        place = f"issue {issue['number']}" if "number" in issue else f"item {position}"
        title, body = issue.get("title"), issue.get("body") or ""
        if not isinstance(title, str) or not isinstance(body, str):
            entries.drop(listing, place, "expected an issue with a title and a body")
        elif str(issue.get("state")).strip().lower() != "closed" and not issue.get("pull_request"):
            url = issue.get("html_url") or issue.get("url")
            issue_text.add_issue(listing, place, title, body, url)
