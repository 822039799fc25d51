import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"

WINDOWS = os.name == "nt"
posix_only = pytest.mark.skipif(WINDOWS, reason="needs POSIX signals or sh")


def crash_error(signal_name):
    """Return the error that is reported on this system for a test that calls `die(signal_name)`."""
    on_windows = {"SIGABRT": "exit 3", "SIGSEGV": "exit 0xC0000005", "SIGKILL": "exit 9"}
    return f"Crash: {on_windows[signal_name] if WINDOWS else signal_name}"


def missing(what):
    """Skip for want of a program. CI installs them all, so there it is a failure."""
    if os.environ.get("QUARANTINE_TESTS_NEED_TOOLS"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed")


def program(name):
    return shutil.which(name) or missing(name)


def data(name):
    """Return one of other projects' real files, which are not ours to ship."""
    path = SHARED / "data" / name
    if not path.exists():
        pytest.skip(f"other projects' data is not beside the checkout: {name}")
    return path
