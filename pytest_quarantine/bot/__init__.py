"""The bot, which quarantines flaky tests and releases healthy ones for the `sync` command.

The `policy` package decides which steps the history calls for, and this package carries them out:

- `sync` is the entry point. It opens the list and the history, and asks the policy for the steps.
- `stores` defines the interface to a list of rules, and implements it for a TOML file.
- `issue_store` implements that interface for an issue tracker.
- `comments` writes the text of the bot's issues and status comments.
"""
