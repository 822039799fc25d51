"""Get the lists that a run names, from files, directories, URLs and issue trackers.

`loading` is the entry point for the plugin and the commands. `locations` parses what users write to
name a source, `remote` downloads lists, and `cache` keeps the downloads between runs. In CI,
`ci_job` supplies a tracker's list that an earlier step has downloaded. The content itself is parsed
by the package `formats`.
"""
