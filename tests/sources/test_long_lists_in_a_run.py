"""A run that parses only part of a long list still applies, counts and checks all of it."""

import pytest

FILLER = "".join(f"tests/test_other.py::test_{n}\n" for n in range(200))
SUITE = """
    class TestA:
        def test_in_class(self): assert False
    @pytest.mark.parametrize("n", [1, 2])
    def test_params(n): assert False
"""


def run(project, *args):
    return project.run("--quarantine=long.txt", *args)


@pytest.mark.parametrize(
    ("selector", "skipped"),
    [
        ("sub.dir/test_it.py::test_params[1]", ["test_params[1]"]),
        ("test_in_class (__main__.TestA)", ["TestA::test_in_class"]),
        ("TestA", ["TestA::test_in_class"]),
        ("test_par*", ["test_params[1]", "test_params[2]"]),
        ("sub.dir/test_it.py", ["sub.dir/test_it.py"]),
        ("sub.dir", ["sub.dir"]),
        ("test_none", []),
    ],
)
def test_a_run_and_an_xdist_worker_apply_the_same_rules(project, selector, skipped):
    project.tests(SUITE, "sub.dir/test_it.py")
    project.write("long.txt", f"{FILLER}{selector}  # why\nnot a test\n")
    first = run(project, "-rs")
    for done in (first, run(project, "-rs", "-n1")):
        assert [name for name, word in done.verdicts.items() if word == "skipped"] == skipped
        assert (done.verdicts, done.exit) == (first.verdicts, first.exit)
        assert done.record[0]["list_digest"] == first.record[0]["list_digest"]
        assert ("quarantined: why" in done.output) == bool(skipped)
        done.shows("quarantine: long.txt (201 rules)", "warning: long.txt, line 202: *ignored)")


def test_a_shard_may_be_given_one_test_of_a_folder_that_a_rule_skips(project):
    project.tests(SUITE, "sub.dir/test_it.py")
    project.write("long.txt", f"{FILLER}sub.dir\n")
    assert run(project, "sub.dir/test_it.py::TestA").exit == 0


def test_two_lists_have_the_digest_of_one_that_holds_both(project):
    project.tests("def test_it(): pass")
    project.write("long.txt", FILLER)
    project.write("short.txt", "test_more\n")
    project.write("both.txt", f"test_more\n{FILLER}")
    runs = (
        run(project, "--quarantine=short.txt"),
        project.run("--quarantine=both.txt"),
        run(project),
    )
    two, one, other = (each.record[0]["list_digest"] for each in runs)
    assert two == one != other


def test_a_bad_entry_is_reported_by_every_run(project):
    project.tests("def test_it(): pass")
    project.write("long.txt", f"{FILLER}not a test\n")
    for _ in range(2):
        run(project).shows("warning: long.txt, line 201: *")
    assert run(project, "--quarantine-strict").exit == 4
    project.rules(*({"test": f"test_{n}"} for n in range(200)), {"test": "a", "action": "mutte"})
    assert [project.run().exit for _ in range(2)] == [4, 4]


def test_check_reports_entries_that_no_test_would_make_a_run_parse(project):
    project.tests("def test_it(): pass")
    project.write("long.txt", "test_it.py::test_it\ntest_it.py::test_gone\nnot a test\n")
    project.ini("quarantine_sources = long.txt")
    done = project.command("check")
    assert done.returncode == 1
    assert [f"long.txt, line {n}" in done.stdout for n in (1, 2, 3)] == [False, True, True]


def test_a_rule_that_is_removed_from_the_list_no_longer_applies(project):
    project.tests("def test_it(): assert False")
    project.write("long.txt", f"{FILLER}test_it.py::test_it\n")
    assert [run(project).exit for _ in range(2)] == [0, 0]
    project.write("long.txt", f"{FILLER}test_at\n")
    assert [run(project).exit for _ in range(2)] == [1, 1]


def test_the_default_action_and_the_platform_prefix_apply_to_a_long_list(project):
    project.tests("def test_it(): assert False")
    project.write("long.txt", f"{FILLER}test_it.py::test_it\n")
    assert run(project).verdicts == {"test_it": "skipped"}
    assert run(project, "--quarantine-action=rerun").verdicts == {"test_it": "failed"}
    assert project.run("--quarantine=gpu=long.txt").verdicts == {"test_it": "failed"}


def test_a_remote_list_follows_its_server(project, server):
    project.tests("def test_it(): assert False")
    project.ini("quarantine_cache_ttl = 0", f"quarantine_sources = {server.url}")
    server.serve(f"{FILLER}test_it.py::test_it\n")
    assert [project.run().exit for _ in range(2)] == [0, 0]
    server.serve(FILLER)
    assert project.run().exit == 1


def test_the_command_sees_every_rule_of_a_long_list(project):
    project.write("long.txt", FILLER)
    lists = [project.command("list", "long.txt", "--json").json["rules"] for _ in range(2)]
    assert (len(lists[0]), lists[1]) == (200, lists[0])
