"""Match the rules to what pytest collects, before any test runs.

- `active_rules` holds the run's rules, and the tags that decide which of them apply here.
- `collection` applies the rules that cover a whole file or folder, while pytest collects.
- `item_names` works out the names by which a rule may refer to a test.
- `plans` gives each collected test its `Plan`, which is its rules and its retries.
"""
