"""The history: a database of past runs, from which we learn which tests are flaky or broken.

`storing` adds the runs that the `records` package has read. `loading` reads them back in the form
that the `policy` package works on, for the commands `status`, `sync` and `report`. Both use
`database` for the connection and the tables, and `encoding` for the values that are kept as bytes.
`storing` writes errors through `causes`, which limits how many it keeps of one that always varies.
`loading` finds the runs of each test with `id_lookup`, and keeps the packages of a monorepo apart
with `packages`.

`locations` decides which history a command uses, and `opening` opens it. A history in a git remote
is read and written through an SQLite copy, which the package `git` keeps. `ingest` loads files, and
`copying` moves the runs of one history into another.

A pytest run never opens the history; it only writes a record.
"""
