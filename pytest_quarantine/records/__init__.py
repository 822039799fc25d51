"""Write and read the files that describe one test run.

A run record is a JSON Lines file with the result of every test; docs/records.md defines it. The
plugin builds a record's lines with `writing`, and commands read a record back with `reading`.
`junit` reads a JUnit XML file into the same `Record` class, with help from `junit_ids`,
`junit_rootdirs` and `junit_doctests`. `inputs` finds both kinds of file in folders and zips.
`rootdirs` names the package of a repository that a run belongs to. `recent_runs` keeps track of
what has happened since the last run that had a failure.
"""
