import json
import re

import pytest

from support import ROOT, data

SUITE = """
    def test_upload(): pass
    @pytest.mark.parametrize("device", ["cpu"])
    def test_kernel(device): pass
    @pytest.mark.quarantine("mute", error="KeyError")
    def test_marked(): pass
"""


def test_list_says_which_rules_are_in_force(project):
    project.rules(
        {"test": "test_a", "reason": "x\n::error::y"}, {"test": "test_b", "platforms": ["gpu"]}
    )
    done = project.command("list")
    assert "skip  test_a" in done.stdout
    assert "not here: it is for gpu" in done.stdout
    assert "\n::" not in done.stdout
    listed = project.command("list", "--json", "--", "--quarantine-platform=gpu").json["rules"]
    assert [rule["applies"] for rule in listed] == [True, True]


def test_explain_says_why_and_why_not(project):
    project.tests(SUITE)
    project.rules(
        {"test": "test_kernel", "params": "cuda"},
        {"test": "test_kernel", "platforms": ["gpu"]},
        {"test": "test_kernel", "versions": ["pytest<3"]},
        {"test": "test_kernel", "expires": "2020-01-01"},
        {"test": "test_it.py::test_kernel[cpu]", "reason": "hangs"},
        {"test": "test_it.py::test_uplaod"},
        {"test": "test_file.py"},
    )
    project.write("test_file.py", "import os; os._exit(3)")
    lines = pytest.LineMatcher(project.command("explain", "test_kernel").stdout.splitlines())
    lines.fnmatch_lines(
        [
            "test_it.py::test_kernel[[]cpu[]]: skipped",
            "*rule 1 * does not apply: its params do not fit",
            "*rule 2 * does not apply: it is for gpu",
            "*rule 3 * does not apply: it needs pytest<3, and pytest * is installed",
            "*rule 4 * does not apply: it expired on 2020-01-01",
            "*rule 5 * applies",
            "    hangs",
        ]
    )
    not_skipped = project.command("explain", "test_it.py::test_upload").stdout
    assert "runs, and its failure counts" in not_skipped
    assert "Near miss: quarantine.toml, rule 6 is for test_it.py::test_uplaod" in not_skipped
    assert 'a failure with "KeyError" is muted' in project.command("explain", "test_marked").stdout
    assert (
        project.command("explain", "test_file.py::test_x", "--json").json["tests"][0]["action"]
        == "skip"
    )
    mistyped = project.command("explain", "test_it.py::test_kernal")
    assert (
        mistyped.returncode,
        "Did you mean test_it.py::test_kernel[cpu]?" in mistyped.stdout,
    ) == (1, True)


def findings(done):
    return sorted((each["kind"], each["test"]) for each in done.json["findings"] if each["test"])


def test_check_finds_what_has_rotted(project):
    project.tests(SUITE)
    project.ini(
        "quarantine_expected_failures = known",
        "quarantine_platform_env = gpu=GPU",
        "addopts = -k nothing",
    )
    project.write("known/TestGone.test_a")
    project.write("known/test_marked")
    project.write("known/test_bad", "Platfroms: x")
    project.rules(
        {"test": "test_upload"},
        {"test": " test_upload", "reason": "again"},
        {
            "test": "test_it.py::test_kernel",
            "expires": "2020-01-01",
            "platforms": ["linxu", "gpu+py3.9"],
        },
        {"test": "test_it.py::test_gone"},
        {"test": "test_it.py::test_kernel[tpu]"},
        {"test": "gone/"},
    )
    done = project.command("check", "--json", "--max-rules=7")
    assert (done.returncode, findings(done)) == (
        1,
        [
            ("duplicate", "test_upload"),
            ("expired", "test_it.py::test_kernel"),
            ("platform", "test_it.py::test_kernel"),
            ("stale", "TestGone.test_a"),
            ("stale", "gone/"),
            ("stale", "test_it.py::test_gone"),
            ("stale", "test_it.py::test_kernel[tpu]"),
        ],
    )
    text = project.command("check", "--max-rules=7", "--require=owner,issue").stdout
    for part in (
        'did you mean "linux"?',
        "known/test_bad: unknown field",
        "9 rules, and --max",
        "no owner and no issue",
    ):
        assert part in text


def test_check_does_not_call_stale_what_merely_cannot_be_seen_here(project):
    project.tests(SUITE)
    project.write("test_gpu.py", "import cupy_is_absent\nclass TestGpu: ...")
    project.write(
        "test_optional.py", "import pytest\npytest.importorskip('absent')\ndef test_opt(): ..."
    )
    project.write("sub/conftest.py", "import cupy_is_absent")
    project.write("sub/test_deep.py", "def test_deep(): ...")
    project.write("test_ignored.py", "def test_a(): ...")
    project.write("conftest.py", "collect_ignore = ['test_ignored.py']")
    names = ["test_gpu.py::TestGpu::test_a", "TestGpuCUDA.test_a", "test_opt", "test_deep"]
    names += ["sub/test_deep.py::test_deep", "test_ignored.py::test_a"]
    project.rules(
        *({"test": name} for name in names),
        {"test": "test_it.py::test_kernel[cuda]", "platforms": ["gpu"]},
    )
    done = project.command("check", "--json", "--known-platforms=gpu")
    assert (done.returncode, len(done.json["unchecked"])) == (0, 7)
    assert not (project.path / ".pytest_cache/v").exists()


def test_the_pre_commit_hook_needs_nothing_of_the_project_s(project):
    entry = re.search(
        r"entry: pytest-quarantine (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text()
    )[1]
    project.write("conftest.py", "import gone_upstream")
    project.ini(
        "addopts = --their-flag",
        "required_plugins = absent",
        "filterwarnings = ignore::absent.Warning",
    )
    project.rules({"test": "test_a", "platforms": ["from-a-hook"]})
    assert project.command(*entry.split()).returncode == 0
    assert "pytest could not read the project" in project.command("check").stderr
    project.rules({"test": "test_a", "action": "mutte"})
    assert project.command(*entry.split()).returncode == 1


@pytest.mark.parametrize("output", ["pinned.json", "pinned.toml"])
def test_an_export_acts_as_its_sources_do(project, server, output):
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


def test_pytorch_s_list_survives_the_trip_through_our_toml(project):
    source = data("pytorch/disabled-tests-condensed.2026-01-09.json")
    project.command("export", source, "-o", "ours.toml")
    back = project.command("export", "ours.toml", "--format=pytorch", "-o", "-").json
    spelling = {"mac": "macos", "win": "windows"}
    assert back == {
        key: [number, url, list(dict.fromkeys(spelling.get(each, each) for each in where))]
        for key, (number, url, where) in json.loads(source.read_text()).items()
    }


def test_what_pytorch_s_format_would_widen_is_left_out(project):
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


@pytest.mark.parametrize("name", ["add", "remove", "list", "explain", "check", "export", "expect"])
def test_each_command_has_help_with_an_example_and_is_documented(project, name):
    assert f"example:\n  pytest-quarantine {name} " in project.command(name, "--help").stdout
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    flags = set(
        re.findall(r"^  (?:-o \w*, )?(--[a-z-]+)", project.command(name, "--help").stdout, re.M)
    )
    assert f"## {name}" in page
    assert [flag for flag in flags - {"--output"} if flag not in page] == []


def test_check_holds_markers_to_the_same_limits(project):
    project.tests("@pytest.mark.quarantine('mute')\ndef test_it(): pass")
    found = project.command("check", "--json", "--max-rules=0", "--require=owner").json
    assert [each["kind"] for each in found["findings"]] == ["missing", "too-many"]
