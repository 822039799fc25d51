# This workflow runs the tests in shards, and probes the quarantined tests every night. Copy it to
# .github/workflows/. Add pytest-quarantine (by its git URL) and pytest-split to
# requirements-test.txt. GitHub Enterprise Server needs older versions of the two artifact actions,
# which their READMEs name.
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
  # This job reads the rules from the tracker once, so that every shard gets the same rules.
  # After you open or close an issue, choose "Re-run all jobs", so that this job runs again too.
  list:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      issues: read
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements-test.txt
      # If the tracker is down, we write an empty list, so every test runs and can fail the build.
      - run: |
          pytest-quarantine export "github:$GITHUB_REPOSITORY?label=quarantine" -o pinned.json ||
            echo '{"version": 1, "rules": []}' > pinned.json
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v7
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
      - uses: actions/checkout@v7
        with:
          # The plugin needs a pull request's commits to find "Fixes #N" in their messages.
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements-test.txt
      - uses: actions/download-artifact@v8
        with:
          name: list
      - run: >-
          python -m pytest --splits 4 --group "$SHARD"
          --quarantine=pinned.json --quarantine-record=records
          --quarantine-reruns=2 --quarantine-fresh-reruns=2 --quarantine-survive-crashes
        env:
          SHARD: ${{ matrix.shard }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: records-${{ matrix.shard }}-${{ github.run_attempt }}
          path: records

  # Run this job on the same platforms as `test`. A skipped test can be released only on the
  # platforms where it has been probed.
  probe:
    if: github.event_name == 'schedule'
    needs: list
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements-test.txt
      - uses: actions/download-artifact@v8
        with:
          name: list
      - run: >-
          python -m pytest --quarantine=pinned.json --quarantine-record=records
          --quarantine-probe=50
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: records-probe-${{ github.run_attempt }}
          path: records
