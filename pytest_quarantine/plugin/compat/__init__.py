"""All access to the private parts of pytest, pluggy, pytest-xdist and coverage.

Each function here does one thing for which there is no public API, so that a new release of pytest
can break only this package. There is one module for each feature that needs such access.
`private_names` lists the names that each feature relies on. A feature checks its list when it is
switched on, and a run that does not use the feature never looks those names up.
"""
