import sys

from pytest_quarantine.cli import main

if __name__ == "__main__":
    sys.exit(main())
