"""The commands of `pytest-quarantine`, with one module for each.

A command's module declares its arguments, calls a lower package, and prints the result.
`cli.main` imports the module by the command's name, and uses these four names in it:

- `DESCRIPTION` is the text at the top of the command's `--help`. It is printed with its own line
  breaks, so keep its lines within 80 columns. Docstrings are never shown to users.
- `EXAMPLE` holds the arguments for the example at the end of `--help`.
- `declare(parser)` adds the command's arguments to its parser.
- `run(args)` does the work and returns the exit code. `args.pytest_args` holds the arguments that
  followed `--`. The function may raise `UsageError` (exit code 2) or `InputError` (exit code 1).

A new command also needs an entry in `cli.COMMAND_GROUPS`, and a row in docs/commands.md.
"""
