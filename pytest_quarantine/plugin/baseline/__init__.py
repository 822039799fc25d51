"""Find out whether a failure is the change's fault, by running the test again on the merge base.

This code runs only if the setting `baseline` names a branch, and mostly in a run's first process.
`core.baseline` makes the decisions, and `plugin.children.baseline` is the code in the children.

- `held_tests` keeps the reports of failed and muted tests back, and logs them with their final
  verdicts after the check. Start reading there.
- `check` runs those tests on the base and on the change until each has a finding.
- `trials` starts one child on one side, and reads how each test has ended there.
- `protocol` defines what that child and its parent tell each other.
- `summary` writes the check's section at the end of the run.

One module, `child_exit_code`, runs in a child that runs the change's tests for the first process.
"""
