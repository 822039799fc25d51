"""A snapshot as text, on its way to a worker or a child."""

from __future__ import annotations

import base64
import datetime
import json
from typing import Any

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.claims import Claims
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.core.shelves import Shelf
from pytest_quarantine.plugin import options
from pytest_quarantine.plugin.snapshot import Snapshot


def pack(snapshot: Snapshot) -> str:
    return json.dumps(
        {
            "settings": snapshot.settings.to_data(),
            "rules": [_packed(each) for each in snapshot.rules],
            "today": snapshot.today.isoformat(),
            "changes": snapshot.changes,
            "claims": snapshot.claims,
        }
    )


def unpack(packed: str, config: pytest.Config) -> Snapshot:
    data = json.loads(packed)
    # Tags describe the machine that runs the tests, so each process reads its own.
    own = {"platforms": options.read(config).platforms}
    settings = Settings.from_data(data["settings"] | own)
    snapshot = Snapshot(settings, datetime.date.fromisoformat(data["today"]))
    snapshot.rules = [_unpacked(each) for each in data["rules"]]
    snapshot.changes = data["changes"]
    snapshot.claims = data["claims"] and Claims.from_data(data["claims"])
    return snapshot


def _packed(each: Rule | Shelf) -> Any:
    if isinstance(each, Shelf):
        return [base64.b64encode(part).decode() for part in each.parts]
    return rules.to_data(each)


def _unpacked(data: Any) -> Rule | Shelf:
    if isinstance(data, list):
        return Shelf([base64.b64decode(part) for part in data])
    return rules.from_data(data)
