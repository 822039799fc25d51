- id: pytest-quarantine-check
  name: check quarantine rules
  description: Find bad, duplicate and expired rules. Imports nothing of the project's.
  entry: pytest-quarantine check --no-collect
  language: python
  pass_filenames: false
  files: quarantine|expected_failures

- id: pytest-quarantine-check-tests
  name: check quarantine rules against the tests
  description: Also find rules whose tests are gone. Runs in the project's own environment.
  entry: pytest-quarantine check
  language: system
  pass_filenames: false
  files: quarantine|expected_failures|\.py$
