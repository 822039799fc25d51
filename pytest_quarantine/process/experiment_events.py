"""What the command and the pytest of one experiment say to each other."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PLUGIN = "pytest_quarantine.plugin.children.experiment"
# It names the folder that holds the orders and the journal.
VARIABLE = "_QUARANTINE_LAB"

# The events. Each is sent as a list: this word, then its values.
READY = "ready"  # The options and variables that matter; whether a retry plugin is installed.
IMPORTING = "importing"  # A file.
UNCOLLECTED = "uncollected"  # Whether the test's file failed (or else skipped), and why.
COLLECTED = "collected"  # The earlier tests; if the test is missing, its file's others; the tags.
STARTED = "started"  # Any test's id.
RAN = "ran"  # The test's outcome, error, seconds, and if asked for its source and traceback.
STATE = "state"  # Values by name, by module, as the test is about to start.
EFFECT = "effect"  # A new file or folder, or None for anything else that another run could notice.

# Among the modules of a STATE.
VARIABLES = "<variables>"
PROCESS = "<process>"


class Orders(NamedTuple):
    test: str
    # To be collected, in this order. They include the test's own.
    files: Sequence[str]
    before: Sequence[str] = ()
    # In place of `before`: every other test that pytest's arguments select.
    whole_suite: bool = False
    # Files of that suite that are not to be imported.
    ignored: Sequence[str] = ()
    # Nothing is run if one of `before` is missing.
    needs_all: bool = False
    times: int = 1
    # Once the test has taken this long, and has run twice, it is not run again.
    seconds: float | None = None
    stops_at_failure: bool = False
    # The test comes last, so the errors of all wider fixtures' teardowns fall on it.
    counts_wider_teardown: bool = True
    seed: int | None = None
    load: bool = False
    watch: bool = False
    # A person reads its output.
    is_shown: bool = False
    lifeline: Sequence[int] = ()


def collectable(rootdir: Path, file: str) -> str:
    """Return the argument that has pytest collect a file. It takes none with a bracket."""
    return str(rootdir / (file.partition("[")[0].rpartition("/")[0] if "[" in file else file))
