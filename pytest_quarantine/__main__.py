"""Run the `pytest-quarantine` command as `python -m pytest_quarantine`."""

import sys

from pytest_quarantine.cli import main

if __name__ == "__main__":
    sys.exit(main())
