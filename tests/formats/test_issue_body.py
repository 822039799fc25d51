"""Field lines count wherever a reader sees them, and are written and edited without loss."""

import random

import pytest

from pytest_quarantine.core.markdown import fenced, folded_traceback
from pytest_quarantine.formats import issue_body
from pytest_quarantine.formats.base import ParsedList

AWKWARD = [
    *("`<!--`", "<!--", "a <!--", "-->", "```", "~~~", "- ```\n  log\n  ```", "- ```", "> ```"),
    *("`", "    ```", "<details>", "<details>\n```\n</details>", "| a | b |\n|-|-|", "a\n---"),
    *(r"\<!--", '[a](b "<!--")', '<div title="<!--">', "<!-->", "text", "1. step", "[a]: b"),
]


def read(body):
    parsed = ParsedList("list")
    issue_body.add_issue(parsed, "issue 1", "DISABLED test_a", body, None)
    return parsed


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "body",
    [
        *(f"{above}\nPlatforms: windows" for above in AWKWARD),
        "`<!--`\nPlatforms: windows\n`-->`",
        "a <!--\n\nPlatforms: windows\n\n-->",
        "- ```\n  log\n  ```\n\nPlatforms: windows\n\n```\nlog\n```",
        "1. a\n   ```\nlog\n   ```\nPlatforms: windows\n```\nlog\n```",
        "`a\nPlatforms: windows\nb`",
        "Reason: <a title='\nPlatforms: windows\nOwner: '>",
        "    Platforms: windows <!-- indented -->",
        "> 1. Platforms: windows",
        "- [x] Platforms: windows",
        "> Platforms:\n> - windows",
        "Platforms:\n1. windows",
        "Platforms:\n- windows\n\n1. linux",
        "> ### Platforms ###\n> windows",
        "### Owner\n\nPlatforms: windows",
        "## Platforms: windows ##",
        "Platforms\n=========\nwindows",
        "Platforms: windows\n---",
        "Platforms:\nwindows\n---",
        "Platforms: windows\\\nmore",
        "_Platforms: windows_",
        "`Platforms: windows`",
        "&nbsp;Platforms&#58; windows",
        "[Platforms](https://forge.test): windows",
        "<b>Platforms:</b> windows<br>",
        "Owner: me<br>Platforms: windows",
        "<details><summary>Platforms: windows</summary></details>",
        "<details>\nPlatforms: windows\n</details>",
        "Platforms:\n<ul><li>windows</li></ul>",
        "| a | Platforms: windows |\n|-|-|",
        "| a | b |\n|-|-|\n| **Platforms:** | windows |",
        "Platforms: windows\n\n| Platform | Failures |\n|-|-|\n| linux | 0 |",
        "Platforms: windows\n```\nPlatforms: linux\nErrors: 3",
        "> " * 50 + "Platforms: windows\n<b>",
    ],
)
def test_a_platforms_line_counts(body, newline):
    parsed = read(body.replace("\n", newline))
    assert [rule.platforms for rule in parsed.rules] == [("windows",)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("```\nTest: tests/", 'unclear whether "Test:" counts'),
        ("<!--\nAction: skip", 'unclear whether "Action:" counts'),
        ("<details>\n<!--\n\nTest: tests/\n\n-->", 'unclear whether "Test:" counts'),
        ("| a | b |\n|-|-|\n| Platforms | windows |", "platforms in a table"),
        ("Flaky. <!-- Add:\n\nTest: tests/\n\n-->", 'unclear whether "Test:" counts'),
        ("Flaky.\n\n    <!-- Add:\n    Action: xfail\n    -->", 'unclear whether "Action:" counts'),
        ("1. Build\n2. Test: tests/", 'unclear whether "Test:" counts'),
        ("| a | b |\n|-|-|\n| Test: tests/ | fixed |", 'unclear whether "Test:" counts'),
        ("<p>Test: tests/</p>", 'unclear whether "Test:" counts'),
        ("### Platforms\n\n```text\nwindows\n```", "platforms in a code block"),
        ("Platforms:\n```\nwindows\n```", "platforms in a code block"),
        ("Platforms: <a or b>", "placeholder"),
    ],
)
def test_an_ambiguous_body_gives_no_rule_and_says_why(body, message):
    parsed = read(body)
    assert (parsed.rules, message in parsed.problems[0]) == ([], True)


def test_no_markup_above_a_platforms_line_makes_the_rule_apply_everywhere():
    rng = random.Random(1)
    for _ in range(1500):
        above = rng.choice(["\n", "\n\n"]).join(rng.choices(AWKWARD, k=rng.randint(1, 6)))
        parsed = read(f"{above}\n\nPlatforms: windows\n")
        assert [rule.platforms for rule in parsed.rules] == [("windows",)], above


@pytest.mark.parametrize(
    "value", ["__main__", "a*b*c", r"C:\new\_x\\", "<locals> &amp; <b>x", "[a](b)", "a|b", "a #"]
)
@pytest.mark.parametrize("above", ["", "<b>a</b>\n", "| a |\n|-|\n", "<details>\n"])
def test_values_stay_as_typed(above, value):
    assert issue_body.parse(f"{above}Error: {value}").fields == {"error": value}
    assert issue_body.parse(f"{above}### Error\n{value}").fields == {"error": value}


def test_written_fields_read_back_whatever_a_test_printed():
    rng = random.Random(2)
    for _ in range(500):
        log = "\n".join(rng.choices([*AWKWARD, "Platforms: linux", "Test: tests/"], k=6))
        value = "x" + " ".join(rng.choices(AWKWARD, k=3)).replace("\n", " ") + "x"
        fields = {"test": value, "platforms": "windows", "error": value}
        text = f"{fenced(log)}\n\n{folded_traceback(log)}\n\n{issue_body.with_fields('', fields)}"
        body = issue_body.parse(text)
        assert (body.tests, body.fields) == ([value], {"platforms": "windows", "error": value})


def test_editing_a_field_changes_only_its_own_line():
    rng = random.Random(3)
    blocks = ["`<!--`", "- ```\n  Action: skip\n  ```", "<!--\nAction: skip\n-->", "a\n---", "`"]
    for _ in range(300):
        line = rng.choice(["", "> ", "1. ", "- "]) + "Action: mute"
        parts = [*rng.choices(blocks, k=2), line, *rng.choices(blocks, k=2)]
        text = ("\n\n".join(parts) + "\n").replace("\n", rng.choice(["\n", "\r\n"]))
        assert issue_body.with_fields(text, {"action": "rerun"}) == text.replace("mute", "rerun")


@pytest.mark.parametrize("line", ["<summary>Action: mute", "Action: mute <!-- why -->"])
def test_editing_keeps_a_line_that_holds_more_than_a_field(line):
    assert line in issue_body.with_fields(line, {"action": "rerun"})


@pytest.mark.parametrize("unit", ["a<!--", "` `` ", "<a ", "> ", "- ```\n", "abc:\n", "-"])
def test_the_longest_body_keeps_its_platforms_or_is_refused(unit):
    # GitHub allows 65,536 characters. Each unit is one on which a parser could backtrack.
    markup = unit * (65_000 // len(unit))
    parsed = read(f"<b>\n\nplatforms{markup}!\n\nPlatforms: windows")
    expected = [] if parsed.problems else [("windows",)]
    assert [rule.platforms for rule in parsed.rules] == expected
