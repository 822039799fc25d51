"""`export` writes one file that has the same effect as its sources, or writes nothing."""

import json

import pytest

from support import data


@pytest.mark.parametrize("output", ["pinned.json", "pinned.toml"])
def test_an_export_gives_the_same_verdicts_as_its_sources(project, server, output):
    project.tests("def test_a(): 1 / 0\ndef test_b(): 1 / 0\ndef test_c(): pass")
    server.serve('# it is "slow"\ntest_a\n')
    project.write("known/test_c")
    project.ini(f"quarantine_sources = {server.url}", "quarantine_expected_failures = gpu=known")
    assert project.command("export", "-o", output).stdout == f"wrote 2 rules to {output}\n"
    flags = ["--quarantine-action=mute", "--quarantine-platform=gpu"]
    direct = project.run(*flags)
    project.ini()
    pinned = project.run(f"--quarantine={output}", *flags)
    assert (pinned.verdicts, pinned.record[0]["list_digest"]) == (
        direct.verdicts,
        direct.record[0]["list_digest"],
    )
    assert ("remove known/test_c" in pinned.output) is (output == "pinned.json")


def test_export_writes_nothing_if_a_source_fails_even_with_a_cache(project, server):
    server.serve("test_a\n")
    project.command("export", server.url, "-o", "pinned.json")
    before = (project.path / "pinned.json").read_bytes()
    server.behaviour = lambda request: request.answer(status=404)
    assert project.command("export", server.url, "-o", "pinned.json").returncode == 1
    assert (project.path / "pinned.json").read_bytes() == before


def test_export_does_not_replace_a_quarantine_toml_that_it_has_not_read(project):
    project.rules({"test": "test_a"})
    project.write("list.txt", "test_b")
    assert project.command("export", "list.txt", "-o", "quarantine.toml").returncode == 1
    done = project.command("export", "quarantine.toml", "list.txt", "-o", "quarantine.toml")
    assert done.stdout == "wrote 2 rules to quarantine.toml\n"


def test_pytorch_s_list_is_unchanged_by_converting_it_to_toml_and_back(project):
    source = data("pytorch/disabled-tests-condensed.2026-01-09.json")
    project.command("export", source, "-o", "ours.toml")
    back = project.command("export", "ours.toml", "--format=pytorch", "-o", "-").json
    spelling = {"mac": "macos", "win": "windows"}
    assert back == {
        key: [number, url, list(dict.fromkeys(spelling.get(each, each) for each in where))]
        for key, (number, url, where) in json.loads(source.read_text()).items()
    }


def test_a_rule_that_pytorch_s_format_cannot_express_is_left_out(project):
    narrow = [
        {"action": "mute"},
        {"platforms": ["linux+arm64"]},
        {"expires": "2999-01-01"},
        {"params": "x"},
    ]
    project.rules(
        {"test": "t/test_a.py::A::test_a"}, *({"test": "B.test_b", **each} for each in narrow)
    )
    done = project.command("export", "--format=pytorch", "-o", "-")
    assert (list(done.json), done.stderr.count("left out")) == (["test_a (t.test_a.A)"], 4)
