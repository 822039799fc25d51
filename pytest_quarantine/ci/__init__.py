"""Set a repository up for CI, and carry out the steps of that set-up inside its CI jobs.

These modules are the work behind `init`:

- `setting_up` is the entry point. It plans the files to write, and the user's remaining steps.
- `addresses` finds the project's forge, and the place from which CI can install this package.
- `ini_editing` adds keys to pytest's configuration file.
- The folder `templates` holds the files that `init` writes, and the lines for the test job.

These are the work behind `ci`, which the composite action and the GitLab template call:

- `jobs` describes the CI job that is running, and reads its tracker.
- `testing_job` prepares the pytest runs of a test job, and hands on their records.
- `bot_job` loads the new records into the history, and refreshes the bot's state.
- `bot_state` keeps that state in the project's git remote. It includes a copy of the rules.
- `artifacts` moves records from test jobs to the bot on GitHub and Gitea.
"""
