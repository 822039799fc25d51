"""The bot's policy: a pure function of history, the current rules and the time."""
