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
      - run: [[ fetch ]] # new
      - uses: [[ action ]] # new
        with: {working-directory: [[ subfolder ]]} # new
      - run: python -m pytest
        working-directory: [[ subfolder ]]
      - uses: [[ action ]] # new
        if: ${{ !cancelled() }} # new
        with: {step: finish, probe: "python -m pytest"[[ subfolder_input ]]} # new
