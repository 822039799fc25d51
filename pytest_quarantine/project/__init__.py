"""Read, check and edit the rules of a user's project, on behalf of the commands.

The commands run outside pytest, but they need the settings, rules and tests that pytest would see.
`query` asks a child pytest for these, and `loading` wraps the answer in a `Project`. Most other
modules do the work of one or two commands:

- `adding` and `removing` edit a list of rules (`add` and `remove`).
- `editing` opens that list, which is a file or a tracker (`add`, `remove` and `sync`).
- `chosen_runs` picks the run for `add --last-failed` and `remove --passing`.
- `packages` finds the package of a monorepo that a test belongs to (`add`, `remove`, `expect`).
- `checks` finds problems in the rules (`check`).
- `explain` works out what the rules do to one test (`explain`).
- `moved_tests` guesses the new id of a test that was moved or renamed (`check` and `explain`).
- `export` converts all the rules to one file (`export`).
- `expected_failures` updates a directory of expected failures (`expect`).
- `status` compares the rules with the history (`status`, `report` and `add --broken`).
- `single_test` gathers what the history says about one test (`status --test` and `report`).
- `run_problems` finds the runs that went wrong as a whole (`status` and `report`).
- `descriptions` words those findings, and `advice` says what to do (`status` and `report`).
- `failed_tests` picks failed tests from a run record (`diagnose` and `replay`).
- `replay` runs such a test again as it ran in the record (`replay`).
- `package_lists` says which lists a monorepo's packages read (`status`, `sync` and `report`).
- `owners` finds out who owns a test (`sync` and `report`).

The "last bad run" is the latest run that had a failed, flaky or muted test. The plugin always keeps
its record in pytest's cache, and several commands use that record if they are given no other.

Nothing in this package prints. Its functions return values and messages, which `cli` shows.
"""
