"""Copies of one run are stored once, and shards with different rules are reported."""

import pytest

from support.history import TEST, Runs

TRUNK_FLAGS = ("--branch", "main", "--commit", "abc1234", "--platform", "linux")


def test_the_record_and_the_junit_file_of_one_run_count_once(project):
    project.tests("def test_it(): assert count() > 1")
    folder = project.run(
        "--quarantine-reruns=1", env={"GITLAB_CI": "1", "CI_COMMIT_REF_NAME": "main"}
    ).folder
    for paths in ([folder / "junit.xml"], [folder], [folder]):
        project.command("ingest", *paths, *TRUNK_FLAGS)
        status = project.command("status", "--json").json
        assert (status["runs"], status["flaky"][0]["flakes"]) == (1, 1)


def test_junit_that_was_loaded_without_its_branch_can_be_loaded_again(project):
    case = '<testcase classname="a.B" name="c"><flakyFailure message="Oops: x"/></testcase>'
    path = project.write("j.xml", f'<testsuite timestamp="2020-01-01T00:00:00">{case}</testsuite>')
    assert "load them again with both --branch" in project.command("ingest", path).stderr
    assert "1 run with no known branch" in project.command("status").stderr
    project.command("ingest", path, *TRUNK_FLAGS)
    status = project.command("status", "--json").json
    assert (status["runs"], status["left_out"], status["flaky"][0]["platforms"]) == (
        1,
        {},
        ["linux"],
    )


@pytest.mark.parametrize("pipeline", ["7.1", None])
def test_shards_with_different_lists_cause_a_warning(project, pipeline):
    def ingest(second, **facts):
        runs = Runs(1).add("P", hours=0, commit="c", list_digest="a", pipeline=pipeline)
        runs.add({second: "P"}, hours=0, commit="c", **{"pipeline": pipeline, **facts})
        folder = runs.save(project.path / f"r{len(list(project.path.iterdir()))}")
        return project.command("ingest", folder, "--history", folder / "db").stderr

    assert "used 2 different lists" in ingest("t.py::test_b", list_digest="b")
    assert ingest("t.py::test_b", list_digest="a") == ""
    assert ingest(TEST, list_digest="b", pipeline=pipeline and "7.2") == ""
