"""The HTML report: one self-contained page about flaky, broken and quarantined tests.

`page.render` builds the page from a loaded history. Three modules supply its sections: `attention`
the cards under "Needs a person", `trends` the charts, and `rows` the data for the table of tests.
page.html is the Jinja template, and page.css and page.js are copied into the page.
"""
