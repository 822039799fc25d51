import json
import sys

import pytest

SUITE = """
    def test_a(): assert False
    def test_b(): assert False
    def test_c(): assert False
"""


def test_lists_add_up_and_paths_follow_where_they_are_written(project):
    project.tests(SUITE, "sub/test_it.py")
    project.ini("quarantine_sources = lists/a.txt")
    project.write("lists/a.txt", "test_a")
    project.write("sub/b.txt", "test_b")
    project.write("sub/c, d.txt", "sub/test_it.py::test_c")
    run = project.run(
        "--quarantine=c, d.txt", cwd="sub", env={"PYTEST_QUARANTINE_SOURCES": "b.txt,"}
    )
    assert run.counts == {"skipped": 3}


@pytest.mark.parametrize(
    ("variable", "flag", "attempts"),
    [("", [], 2), ("2", [], 3), ("2", ["--quarantine-reruns=0"], 1)],
)
def test_a_flag_beats_a_variable_which_beats_the_ini_file(project, variable, flag, attempts):
    project.tests("def test_it(): assert count() < 0")
    project.ini("quarantine_reruns = 1")
    project.run(*flag, env={"PYTEST_QUARANTINE_RERUNS": variable})
    assert project.count() == attempts


@pytest.mark.parametrize("table", ["tool.pytest.ini_options", "tool.pytest"])
def test_pyproject_takes_native_values(project, table):
    if table == "tool.pytest" and pytest.version_tuple[0] == 8:
        pytest.skip("pytest 9 brought this table")
    (project.path / "pytest.ini").unlink()
    project.write(
        "pyproject.toml",
        f"[{table}]\nquarantine_reruns = 1\nquarantine_cache_ttl = 5\n"
        'quarantine_strict = true\nquarantine_platforms = ["gpu"]',
    )
    project.tests("def test_it(): assert count() > 1")
    run = project.run()
    assert (run.counts, "gpu" in run.record[0]["tags"]) == ({"flaky": 1}, True)


@pytest.mark.parametrize(
    ("ini", "env", "args", "message"),
    [
        ("quarantine_reruns = many", {}, [], "quarantine_reruns in pytest.ini: *many*"),
        ("quarantine_platform_env = gpu", {}, [], "*takes TAG=VARIABLE*"),
        ("", {"PYTEST_QUARANTINE_STRICT": "ture"}, [], "PYTEST_QUARANTINE_STRICT: *true or false*"),
        ("", {}, ["--quarantine-action=mutte"], '--quarantine-action: *did you mean "mute"?'),
        ("", {}, ["--quarantine="], "--quarantine: sources is empty"),
        ("", {}, ["--quarantine=pytest.in"], 'pytest.in: no such file*did you mean "pytest.ini"?'),
        ("", {}, ["--quarantine=s3://me:pw@bucket/x"], "s3://bucket/x: only http and https*"),
    ],
)
def test_a_bad_setting_is_a_usage_error_that_names_its_place(project, ini, env, args, message):
    project.ini(ini)
    run = project.run(*args, env=env)
    assert (run.exit, "Traceback" in run.output) == (4, False)
    run.shows(f"ERROR: {message}")


def test_a_bad_rule_in_our_toml_ends_the_run(project):
    project.rules({"test": "test_a"}, {"test": "test_b", "action": "mutte"}, {"tset": "test_c"})
    run = project.run()
    assert run.exit == 4
    run.shows(
        'ERROR: quarantine.toml, rule 2: unknown action "mutte"; did you mean "mute"?',
        'quarantine.toml, rule 3: unknown key "tset"; did you mean "test"?',
    )


def test_a_bad_entry_in_another_tool_s_list_is_a_warning_unless_strict(project):
    project.tests(SUITE)
    project.write("list.txt", "test_a\n*\n")
    run = project.run("--quarantine=list.txt", "-Werror")
    assert run.counts == {"skipped": 1, "failed": 2}
    run.shows('warning: list.txt, line 2: "[*]" would cover every test*')
    assert project.run("--quarantine=list.txt", "--quarantine-strict").exit == 4


def test_likely_mistakes_give_a_warning(project):
    project.write("list.txt")
    run = project.run("--quarantine", "list.txt", env={"PYTEST_QUARANTINE_SOURCE": "x"})
    run.shows("*did you mean PYTEST_QUARANTINE_SOURCES?", "warning: write --quarantine=list.txt;*")


def test_the_default_action_is_a_setting(project):
    project.tests(SUITE)
    project.rules({"test": "test_a"}, {"test": "test_b", "action": "skip"})
    counts = project.run("--quarantine-action=mute").counts
    assert counts == {"muted": 1, "skipped": 1, "failed": 1}


def test_tags_come_from_the_machine_settings_variables_and_hooks(project):
    project.tests("def test_it(): pass")
    project.ini("quarantine_platforms = a, B", "quarantine_platform_env =\n on=ON\n off=OFF")
    project.write("conftest.py", "def pytest_quarantine_platforms(config): return 'hooked'")
    run = project.run("--quarantine-platform=mac", env={"ON": "1", "OFF": "false", "CI": "true"})
    tags = set(run.record[0]["tags"])
    python = f"py3.{sys.version_info.minor}"
    assert tags >= {"a", "b", "on", "macos", "hooked", "ci", python, sys.implementation.name}
    assert "off" not in tags


@pytest.mark.parametrize(("in_repository", "verdict"), [(True, "skipped"), (False, "failed")])
def test_quarantine_toml_is_found_above_the_rootdir_in_a_repository(
    project, in_repository, verdict
):
    project.write(".git/HEAD" if in_repository else "libs/.git/HEAD")
    project.write("libs/one/pytest.ini", "[pytest]")
    project.tests(SUITE, "libs/one/test_it.py")
    project.rules({"test": "libs/one/test_it.py::test_a"}, {"test": "test_it.py::test_b"})
    verdicts = project.run(cwd="libs/one").verdicts
    assert (verdicts["test_a"], verdicts["test_b"]) == (verdict, "failed")


def test_with_nothing_configured_there_is_no_output_and_no_heavy_import(project):
    project.tests("import sys, json\ndef test_it(): note(json.dumps(sorted(sys.modules)))")
    only = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = project.run("-p", "quarantine", bare=True, env=only)
    project.run(bare=True, env=only)
    with_us, without = (set(json.loads(line)) for line in project.events)
    added = {name.partition(".")[0] for name in with_us - without}
    assert added - set(sys.stdlib_module_names) == {"pytest_quarantine"}
    assert not added & {"html", "http", "ssl", "sqlite3", "asyncio"}
    assert "quarantine:" not in run.output
    assert "= quarantine =" not in run.output


def test_pytest_does_not_rewrite_the_plugin_s_modules(project):
    project.tests("""
        import sys
        def test_it():
            for name in ("core.settings", "plugin.wiring"):
                assert "Rewriting" not in repr(sys.modules[f"pytest_quarantine.{name}"].__loader__)
    """)
    assert project.run().counts == {"passed": 1}


def test_a_path_after_a_space_is_not_read_as_a_source(project):
    project.tests("def test_it(): pass")
    run = project.run("--quarantine-repro-file", "c++=all.sh")
    assert run.exit == 0
    run.shows("warning: write --quarantine-repro-file=c++=all.sh; *")
