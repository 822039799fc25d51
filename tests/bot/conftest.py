import pytest


@pytest.fixture
def sync(project, request):
    """Return a function that runs `sync --apply` on the tracker fixture that the test uses."""
    name = next(
        each for each in ("forge", "gitea", "github", "gitlab") if each in request.fixturenames
    )
    forge = request.getfixturevalue(name)

    def run(*options, exit=0, user="dev", **env):
        arguments = ["sync", forge.source(), "--apply", "--json", *options]
        done = project.command(*arguments, **forge.environment(user), **env)
        assert done.returncode == exit
        done.steps = [step["step"] for step in (done.json or {}).get("steps", ())]
        return done

    return run
