"""Whether a rule applies on this machine today, and if not, why not."""

from __future__ import annotations

from pytest_quarantine.cli.project import Project
from pytest_quarantine.core import platforms, rules, versions
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.history import machine


def obstacle(rule: Rule, here: Project) -> str | None:
    if not platforms.hold(tuple(rule.platforms), here.conditions.tags):
        return f"it is for {' or '.join(rule.platforms)}"
    if here.claims.cover(rule.issue):
        return f"its issue {rule.issue} is re-enabled"
    for requirement in rule.versions:
        if not versions.hold((requirement,), machine.installed):
            name = versions.package_of(requirement)
            installed = machine.installed(name)
            found = f"{name} {installed} is installed" if installed else f"{name} is not installed"
            return f"it needs {requirement}, and {found}"
    if rules.has_expired(rule, here.today):
        return f"it expired on {rule.expires}"
    return None
