"""Find the commit or the version of a package that broke a test, for the command `bisect`.

A *step* is one state of the code and the packages in which the test is run. Each stage of the work
lines up some steps from good to bad, and searches that line for the first one that fails.

- `investigation` has the stages. Start reading there.
- `search` chooses the next step to try, and says when the answer is certain enough. It is pure.
- `steps` prepares a step, runs the test there, and keeps the results.
- `child` starts pytest for one run. The code in that process is `plugin.children.bisect_run`.
- `failure` decides whether a run has had the failure in question.
- `commits` lists the commits to search. The package `checkouts` checks them out.
- `installer` asks uv or pip for a package's versions, and installs one into a folder.
- `environments` makes a throwaway environment from such folders and the user's own packages.
- `recorded` picks the last good and the first bad run from the history.
- `conclusion` holds the result, and words it as text, Markdown and JSON.
"""
