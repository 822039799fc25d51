"""Skip, mute or rerun flaky and broken tests from a list.

`Rule`, the hooks in `hookspecs` and the plugin `pytest_quarantine.pytorch` are public.
Every other module is private.

PYTEST_DONT_REWRITE: so that importing `Rule` before `pytest.main()` draws no warning.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_quarantine.core.rules import Rule
else:
    # Nothing may be imported until the plugin has told pytest not to rewrite it.
    def __getattr__(name):
        if name != "Rule":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pytest_quarantine.core.rules import Rule

        return Rule


__all__ = ["Rule"]
