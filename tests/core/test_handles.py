"""Only the handles in an owner's text are mentioned, in a notice and in an `Owner:` line."""

import random
import re

import pytest

from pytest_quarantine.core.markdown import handles_in
from pytest_quarantine.formats import issue_body

from support.bot_texts import prose_of


@pytest.mark.parametrize(
    ("text", "handles"),
    [
        ("@ann, @acme/storage-team @a.b_c/d/e", ["@ann", "@acme/storage-team", "@a.b_c/d/e"]),
        ("Ann (@ann), or else @allan.", ["@ann", "@allan"]),
        ("module: nn, ann, ann@example.org, https://example.org/@ann, @ann@example.org", []),
        ("@all, @ALL. @@developer @ @-x @josé @a-é", []),
    ],
)
def test_handles_are_found(text, handles):
    assert handles_in(text) == handles


def test_an_owner_line_mentions_only_handles_and_links_to_no_issue():
    chance = random.Random(0)
    pieces = ["@ann", "@all", "@", " ", ", ", "#1", "x", "/close", "\n", "<!--", "(", "_", "`", "."]
    for _ in range(500):
        owner = "".join(chance.choices(pieces, k=chance.randint(1, 5)))
        prose = prose_of(issue_body.field_line("owner", owner))
        assert "#1" not in prose and "\n" not in prose, owner
        mentioned = re.findall(r"(?<![A-Za-z0-9])@\w+", prose)
        assert all(any(h.startswith(m) for h in handles_in(owner)) for m in mentioned), owner


@pytest.mark.parametrize("owner", ["@ann, module: nn", "ann@example.org", "@all, see #1"])
def test_an_owner_line_reads_back(owner):
    line = issue_body.field_line("owner", owner)
    assert (issue_body.parse(line).fields, "`" in line) == ({"owner": owner}, "#" in owner)
