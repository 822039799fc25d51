"""The stages, with real repositories. A function stands for the test, so that no pytest starts."""

import contextlib
from types import SimpleNamespace

import pytest
from packaging.version import Version

from pytest_quarantine.bisection.child import RunEnding
from pytest_quarantine.bisection.conclusion import Conclusion
from pytest_quarantine.bisection.installer import CannotInstall, PackageIndex
from pytest_quarantine.bisection.investigation import Investigation
from pytest_quarantine.bisection.recorded import RecordedBreak
from pytest_quarantine.bisection.steps import OutOfBudget, StepRunner
from pytest_quarantine.core.attempts import Failure
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.policy.runs import Run

from support.repositories import Repository


class FakeInstaller:
    name = "uv"

    def versions(self, package, wanted):
        return list(wanted.filter(Version(f"{number}.0") for number in range(1, 10)))

    def install(self, package, wanted):
        if package == "gone":
            raise CannotInstall("the index has lost it")


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "shop", {"first": ""})


@pytest.fixture
def investigate(repository):
    def investigate(error_at, method, *arguments):
        def run_once(step, log):
            log.versions = dict(step.pins)
            files = repository.git("ls-tree", "--name-only", step.commit).split()
            error = error_at(files, log.versions)
            return RunEnding((Failure("call", error),), "t.py::test") if error else RunEnding()

        runner = StepRunner(SimpleNamespace(), "t.py::test", [], PackageIndex(), 600, print)
        runner._run_once, runner.installer = run_once, FakeInstaller()
        with contextlib.closing(runner):
            investigation = Investigation(runner, repository.root)
            line = getattr(investigation, method)(*arguments)
            return Conclusion(line, runner, investigation.notes).to_json()

    return investigate


def fails_with(*names):
    return lambda files, _: set(names) <= set(files) and "KeyError: 1"


def merge(repository, branch):
    repository.git("merge", "-q", "--no-ff", "-m", "merge", branch)
    return repository.git("rev-parse", "HEAD")


@pytest.fixture
def commits(repository):
    """`main` merges `outer`, which has merged `inner`. Each commit adds a file of its own name."""
    made = {"first": repository.git("rev-parse", "HEAD")}
    for branch, names in {"inner": "ab", "outer": "cd", "main": "ef"}.items():
        repository.git("checkout", "-q", "-B", branch, made["first"])
        made |= {name: repository.commit({name: ""}) for name in names}
        if branch != "inner":
            made[branch] = merge(repository, "inner" if branch == "outer" else "outer")
    return made | {"g": repository.commit({"g": ""})}


@pytest.mark.parametrize(
    ("needed", "culprit"), [*zip("abcfg", "abcfg", strict=True), ("ad", "outer"), ("be", "main")]
)
def test_the_search_follows_merges_into_their_branches(investigate, commits, needed, culprit):
    found = investigate(fails_with(*needed), "among_commits", commits["first"], "HEAD")
    assert found["commit"] == commits[culprit]


def test_the_good_commit_may_be_on_a_merged_or_an_unmerged_branch(investigate, commits, repository):
    found = investigate(fails_with("f"), "among_commits", commits["b"], "main")
    assert found["commit"] == commits["f"]
    repository.git("checkout", "-q", "-b", "release", commits["e"])
    found = investigate(fails_with("f"), "among_commits", repository.commit({"x": ""}), "main")
    assert found["commit"] == commits["f"]
    assert "is on another branch" in found["notes"][0]


@pytest.mark.parametrize(
    ("good", "words"), [("HEAD", "is not older"), ("--all", "no commit named --all")]
)
def test_a_wrong_good_commit_is_refused(investigate, good, words):
    with pytest.raises(InputError, match=words):
        investigate(fails_with(), "among_commits", good, "HEAD")


@pytest.mark.parametrize("stop", [OutOfBudget, KeyboardInterrupt])
def test_a_search_that_is_stopped_blames_nobody(investigate, commits, stop):
    runs = iter(range(3))

    def error_at(files, _):
        if next(runs, None) is None:
            raise stop
        return "g" in files and "KeyError: 1"

    found = investigate(error_at, "among_commits", commits["first"], "HEAD")
    assert (found["result"], found["commit"]) == ("unfinished", None)


@pytest.fixture
def from_history(investigate, commits):
    def from_history(error_at, old, new):
        good, bad = (
            Run(0, frozenset(), commits[name], packages={k: f"{v}.0" for k, v in versions.items()})
            for name, versions in (("first", old), ("g", new))
        )
        return investigate(error_at, "between_runs", RecordedBreak(good, bad, None))

    return from_history


@pytest.mark.parametrize(
    ("before", "after", "version", "pin"),
    [(2, 8, "5.0", "lib<=4.0"), (9, 5, "6.0", "lib>=7.0")],
)
def test_the_history_leads_to_a_package_and_its_version(from_history, before, after, version, pin):
    def error_at(_, packages):
        is_bad = packages["lib"] >= "5" if before < after else packages["lib"] < "7"
        return is_bad and "KeyError: 1"

    old, new = {"a": 1, "lib": before, "z": 1, "gone": 1}, {"a": 2, "lib": after, "new": 1}
    found = from_history(error_at, old, new)
    assert (found["commit"], found["package"], found["version"]) == (None, "lib", version)
    assert found["pin"] == pin
    assert "gone 1.0 -> (absent) was not tried" in found["notes"][0]
    assert "lib was searched without these other changes: z 1.0 -> (absent)." in found["notes"][1]


def test_the_code_is_blamed_although_packages_changed_too(from_history, commits):
    found = from_history(fails_with("f"), {"lib": 1}, {"lib": 2})
    assert (found["commit"], found["package"]) == (commits["f"], None)


def test_new_code_that_needs_the_new_packages_is_searched_with_those(from_history, commits):
    def error_at(files, packages):
        if "e" in files and packages["lib"] == "1.0":
            return "ImportError: no new_name"
        return "f" in files and "KeyError: 1"

    assert from_history(error_at, {"lib": 1}, {"lib": 2})["commit"] == commits["f"]


def test_packages_that_only_work_together_are_named_together(from_history):
    def error_at(_, got):
        return "ImportError: a" if got["a"] != got["b"] else got["a"] == "2.0" and "KeyError: 1"

    found = from_history(error_at, {"a": 1, "b": 1, "c": 1}, {"a": 2, "b": 2, "c": 2})
    assert (found["result"], found["package"]) == ("range", None)
    assert "apart: a 1.0 -> 2.0, b 1.0 -> 2.0. " in found["notes"][0]


def test_a_removed_package_can_be_the_culprit(from_history):
    found = from_history(lambda _, got: not got["b"] and "KeyError: 1", {"a": 1, "b": 1}, {"a": 2})
    assert (found["package"], found["version"], found["pin"]) == ("b", None, "b==1.0")
