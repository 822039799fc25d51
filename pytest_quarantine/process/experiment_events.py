"""The instructions and events that a command exchanges with the child pytest of one experiment.

`experiments.run` writes the instructions and reads the events, for `diagnose` and `replay`.
`plugin.children.experiment_runner` is the other end. "The test" is the one under investigation.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core.values import StrEnum

# The child loads this module with `-p`.
PLUGIN = "pytest_quarantine.plugin.children.experiment"

# The events follow.
# Collection is about to start. The values are the options and the environment variables that a
# repro command would keep, and whether another retry plugin is active.
READY = "ready"
# A test file is about to be imported. The value is its path.
IMPORTING = "importing"
# A collector above the test failed or was skipped. The values are whether it failed, and why.
UNCOLLECTED = "uncollected"
# Collection is over. The values are the earlier tests that were found, the tests in the test's file
# if the test itself is missing (or else None), and the platform tags.
COLLECTED = "collected"
# The instructions have a fingerprint. The values are the id that the test has in this child, and
# whether it is known to have the recorded parameters. A later event replaces an earlier one.
IDENTIFIED = "identified"
# The test or an earlier one has started. The value is its id.
STARTED = "started"
# The test has run once. The values are its outcome, its error, the source of its failed assertion,
# its start time, its duration in seconds, and its source and traceback as one text (empty unless
# the instructions set `watch`).
RAN = "ran"
# The test is about to start. The value maps each module to the values of its global variables.
STATE = "state"
# Code has done something that another process could notice. The value is the path of a new file or
# folder, or None for any other side effect.
EFFECT = "effect"
# The running test has used something that may make it flaky. The values are those of a `Use`.
USED = "used"

# The parent creates these files in a child's folder. The first tells the test that its neighbour is
# running, and the second tells the neighbour that the test is over.
START_FILE = "start"
STOP_FILE = "stop"

# Pauses add at most this many seconds to one run of the test. Longer ones could outlast a fair
# timeout, and so fail a test that has no race.
LONGEST_PAUSE = 0.25
# Besides a seed, `listing_order` may be one of these.
SORTED_LISTINGS = "sorted"
UNCHANGED_LISTINGS = "unchanged"

# A STATE event lists the environment variables and the working folder as two made-up modules.
VARIABLES = "<variables>"
PROCESS = "<process>"


class UseKind(StrEnum):
    """The things that a test may use, of which each calls for experiments of its own."""

    THREAD = "thread"
    EVENT_LOOP = "event-loop"
    LISTING = "listing"
    BINDS_PORT = "binds-port"
    CONNECTS_TO_PORT = "connects-to-port"
    CHANGES_FILE = "changes-file"
    READS_FILE = "reads-file"


class Use(NamedTuple):
    """One thing that a test has used."""

    kind: UseKind
    # This is the number of the port or the full path of the file. Other kinds have no name.
    name: str = ""


class ExperimentInstructions(NamedTuple):
    """What the child pytest of one experiment is to collect and run."""

    test: str
    # These files are collected in this order. The test's own file is among them.
    files: Sequence[str]
    # These tests run before the test, in this order.
    before: Sequence[str] = ()
    # If this is set, the test is the case with this fingerprint, whatever its id is in the child.
    fingerprint: str = ""
    # If this is set, every other test that pytest's arguments select takes the place of `before`.
    whole_suite: bool = False
    # These files of the suite must not be imported.
    ignored: Sequence[str] = ()
    # If this is set, nothing runs when a test in `before` cannot be found.
    needs_all: bool = False
    # The test runs up to this many times in a row.
    times: int = 1
    # The repeats stop once the test has run at least twice and has taken this long in total.
    seconds: float | None = None
    # If this is set, nothing more runs after the test's first failure.
    stops_at_failure: bool = False
    # The test comes last, so pytest reports the teardown errors of all wider fixtures on it. This
    # says whether such an error counts as a failure of the test.
    counts_wider_teardown: bool = True
    # Random generators that the project does not seed get their seeds from this one.
    seed: int | None = None
    # If this is set, every core is kept busy from the test's first run on.
    load: bool = False
    # `Recipe` describes the next five fields.
    clock: float | None = None
    clock_skips_setup: bool = False
    listing_order: int | str | None = None
    thread_delay: float | None = None
    loop_stall: float | None = None
    # If this is set, the test pauses whenever it has opened a port or a shared file.
    pauses_at_resources: bool = False
    # If this is set, the test does not start until START_FILE exists.
    waits_for_neighbour: bool = False
    # If this is set, the test runs again and again until STOP_FILE exists.
    is_neighbour: bool = False
    # If this is set, the child sends a STATE event, and adds source and traceback to RAN events.
    watch: bool = False
    # If this is set, a person reads the child's output, so pytest's display options are left alone.
    is_shown: bool = False


def path_without_brackets(path: str) -> str:
    """Return `path` if it has no "[", and otherwise the deepest folder above it that has none.

    pytest reads a "[" in an argument as the start of a test's parameters, so it can reach such a
    file only by searching a folder. For example, "tests/[id]/test_a.py" gives "tests".
    """
    if "[" not in path:
        return path
    return path.partition("[")[0].rpartition("/")[0] or "."


def argument_to_collect(rootdir: Path, file: str) -> str:
    """Return the argument that makes pytest collect a file, given by its path from `rootdir`."""
    return str(rootdir / path_without_brackets(file))
