import pytest


def test_the_marker_is_a_rule(project):
    project.tests(
        """
    mark = pytest.mark.quarantine
    @mark("mute", reason="known", error="KeyError")
    class TestIt:
        def test_same(self): raise KeyError
        def test_other(self): raise OSError
    @mark(action="skip", params="1")
    @pytest.mark.parametrize("n", [1, 2])
    def test_params(n): pass
    @mark("skip", platforms=["elsewhere"])
    def test_elsewhere(): pass
    @mark
    def test_bare(): assert False
    @mark("flaky on CI", ticket=3)
    def test_theirs(): assert False
    """
    )
    assert project.run("--strict-markers").verdicts == {
        "TestIt::test_same": "muted",
        "TestIt::test_other": "failed",
        "test_params[1]": "skipped",
        "test_params[2]": "passed",
        "test_elsewhere": "passed",
        "test_bare": "failed",
        "test_theirs": "failed",
    }
    selected = project.run("-m", "quarantined").verdicts
    assert list(selected) == ["TestIt::test_same", "TestIt::test_other", "test_params[1]"]


@pytest.mark.parametrize(
    "arguments", ['"mutte"', '"mute", platfroms=["x"]', '"mute", "why"', '"mute", test="x"']
)
def test_a_mistyped_marker_is_a_usage_error(project, arguments):
    project.tests(f"@pytest.mark.quarantine({arguments})\ndef test_it(): pass")
    run = project.run()
    assert run.exit == 4
    run.shows("ERROR: test_it.py::test_it, the quarantine marker: *")


@pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])
def test_a_conftest_can_use_every_hook(project, xdist):
    project.write(
        "conftest.py",
        """
        import pytest
        from pytest_quarantine import Rule
        from tally import count, note

        def pytest_quarantine_rules(config):
            count("rules")
            yield Rule("Old.test_name", action="rerun")

        def pytest_quarantine_aliases(item):
            return ["Old.test_name"] if item.name == "test_renamed" else None

        def pytest_collection_modifyitems(items):
            for item in items:
                if item.name == "test_marked":
                    item.add_marker(pytest.mark.quarantine("skip"))

        def pytest_quarantine_result(result):
            outcomes = [attempt.outcome for attempt in result.attempts]
            note(f"{result.test} {result.verdict} {'+'.join(outcomes)} {result.attempts[0].error}")
        """,
    )
    project.write(
        "deep/er/conftest.py",
        """
        from pytest_quarantine import Rule
        def pytest_quarantine_platforms(): return ["late"]
        def pytest_quarantine_rules(): return [Rule("deep/er/test_gone.py", platforms=["late"])]
        """,
    )
    project.write("deep/er/test_gone.py", "import gone_upstream")
    project.tests("def test_renamed(): 1 / (count() - 1)\ndef test_marked(): assert False")
    assert project.run(*xdist).exit == 0
    assert project.count("rules") == 1
    assert sorted(project.events) == [
        "deep/er/test_gone.py skipped skipped None",
        "test_it.py::test_marked skipped skipped None",
        "test_it.py::test_renamed flaky failed+passed ZeroDivisionError: division by zero",
    ]


@pytest.mark.parametrize("answer", ["[Rule('test_a', action='mutte')]", "['test_a']"])
def test_a_bad_rule_from_a_hook_is_a_usage_error(project, answer):
    source = f"from pytest_quarantine import Rule\ndef pytest_quarantine_rules(): return {answer}"
    project.write("conftest.py", source)
    run = project.run()
    assert run.exit == 4
    run.shows("ERROR: conftest.py, pytest_quarantine_rules: *")


def test_a_dict_of_tags_is_refused_and_not_read_as_its_keys(project):
    project.write("conftest.py", "def pytest_quarantine_platforms(): return {'gpu': False}")
    run = project.run()
    assert run.exit == 4
    run.shows("ERROR: pytest_quarantine_platforms: it must return str objects, not {'gpu': False}")
