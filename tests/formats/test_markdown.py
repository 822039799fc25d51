"""The Markdown reader hides code and comments, and nothing that a reader sees as text."""

import random
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from pytest_quarantine.formats import markdown

PREFIXES = [*[""] * 6, "- ", "> ", "  ", "    ", "1. ", "> - ", "\t"]
FRAGMENTS = [
    *("", "", "```", "````", "~~~", "<!--", "-->", "a <!--", "`<!--`", "`", r"\<!--", "<!-->"),
    *("<details>", "</details>", "---", "===", "| a | b |", "-|-", '[a](b "<!--")', "&lt;!--"),
    *("<br>", '<a title="<!--">', "# a", "[a]: b", "[a]", "\0", "\f", "\u2028", "\u00a0"),
]


def random_text(rng):
    """Return a text of awkward fragments, among which are the words word0, word1 and so on."""
    lines = [
        rng.choice(PREFIXES)
        + " ".join(rng.choices([f"word{number}"] * 12 + FRAGMENTS, k=rng.choice([1, 1, 2])))
        for number in range(rng.randint(1, 9))
    ]
    return rng.choice(["\n", "\r\n", "\r"]).join(lines)


def words_in(text):
    return set(re.findall(r"word\d", text))


def test_every_word_that_is_rendered_as_text_is_read():
    rng = random.Random(1)
    renderer = MarkdownIt("commonmark").enable("table")
    # Fenced code, comments and tags are what the reader of a page does not see as text.
    renderer.add_render_rule("fence", lambda *_: "")
    hidden = re.compile(r"<!--(?:-?>|.*?-->|.*)|<a [^>]*>", re.DOTALL)
    for _ in range(2000):
        text = random_text(rng)
        read = " ".join(line.typed for line in markdown.read_lines(text))
        assert words_in(hidden.sub("", renderer.render(text))) <= words_in(read), text


def test_a_line_keeps_the_number_of_its_source_line():
    rng = random.Random(2)
    for _ in range(1000):
        text = random_text(rng)
        source = markdown.split_lines(text)
        for line in markdown.read_lines(text):
            assert words_in(line.typed) <= words_in(source[line.number]), text


@pytest.mark.parametrize(
    "text",
    [
        "```\nword1\n```",
        "> ~~~\n> word1\n> ~~~",
        "- ```\n  word1\n  ```",
        "````\n```\nword1\n````",
        "<!--\n\nword1\n\n-->",
        "a <!--\nword1\n--> b",
        "<details>\n<!-- word1 -->\n</details>",
        "| a |\n|-|\n| <!-- word1 --> |",
    ],
)
def test_closed_fences_and_comments_hide_their_content(text):
    assert "word1" not in str(markdown.read_lines(text))


@pytest.mark.parametrize("text", ["```\nword1", "<!--\nword1", "<details>\n```\nword1\n```"])
def test_a_line_in_broken_markup_is_doubtful(text):
    (line,) = (line for line in markdown.read_lines(text) if line.typed == "word1")
    assert line.is_doubtful


def test_plain_text_and_idle_trackers_load_neither_the_parser_nor_requests():
    script = """if True:
        import sys
        from pytest_quarantine.formats import issue_body
        from pytest_quarantine.trackers import pull_requests
        for text in ("", "Flaky.", "Test: `a.py::b[1]`\\nPlatforms: linux\\nError: `Key*`\\n"):
            issue_body.parse(text)
        assert not {"markdown_it", "requests"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
