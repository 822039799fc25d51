"""`check` reports bad and stale rules, but not rules for tests that only other machines have."""

import re

import pytest

from support import ROOT
from support.commands import SUITE


def findings(done):
    return sorted((each["kind"], each["test"]) for each in done.json["findings"] if each["test"])


def test_check_finds_each_kind_of_problem(project):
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


def test_a_rule_is_not_stale_if_its_test_cannot_be_collected_here(project):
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


def test_the_pre_commit_hook_imports_none_of_the_project_s_code(project):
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


def test_markers_are_checked_like_rules(project):
    project.tests("@pytest.mark.quarantine('mute')\ndef test_it(): pass")
    found = project.command("check", "--json", "--max-rules=0", "--require=owner").json
    assert [each["kind"] for each in found["findings"]] == ["missing", "too-many"]


def test_a_group_is_checked_test_by_test_and_a_moved_test_gets_its_new_id(project):
    project.tests(SUITE)
    project.write(
        "quarantine.toml",
        """
        [[rule]]
        action = "mute"
        rerun_delay = 2
        expires = 2020-01-01
        tests = ["test_kernel", "test_old.py::test_upload", "test_kernel"]
        """,
    )
    assert project.command("check").stdout.splitlines() == [
        "quarantine.toml, rule 1: test_kernel is listed twice",
        "quarantine.toml, rule 1: the rule for 3 tests expired on 2020-01-01",
        "quarantine.toml, rule 1: the rule for 3 tests has rerun_delay, which only the action "
        "rerun uses, but its action is mute",
        "quarantine.toml, rule 1: no collected test matches test_old.py::test_upload; "
        "is it now test_it.py::test_upload?",
        "4 rules, 4 findings",
    ]
    found = project.command("check", "--json").json["findings"]
    assert [(each["kind"], each["suggestions"]) for each in found if "upload" in each["test"]] == [
        ("expired", []),
        ("unused", []),
        ("stale", ["test_it.py::test_upload"]),
    ]


@pytest.mark.parametrize("name", ["pytest.ini", "pyproject.toml"])
def test_a_configuration_file_that_is_not_utf8_gives_no_traceback(project, name):
    (project.path / "pytest.ini").unlink(missing_ok=True)
    (project.path / name).write_bytes(b"# caf\xe9\n")
    done = project.command("list")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "must be a readable file in UTF-8" in line) == (1, True)
