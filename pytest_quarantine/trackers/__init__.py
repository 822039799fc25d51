"""Talk to the issue trackers of GitHub, GitLab and Gitea, which we call forges.

`forges` names the three, and says which one's CI is running. `connection` turns a source such
as `github:OWNER/REPO` into a `Tracker`. `base` defines that interface, and `github`, `gitlab` and
`gitea` implement it by sending requests through `client`.
On top of those, `issues` reads open issues as rules, `issue_editor` changes them, and
`pull_requests` finds the issues that a pull request claims to fix.
"""
