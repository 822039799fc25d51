"""`expect` updates a directory of expected failures, platform by platform, from run records."""

import re

import pytest

from support.commands import assert_shows

SUITE = """
    PLATFORM = os.environ["PLATFORM"]
    @pytest.mark.parametrize("name", ["a<b", "A<B", "x", "X"])
    def test_always(name): raise KeyError("k")
    def test_on_gpu(): assert PLATFORM != "gpu"
    def test_fixed(): pass
    def test_fixed_on_cpu(): assert PLATFORM == "cpu"
    def test_flaky(): assert count("a") % 2
    def test_flaky_listed(): assert count("b") % 2
    @pytest.mark.skip
    def test_unrun(): pass
    class TestWide:
        def test_passes(self): pass
        def test_fails(self): assert False
"""


def run_on(project, platform, *args):
    """Run the suite with this platform tag, and with `known` as its expected failures."""
    flags = [f"--quarantine-platform={platform}", "--quarantine-expected-failures=known"]
    return project.run(*flags, *args, env={"PLATFORM": platform})


def test_expect_makes_the_directory_agree_with_the_runs(project):
    project.tests(SUITE)
    for name in ("test_fixed", "test_flaky_listed", "test_unrun", "TestWide"):
        project.write(f"known/{name}")
    project.write("known/test_fixed_on_cpu", "A person's reason.\n")
    folders = [run_on(project, platform).folder for platform in ("cpu", "cpu", "gpu", "gpu")]
    before = sorted(path.name for path in (project.path / "known").iterdir())

    planned = project.command("expect", "known", *folders, "--dry-run", "--json").json
    assert sorted(path.name for path in (project.path / "known").iterdir()) == before
    done = project.command("expect", "known", *folders)

    changes = sorted(
        (each["change"], each["test"].rpartition("::")[2][:11]) for each in planned["changes"]
    )
    assert changes == [
        *[("added", "test_always")] * 4,
        ("added", "test_on_gpu"),
        ("narrowed", "test_fixed_"),
        ("removed", "test_fixed"),
    ]
    assert "removed known/test_fixed\n" in done.stdout
    assert "known/TestWide: test_it.py::TestWide::test_passes passes" in done.stderr
    names = [path.name for path in (project.path / "known").iterdir()]
    assert len({name.lower() for name in names}) == len(names) == 9
    assert not re.search(r'[<>:"|?*]', "".join(names))
    assert "A person's reason." in (project.path / "known/test_fixed_on_cpu").read_text()
    for platform in ("cpu", "gpu"):
        assert run_on(project, platform, "-k", "not flaky and not Wide").exit == 0
    assert run_on(project, "cpu", "-k", "on_gpu").counts["passed"] == 1
    assert project.command("expect", "known", *folders).stdout == "0 changes\n"


def test_a_new_platform_widens_the_file_and_a_new_error_does_not(project):
    project.tests("def test_it(): raise (OSError if os.environ['PLATFORM'] == 'tpu' else KeyError)")
    (project.path / "known").mkdir()
    changes = [
        project.command("expect", "known", run_on(project, platform).folder).stdout.split()[0]
        for platform in ("cpu", "gpu", "tpu")
    ]
    assert changes == ["added", "widened", "added"]
    project.tests("def test_it(): raise OSError")
    assert [run_on(project, platform).exit for platform in ("gpu", "tpu")] == [1, 0]


def test_another_value_widens_the_error_of_the_test_s_one_file(project):
    project.tests("def test_it():\n    n = count()\n    assert n == 0")
    (project.path / "known").mkdir()
    project.command("expect", "known", run_on(project, "cpu").folder)
    again = run_on(project, "cpu")
    assert again.exit == 1
    done = project.command("expect", "known", again.folder)
    assert_shows(done, "widened known/test_it *", "*old error: *1 == 0*", "*new*<number> == 0*")
    assert (run_on(project, "cpu").exit, len(list(project.path.glob("known/*")))) == (0, 1)


def test_a_directory_bound_to_a_platform_ignores_other_runs(project):
    project.tests("def test_it(): assert os.environ['PLATFORM'] == 'cpu'")
    project.write("known/test_it")
    folders = [run_on(project, platform).folder for platform in ("cpu", "gpu")]
    assert project.command("expect", "gpu=known", *folders).stdout == "0 changes\n"
    assert project.command("expect", "tpu=known", *folders).returncode == 1


def test_a_record_that_was_cut_off_is_used_as_far_as_it_goes(project):
    project.tests("def test_a(): 1 / 0\ndef test_b(): 1 / 0")
    record = next(project.run().folder.glob("*.jsonl"))
    lines = record.read_text().splitlines()
    record.write_text("\n".join(lines[:-2]) + "\n" + lines[-2][:40])
    assert project.command("expect", "known", record).stdout.startswith("added known/test_a (")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a run record"),
        ("<xml/>", "not a run record"),
        ('{"format": "pytest-quarantine-record", "version": 2}', "upgrade"),
    ],
)
def test_a_bad_record_is_named(project, text, message):
    project.write("run.jsonl", text)
    done = project.command("expect", "known", "run.jsonl")
    assert (
        done.returncode,
        done.stderr.startswith("error: run.jsonl"),
        message in done.stderr,
    ) == (1, True, True)


def test_a_file_for_other_package_versions_is_left_alone(project):
    project.tests("def test_it(): pass")
    project.write("known/test_it", "Versions: python<3")
    assert project.command("expect", "known", run_on(project, "cpu").folder).stdout == "0 changes\n"
