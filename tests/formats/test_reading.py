"""Every list format is detected and read, and a bad list or entry is reported with the reason."""

import gzip
import json
import random
import re

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import MAX_BYTES, SourceError
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.formats import directory, issue_body, reading
from pytest_quarantine.formats.base import MAX_RULES, ParsedList

from support import data


def read(content, **defaults):
    parsed = ParsedList("list", **defaults)
    reading.read(content.encode() if isinstance(content, str) else content, parsed)
    return parsed


def fields(parsed):
    return [rules.to_fields(rule) for rule in parsed.rules]


TOML = """
version = 1
[[rule]]
test = "tests/test_a.py::test_b[é x]"
action = "mute"
platforms = ["linux+arm64", "macos"]
expires = 2027-02-01
"""
RULE = {
    "test": "tests/test_a.py::test_b[é x]",
    "action": "mute",
    "platforms": ["linux+arm64", "macos"],
    "expires": "2027-02-01",
}
KEY = "test_b (__main__.TestA)"
TORCH = {"test": KEY, "action": "skip", "platforms": ["macos"], "issue": "https://x.test/1"}
ISSUE = {"title": f"DISABLED {KEY}", "body": "Platforms: mac", "html_url": "https://x.test/1"}
SAMPLES = {
    "toml": (TOML, [RULE]),
    "json": (json.dumps({"version": 1, "rules": [RULE]}, indent=1), [RULE]),
    "condensed": (json.dumps({KEY: ["1", "https://x.test/1", ["mac"]]}, indent=1), [TORCH]),
    "two fields": (json.dumps({KEY: ["https://x.test/1", ["mac"]]}, indent=1), [TORCH]),
    "search": (
        json.dumps({"items": [ISSUE, {"title": "Docs are disabled", "body": None}]}, indent=1),
        [{**TORCH, "managed": True}],
    ),
    "plain": ("# why\ntest_b[é x]\n", [{"test": "test_b[é x]", "action": "skip", "reason": "why"}]),
}
KEYS = (
    r"\b(version|rules?|test(?=\W* =|\":)|action|platforms|expires|items|title|body"
    r"|mute|linux|mac)\b"
)
VARIANTS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "spaces": lambda text: (
        ("\n\n" + text.replace("\n", " \t\n\n  ")).replace("y \t\n\n", "y\n").encode()
    ),
    "case": lambda text: re.sub(KEYS, lambda word: word[0].upper(), text).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_each_format_is_detected_by_its_content(sample, variant):
    text, expected = SAMPLES[sample]
    parsed = read(VARIANTS[variant](text))
    assert (fields(parsed), parsed.problems) == (expected, [])


def test_plain_text_takes_reasons_from_comments():
    parsed = read(
        "# about the file\n\n# slow,\n# and hangs\n# t/test_old.py::test_gone\n"
        "test_a\ntest_b # own\n"
        "test_c[x # y]\ntest_d[x # y] # z\n# see https://x.test/o/r/issues/7\ntest_e\n\ntest_f\n"
    )
    assert [(rule.test, rule.reason) for rule in parsed.rules] == [
        ("test_a", "slow, and hangs"),
        ("test_b", "own"),
        ("test_c[x # y]", "slow, and hangs"),
        ("test_d[x # y]", "z"),
        ("test_e", "see https://x.test/o/r/issues/7"),
        ("test_f", None),
    ]
    assert parsed.rules[4].issue == "https://x.test/o/r/issues/7"
    assert str(rules.origin(parsed.rules[0])) == "list, line 6"


def test_a_bad_entry_is_dropped_whole_and_the_others_apply():
    parsed = read(
        json.dumps(
            {
                "test_a (__main__.T)": ["", [""]],
                "pull / linux / test (dynamo)": ["", []],
                "test_b (__main__.T)": ["", ["<fill this in", "linux"]],
                "test_c (__main__.T)": "linux",
                "test_d (__main__.T)": ["", [None]],
            }
        )
    )
    assert fields(parsed) == [{"test": "test_a (__main__.T)", "action": "skip"}]
    assert len(parsed.problems) == 4


def test_a_json_key_given_twice_is_refused():
    parsed = read('{"rules": [{"test": "test_a", "platforms": ["win"], "platforms": []}]}')
    assert parsed.problems == ['list, rule 1: "platforms" is given twice']


