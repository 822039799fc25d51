"""Read and write the formats in which a list of rules can be stored.

`reading` detects the format of a file's content and calls that format's module. Each reader adds
rules and problems to a `base.ParsedList`. The package `sources` decides which lists a run reads and
what a problem means for the run. The commands and the bot use the writers.

- `native` reads our own TOML and JSON, and `toml_editing` writes and edits the TOML.
- `plain_text`, `directory` and `pytorch` each handle one other format.
- `issue_body` reads and edits `Field: value` lines, which `markdown` finds in a text.
  `issue_writing` makes a whole issue of them.
- `editing` has what the editors of a TOML file and of a tracker share.
"""
