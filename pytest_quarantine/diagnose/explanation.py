"""Put a diagnosis into words: as lines for a terminal, as Markdown for an issue, or as JSON.

`diagnose.runner` builds an `Explanation` for each test, and the `diagnose` command prints it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_quarantine.core import messages
from pytest_quarantine.core.markdown import code, fenced
from pytest_quarantine.core.text import plural
from pytest_quarantine.diagnose.evidence import Cause, Diagnosis

_MEANINGS = {
    Cause.POLLUTED: "it fails after certain other tests",
    Cause.NEEDS_SETUP: "it fails alone, and passes after another test",
    Cause.NOT_REPEATABLE: "it fails when it is run again in one process",
    Cause.HASH_SEED: "its outcome depends on PYTHONHASHSEED",
    Cause.RANDOM: "its outcome depends on a random generator that has no seed",
    Cause.TIMING: "it fails more often when the processor is busy",
    Cause.CLOCK: "its outcome depends on the date or the time",
    Cause.TIME_ZONE: "its outcome depends on the time zone",
    Cause.LOCALE: "its outcome depends on the locale or the default encoding",
    Cause.TERMINAL_WIDTH: "its outcome depends on the width of the terminal",
    Cause.LISTING_ORDER: "its outcome depends on the order in which a folder's files are listed",
    Cause.SHARED_RESOURCE: "it shares a port or a file with a test in another process",
    Cause.THREAD_RACE: "it races with a thread",
    Cause.ASYNCIO_RACE: "it races with an asyncio task or timer",
    Cause.INTERMITTENT: "it sometimes fails, and no experiment explains why",
    Cause.UNFINISHED: "the budget ran out before a cause was found",
    Cause.BROKEN: "it fails every time",
    Cause.NOT_REPRODUCED: "it never failed in a fair experiment",
}
_FIXES = {
    Cause.POLLUTED: "Make the culprit undo its changes, for example with monkeypatch or a fixture.",
    Cause.NEEDS_SETUP: "Move the set-up that the culprit does into a fixture that this test uses.",
    Cause.NOT_REPEATABLE: "Make the test undo its changes, or clear any cache that it fills.",
    Cause.HASH_SEED: (
        "The test probably relies on the order of a set. Sort the set, or use a comparison that "
        "ignores order."
    ),
    Cause.RANDOM: (
        "Seed the random generator in the test. If this seed reveals a real bug, fix that bug."
    ),
    Cause.TIMING: (
        "Make the test wait until its condition holds instead of waiting for a fixed time, or use "
        "a fake clock."
    ),
    Cause.CLOCK: (
        "Freeze the clock in the test, or read it once and pass that time on. If the code under "
        "test is wrong at this moment, fix that code."
    ),
    Cause.TIME_ZONE: "Use datetimes that have a time zone, or set TZ in the test.",
    Cause.LOCALE: (
        "Name the encoding wherever text is read or written, or set the locale in the test."
    ),
    Cause.TERMINAL_WIDTH: "Set the variable COLUMNS in the test, for example with monkeypatch.",
    Cause.LISTING_ORDER: "Sort the listing, or use a comparison that ignores order.",
    Cause.SHARED_RESOURCE: (
        "Bind port 0 to get a free port, and keep files under tmp_path. If the tests must share, "
        "put them in one xdist_group."
    ),
    Cause.THREAD_RACE: (
        "Wait for the thread with an Event or with join, instead of sleeping or assuming that it "
        "has run."
    ),
    Cause.ASYNCIO_RACE: "Await the task or an Event, instead of relying on how long a sleep takes.",
    Cause.INTERMITTENT: (
        "Check whether the test depends on the network, another process or os.urandom."
    ),
    Cause.UNFINISHED: "Run diagnose again with a larger --budget.",
    Cause.BROKEN: (
        "The test is not flaky on this machine. Fix the failure, or check whether the test needs "
        "something that this machine lacks."
    ),
    Cause.NOT_REPRODUCED: (
        "Run diagnose on the machine where the test failed, pass that run's record with --record, "
        "or raise --budget."
    ),
}
_FIX_FOR_A_RECORDED_FAILURE = (
    "Run diagnose on the machine where the test failed, or raise --budget. The replay command "
    "lists how that machine differs from this one."
)
# The Markdown is meant for an issue that may be a rule. A label such as "Error:" would be read as a
# field of that rule, so each label here has several words.
_MARKDOWN_LABELS = {
    "cause": "The cause is",
    "culprit": "A culprit is",
    "fails": "The test fails",
    "recorded": "In the recorded run it failed with",
    "evidence": "In experiments it",
    "changed": "What changed:",
    "error": "It failed with",
    "fix": "The usual fix:",
    "note": "Please note:",
}


class Explanation(NamedTuple):
    """Everything that the user is shown about one diagnosed test."""

    test: str
    diagnosis: Diagnosis
    # This shell command makes the test fail. It is None if the test never failed.
    repro: str | None
    # Each line describes a piece of state that the culprits changed.
    changes: list[str]
    notes: list[str]
    # The diagnosis started this many pytest processes.
    experiment_count: int
    was_interrupted: bool
    # The test failed with this error in the record. It is empty if no failure is on record.
    recorded_error: str = ""
    # An experiment has failed the test as the record has, although that may have proved no cause.
    has_repeated_recorded_failure: bool = False

    @property
    def only_passed(self) -> bool:
        """Whether the test ran at least once and never failed."""
        diagnosis = self.diagnosis
        has_failed = diagnosis.cause is not Cause.NOT_REPRODUCED
        has_failed |= self.has_repeated_recorded_failure
        return not has_failed and diagnosis.recipe_count.runs > 0

    def labelled_lines(self) -> Iterator[tuple[str, str]]:
        """Yield each line of the explanation as a label, such as "cause", and a text."""
        diagnosis = self.diagnosis
        yield "cause", f"{diagnosis.cause}: {self._meaning()}"
        # A condition names its own culprit. A test that is not repeatable is its own culprit.
        if diagnosis.condition:
            yield "fails", diagnosis.condition
        elif diagnosis.cause is not Cause.NOT_REPEATABLE:
            for culprit in diagnosis.culprits:
                yield "culprit", culprit if "::" in culprit else f"importing {culprit}"
        yield "evidence", self._evidence()
        for change in self.changes:
            yield "changed", change
        if diagnosis.error:
            yield "error", messages.headline(diagnosis.error)
        elif self.recorded_error:
            yield "recorded", messages.headline(self.recorded_error)
        if self.repro:
            yield "repro", self.repro
        yield "fix", self._fix()
        for note in self.notes:
            yield "note", note

    def to_markdown(self) -> str:
        """Return the explanation as text to paste into an issue.

        Any text that comes from the project is set as code, so that it cannot mention a user or
        add a field to the issue's rule.
        """
        lines = [f"**Diagnosis of** {code(self.test)}", ""]
        for label, text in self.labelled_lines():
            if label != "repro":
                is_own_wording = label in ("cause", "evidence", "fix")
                lines.append(
                    f"- {_MARKDOWN_LABELS[label]} {text if is_own_wording else code(text)}"
                )
        if self.repro:
            lines += ["", fenced(self.repro, "sh")]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `diagnose --json` prints. docs/diagnosis.md lists its keys."""
        diagnosis = self.diagnosis
        return {
            "test": self.test,
            "cause": diagnosis.cause.value,
            "culprits": list(diagnosis.culprits),
            "condition": diagnosis.condition or None,
            "repro": self.repro,
            "failed": diagnosis.recipe_count.failed,
            "runs": diagnosis.recipe_count.runs,
            "evidence": self._evidence(),
            "changed": self.changes,
            "error": diagnosis.error or None,
            "recorded_error": self.recorded_error or None,
            "fix": self._fix(),
            "notes": self.notes,
            "complete": not diagnosis.is_partial,
            "experiments": self.experiment_count,
        }

    def _meaning(self) -> str:
        cause = self.diagnosis.cause
        if cause is Cause.UNFINISHED and self.was_interrupted:
            return "the diagnosis was interrupted before a cause was found"
        if cause is Cause.NOT_REPRODUCED and self.has_repeated_recorded_failure:
            return "the recorded failure came back only in experiments that prove no cause"
        if cause is Cause.NOT_REPRODUCED and self.recorded_error:
            return "the recorded failure did not come back"
        return _MEANINGS[cause]

    def _fix(self) -> str:
        cause = self.diagnosis.cause
        if cause is Cause.NOT_REPRODUCED and self.recorded_error:
            return _FIX_FOR_A_RECORDED_FAILURE
        return _FIXES[cause]

    def _evidence(self) -> str:
        """Return the counts that support the cause. They name no test, so need no escaping."""
        diagnosis = self.diagnosis
        count, control = diagnosis.recipe_count, diagnosis.control_count
        if diagnosis.cause is Cause.NOT_REPRODUCED:
            if not count.runs:
                return "no experiment was finished"
            runs = plural(control.runs, "run")
            processes = "1 process" if count.runs == 1 else f"{count.runs:,} processes"
            if self.recorded_error:
                # The test may fail every time in some setting that only the recorded run had.
                return (
                    f"passed {runs} in {processes} here, which gives no rate for the recorded run"
                )
            ruled_out = messages.ruled_out(count.runs)
            return f"passed {runs} in {processes}, which {ruled_out} on this machine"
        if diagnosis.cause is Cause.UNFINISHED:
            return f"failed in {control} experiments of several kinds; no rate was measured"
        if diagnosis.cause is Cause.INTERMITTENT and not count.failed:
            return f"failed {count} with this command, but {control} experiments before those"
        if diagnosis.condition:
            return f"failed {count} under that condition, {control} without"
        culprits = "the culprits" if len(diagnosis.culprits) > 1 else "the culprit"
        comparisons = {
            Cause.POLLUTED: f"after {culprits}, {control} without",
            Cause.NEEDS_SETUP: f"alone, {control} after {culprits}",
            Cause.NOT_REPEATABLE: f"when run again, {control} the first time",
            Cause.HASH_SEED: f"with this hash seed, {control} with another",
            Cause.RANDOM: f"with this seed, {control} with another",
            Cause.TIMING: f"under load, {control} without",
        }
        return f"failed {count} {comparisons.get(diagnosis.cause, 'with this command')}"
