"""Run the tests that have rules or retries, and watch the tests that pytest runs itself.

- `observer` sees every report as it is made, and notes on it what failed and how to reproduce that.
- `driver` takes a test over from pytest, and runs the setup, call and teardown of one attempt.
- `retries` decides whether another attempt follows, and logs the test when it has a verdict.
- `held_reports` keeps the reports of an attempt until then.
- `verdict_reports` rewrites those reports to show the verdict, such as a muted failure as an xfail.
- `reset` puts the item and its failed fixtures back as they were, between attempts.
- `hard_exit` keeps `os._exit(0)` from ending the run green while reports are held back.

A run without rules or retries imports only `observer`.
"""
