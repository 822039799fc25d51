"""The experiments that test for each cause of flakiness, with one file for each family of causes.

`order` looks for other tests that change the test's outcome. `alone` looks for causes that need no
other test: a second run in one process, seeds and CPU load. Each check runs its experiments through
the `ExperimentLog`, and returns a `Diagnosis` if they show the cause, or None if they do not.

The other causes are conditions around the test, and `conditions` checks them all in the same way.
Three files list the conditions to try, each as a `Suspicion` from `diagnose.evidence`: `clock` has
the moments, `machine` has the settings and the order of listings, and `races` has threads, event
loops and tests that run at the same time.

To add a condition, list it in one of those files. Add its cause to `evidence.Cause`, and the
wording for that cause to `diagnose.explanation`.
"""
