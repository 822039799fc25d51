"""The bot's policy, which decides when a test gets a rule and when the rule changes or ends.

The `history` package loads the recorded runs, and `sync` passes them to `decide.decide` together
with the current rules and the time. The result is a list of steps, which the `bot` package writes
to a TOML file or an issue tracker. `status` and `report` show the same findings and change nothing.
This package does no I/O and reads no clock, so the same input always gives the same decision.

The package uses these terms. docs/bot.md has the exact thresholds.

- **Trunk** is the project's main branch. Only runs of trunk count, because a failure in a pull
  request may be caused by the pull request.
- A **platform** is an operating system plus the project's own tags, such as `linux+rocm`.
- A **probe** runs each quarantined test many times (`--quarantine-probe=N`), usually at night. It
  is the only way to learn how a skipped test is doing. The policy treats a stress run like a probe.
- An **ordinary run** is any run that is not a probe or a stress run.
- An **outage** is a run in which so many tests failed that they probably share a cause, such as a
  network that was down. Its results count neither as flakes nor as passes toward a release.
- A **flake** is a run in which a test failed although the code was fine. The usual sign is that a
  retry passed.
- A **streak** is the series of runs since a test's last pass, in which it failed every attempt. A
  long streak means that the test is **broken**. The bot reports such a test and never hides it.
- A **breakage** is a group of tests that broke together in one job. An **incident** is the
  breakages of all jobs that seem to have one cause.
- A **managed rule** is a rule that the bot may change and remove. The rules that the bot adds are
  managed, and so is an issue that does not say `Managed: no`.
- A **rule group** is what the bot edits as one unit: an issue, or one test's rule in a file.
- To **release** a rule is to remove it, or close its issue, because its tests are healthy again.

A set of runs is stored as the bits of an int. Read the top of `runs` before the other modules.

- `settings` reads the `[policy]` table, and says which runs belong to trunk.
- `runs` holds the history in memory, and `rule_matches` matches rules to the tests in it.
- `findings` finds a test's flakes and streaks, and `breakages` finds what changed when it broke.
- `incidents` combines breakages into incidents, and says when an incident is over.
- `lone_failures` tells the flakes that outlast retries from bad commits that were soon mended.
- `remedy` chooses the action for a flaky test, and `release` says when a rule can go.
- `rule_errors` chooses a rule's error, and says when the evidence allows a wider one.
- `new_rules` plans the rules to add, and `rule_changes` plans the change to one existing rule.
- `group_changes` turns the changes to the rules of one group into steps.
- `decide` puts all of this together, and `steps` defines what it returns.
- `overview` lists the flaky and failing tests for `status` and `report`.
"""
