on:
  push:
  pull_request:
  schedule: [{cron: "17 2 * * *"}] # new
jobs:
  test:
    runs-on: ubuntu-latest
    permissions: {contents: read, issues: read, pull-requests: read} # new
    steps:
      - uses: actions/checkout@v7
      - uses: acme/pytest-quarantine@main # new
      - run: python -m pytest
      - uses: acme/pytest-quarantine@main # new
        if: ${{ !cancelled() }} # new
        with: {step: finish, probe: "python -m pytest"} # new
