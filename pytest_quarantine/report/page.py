"""Fill in the template page.html, and return the whole report as one string.

The page needs no other file, so it works offline and as a CI artifact. It shows text from tests and
rules, which we cannot trust. Jinja escapes that text. As a second defence, the page's
Content-Security-Policy forbids all requests, and allows only our own script and style sheet.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2

from pytest_quarantine.core.text import format_age, plural
from pytest_quarantine.policy import steps
from pytest_quarantine.project import descriptions
from pytest_quarantine.project.single_test import StatusByTest
from pytest_quarantine.project.status import ProjectStatus
from pytest_quarantine.report import attention, gaps, rows, trends


class _View(NamedTuple):
    """The top of the page, for all platforms or for one. page.js shows one view at a time."""

    name: str
    totals: str
    cards: list[attention.Card]
    doubts: list[str]
    charts: list[trends.BarChart]


def render(
    status: ProjectStatus,
    *,
    name: str,
    about: str,
    notes: Sequence[str],
    found_gaps: Sequence[gaps.Gap],
    owner_of: Callable[[str], str | None],
) -> str:
    """Return the HTML of the report. The history's database must still be open.

    - `name` is the project's name, and `about` says which runs the page shows.
    - `notes` are warnings for the top of the page.
    - `owner_of` returns the owners of a test file.
    """
    by_view = {rows.ALL_PLATFORMS: StatusByTest(status)}
    platforms = sorted(status.history.runs_by_platform)
    if len(platforms) > 1:
        by_view |= {
            rows.view_name(each): StatusByTest(status.on_platform(each)) for each in platforms
        }
    views = [
        _View(
            view_name,
            descriptions.describe_totals(by_test.status),
            attention.build_cards(by_test, found_gaps),
            gaps.doubts(by_test.status),
            trends.build_charts(status.stored, by_test.status.runs),
        )
        for view_name, by_test in by_view.items()
    ]
    data = rows.TableBuilder(by_view, owner_of).build()
    data |= {"groups": _groups(status, views, data["tests"]), "isOneRun": status.run_count == 1}
    return _load_template().render(
        name=name,
        about=about,
        created=steps.format_time(status.now),
        age=format_age(status.age),
        notes=notes,
        run_count=status.run_count,
        record_command=gaps.RECORD_A_RUN,
        views=views,
        data=data,
        style=_read_asset("page.css"),
        script=_read_asset("page.js"),
    )


def _groups(
    status: ProjectStatus, views: Sequence[_View], table: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """Return the groups of tests to which a link can limit the table, by view and then by key.

    A group is its title and the indexes of its tests in `table`. The group of a card differs from
    view to view. Any other group is the same in all views, and is kept only with the first.
    """
    index_of = {row["id"]: index for index, row in enumerate(table)}

    def group(title: str, tests: Iterable[str]) -> tuple[str, list[int]]:
        return title, [index_of[test] for test in tests]

    groups = {
        view.name: {card.key: group(card.title, card.tests) for card in view.cards}
        for view in views
    }
    in_all_views = groups[rows.ALL_PLATFORMS]
    for card in (card for view in views for card in view.cards):
        for entry in card.entries:
            if len(entry.tests) > 1:
                in_all_views[entry.key] = group(entry.title or card.title, entry.tests)
    for members in status.rule_groups:
        if len(members) > 1:
            tests = [test for reviewed in members for test in reviewed.review.tests]
            title = f"{members[0].rule.action} rule ({descriptions.place_of(members[0])})"
            in_all_views[rows.rule_group_key(members)] = group(title, tests)
    return groups


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    # The table's data can take megabytes, so its JSON has no spaces.
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["csp_hash"] = _csp_hash
    environment.filters["plural"] = plural
    environment.filters["safe_link"] = rows.safe_link
    environment.filters["test_link"] = lambda test: f"#test={quote(test, safe='/:')}"
    return environment.from_string(_read_asset("page.html"))


def _read_asset(name: str) -> str:
    return (resources.files("pytest_quarantine.report") / name).read_text("utf-8")


def _csp_hash(text: str) -> str:
    """Return the hash by which a Content-Security-Policy allows an inline script or style."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
