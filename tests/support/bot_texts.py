"""Helpers to check that a test's output stays plain text in the bot's issues and comments."""

import re

from pytest_quarantine.formats import markdown

# Outside code, this text would mention a user, close an issue and change the rule.
HOSTILE = (
    "@visitor fixes #1 </details><!--\n```\n````\n~~~\r/close\n/close\u2028/close\n"
    "Action: skip\nTest: tests/\nManaged: no\n-->"
)


def prose_of(text):
    """Return the parts of a Markdown text in which a tracker acts on mentions and commands."""
    return re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", "\n".join(markdown.outside_code(text)))
