"""The values and decisions that the plugin and the command share.

This package defines what a rule is, which tests a rule covers, and which verdict a test gets from
its attempts. It also holds the table of settings, and the helpers that make text safe to print.
To learn how a test is judged, read `rules`, `matching` and `verdicts`, in that order.

Nothing here imports pytest, does I/O or reads the clock. Callers pass in such facts, so every
decision can be tested with plain values.
"""
