"""Keep the history in a git remote, as `--history git:origin` does.

The remote has a chain of commits on one ref. Each commit holds the rows that one `ingest` added to
the database, and is never changed. Every machine replays those commits into an SQLite file of its
own, which the rest of the package reads as it reads any other history.

- `remote` fetches and pushes the commits, and knows nothing of their content.
- `changes` is the stored format. It turns new rows into a commit's file, and such a file into rows.
- `local_copy` joins the two. It brings the SQLite file up to date, and publishes new runs.
"""
