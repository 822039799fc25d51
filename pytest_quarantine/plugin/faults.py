"""Keep a fault inside the plugin from breaking the run.

The plugin's code runs in the same process as the tests, which may have mocked a function that it
needs, or used up the file descriptors. pytest would turn any exception from one of our hooks into
an INTERNALERROR. So each job that can go wrong in this way runs inside a guard:

    with faults.guard(Job.RECORD):
        write_the_record()

The guard swallows the exception and adds one warning to the summary. The code after the `with`
block then takes the safe course. A side job, such as the record, is simply left undone. A fault
while judging a test leaves its failure standing, because a rule or a retry must never pass a test
that we could not examine.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import NoReturn

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.values import StrEnum

# These are requests to end the run, not faults. Any other exception is caught, because a mock may
# well call `pytest.fail()`, which does not raise an `Exception`.
_ENDS_THE_RUN = (KeyboardInterrupt, pytest.exit.Exception, pytest.UsageError)


class Job(StrEnum):
    """A job that may fail without ending the run. Each value says what the user has lost."""

    PLANNING = "the rules could not be matched to a test, so it ran without them"
    FILE_RULES = "an argument that names a test in a skipped file cannot be found"
    JUDGING = "a test could not be judged, so no rule or retry hides its failure"
    RUNNING = "retries and mutes are off, so every failure counts"
    FRESH_RETRY = "a test could not be retried in a new process"
    CRASH_SURVIVAL = "a test that kills its process will not be retried or muted"
    CRASH_DETAILS = "a crash may be reported without its output or coverage"
    BASELINE = "the baseline check did not finish, so it has changed no further verdict"
    REPRO = "a repro command is missing or incomplete"
    RESULTS = "a test is missing from our summary and from the record"
    SUMMARY = "our summary is incomplete"
    RECORD = "the run's record is missing or incomplete"
    LAST_BAD_RUN = "this run was not saved for --last-failed"
    REPRO_FILE = "the repro file is incomplete"
    JUNIT = "the JUnit file lacks some retries and repro commands"
    GITHUB = "the annotations or the step's summary for GitHub Actions are incomplete"


class Faults:
    """The faults that this process has caught, with one warning for each job."""

    def __init__(self, warnings: list[str]) -> None:
        """`warnings` is the list that the terminal summary prints."""
        self._warnings = warnings
        self._failed_jobs: set[str] = set()
        # A worker or child has no summary of its own, so it sends these pairs of job and cause to
        # its parent.
        self.unsent: list[list[str]] = []

    def guard(self, job: Job) -> Guard:
        """Return a context manager that catches the faults of `job`. It can be used many times."""
        return Guard(self, job)

    def add(self, job: str, cause: str) -> None:
        """Warn of a fault, unless this job has failed before."""
        if job not in self._failed_jobs:
            self._failed_jobs.add(job)
            self._warnings.append(f"{job} ({cause})")
            self.unsent.append([job, cause])


class Guard:
    """Turns an exception in its `with` block into a warning, and remembers that this happened."""

    def __init__(self, faults: Faults, job: Job) -> None:
        self._faults = faults
        self._job = job
        self.has_failed = False
        self._cause = ""

    def end_the_run(self) -> NoReturn:
        """Stop the run, because carrying on without this job could make it pass wrongly."""
        raise pytest.UsageError(
            "pytest-quarantine cannot apply its rules, and without them this run could pass "
            f"when it should fail ({self._cause})"
        )

    def __enter__(self) -> Guard:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is None or isinstance(error, _ENDS_THE_RUN):
            return False
        self.has_failed = True
        self._cause = _cause_of(error)
        self._faults.add(self._job.value, self._cause)
        return True


class MissingNameError(Exception):
    """pytest or another plugin no longer has a private name that a feature needs."""


@contextmanager
def reading_rules() -> Iterator[None]:
    """End the run with a clear message if the block that reads settings or rules raises anything.

    We cannot carry on in that case, because we do not know which checks the run would lose.
    """
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    except _ENDS_THE_RUN:
        raise
    except Exception as error:
        message = f"pytest-quarantine could not read its settings and rules ({_cause_of(error)})"
        raise pytest.UsageError(message) from None


def _cause_of(error: BaseException) -> str:
    """Describe an exception and its place, without calling anything that may be mocked."""
    try:
        message = f"{error}"[:300].encode("utf-8", "backslashreplace").decode()
    except Exception:
        message = "its message cannot be printed"
    traceback = error.__traceback__
    if isinstance(error, MissingNameError):
        return message
    place = ""
    while traceback is not None:
        module = traceback.tb_frame.f_globals.get("__name__")
        # If a mock has raised the error, the code that called the mock is the place to name.
        if module != "unittest.mock":
            place = f" in {module}, line {traceback.tb_lineno}"
        traceback = traceback.tb_next
    return f"{error.__class__.__name__}{place}: {message}"
