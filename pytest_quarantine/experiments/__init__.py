"""Run one test in new pytest processes, under conditions that the caller controls.

An experiment is one such process. Its `Recipe` (`recipes`) says which tests run first, how often
the test runs, and with which seeds and CPU load. Its `ExperimentContext` (`context`) holds what all
experiments on the test share, such as pytest's options.

`run` starts a single experiment and collects its events, which is enough for `project.replay`.
`scheduler` runs many experiments within a time budget for the `diagnose` package, and uses
`created_files` to remove the files that tests leave behind.
"""
