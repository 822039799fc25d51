"""The plugin must not break any suite that plain pytest can run, whatever the suite mocks.

Each case runs the same suite with `-p no:quarantine` and with the plugin, and compares the
outcomes.
"""

import pytest

from support import posix_only


def broken(*names):
    """Return code that makes each of these functions raise."""
    return "; ".join(f"patch.setattr({name!r}, refuse)" for name in names)


def mocked(*names):
    """Return code that replaces each of these names with a `MagicMock`."""
    return "; ".join(f"patch.setattr({name!r}, MagicMock())" for name in names)


# What a fixture does to the process while the tests run.
MEDDLING = {
    "exec": broken("builtins.exec", "builtins.eval"),
    "open": mocked("builtins.open"),
    "import": "real = builtins.__import__; patch.setattr('builtins.__import__', "
    "lambda name, *rest, **more: refuse() if name == 'json' else real(name, *rest, **more))",
    "sys.path": "patch.setattr('sys.path', []); patch.setattr('sys.meta_path', [])",
    "sys.modules": "patch.setitem(sys.modules, 'json', None)",
    "traceback functions": broken("traceback.format_exception", "traceback.format_exception_only"),
    "traceback classes": mocked("traceback.TracebackException", "traceback.StackSummary"),
    "os.stat": mocked("os.stat"),
    "os.urandom": broken("os.urandom"),
    "os.getpid": "patch.setattr('os.getpid', lambda: 1)",
    "os.path": broken("os.path.relpath", "os.path.isfile", "os.path.lexists"),
    "re": broken("re.match", "re.fullmatch", "re.search"),
    "shlex": broken("shlex.quote", "shlex.split"),
    "json": broken("json.dumps", "json.loads"),
    "dataclasses": broken("dataclasses.dataclass", "dataclasses.replace"),
    "datetime": mocked("datetime.date", "datetime.datetime"),
    "time": broken("time.sleep", "time.monotonic"),
    "subprocess": broken("subprocess.Popen", "subprocess.run"),
    "platform": "patch.setattr('platform.system', lambda: None)",
    "our variables": "patch.setenv('PYTEST_QUARANTINE_ACTION', 'mutte')",
    "another folder": "patch.chdir('..')",
    "no file descriptors": "request.addfinalizer(use_up_descriptors())",
}
HELPERS = """
import builtins, os, sys, pytest
from unittest.mock import MagicMock

def refuse(*arguments, **keywords):
    raise RuntimeError("the test has mocked this")

def use_up_descriptors():
    import resource
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    leaked = []
    try:
        while True:
            leaked.append(os.dup(0))
    except OSError:
        return lambda: [os.close(descriptor) for descriptor in leaked]
"""
SUITE = """
import pytest

def test_passes(): pass
def test_fails(): assert 1 == 2
def test_chained():
    try: {}["key"]
    except KeyError as error: raise ValueError("value") from error
def test_skips(): pytest.skip()
def test_has_a_rule_for_another_error(): raise OSError
class TestIt:
    def test_fails(self): assert False
def test_last(): pass
"""
PLAIN_COUNTS = {"failed": 4, "passed": 2, "skipped": 1}
EVERYTHING = ("--quarantine-reruns=1", "--quarantine-repro-file=repro.sh")
# These plugins are left out so that the comparison is with pytest alone, and is quick.
ONLY_US = ("-p", "no:hypothesispytest", "-p", "no:pytest_cov", "-p", "no:timeout")
cases = pytest.mark.parametrize(
    "meddling",
    [pytest.param(name, marks=[posix_only] * ("descriptors" in name)) for name in MEDDLING],
)


def write_suite(project, meddling, scope):
    fixture = f"""
@pytest.fixture(autouse=True, scope={scope!r})
def meddle(request):
    with pytest.MonkeyPatch.context() as patch:
        {MEDDLING[meddling]}
        yield
"""
    project.write("conftest.py", HELPERS + fixture)
    project.write("test_it.py", SUITE)


def outcome(run):
    failed = [line.split()[1] for line in run.output.splitlines() if line.startswith("FAILED ")]
    return run.exit, run.counts, set(failed)


def run_plain_pytest(project, *options):
    plain = project.run(*ONLY_US, *options, "-p", "no:quarantine", bare=True)
    assert (plain.exit, plain.counts) == (1, PLAIN_COUNTS)
    return plain


def run_with_everything_on(project, *options):
    project.rules({"test": "test_has_a_rule_for_another_error", "action": "mute", "error": "Key"})
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md"}
    return project.run(*ONLY_US, *EVERYTHING, *options, env=github)


@cases
def test_a_mock_in_a_fixture_changes_no_outcome(project, meddling):
    # A module's fixture is still active while we judge, retry and report each test.
    write_suite(project, meddling, "module")
    plain = outcome(run_plain_pytest(project))
    assert outcome(project.run(*ONLY_US, bare=True)) == plain
    assert outcome(run_with_everything_on(project)) == plain


