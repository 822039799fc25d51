"""Whether a rule applies on this machine today, and if not, why not."""

from __future__ import annotations

from pytest_quarantine.cli.project import Project
from pytest_quarantine.core import platforms, rules, versions
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.history import installed


def is_re_enabled(rule: Rule, here: Project) -> bool:
    is_here = platforms.hold(tuple(rule.platforms), here.conditions.tags)
    return is_here and here.claims.cover(rule.issue)


def obstacle(rule: Rule, here: Project) -> str | None:
    if not platforms.hold(tuple(rule.platforms), here.conditions.tags):
        return f"it is for {' or '.join(rule.platforms)}"
    if is_re_enabled(rule, here):
        return f"its issue {rule.issue} is re-enabled"
    for requirement in rule.versions:
        if not versions.hold((requirement,), installed.version_of):
            name = versions.package_of(requirement)
            version = installed.version_of(name)
            found = f"{name} {version} is installed" if version else f"{name} is not installed"
            return f"it needs {requirement}, and {found}"
    if rules.has_expired(rule, here.today):
        return f"it expired on {rule.expires}"
    return None
