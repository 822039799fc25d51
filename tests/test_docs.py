import json
import re
import shutil
import sys

import pytest

from pytest_quarantine import hookspecs
from pytest_quarantine.core import rules, settings
from pytest_quarantine.formats import issue_body, reading
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.policy.settings import Policy

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = re.findall(r"\| `(python .*?)` \|.*\| `(.*)` \|", PAGES[1].read_text("utf-8"))


def page(name):
    return (ROOT / name).read_text("utf-8")


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def settings_table():
    rows = ["| Name | Flag | Default | Meaning |", "|---|---|---|---|"]
    for each in settings.TABLE:
        name = f"`{each.name}`" + " +" * each.type.many
        flag = each.usage and f"`{each.usage}`"
        default = "" if each.default in ((), None) else f"`{str(each.default).lower()}`"
        rows.append(f"| {name} | {flag} | {default} | {each.help} |")
    return "\n".join(rows)


def test_the_settings_table_matches_the_code():
    assert f"<!-- settings -->\n{settings_table()}\n<!-- /settings -->" in page("docs/settings.md")


def test_every_field_and_hook_is_documented():
    assert [name for name in rules.FIELDS if f"| `{name}` |" not in page("docs/rules.md")] == []
    hooks = [name for name in vars(hookspecs) if name.startswith("pytest_quarantine_")]
    assert [name for name in hooks if f"| `{name}(" not in page("docs/hooks.md")] == []


def test_the_readme_and_the_index_list_every_page_in_the_same_order():
    index = page("docs/README.md").partition("## Quick answers")[0]
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", index, re.MULTILINE)
    assert sorted([*listed, "README.md"]) == sorted(path.name for path in ROOT.glob("docs/*.md"))
    table = page("README.md").partition("| Kind | Pages |")[2]
    assert re.findall(r"\(docs/(.*?)\)", table) == listed


def test_the_code_names_only_pages_that_exist():
    named = {
        name
        for folder in ("pytest_quarantine", "benchmarks", "examples")
        for path in (ROOT / folder).rglob("*.py")
        for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_changelog_has_the_current_version():
    version = re.search(r'^version = "(.*)"', page("pyproject.toml"), re.MULTILINE)[1]
    assert f"\n## {version}\n" in page("CHANGELOG.md")


@pytest.mark.parametrize(
    "path", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.relative_to(ROOT).as_posix()
)
def test_links_lead_somewhere_and_lists_load(path):
    text = path.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"
    for sample in re.findall(r"```toml\n(version = .*?)```", text, re.DOTALL):
        listing = ParsedList(path.name)
        reading.read(sample.encode(), listing)
        assert (bool(listing.rules), listing.problems) == (True, [])


@pytest.fixture
def checkout(project):
    shutil.copytree(ROOT / "examples", project.path / "examples")
    return project


@pytest.mark.parametrize(("command", "ending"), EXAMPLES)
def test_an_example_ends_as_its_readme_says(checkout, command, ending):
    if "examples/baseline" in command and sys.platform == "win32" and not shutil.which("git"):
        pytest.skip("this example needs git, which the Python under Wine does not have")
    done = checkout.shell(command)
    assert f"= {ending} in " in done.stdout.splitlines()[-1]
    assert done.returncode == (ending == "1 failed")


def test_every_example_is_listed():
    folders = {path.name for path in ROOT.glob("examples/*/") if any(path.glob("test_*.py"))}
    assert {re.search(r"examples/(\w+)", command)[1] for command, _ in EXAMPLES} == folders


def test_the_readme_shows_the_quick_start_s_real_output(checkout):
    (sample,) = re.findall(r"```\n=+ quarantine =+\n(.*?)\n=", page("README.md"), re.DOTALL)
    assert sample in checkout.shell("python -m pytest examples/quickstart").stdout


def test_the_incident_walk_through(project):
    project.tests("def test_context_refcounts(): assert os.path.exists('fixed')", "tests/test_a.py")
    blocks = re.findall(r"```sh\n(.*?)```", page("docs/incident.md"), re.DOTALL)
    codes = []
    for command in "".join(blocks).splitlines():
        if "reenable" in command:
            codes.append(project.shell(command).returncode)
            project.write("fixed")
        codes.append(project.shell(command).returncode)
    assert codes == [1, 0, 0, 0, 1, 0, 0, 0, 0]
    assert "[[rule]]" not in (project.path / "quarantine.toml").read_text()


def test_the_issue_template_disables_nothing_until_it_is_filled_in():
    _, front, body = page("pytest_quarantine/ci/templates/disable-test.md").split("---\n")
    listing = ParsedList("tracker")
    for title in (re.search(r'title: "(.*)"', front)[1], "DISABLED test_a"):
        issue_body.add_issue(listing, "issue", title, body, None)
    assert [rules.to_fields(rule) for rule in listing.rules] == [
        {"test": "test_a", "action": "mute", "managed": True}
    ]
    assert len(listing.problems) == 1


def test_the_policy_table_has_the_code_s_defaults():
    listed = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", page("docs/bot.md"), re.MULTILINE)
    assert listed == [(name, json.dumps(value)) for name, value in Policy()._asdict().items()]
