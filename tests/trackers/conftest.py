import pytest

from support.forges import FakeGitHub, FakeGitLab, Gitea, gitea_server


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
