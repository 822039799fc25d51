import os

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
    "COV_CORE_",
    "DISABLED_TESTS",
)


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
