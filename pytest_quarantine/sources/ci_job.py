"""Pass the rules and the default settings from `ci start` to the pytest runs of the same CI job.

`ci start` has the tracker's token, and pytest does not. So that command reads the tracker, writes
what it has learnt to one file, and names the file in an environment variable. Unlike a variable for
each setting, the file can rank below the project's ini file, and a run can do without it.
"""

from __future__ import annotations

import json
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.issue_references import ClaimedFixes
from pytest_quarantine.formats import native
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.sources.remote import Fetched
from pytest_quarantine.system import clock

_VERSION = 1
# This matches the file that Python runs for `pytest`, `pytest.exe` or `python -m pytest`.
_PYTEST_PROGRAM = r"(?i)(^|[\\/])py\.?test(\.exe|-script\.py)?([\\/]__main__\.py)?$"


class TrackerReading(NamedTuple):
    """The rules that a tracker had at one time, and the messages from reading them."""

    # This is a list in our JSON format, as `export` writes it.
    document: dict[str, Any]
    # This is in seconds since 1970. It is None if there was no way to get the rules.
    read_at: float | None
    # If the tracker could not be read, this says why. The rules are then those of an older copy.
    failure: str = ""
    # These three have the meanings that they have in `ParsedList` and in `Fetched`.
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def as_fetched(self, empty: ParsedList) -> Fetched:
        """Return the reading as if this run had downloaded it. `empty` supplies the defaults."""
        parsed = empty.empty_copy()
        native.read(self.document, parsed)
        parsed.problems += self.problems
        parsed.notes += self.notes
        age = None if self.read_at is None else max(clock.timestamp() - self.read_at, 0)
        return Fetched(parsed, age, self.failure, list(self.warnings))


class PreparedJob(NamedTuple):
    """What `ci start` has prepared for the pytest runs of its job."""

    # This is the tracker as a source, such as `github:acme/shop`.
    source: str
    reading: TrackerReading
    # These values, by the name of the setting, apply where the project sets none.
    defaults: dict[str, str]
    claims: ClaimedFixes
    # These warnings say which parts of the pull request could not be searched for claims.
    claim_warnings: Sequence[str]

    def defaults_for_this_process(self) -> dict[str, str]:
        """Return the defaults that are safe for the pytest in this process.

        Another program may have called pytest, as `coverage run` or a script does. The child that
        survives crashes would lack what that program has set up, such as a plugin object that fails
        some tests.
        """
        if _is_pytest_the_program():
            return self.defaults
        return {name: value for name, value in self.defaults.items() if name != "survive_crashes"}

    def write(self, path: Path) -> None:
        data = {"version": _VERSION, **self._asdict(), "reading": self.reading._asdict()}
        path.write_text(json.dumps(data), "utf-8")

    @classmethod
    def read(cls, path: Path) -> PreparedJob:
        """Read the file that `write` has made, or raise InputError."""
        try:
            data = json.loads(path.read_bytes())
            if data["version"] != _VERSION:
                raise InputError(f"{path} is from another release of pytest-quarantine")
            reading = TrackerReading(*(data["reading"][name] for name in TrackerReading._fields))
            claims = ClaimedFixes.from_data(data["claims"])
            return cls(data["source"], reading, data["defaults"], claims, data["claim_warnings"])
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} is damaged") from None


def _is_pytest_the_program() -> bool:
    """Say whether the outermost code on the stack is pytest's own command.

    `sys.argv` and `__main__` cannot tell, because programs such as `coverage run` replace them.
    """
    files = [
        frame.f_code.co_filename
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__") != "runpy"
    ]
    return bool(re.search(_PYTEST_PROGRAM, files[-1]))
