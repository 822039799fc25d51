import os

import pytest

pytest.register_assert_rewrite("support")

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
