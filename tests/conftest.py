import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.forges import FakeGitHub, FakeGitLab, Gitea, gitea_server  # noqa: E402
from support.project import Project  # noqa: E402
from support.server import Server  # noqa: E402

collect_ignore = ["retry_cases"]

_OUTSIDE = (
    "PYTEST_",
    "PYTORCH_",
    "GITHUB_",
    "GITLAB_",
    "GITEA_",
    "CI_",
    "TOX_",
    "__TOX_",
    "NOX_",
    "COV_CORE_",
    "DISABLED_TESTS",
)

# A test that uses one of these fixtures starts pytest or a server, and gets the marker `slow`.
_SLOW_FIXTURES = {"pytester", "running_gitea", "forge", "fake", "github", "gitlab", "server"}
# So does every test below these paths. They start other programs, or are long simulations.
_SLOW_PATHS = (
    *("process/", "checkouts/test_checkout.py", "checkouts/test_repository.py"),
    *("report/", "history/test_database.py", "history/test_git.py"),
    *("bisection/test_investigation.py", "bisection/test_environments.py"),
    *("core/test_rule_lists.py", "diagnose/test_strategy.py", "policy/test_decide.py"),
)
# These start pytest too, but stand for the plugin's main job among the quick checks.
_QUICK_ANYWAY = {
    "test_all_four_actions_in_one_green_run[serial]",
    "test_mute_does_not_hide_a_different_error[serial]",
    "test_what_error_is_matched_against",
    "test_the_marker_is_a_rule",
    "test_the_record_describes_the_run_and_each_attempt",
}
# The tests below these paths use pytest's hooks, private parts or output, which differ by version.
_DEPENDS_ON_PYTEST = (
    *("plugin/", "test_ids.py", "test_model.py", "test_pytorch.py", "test_retry_cases.py"),
    *("cli/test_check.py", "cli/test_replay.py", "records/test_junit.py"),
)
# These are exceptions, which test only how our own code fails and what it prints.
_SAME_ON_EVERY_PYTEST = ("plugin/test_faults.py", "plugin/reporting/test_display.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Add the markers by which .ci/quick, .ci/run and the pre-release workflow choose tests."""
    for item in items:
        path = item.path.relative_to(Path(__file__).parent).as_posix()
        is_slow = _SLOW_FIXTURES.intersection(item.fixturenames) or path.startswith(_SLOW_PATHS)
        if is_slow and item.name not in _QUICK_ANYWAY:
            item.add_marker("slow")
        if path.startswith(_DEPENDS_ON_PYTEST) and path not in _SAME_ON_EVERY_PYTEST:
            item.add_marker("depends_on_pytest")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """Keep the settings of whoever runs these tests out of the runs that they start."""
    for name in list(os.environ):
        if name != "PYTEST_CURRENT_TEST" and (name.startswith(_OUTSIDE) or name == "CI"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture
def project(pytester, tmp_path):
    return Project(pytester, tmp_path)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def running_gitea():
    pytest.importorskip("pwd")
    with gitea_server() as server:
        yield server


@pytest.fixture
def gitea(running_gitea):
    return Gitea(*running_gitea)


@pytest.fixture
def github():
    with FakeGitHub() as fake:
        yield fake
    fake.check_answers()


@pytest.fixture
def gitlab():
    with FakeGitLab() as fake:
        yield fake


@pytest.fixture(params=["github", "gitlab", "gitea"])
def forge(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["github", "gitlab"])
def fake(request):
    return request.getfixturevalue(request.param)
