"""The bot, which quarantines flaky tests and releases healthy ones for the `sync` command.

The `policy` package decides which steps the history calls for, and this package carries them out:

- `sync` is the entry point. It opens the list and the history, and asks the policy for the steps.
- `stores` defines the interface to a list of rules, and implements it for a TOML file.
- `issue_store` implements that interface for an issue tracker.
- `notices` tells a rule's owner of a likely regression, or that the rule is about to expire.
- `incident_issues` keeps one issue for each group of tests that is broken on trunk.
- `session` holds what the modules above have read from the tracker.
- `comments` writes the text of the bot's issues and status comments, and `incident_text` that of
  the issues for broken tests.
- `markers` defines the hidden lines by which the bot remembers what it has done.
"""