@pytest.mark.parametrize(
    "option", ["--quarantine-fresh-reruns=1", "--quarantine-survive-crashes", "-n1"]
)
@pytest.mark.parametrize(
    "meddling",
    ["exec", "os.stat", "os.urandom", pytest.param("no file descriptors", marks=posix_only)],
)
def test_a_mock_changes_no_outcome_when_tests_run_in_other_processes(project, meddling, option):
    write_suite(project, meddling, "module")
    selection = ("-k", "passes or chained")
    assert outcome(run_with_everything_on(project, option, *selection))[::2] == (
        1,
        {"test_it.py::test_chained"},
    )


@pytest.mark.parametrize("meddling", ["os.urandom", "os.path", "datetime", "platform", "time"])
def test_a_mock_that_a_conftest_never_undoes_changes_no_outcome(project, meddling):
    code = MEDDLING[meddling].replace("os.path.isfile", "os.path.ismount")
    project.write("conftest.py", f"{HELPERS}\npatch = pytest.MonkeyPatch()\n{code}\n")
    project.write("test_it.py", SUITE)
    plain = outcome(run_plain_pytest(project))
    assert outcome(project.run(*ONLY_US, bare=True)) == plain


@pytest.mark.parametrize(
    "meddling", sorted(set(MEDDLING) - {"os.stat", "no file descriptors", "sys.path"})
)
def test_a_mock_in_a_flaky_test_costs_neither_its_retry_nor_its_repro_command(project, meddling):
    project.write("helpers.py", HELPERS)
    project.tests(f"""
        from helpers import *
        attempts = []
        def test_flakes(monkeypatch, request):
            patch = monkeypatch
            {MEDDLING[meddling]}
            attempts.append(1)
            assert len(attempts) > 1
    """)
    run = project.run("--quarantine-reruns=1")
    assert (run.exit, run.verdicts) == (0, {"test_flakes": "flaky"})
    assert run.results["test_flakes"]["repro"].endswith(" test_it.py::test_flakes")
    assert "warning:" not in run.output


def test_a_flaky_test_may_use_a_fake_file_system(project):
    project.tests("""
        attempts = []
        def test_flakes(fs):
            attempts.append(1)
            assert len(attempts) > 1
    """)
    run = project.run("--quarantine-reruns=1", plugins=["pyfakefs"])
    assert (run.exit, run.verdicts) == (0, {"test_flakes": "flaky"})
    last_bad_run = project.path / ".pytest_cache/d/quarantine/last-run.jsonl"
    assert "test_flakes" in last_bad_run.read_text()


@pytest.mark.parametrize("patch", ["'os.name', 'nt'", "'pathlib.Path', None"])
@pytest.mark.parametrize("ending", ["pass", "pytest.skip()"])
def test_a_first_test_may_pretend_to_be_on_another_system(project, patch, ending):
    project.tests(f"""
        @pytest.fixture
        def elsewhere(monkeypatch): monkeypatch.setattr({patch})
        def test_it(elsewhere): {ending}
        def test_fails(): assert False
    """)
    run = project.run("--quarantine-reruns=1")
    assert (run.exit, run.counts["failed"], run.record[1]["files"]) == (1, 1, ["test_it.py"])


def test_a_run_inside_a_test_does_not_leave_the_outer_one_with_two_copies_of_the_plugin(project):
    project.tests("""
        def test_inner(pytester):
            pytester.makepyfile("def test_it(): assert False")
            assert pytester.runpytest_inprocess().ret == 1
        @pytest.fixture(scope="module")
        def wider():
            yield
            assert count() > 1
        def test_is_not_retried(wider): pass
    """)
    run = project.run("--quarantine-reruns=1", "-p", "pytester")
    assert (run.exit, run.verdicts["test_is_not_retried"], project.count()) == (1, "failed", 1)


def test_a_mock_in_a_test_module_does_not_make_a_rule_wider(project):
    project.tests("""
        from unittest import mock
        mock.patch("fnmatch.fnmatchcase").start()
        mock.patch("importlib.metadata.version", return_value="0.1").start()
        @pytest.mark.parametrize("device", ["cpu"])
        def test_it(device): assert False
    """)
    project.rules(
        {"test": "test_it", "params": "cuda*"}, {"test": "test_it", "versions": "pytest<1"}
    )
    assert project.run().verdicts == {"test_it[cpu]": "failed"}


def test_changed_tests_are_not_overlooked_because_a_conftest_mocks_subprocess(project):
    project.write("conftest.py", "from unittest import mock\nmock.patch('subprocess.run').start()")
    project.tests("def test_it(): pass")
    assert project.run("--quarantine-changed-since=HEAD", bare=True).exit == 4
