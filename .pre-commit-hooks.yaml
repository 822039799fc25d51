- id: pytest-quarantine-check
  name: check quarantine rules
  description: Find invalid, duplicate and expired rules, without importing any of the project's code.
  entry: pytest-quarantine check --no-collect
  language: python
  pass_filenames: false
  files: quarantine|expected_failures

- id: pytest-quarantine-check-tests
  name: check quarantine rules against the tests
  description: Check the rules, and also find those that match no test. This hook runs in the project's own environment.
  entry: pytest-quarantine check
  language: system
  pass_filenames: false
  files: quarantine|expected_failures|\.py$
