"""Read and write the formats in which a list of rules can be stored.

`reading` detects the format of a file's content and calls that format's module. Each reader adds
rules and problems to a `base.ParsedList`. The package `sources` decides which lists a run reads and
what a problem means for the run. The commands and the bot use the writers.
"""
