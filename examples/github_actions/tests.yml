# For .github/workflows/. Put pytest-quarantine, by its git URL, and pytest-split in
# requirements-test.txt.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"

permissions:
  contents: read

jobs:
  # One request to the tracker, and the same rules for every shard.
  list:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      issues: read
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements-test.txt
      # If the tracker is down, the list is empty: every test runs and counts.
      - run: |
          pytest-quarantine export "github:$GITHUB_REPOSITORY?label=quarantine" -o pinned.json ||
            echo '{"version": 1, "rules": []}' > pinned.json
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v4
        with:
          name: list
          path: pinned.json
          overwrite: true

  test:
    if: github.event_name != 'schedule'
    needs: list
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
        with:
          # So that "Fixes #N" is found in a pull request's commits.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements-test.txt
      - uses: actions/download-artifact@v4
        with:
          name: list
      - run: >-
          python -m pytest --splits 4 --group "$SHARD"
          --quarantine=pinned.json --quarantine-record=records
          --quarantine-reruns=2 --quarantine-fresh-reruns=2 --quarantine-survive-crashes
        env:
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: records-${{ matrix.shard }}-${{ github.run_attempt }}
          path: records

  # Give it the same platforms as `test`: a rule is released only where it has been probed.
  probe:
    if: github.event_name == 'schedule'
    needs: list
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements-test.txt
      - uses: actions/download-artifact@v4
        with:
          name: list
      - run: >-
          python -m pytest --quarantine=pinned.json --quarantine-record=records
          --quarantine-probe=50
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: records-probe-${{ github.run_attempt }}
          path: records
