"""Keep a run going when a test kills its process, and retry a test in a fresh process.

- `supervisor` runs the tests in child processes, in a run without xdist.
- `xdist_workers` puts a test back in xdist's queue when its worker dies.
- `spawn` starts a child that behaves like this pytest, for the supervisor or for a fresh retry.
- `progress` runs in a worker or child, and tells the parent how far it has got.
- `early_errors` runs there too, and sends errors that pytest has not reported yet.
- `crash_reports` fails the run for a crash that no other process can report.

The process that sees a crash does not decide the verdict. It passes the failed attempt to the next
process, which applies the rules and retries as it would to any other failure. The code that runs
inside a child is `plugin.children.supervised`.
"""