def test_a_source_prefix_limits_every_rule():
    parsed = read(TOML + '[[rule]]\ntest = "test_c"', platform="gpu")
    assert [rule.platforms for rule in parsed.rules] == [
        ("gpu+linux+arm64", "gpu+macos"),
        ("gpu",),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<!DOCTYPE html><html>", "HTML"),
        ('{"test_a": ["", [', "not valid JSON, or is cut short.*line 1"),
        ('{"message": "rate limit", "errors": []}', "not a list of tests"),
        ('["test_a"]', "JSON array"),
        ("```json\n{}\n```", 'starts with "```json"'),
        ("// note\n{}", 'starts with "// note"'),
        ("[" * 100_000, "not valid JSON"),
        ("[[rule]]\ntest = test_a", "not valid TOML.*line 2"),
        ("[rule]\ntest = 'test_a'", r"start each with \[\[rule\]\]"),
        ("[[rulle]]\ntest = 'test_a'", 'did you mean "rule"'),
        ("version = 2\nnew = 1", "upgrade"),
        (b"test_a\n# caf\xe9\n", "line 2 is not utf-8"),
        (b"PK\x03\x04\x00\x00\x00", "not a text file"),
        (gzip.compress(b"test_a\n" * 99, mtime=0)[:-9], "cut short"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_list_says_why(content, message):
    with pytest.raises(SourceError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gzip.compress(b"\n" * (MAX_BYTES + 1), 1), "64 MB"),
        (lambda: "t\n" * (MAX_RULES + 1), "500,000"),
        (lambda: '[[rule]]\ntest="t"\n' * (MAX_RULES + 1), "500,000"),
        (lambda: json.dumps({f"t{n}": ["", []] for n in range(MAX_RULES + 1)}), "500,000"),
    ],
)
def test_a_list_over_a_limit_is_refused(make, message):
    with pytest.raises(SourceError, match=message):
        read(make())


def test_damaged_lists_raise_only_source_errors():
    rng = random.Random(5)
    refused = 0
    for text, _ in SAMPLES.values():
        for _ in range(400):
            start = rng.randrange(len(text))
            junk = rng.choice(["", "null", "[]", "{}", '"', "1", "\n", "true", "[1]", "\\ud800"])
            try:
                parsed = read(text[:start] + junk + text[start + rng.randrange(12) :])
            except SourceError:
                refused += 1
            else:
                assert all(rule.action for rule in parsed.rules)
    assert 0 < refused < 2400


@pytest.mark.parametrize(
    "body",
    [
        "Platforms: linux, mac",
        "intro\r\nplatform:linux,mac \r\n",
        "**Platforms:** linux, mac",
        "**Platforms**: `linux`, `mac`",
        "**Platforms: linux, mac**",
        "- Platform(s): linux, mac",
        "Platforms:\n- linux\n- mac\n\nmore",
        "Platforms:\nlinux, mac\n\nmore",
        "### Platforms\n\nlinux, mac\n\n### Notes\n\nmore",
        "```\nPlatforms: win\n```\nPlatforms: linux, mac",
        "````\n```\nPlatforms: win\n````\n<!--\nPlatforms: win\n-->Platforms: linux,mac<!-- -->",
        "Error:\n```\npasted\n```\nExpires:\nOwner:\n\nPlatforms: linux, mac",
        "ERROR: test_a (__main__.T)\nNote: flaky\nPlatforms: linux, mac",
    ],
)
def test_a_platforms_line_is_found_in_any_markdown_style(body):
    parsed = ParsedList("list")
    issue_body.add_issue(parsed, "issue 1", "DISABLED test_a", body, None)
    assert [(rule.platforms, rule.error) for rule in parsed.rules] == [(("linux", "macos"), None)]


@pytest.mark.parametrize(
    "body",
    [
        "Platfroms: linux",
        "Platforms linux, mac",
        "Platforms: <fill this in>",
        "Platforms: linux\nPlatforms: mac",
        "Expire: 2020-01-01",
        "Eror: Timeout",
        "Action: ignore",
        "Expiry: 2020-01-01",
        "Expires:\n2020-01-01",
        "Versions:\n- numpy<2",
        "Action: mute\nError:\n```\nTimeoutError\n```",
    ],
)
def test_a_doubtful_field_drops_the_entry(body):
    parsed = ParsedList("list")
    issue_body.add_issue(parsed, "issue 1", "DISABLED test_a", body, None)
    assert (parsed.rules, len(parsed.problems)) == ([], 1)


