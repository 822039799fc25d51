"""Report what happened to each test. This code runs only in the first process of a run.

`results` turns each test's reports into one `Result`. All the other modules subscribe to those
results, so they cannot disagree with each other:

- `terminal` writes the header and the summary, which ends with the lines of `next_steps`.
- `exit_code` applies the settings that change pytest's exit code.
- `record_files` writes the run record, the last bad run and the repro file.
- `junit` adds retries and repro commands to pytest's JUnit file.
- `github_actions` writes annotations and the summary of the step.

`aborted_start` has no results to go by. It records a run that ends before its session begins.
`late_failure` corrects the record of a run that fails after its session has ended.
"""
