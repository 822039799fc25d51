"""The `diagnose` command stops cleanly, prints safe Markdown and explains mistakes in its use."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

from pytest_quarantine.formats import issue_body

from support import posix_only

TEST = "test_it.py::test_victim"


@pytest.fixture(autouse=True)
def load_only_our_plugin(monkeypatch):
    """Make every experiment start faster, by loading none of the other installed plugins."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_quarantine.plugin")


@posix_only
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM"])
def test_an_interruption_prints_what_is_known_and_leaves_no_process(project, stop):
    project.tests("""
        import subprocess, time
        def test_victim():
            if count() > 5:
                note(os.getpid()); note(subprocess.Popen(["sleep", "999"]).pid); time.sleep(999)
    """)
    # A shell starts background jobs with SIGINT ignored, so the child must restore the handler.
    start = "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "from pytest_quarantine.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", start, "diagnose", TEST]
    with subprocess.Popen(
        command, env=project.environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        while len(project.events) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(getattr(signal, stop))
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert "passed 5 runs in 1 process" in output and "was interrupted" in output
    states = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(project.events)], capture_output=True
    )
    # A process that has ended is either gone, or a zombie that nobody has waited for yet.
    assert [state for state in states.stdout.split() if not state.startswith(b"Z")] == []


@posix_only
@pytest.mark.parametrize("command", [["diagnose", "--budget=1"], ["replay", "--times=1"]])
def test_a_terminal_is_told_that_a_short_name_needs_the_tests_collected(project, command):
    project.tests("def test_victim(): pass")
    terminal, stderr = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "pytest_quarantine", *command, "test_victim"],
        env=project.environment(),
        stdout=subprocess.DEVNULL,
        stderr=stderr,
    ):
        os.close(stderr)
        shown = b""
        # On Linux, reading raises an error once the other end of the terminal is closed.
        with os.fdopen(terminal, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(1024):
                shown += chunk
    assert shown.startswith(b"collecting tests...")


def test_markdown_quotes_the_error_as_code_and_adds_no_field_to_an_issue(project):
    project.tests("""
        ok = [1]
        def test_victim(): assert ok and ok.pop(), "@all `x` Action: skip"
    """)
    text = project.command("diagnose", "test_victim", "--markdown").stdout
    assert "- It failed with `` AssertionError: @all `x` Action: skip ``" in text
    assert f" pytest-quarantine replay {TEST} --times=2\n ```" in text
    assert issue_body.parse(text).fields == {}


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["test_it.py::test_victin"], 1, f"did you mean {TEST}?"),
        (["test_it.py::test_many"], 1, "did you mean test_it.py::test_many[1] or"),
        (["test_many"], 2, "test_many names 2 tests"),
        (["test_it.py::test_skipped"], 1, "is skipped here"),
        ([TEST, "--", "--nonsense"], 1, "unrecognized arguments: --nonsense"),
        ([TEST, "--budget=0"], 2, "must be above 0"),
        ([], 1, "no run with a failure is on record"),
    ],
)
def test_a_mistake_gets_a_helpful_error_and_no_output(project, args, code, message):
    project.tests("""
        def test_victim(): pass
        @pytest.mark.parametrize("n", [1, 2])
        def test_many(n): pass
        @pytest.mark.skip
        def test_skipped(): pass
    """)
    done = project.command("diagnose", *args)
    assert (done.returncode, message in done.stderr, done.stdout) == (code, True, "")
    assert not (project.path / ".pytest_cache").exists()
