"""Put the page together. It loads nothing, and its policy lets no other script run."""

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
from pytest_quarantine.policy.overview import overview
from pytest_quarantine.report import attention, trends
from pytest_quarantine.report.rows import Rows


def _asset(name: str) -> str:
    return (resources.files("pytest_quarantine.report") / name).read_text("utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def render(
    loaded: StoredHistory,
    listed: Sequence[Rule],
    *,
    name: str,
    about: str,
    notes: Sequence[str],
    gaps: Sequence[str],
    owner_of: Callable[[str], str | None],
    commands_for: Callable[[breakages.Breakage], list[str]],
    now: float,
) -> str:
    history = loaded.history
    found = overview(history, now)
    reviews = list(zip(listed, decide.reviews(history, listed, now), strict=True))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["digest"] = _digest
    environment.filters["link"] = lambda test: f"#test={quote(test, safe='/:')}"
    return environment.from_string(_asset("page.html")).render(
        name=name,
        about=about,
        made=f"{steps.format_utc(now):%Y-%m-%d %H:%M}",
        notes=notes,
        has_runs=bool(history.runs),
        groups=attention.groups(history, found, reviews, commands_for, gaps, now),
        charts=trends.charts(loaded),
        data=Rows(loaded, found, reviews, owner_of, now).data(),
        style=_asset("page.css"),
        script=_asset("page.js"),
    )
