"""No child pytest and no temporary folder outlives its parent, however the parent is stopped."""

import os
import signal
import subprocess
import sys
import time

import pytest

from pytest_quarantine.process import crashes
from pytest_quarantine.process.launcher import ChildCommand, ChildMode, ChildProcess

from support import WINDOWS, posix_only

SURVIVE = "--quarantine-survive-crashes"
TEST = "test_it.py::test_it"
# Each parent has its arguments after `python -m`, and a module that only its child has imported.
PARENTS = {
    "survive-crashes": (["pytest", SURVIVE], "supervised"),
    "fresh retry": (["pytest", "--quarantine-fresh-reruns=1"], "supervised"),
    "check": (["pytest_quarantine", "check"], "project_query"),
    "list": (["pytest_quarantine", "list"], "project_query"),
    "explain": (["pytest_quarantine", "explain", TEST], "project_query"),
    "diagnose": (["pytest_quarantine", "diagnose", TEST], "experiment"),
    "replay": (["pytest_quarantine", "replay", TEST, "--times=1"], "experiment"),
}
STOPS = ["SIGTERM", "SIGHUP", "SIGINT", "SIGKILL", "SIGTERM to the group", "SIGKILL to the group"]


def stopped_by(how, *values):
    """Return a test case that ends in `how`. Of the ways to stop, Windows has only a kill."""
    return pytest.param(*values, how, marks=[] if how == "SIGKILL" else [posix_only])


def is_alive(pid):
    return is_alive_on_windows(pid) if WINDOWS else is_alive_on_unix(pid)


def is_alive_on_windows(pid):
    import _winapi

    try:
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    except OSError:
        return False
    try:
        return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(process)


def is_alive_on_unix(pid):
    try:
        os.kill(pid, 0)
        with open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
            return stat.read().split()[2] != "Z"
    except ProcessLookupError:
        return False
    except FileNotFoundError:
        return not os.path.isdir("/proc")  # noqa: PTH112


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def restore_default_signals():
    """Undo what a shell or `nohup` does for a background job, which is to ignore these signals."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


# With these arguments for `Popen`, a process on Unix leads its own group and obeys all signals.
STOPPABLE = {} if WINDOWS else {"start_new_session": True, "preexec_fn": restore_default_signals}


def stop(parent, how):
    if how == "SIGKILL":
        parent.kill()
    else:
        send = os.killpg if "group" in how else os.kill
        send(parent.pid, getattr(signal, how.split()[0]))
    return parent.wait(120)


def leftovers(temp):
    """Return the names in a temporary directory, apart from pytest's own folder."""
    return [path.name for path in temp.iterdir() if not path.name.startswith("pytest-of-")]


@pytest.fixture
def temp(tmp_path_factory):
    return tmp_path_factory.mktemp("temp")


@pytest.fixture
def start(project, temp):
    """Return a function that starts `python -m ARGUMENTS` in its own process group."""
    started = []

    def start(*arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=project.path,
            env=project.environment(
                TMPDIR=str(temp),
                PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
                PYTEST_PLUGINS="pytest_quarantine.plugin",
            ),
            stdin=subprocess.DEVNULL,
            **STOPPABLE,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("command", "how"),
    [
        *(
            stopped_by(how, name)
            for name in PARENTS
            if name not in ("list", "explain")
            for how in STOPS
        ),
        stopped_by("SIGTERM", "list"),
        stopped_by("SIGKILL", "explain"),
    ],
)
def test_a_child_that_hangs_in_a_conftest_ends_with_its_parent(project, start, temp, command, how):
    arguments, child_module = PARENTS[command]
    project.write(
        "conftest.py",
        f"""
        import os, sys, time, tally
        if "pytest_quarantine.plugin.children.{child_module}" in sys.modules:
            tally.note(os.getpid())
            time.sleep(200)
        """,
    )
    project.tests("def test_it(): assert False")
    parent = start(*arguments)
    assert eventually(lambda: project.events)
    assert leftovers(temp)
    assert stop(parent, how) != 0
    assert eventually(lambda: not is_alive(int(project.events[0])))
    assert eventually(lambda: not leftovers(temp))


