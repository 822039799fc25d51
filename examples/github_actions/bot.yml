# This workflow loads the records of tests.yml into the history, and then runs the bot. It fails
# when a rule hides a likely regression. Copy it to .github/workflows/, beside tests.yml.
name: Quarantine bot

on:
  schedule:
    - cron: "47 * * * *"
  workflow_dispatch:

# Runs must not overlap, because each run starts from the history that the previous run saved.
concurrency: quarantine-bot

permissions:
  actions: read
  contents: read
  issues: write

jobs:
  sync:
    runs-on: ubuntu-latest
    env:
      GITHUB_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements-test.txt
      - uses: actions/cache/restore@v6
        with:
          path: .quarantine
          key: quarantine-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: quarantine-
      # We download records only from pushes and scheduled runs, because a pull request could upload
      # a forged record.
      - name: Download the records that are new
        run: |
          mkdir -p .quarantine records
          touch .quarantine/downloaded
          for event in push schedule; do
            gh run list --workflow tests.yml --branch main --event "$event" --status completed \
              --created ">$(date -u -d '3 days ago' +%F)" --limit 1000 \
              --json databaseId,attempt --jq '.[] | "\(.databaseId) \(.attempt)"'
          done > runs.txt
          while read -r run attempt; do
            if ! grep -qxF "$run $attempt" .quarantine/downloaded; then
              if gh run download "$run" --pattern 'records-*' --dir "records/$run"; then
                echo "$run $attempt" >> .quarantine/downloaded
              else
                echo "::warning::Run $run gave no records. It will be tried again."
              fi
            fi
          done < runs.txt
      - id: ingest
        run: pytest-quarantine ingest records
      # A damaged record fails the step above, but the other records are still loaded. We therefore
      # save the history and run the bot even after a failure.
      - if: ${{ !cancelled() && steps.ingest.outcome != 'skipped' }}
        uses: actions/cache/save@v6
        with:
          path: .quarantine
          key: quarantine-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && steps.ingest.outcome != 'skipped' }}
        run: pytest-quarantine sync "github:$GITHUB_REPOSITORY?label=quarantine" --apply
