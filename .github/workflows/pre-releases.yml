# The plugin uses private parts of pytest, pluggy and pytest-xdist. This job tells us that a coming
# release breaks it, before users can install that release.
name: Pre-releases

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Pre-releases on PyPI
            packages: pytest pluggy pytest-xdist
          # These projects seldom publish a pre-release, so we also test their main branches.
          - name: Main branches
            packages: >-
              git+https://github.com/pytest-dev/pytest
              git+https://github.com/pytest-dev/pluggy
              git+https://github.com/pytest-dev/pytest-xdist
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: pip install ".[test]"
      - run: pip install --upgrade --pre ${{ matrix.packages }}
      - run: python -m pytest -n auto -m depends_on_pytest
