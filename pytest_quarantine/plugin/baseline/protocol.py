"""The data that the baseline check exchanges with the child that runs tests on one side.

The child also sends the progress events of `process.crashes`. A *target* is a test, or a file or
folder that could not be collected, whose outcome the parent wants to know. Both ends name a target
by its position in `TrialInstructions.targets`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

# A test has finished, whether it is a target or not. The value is its id.
DONE = "done"
# A target has run. The values are its position and the fields of a `TrialEvent`.
TRIAL = "trial"
# A target is not among the child's tests. The values are its position and one of the words below.
ABSENT = "absent"
LACKING = "lacking"
NOT_COLLECTED = "not-collected"
OTHER_PARAMETERS = "other-parameters"


class TrialInstructions(NamedTuple):
    """What the child is to run."""

    pytest_args: list[str]
    plugin_names: list[str]
    argv: list[str]
    # This is what `process.inherited_state` read in the parent before any conftest was loaded.
    process_state: dict[str, Any]
    # This is the packed `RunConfig`, which has the parent's rules and allows no retries.
    run_config: str
    # On the base, the child also reads the lists that are there.
    is_base: bool
    # Each target has its id, its fingerprint, and whether it is a collector.
    targets: list[tuple[str, str, bool]]
    # If this is false, only the files of the targets are collected.
    runs_all_files: bool
    # These values replace attributes of the child's `config.option`.
    options: dict[str, Any]
    # If an earlier child has crashed, these are its finished tests and its `AttemptsBeforeCrash`.
    done: list[str]
    earlier_attempts: dict[str, Any]


class TrialEvent(NamedTuple):
    """How a target has ended in the child."""

    # This is the data of an `Attempt`.
    attempt: list[Any]
    # Each failure of the attempt has a text here, with what the `Failure` itself does not tell.
    details: list[str]
    # This is true if a rule has muted the failure or expected it.
    is_tolerated: bool
    # This is true if pytest would not have run the test, for example because of `-m` in `addopts`.
    is_deselected: bool
