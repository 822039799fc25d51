"""Find out why a test is flaky, by running it under different conditions and comparing the results.

The `diagnose` command calls `runner`, which gives a scheduler from the `experiments` package to
`strategy`. The strategy chooses which cause to test next, with the help of the `clues` from the
record and this machine. The files in `causes` hold the experiments for each family of causes.
`evidence` keeps the results and says when a difference is more than chance. `explanation` puts the
diagnosis into words, including the state that `state_changes` finds a culprit to have changed.
"""
