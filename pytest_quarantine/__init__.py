"""Skip, mute or rerun flaky and broken tests from a list.

`Rule`, the hooks in `hookspecs` and the plugin `pytest_quarantine.pytorch` are public.
Every other module is private.

PYTEST_DONT_REWRITE: so that importing `Rule` before `pytest.main()` draws no warning.
"""

from pytest_quarantine.core.rules import Rule

__all__ = ["Rule"]
