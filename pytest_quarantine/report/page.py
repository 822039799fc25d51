"""Fill in the template page.html, and return the whole report as one string.

The page needs no other file, so it works offline and as a CI artifact. It shows text from tests and
rules, which we cannot trust. Jinja escapes that text. As a second defence, the page's
Content-Security-Policy forbids all requests, and allows only our own script and style sheet.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable, Sequence
from importlib import resources
from urllib.parse import quote

import jinja2

from pytest_quarantine.core.rules import Rule
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import breakages, decide, steps
from pytest_quarantine.policy.overview import build_overview
from pytest_quarantine.report import attention, trends
from pytest_quarantine.report.rows import TableBuilder


def render(
    stored: StoredHistory,
    rules: Sequence[Rule],
    *,
    name: str,
    runs_description: str,
    notes: Sequence[str],
    record_problems: Sequence[str],
    owner_of: Callable[[str], str | None],
    commands_for: Callable[[breakages.Breakage], list[str]],
    now: float,
) -> str:
    """Return the HTML of the report. The history's database must still be open.

    - `name` is the project's name, and `runs_description` says which runs the page shows.
    - `notes` are warnings for the top of the page.
    - `record_problems` are messages about records that are damaged or cut off.
    - `owner_of` returns the owners of a test file.
    - `commands_for` returns the `add` commands that would mute a group of broken tests.
    """
    history = stored.history
    summary = build_overview(history, now)
    reviews = list(zip(rules, decide.review_rules(history, rules, now), strict=True))
    return _load_template().render(
        name=name,
        about=runs_description,
        created=steps.format_time(now),
        notes=notes,
        has_runs=bool(history.runs),
        cards=attention.build_cards(history, summary, reviews, commands_for, record_problems, now),
        charts=trends.build_charts(stored),
        data=TableBuilder(stored, summary, reviews, owner_of, now).build(),
        style=_read_asset("page.css"),
        script=_read_asset("page.js"),
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    # The table's data can take megabytes, so its JSON has no spaces.
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["csp_hash"] = _csp_hash
    environment.filters["test_link"] = lambda test: f"#test={quote(test, safe='/:')}"
    return environment.from_string(_read_asset("page.html"))


def _read_asset(name: str) -> str:
    return (resources.files("pytest_quarantine.report") / name).read_text("utf-8")


def _csp_hash(text: str) -> str:
    """Return the hash by which a Content-Security-Policy allows an inline script or style."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
