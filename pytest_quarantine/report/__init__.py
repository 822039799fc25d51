"""The HTML report: one self-contained page about flaky, broken and quarantined tests.

The findings, their wording and the next steps come from `project.status` and the modules beside it,
as they do for the `status` command. This package only arranges them on a page.

- `build` chooses the runs and writes the file.
- `gaps` lists what the page cannot show, such as a damaged record or a later run.
- `page` fills in the Jinja template page.html, into which page.css and page.js are copied.
- `attention` makes the cards under "Needs a person", and `trends` the charts.
- `rows` makes the data for the table of tests, and `states` chooses each test's state.
"""
