"""The values and decisions that the plugin and the command share.

This package defines what a rule is, which tests a rule covers, and which verdict a test gets from
its attempts. It also holds the table of settings, and the helpers that make text safe to print.
To learn how a test is judged, read `rules`, `matching` and `verdicts`, in that order.

- `rules` defines a rule, and `rule_lists` holds all the rules of a run.
- `selectors` parses the names of tests, and `decoration` recognises text that was pasted with one.
- `conditions` parses a rule's platforms and versions, and `issue_references` compares its issue
  with the fixes that a run claims.
- `matching` finds the rules that apply to a test.
- `attempts` describes one attempt at a test, and `verdicts` judges a test by its attempts.
- `signatures` describes an exception in one line, with the help of `noise` and `stable_repr`.
  `error_patterns` derives a rule's error from such lines.
- `baseline` makes the decisions of the baseline check, and `same_error` compares the failures on
  its two sides.
- `additions` decides what `add` changes, and `platform_outcomes` chooses platforms for `expect`.
- `settings` is the table of settings, and `values` parses the simple values that users write.
- `messages` and `baseline_messages` word what has happened to a test.
- `text`, `markdown` and `shell` quote other people's text for a terminal, an issue and a shell.
- `errors` has the exceptions for bad input, and `statistics` the formulas for rates of failure.

Nothing here imports pytest, does I/O or reads the clock. Callers pass in such facts, so every
decision can be tested with plain values.
"""
