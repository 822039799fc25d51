"""The code that runs inside a child pytest. An ordinary run never imports this package.

There are five kinds of child, and `process.launcher` starts them all:

- `supervised` runs tests for a parent pytest, to survive crashes or for a fresh retry.
- `baseline` runs tests on the merge base or on the change, for the baseline check. It uses
  `failure_details`.
- `bisect_run` runs one test once, at a step of `bisect`.
- `project_query` reports a project's settings, rules and tests to a command, and runs no test.
- `experiment` runs tests in a given order for `diagnose` and `replay`. It uses
  `experiment_runner`, `disturbances`, `fixed_seeds`, `instruments` and `shared_state`.

`main_plugin` loads our plugin for the last four kinds, where pytest has not loaded it.

Much of this code runs while a test's mocks are active. It therefore imports functions such as
`os.getpid` by name, which keeps the real ones.
"""
