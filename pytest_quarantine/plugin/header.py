"""The lines at the top of a run: its sources, its modes and its tags."""

from __future__ import annotations

from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.plugin.facts import Facts
from pytest_quarantine.plugin.snapshot import Snapshot


class Header:
    def __init__(self, snapshot: Snapshot, facts: Facts) -> None:
        self._snapshot = snapshot
        self._facts = facts

    def pytest_report_header(self) -> list[str]:
        snapshot, settings = self._snapshot, self._snapshot.settings
        parts = [one_line(source) for source in snapshot.sources]
        if settings.enabled and settings.reruns:
            parts.append(f"up to {plural(settings.reruns, 'rerun')} for any failing test")
        if snapshot.claims and snapshot.claims.references and (parts or settings.reenable):
            issues = ", ".join(map(str, snapshot.claims.references))
            parts.append(one_line(f"re-enabling the tests of {issues}"))
        if settings.probing:
            parts.append(f"probing quarantined tests, {plural(settings.probe, 'run')} each")
        if settings.stress_runs:
            which = (
                f"tests changed since {settings.changed_since}"
                if settings.changed_since
                else "tests"
            )
            parts.append(one_line(f"stressing {which}, {plural(settings.stress_runs, 'run')} each"))
        if not parts and not (settings.platforms or settings.platform_env):
            return []
        tags = ", ".join(sorted(self._facts.tags))
        return [*(f"quarantine: {part}" for part in parts), f"quarantine tags: {tags}"]
