"""The terminal's summary, and what GitHub Actions is told."""

import re

import pytest

from pytest_quarantine.formats import markdown

MANY = """
    @pytest.mark.parametrize("n", range(500))
    def test_many(n): raise (KeyError if n == 400 else OSError)("x" * 3000)
"""
COMMANDS = "\n::error::one\r::add-mask::two ##[error]three ##vso[task.complete]\x1b[31m @all"


def section(run):
    return re.search(r"= quarantine =+\n(.*?)\n(=|-|\d+ )", run.output, re.DOTALL)[1].splitlines()


def on_actions(project, *options, env=(), **how):
    summary = project.path / "summary.md"
    env = dict(env, GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(summary))
    run = project.run(*options, env=env | {"GITHUB_WORKSPACE": str(project.path)}, **how)
    run.annotations = re.findall(r"^[ \t]*::.*", run.output.replace("\r", "\n"), re.MULTILINE)
    run.summary = summary.read_text("utf-8") if summary.exists() else None
    return run


@pytest.mark.parametrize("options", [[], ["-n2"], ["--quarantine-survive-crashes"], ["-qq"]])
def test_annotations_come_once_at_the_test_s_line(project, options):
    project.write("sub/pytest.ini", "[pytest]")
    rules = ({"test": "test_muted", "action": "mute"}, {"test": "test_fixed", "action": "xfail"})
    project.rules(*rules, name="sub/quarantine.toml")
    source = """
        def test_flaky(): assert count() > 1
        def test_muted(): raise OSError("100% down")
        def test_fixed(): pass
        def test_failed(): assert False
    """
    project.tests(source, "sub/test_a,b.py")
    run = on_actions(project, "--quarantine-reruns=1", *options, cwd="sub")
    pytest.LineMatcher(run.annotations).fnmatch_lines(
        [
            "::error file=sub/test_a%2Cb.py,line=6,title=Unexpected success%3A *::passed, but*",
            "::warning file=sub/test_a%2Cb.py,line=4,title=Flaky%3A *%3A%3Atest_flaky::passed on*",
            "::warning *line=5,*::*%0AOSError: 100%25 down%0A*python -m pytest *::test_muted*",
        ]
    )
    assert (len(run.annotations), run.summary.count("###")) == (3, 1)
    assert "1 failed, 1 unexpected success, 1 flaky, 1 muted" in run.summary
    assert run.summary.count(" python -m pytest ") == 4


def test_annotations_are_utf_8_whatever_the_encoding_of_the_output(project):
    project.tests("def test_日本語(): raise OSError('zu groß')", "test_größe.py")
    project.rules({"test": "test_größe.py", "action": "mute"})
    (annotation,) = on_actions(project, env={"PYTHONIOENCODING": "cp1252"}).annotations
    assert annotation.startswith("::warning file=test_größe.py,")
    assert "test_日本語::" in annotation and "OSError: zu groß" in annotation


def test_the_summary_names_every_type_of_error_that_a_retry_has_hidden(project):
    project.tests("""
        def test_it():
            if (n := count()) < 3: raise (OSError("first"), KeyError("second"))[n - 1]
    """)
    run = on_actions(project, "--quarantine-reruns=2")
    run.shows("FLAKY *, also KeyError", "       OSError: first")
    assert "KeyError: 'second'" in run.summary
    project.forget()
    assert on_actions(project, "--quarantine-reruns=2", "--no-summary").annotations == []


def test_a_clean_run_writes_nothing_for_github_actions(project):
    project.tests("def test_it(): pass")
    run = on_actions(project)
    assert (run.annotations, run.summary) == ([], None)


def test_the_runner_s_limits_are_kept(project):
    project.tests(MANY)
    project.rules({"test": "test_many", "action": "mute", "reason": "y" * 9000})
    theirs = "z" * 1_000_000
    project.write("summary.md", theirs)
    run = on_actions(project)
    assert (len(run.annotations), max(map(len, run.annotations)) < 4096) == (10, True)
    assert "And 491 more" in run.annotations[-1]
    assert run.summary.startswith(theirs) and len(run.summary.encode()) < 1 << 20
    assert re.search(r"And 4\d\d more", run.summary)


