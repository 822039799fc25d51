"""A pytest plugin and a command that skip, mute or retry the tests that a list names.

pytest enters through the package `plugin`, and the `pytest-quarantine` command through `cli`.
docs/architecture.md describes the other packages.

Three things here are public: `Rule`, the hooks in `hookspecs`, and the optional plugin
`pytest_quarantine.pytorch`. Every other module is private.

The word PYTEST_DONT_REWRITE in this docstring tells pytest not to rewrite this module's
assertions. Without the word, a script that imports `Rule` and then calls `pytest.main()` would get
a warning that the module was imported too early to be rewritten.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_quarantine.core.rules import Rule
else:
    # `Rule` is imported on first use. pytest rewrites the assertions of a plugin's modules, which
    # is slow. `plugin/__init__.py` turns that off, but runs only after this file has been imported.
    def __getattr__(name):
        if name != "Rule":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pytest_quarantine.core.rules import Rule

        return Rule


__all__ = ["Rule"]