def test_an_issue_form_s_headings_are_fields():
    body = "### Action\n\nmute\n\n### Owner\n\n_No response_\n\n"
    body += "### Error\n\nKeyError\n\n### Versions\n\nOS 1"
    assert issue_body.parse(body).fields == {"action": "mute", "error": "KeyError"}


def test_a_directory_has_a_file_per_test(tmp_path):
    files = {
        "TestA.test_empty": b"",
        "TestA.test_fields": "Fails in dynamo.\r\nERROR: Key*\r\nplatforms: Mac".encode("utf-16"),
        "odd-name": b"Test: t/test_a.py::test_b[<]\nTest: test_c",
        "TestA.test_typo": b"Platfroms: mac",
        "README.md": b"Not a rule.",
        ".gitkeep": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "nested").mkdir()
    parsed = ParsedList("known", rules.Action.XFAIL)
    directory.read(tmp_path, parsed)
    assert [{**each, "action": None} for each in fields(parsed)] == [
        {"action": None, "test": "TestA.test_empty"},
        {
            "action": None,
            "test": "TestA.test_fields",
            "platforms": ["macos"],
            "error": "Key*",
            "reason": "Fails in dynamo.",
        },
        {"action": None, "test": "t/test_a.py::test_b[<]"},
        {"action": None, "test": "test_c"},
    ]
    assert rules.origin(parsed.rules[0]).as_target() == "known/TestA.test_empty"
    assert [each.partition(":")[0] for each in parsed.problems] == [
        "known/TestA.test_typo",
        "known/nested",
    ]


# Each real list maps to its number of rules and its number of bad entries.
REAL = {
    "lists/array-api-compat-cupy-xfails.txt": (178, 0),
    "lists/array-api-compat-dask-skips.txt": (2, 0),
    "lists/array-api-compat-torch-xfails.txt": (116, 0),
    "lists/jax-array-api-skips.txt": (94, 0),
    "lists/numpy-array-api-xfails.txt": (51, 0),
    "lists/sparse-numba-xfails.txt": (120, 0),
    "lists/triton-xpu-a770-language.txt": (99, 0),
    "lists/triton-xpu-a770-tutorials.txt": (6, 0),
    "lists/triton-xpu-vllm-tdesc.txt": (886, 0),
    "pytorch/ascend-pytorch-disabled-tests.json.gz": (32064, 4),
    "pytorch/disabled-tests-condensed.2026-01-09.json": (549, 0),
    "pytorch/disabled-tests-condensed.2026-08-21.json": (164, 0),
    "pytorch/disabled-tests-union.json": (3766, 6),
    "pytorch/disabled-tests.legacy-search.2022-08-15.json": (264, 0),
    "pytorch/pytorch-disabled-tests.2field.json": (549, 0),
    "pytorch/issues.json": (17, 3),
    "pytorch/dynamo_expected_failures.sample.txt": (58, 0),
    "pytorch/dynamo_skips.sample.txt": (30, 0),
}


@pytest.mark.parametrize("name", REAL)
def test_real_lists_load(name):
    content = data(name).read_bytes()
    parsed = read(content)
    assert (len(parsed.rules), len(parsed.problems)) == REAL[name]
    if not name.endswith(".gz"):
        for variant in ("bom", "crlf", "utf-16"):
            assert read(VARIANTS[variant](content.decode())).rules == parsed.rules


@pytest.mark.parametrize("name", [name for name in REAL if name.startswith("lists/")])
def test_each_entry_of_a_real_text_list_selects_the_test_it_spells(name):
    content = data(name).read_text("utf-8")
    entries = [line.strip() for line in content.splitlines() if line.strip()[:1] not in ("", "#")]
    parsed = read(content)
    assert [rule.test for rule in parsed.rules] == entries
    for rule in parsed.rules:
        if not rule.test.endswith("@regexp"):
            assert RuleIndex([rule]).select(Target.from_id(rule.test)) == [rule]
