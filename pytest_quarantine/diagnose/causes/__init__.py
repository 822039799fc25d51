"""The experiments that test for each cause of flakiness, with one file for each family of causes.

`order` looks for other tests that change the test's outcome. `alone` looks for causes that need no
other test: a second run in one process, seeds and CPU load. Each check runs its experiments through
the `ExperimentLog`, and returns a `Diagnosis` if they show the cause, or None if they do not.

To add a family, write a file here and call it from `diagnose.strategy`. Add its cause to
`evidence.Cause`, and the wording for that cause to `diagnose.explanation`.
"""
