"""Access to the machine: its environment variables and packages, its clock, files, git and network.

The plugin, the commands and the packages between them share these helpers. The modules here
import only from `core` and from each other, and they know nothing about pytest.

- `environment` finds the CI, the commit and the installed packages.
- `local_settings` finds the time zone, the locale, the encoding and the terminal's width.
- `clock` gives the real time, even if a test has frozen the clock.
- `files` finds paths and writes files safely, and `locking` lets one command at a time edit a list.
- `git` asks git about the user's repository, and `http` makes a request within a deadline.
"""
