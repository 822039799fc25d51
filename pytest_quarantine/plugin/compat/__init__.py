"""All access to the private parts of pytest, pluggy, pytest-xdist and coverage.

Each function here does one thing for which there is no public API, so that a new release of pytest
can break only this package. There is one module for each feature that needs such access.
`private_names` lists the names that each feature relies on. A feature checks its list when it is
switched on, and a run that does not use the feature never looks those names up.

- `running` sets up, runs and tears down a test.
- `failures` reads errors in collection and in a fixture's teardown, and `unreported_errors` those
  that unittest or pytest has put aside.
- `child_processes` reaches pytest's capture, terminal and reports, for a process that may die.
- `options` reaches pytest's table of options and its cache folder, and `junit` its JUnit file.
- `xdist_and_coverage` has the private parts of pytest-xdist, pytest-cov and coverage.
"""
