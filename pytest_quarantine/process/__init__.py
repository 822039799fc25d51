"""Start child pytest processes, read what they report, and make sure that none is left behind.

The plugin uses this package to survive crashes and to retry a test in a fresh process. The commands
use it to inspect a project and to run experiments. The code that runs inside a child is in
`plugin.children`.

- `launcher` starts and stops a child.
- `orphan_watchdog` kills the child and removes its folder if the parent dies first.
- `events` and `experiment_events` define the files and messages that parent and child exchange.
  `bisect_events` has those of `bisect`.
- `crashes` works out which test a dead child was running, and why the child died.
- `inherited_state` undoes, in a child, changes to its parent's umask, limits and signals.
- `unix` and `windows` hold the other code that differs between operating systems.

A parent may be a pytest process in which a fixture has mocked `subprocess.Popen` or `time.sleep`.
These modules therefore import such functions by name, which keeps the real ones.
"""