@pytest.mark.parametrize(
    "how",
    [
        stopped_by(how)
        for how in ("SIGTERM", "SIGKILL", "SIGHUP to the group", "SIGKILL to the group")
    ],
)
def test_a_stopped_xdist_run_leaves_no_worker_and_no_folder(project, start, temp, how):
    project.tests("import time\ndef test_it(): note(os.getpid()); time.sleep(200)")
    parent = start("pytest", "-p", "xdist", "-n1", "--quarantine-reruns=1")
    assert eventually(lambda: project.events)
    assert leftovers(temp)
    stop(parent, how)
    assert eventually(lambda: not is_alive(int(project.events[0])))
    assert eventually(lambda: not leftovers(temp))


@pytest.mark.parametrize("mode", [SURVIVE, "--quarantine-fresh-reruns=1"])
@pytest.mark.parametrize(
    "how", [stopped_by(how) for how in ("SIGINT", "SIGINT to the group", "SIGTERM", "SIGKILL")]
)
def test_stopping_the_parent_ends_a_running_test_and_ctrl_c_allows_its_teardown(project, how, mode):
    project.tests(
        f"""
    import time
    @pytest.fixture(scope="session")
    def server():
        yield
        time.sleep(0.2)
        count("stopped")
    def test_it(server):
        assert count() > {int(mode != SURVIVE)}
        note(os.getpid())
        time.sleep(200)
    """
    )
    run = project.start(mode, **STOPPABLE)
    assert eventually(lambda: project.events)
    child = int(project.events[0])
    assert child != run.process.pid
    stop(run.process, how)
    run.wait()
    assert eventually(lambda: not is_alive(child))
    if how.startswith("SIGINT"):
        assert (run.exit, project.count("stopped")) == (2, project.count())
    else:
        assert run.exit == (1 if WINDOWS else -getattr(signal, how))


@posix_only
def test_a_child_may_handle_sigterm_and_is_gone_before_its_parent(project, start, temp):
    project.tests("""
        import time
        def test_it():
            signal.signal(signal.SIGTERM, lambda *_: (count("handled"), os._exit(1)))
            note(os.getpid())
            time.sleep(200)
    """)
    parent = start("pytest", SURVIVE)
    assert eventually(lambda: project.events)
    assert stop(parent, "SIGTERM") == -signal.SIGTERM
    assert project.count("handled") == 1
    assert not is_alive(int(project.events[0]))
    assert leftovers(temp) == []


def test_killing_diagnose_also_ends_the_processes_that_a_test_started(project, start, temp):
    project.tests("""
        import subprocess, sys, time
        def test_it():
            note(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"]).pid)
            time.sleep(200)
    """)
    parent = start("pytest_quarantine", "diagnose", TEST)
    assert eventually(lambda: project.events)
    stop(parent, "SIGKILL")
    assert eventually(lambda: not is_alive(int(project.events[0])))
    assert eventually(lambda: not leftovers(temp))


def test_killing_one_run_leaves_the_folder_of_another_alone(project, start, temp):
    project.tests("import time\ndef test_it(): note(os.getpid()); time.sleep(200)")
    start("pytest", SURVIVE)
    assert eventually(lambda: project.events)
    survivors = leftovers(temp)
    second = start("pytest", SURVIVE)
    assert eventually(lambda: len(project.events) == 2)
    stop(second, "SIGKILL")
    assert eventually(lambda: leftovers(temp) == survivors)
    assert is_alive(int(project.events[0]))


@pytest.mark.parametrize("sys_path", [None, ["one", "två"]])
def test_a_child_gets_the_given_sys_path_and_never_ours(tmp_path, monkeypatch, sys_path):
    monkeypatch.syspath_prepend("/only/in/the/parent")
    command = ChildCommand(tmp_path, {**os.environ, "PYTHONUTF8": "1"}, sys_path)
    with ChildProcess(command, ChildMode.QUIET) as child:
        child.start("print(*sys.path, sep='\\n')")
        child.wait()
        entries = crashes.tail(child.folder / crashes.DUMP).splitlines()
    if sys_path:
        assert entries == sys_path
    else:
        assert entries[0] == str(tmp_path.resolve())
        assert "/only/in/the/parent" not in entries


def test_a_python_that_cannot_start_leaves_no_folder(tmp_path):
    command = ChildCommand(tmp_path, os.environ, python=str(tmp_path / "missing"))
    with pytest.raises(FileNotFoundError), ChildProcess(command, ChildMode.QUIET) as child:
        child.start("pass")
    assert not child.folder.exists()