@pytest.mark.parametrize("options", [["-rA"], ["-vv"]])
def test_no_reason_or_error_acts_as_a_command(project, options):
    fields = dict.fromkeys(("reason", "issue", "owner"), COMMANDS)
    project.rules(
        {"test": "test_muted", "action": "mute", **fields}, {"test": "test_skipped", **fields}
    )
    project.tests(f"""
        @pytest.mark.parametrize("n", ["##[error]"])
        def test_flaky(n): assert count() > 1
        def test_muted(): raise OSError({COMMANDS.strip()!r})
        def test_skipped(): pass
    """)
    run = on_actions(project, "--quarantine-reruns=1", *options)
    assert [line[:15] for line in run.annotations] == ["::warning file="] * 2
    # pytest prints ids as they are.
    ours = [line for line in run.output.splitlines() if not re.match(r"test_it.py::|_+ ", line)]
    assert not re.search(r"##(vso)?\[|\x1b", "\n".join(ours))
    assert "@all" not in re.sub(r"`.*`", "", "\n".join(markdown.outside_code(run.summary)))


@pytest.mark.parametrize("options", [[], ["-q"]])
def test_500_muted_tests_fit_a_screen_of_80_columns(project, options):
    project.tests(MANY)
    project.rules({"test": "test_many", "action": "mute", "reason": "the storage is down " * 3})
    lines = section(project.run(*options, env={"COLUMNS": "80"}))
    assert lines[:2] == [
        "MUTED  test_it.py::test_many[0]",
        "       " + ("the storage is down " * 3).strip(),
    ]
    assert max(len(line) for line in lines if "python -m" not in line) == 80
    assert lines[40:] == [
        "       and 490 more (-v lists them all)",
        "       of them: 489 OSError, 1 KeyError",
        "warning: most of this run was muted: 500 of 500 tests",
        "       It proves little. Set max_muted to make such a run fail.",
    ]


def test_verbose_cuts_nothing(project):
    project.tests(MANY)
    project.rules({"test": "test_many", "action": "mute"})
    assert sum("x" * 200 in line for line in section(project.run("-v"))) == 500


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_the_summary_can_be_printed_on_a_console_that_is_not_utf_8(project, encoding):
    project.tests("def test_it(): raise OSError('snow \\u2603')")
    project.rules({"test": "test_it", "action": "mute", "reason": "\u2603"})
    run = project.run("--color=no", env={"PYTHONIOENCODING": encoding})
    assert section(run)[:2] == [
        "MUTED  test_it.py::test_it  \\u2603",
        "       OSError: snow \\u2603",
    ]
    assert (run.exit, len(section(run)), "\x1b" in run.output) == (0, 3, False)


@pytest.mark.parametrize("options", [[], ["-n1"]])
def test_only_a_failure_that_fails_the_run_pays_for_pytest_s_traceback(project, options):
    project.write(
        "conftest.py", "def pytest_quarantine_should_rerun(item): return 'veto' not in item.name"
    )
    project.rules({"test": "test_muted*", "action": "mute", "error": "OSError"})
    project.tests("""
        def fail(): raise OSError("down")
        @pytest.fixture
        def leaks():
            yield
            raise KeyError("leak")
        def test_muted(): fail()
        def test_flaky(): count() > 1 or fail()
        def test_failed(): fail()
        def test_vetoed(): fail()
        def test_then_skips(): fail() if count("skips") == 1 else pytest.skip()
        def test_muted_but_leaks(leaks): fail()
    """)
    run = project.run("--quarantine-reruns=1", *options)
    for name in ("test_failed", "test_vetoed", "test_then_skips", "test_muted_but_leaks"):
        run.shows(f"*_ {name} _*", f">   def {name}(*", "E   OSError: down")
    for name in ("test_muted", "test_flaky"):
        plain = run.results[name]["attempts"][0]["failures"][0]["traceback"]
        assert re.findall(r", in (\w+)", plain) == [name, "fail"]
        assert plain.endswith("OSError: down")
