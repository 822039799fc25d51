# This workflow loads the records of your test jobs into the history, and then opens and closes the
# issues that quarantine tests. `pytest-quarantine init` wrote it, and you may edit it.
name: Quarantine bot

on:
  schedule:
    - cron: "47 * * * *"
  workflow_dispatch:

concurrency: quarantine-bot

permissions:
  actions: read # The records are artifacts of other runs.
  contents: write # The history is kept under refs/quarantine/. No branch is changed.
  issues: write

jobs:
  bot:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: acme/pytest-quarantine@main
        with:
          step: bot
