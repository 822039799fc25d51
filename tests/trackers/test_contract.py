"""Every tracker behaves alike, as tested on a real Gitea and on fakes of GitHub and GitLab."""

import json
import time

import pytest

from pytest_quarantine.core import rules
from pytest_quarantine.formats import issue_body, reading
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.sources import remote
from pytest_quarantine.system import clock
from pytest_quarantine.trackers import connection
from pytest_quarantine.trackers.issues import IssueFeed

from support import data
from support.forges import SECONDARY_RATE_LIMIT

SUITE = "def test_a(): raise KeyError('k')\ndef test_b(): pass"


def run(project, forge, *args, user="dev", more="", ttl="0"):
    env = forge.environment(user) | {"PYTEST_QUARANTINE_CACHE_TTL": ttl}
    return project.run(f"--quarantine={forge.source()}{more}", *args, env=env)


def run_list(project, forge, user="dev", more=""):
    """Run the `list` command on the forge, with `more` appended to the source."""
    env = forge.environment(user) | {"PYTEST_QUARANTINE_CACHE_TTL": "0"}
    return project.command("list", forge.source() + more, "--json", **env)


def selectors_in(done):
    return [rule["test"] for rule in done.json["rules"]]


def test_a_rule_follows_its_issue_as_that_is_opened_edited_closed_and_reopened(project, forge):
    project.tests(SUITE)
    assert run(project, forge).exit == 1
    number = forge.open("DISABLED test_a", None)
    assert run(project, forge).verdicts["test_a"] == "skipped"
    forge.edit(number, body="Platforms: elsewhere\r\nAction: mute")
    assert run(project, forge).exit == 1
    assert run(project, forge, "--quarantine-platform=elsewhere").verdicts["test_a"] == "muted"
    forge.edit(number, body="Platforms: elsewhere", open=False)
    assert run(project, forge, "--quarantine-platform=elsewhere").exit == 1
    forge.edit(number, open=True)
    assert run(project, forge, "--quarantine-platform=elsewhere").exit == 0


def test_an_outsider_s_issue_never_counts_and_cannot_end_a_strict_run(project, forge):
    project.tests(SUITE)
    number = forge.open("DISABLED test_b", "Platfroms: x", author="visitor", labels=["flaky"])
    forge.edit(number, title="DISABLED test_a", body="")
    done = run(project, forge, "--quarantine-strict", more="&label=flaky")
    assert done.counts == {"failed": 1, "passed": 1}
    done.shows("warning: *issue 1: its author visitor has no write access*")
    project.ini("quarantine_trusted_authors = Visitor")
    assert run(project, forge).exit == 0


def test_an_author_whose_access_is_unknown_is_reported(project, forge):
    forge.open("DISABLED test_a")
    done = run_list(project, forge, user="")
    assert selectors_in(done) == []
    assert "the access of its author dev could not be established" in done.stderr


def test_only_open_disabled_issues_with_the_label_count(project, forge):
    forge.open("DISABLED test_a", author="boss", labels=["flaky test"])
    forge.open("DISABLED test_b")
    forge.open("Docs are DISABLED test_c")
    forge.open_pull_request("DISABLED test_d")
    assert selectors_in(run_list(project, forge)) == ["test_a", "test_b"]
    assert selectors_in(run_list(project, forge, more="&label=flaky test")) == ["test_a"]
    assert selectors_in(run_list(project, forge, more="&label=nosuch")) == []


def test_a_renamed_repository_is_followed_and_a_wrong_name_is_a_fault(project, forge):
    forge.open("DISABLED test_a")
    forge.rename("market")
    assert selectors_in(run_list(project, forge)) == ["test_a"]
    done = project.command("list", forge.source("boss/nosuch"), **forge.environment())
    assert (done.returncode, "answered 404; is the name right" in done.stderr) == (1, True)
    added = project.command("add", "test_b", "--to", forge.source(), **forge.environment())
    if forge.kind == "gitlab":
        assert (added.returncode, "use its new name" in added.stderr) == (1, True)
    else:
        assert (added.returncode, forge.read(2)["title"]) == (0, "DISABLED test_b")


def test_add_opens_or_edits_an_issue_and_remove_closes_it(project, forge):
    def command(*args):
        done = project.command(
            *args, "--to", forge.source() + "&label=flaky", **forge.environment()
        )
        assert done.returncode == 0
        return done.stdout

    project.tests(SUITE)
    assert run(project, forge, more="&label=flaky", ttl="300").exit == 1
    add = ["add", "--last-failed", "--reason", "line\n/close\nTest: test_b"]
    assert "added to" in command(*add)
    assert "already in" in command(*add[:2])
    assert forge.read(1)["labels"] == ["flaky"]
    forge.edit(1, body=forge.read(1)["body"] + "\nA person's note.")
    assert "changed in" in command(*add[:2], "--action", "mute")
    assert "A person's note." in forge.read(1)["body"]
    verdicts = run(project, forge, more="&label=flaky", ttl="300").verdicts
    assert verdicts == {"test_a": "muted", "test_b": "passed"}
    command("remove", "test_it.py::test_a")
    assert forge.read(1)["open"] is False
    assert run(project, forge, more="&label=flaky", ttl="300").exit == 1


def test_an_id_too_long_for_a_title_is_kept_whole(project, forge):
    test = f"t/test_a.py::test_b[{'é' * 300}]"
    assert (
        project.command("add", test, "--to", forge.source(), **forge.environment()).returncode == 0
    )
    assert selectors_in(run_list(project, forge)) == [test]


def test_adding_as_an_outsider_says_that_it_does_not_count(project, forge):
    done = project.command("add", "test_a", "--to", forge.source(), **forge.environment("visitor"))
    assert (done.returncode, "does not count" in done.stderr) == (1, True)


def test_real_issues_give_the_same_rules_from_a_tracker_as_from_a_file(project, forge):
    content = data("pytorch/disabled-tests.legacy-search.2022-08-15.json").read_bytes()
    for item in json.loads(content)["items"]:
        forge.open(item["title"], item["body"])
    from_file = ParsedList("file")
    reading.read(content, from_file)
    expected = [{**rules.to_fields(rule), "issue": None} for rule in from_file.rules]
    found = run_list(project, forge).json["rules"]
    assert [
        {key: rule.get(key) for key in fields} | {"issue": None}
        for rule, fields in zip(found, expected, strict=True)
    ] == expected
    assert len(found) == 264


def test_each_page_and_author_costs_one_request_and_a_fresh_cache_none(project, fake):
    project.tests(SUITE)
    for number in range(500):
        fake.open(f"DISABLED test_{number}", author=("dev", "visitor")[number % 2])
    run(project, fake, "-n2", ttl="300").shows("quarantine: *(250 rules, *")
    assert len(fake.requests) == 5 + 2
    run(project, fake, ttl="300")
    assert len(fake.requests) == 7
    run(project, fake).shows("quarantine: *(250 rules, *")
    assert [request.status for request in fake.requests[7:]] == [304, 304, 304, 304, 200]


def test_a_short_rate_limit_is_waited_out_and_a_long_one_falls_back_on_the_cache(project, fake):
    project.tests(SUITE)
    fake.open("DISABLED test_a")
    fake.refusals = [(429, {"Retry_After": "1"})]
    assert run(project, fake).exit == 0
    asked = len(fake.requests)
    fake.refusals = [(403, {"X_RateLimit_Remaining": "0", "X_RateLimit_Reset": "9999999999"})]
    done = run(project, fake)
    assert (done.exit, len(fake.requests)) == (0, asked + 1)
    done.shows("warning: *rate limit is used up*using the cached copy*")


@pytest.fixture
def fetch(github, tmp_path, monkeypatch):
    """Return a function that fetches the fake GitHub's rules as a run would, `hours` from now."""
    monkeypatch.setenv("GITHUB_TOKEN", "dev")

    def fetch(hours=0, ttl=300):
        monkeypatch.setattr(clock, "timestamp", lambda: time.time() + hours * 3600)
        feed = IssueFeed(connection.Address.parse(github.source()), [])
        fetched = remote.fetch(feed, ParsedList("tracker"), tmp_path, ttl)
        fetched.tests = [rule.test for rule in fetched.parsed.rules]
        return fetched

    return fetch


def test_a_secondary_rate_limit_on_a_look_up_leaves_the_cached_copy_whole(github, fetch):
    github.open("DISABLED test_a")
    fetch()
    github.refusals, github.refused_requests = [SECONDARY_RATE_LIMIT], "/permission"
    limited = fetch(hours=2)
    assert limited.tests == ["test_a"]
    assert limited.failure == "the server's rate limit is used up, for another 60 s"
    github.open("DISABLED test_b")
    assert fetch(hours=2).tests == ["test_a", "test_b"]


def test_a_refused_look_up_falls_back_on_the_last_answer_for_three_days(github, fetch):
    github.open("DISABLED test_a")
    github.open("DISABLED test_b", author="visitor")
    fetch()
    github.refusals, github.refused_requests = [(403, {})] * 6, "/permission"
    refused = fetch(hours=2)
    assert refused.tests == fetch(hours=71).tests == ["test_a"]
    assert "whether dev has write access; using its answer from 2 h ago" in refused.warnings[0]
    assert fetch(hours=73).tests == []


def test_a_copy_that_lacks_an_author_s_access_is_renewed_once_there_is_a_token(
    github, fetch, monkeypatch
):
    github.open("DISABLED test_a")
    github.open("DISABLED test_b", author=None)
    monkeypatch.delenv("GITHUB_TOKEN")
    assert (fetch().tests, fetch().tests, len(github.requests)) == ([], [], 2)
    monkeypatch.setenv("GITHUB_TOKEN", "dev")
    assert (fetch().tests, fetch().tests, len(github.requests)) == (["test_a"], ["test_a"], 4)


def test_a_last_page_is_revalidated_unless_it_is_full(github, fetch):
    for number in range(99):
        github.open(f"DISABLED test_{number}", author="boss")
    fetch()
    fetch(ttl=0)
    github.open("DISABLED test_last", author="boss")
    fetch(ttl=0)
    fetch(ttl=0)
    assert [request.status for request in github.requests] == [200, 304, 200, 200]


def test_a_rate_limited_write_is_repeated_after_growing_waits_that_are_announced(
    github, monkeypatch, capsys
):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setenv("GITHUB_TOKEN", "dev")
    github.refusals = [SECONDARY_RATE_LIMIT, (429, SECONDARY_RATE_LIMIT[1])]
    address = connection.Address.parse(github.source())
    with connection.connect(address, time.monotonic() + 3600) as tracker:
        tracker.create("DISABLED test_a", "")
    assert ([wait for wait in waits if wait], len(github.issues)) == ([60, 120], 1)
    assert "waiting 60 s for the server's rate limit to end" in capsys.readouterr().err


def test_the_label_of_a_gitea_organisation_is_reused_and_hides_no_issue(gitea, monkeypatch):
    owner = gitea.move_to_an_organisation()
    label = {"name": "quarantine", "color": "#000000"}
    gitea.call("POST", f"/orgs/{owner}/labels", label, absolute=True)
    address = connection.Address.parse(gitea.source() + "&label=quarantine")

    def add(title, user):
        monkeypatch.setenv("GITEA_TOKEN", gitea.environment(user)["GITEA_TOKEN"])
        with connection.connect(address, time.monotonic() + 120) as tracker:
            tracker.open_issues()
            tracker.create(title, "")
            return [issue.title for issue in tracker.open_issues()]

    # The token of `boss` may read the organisation's labels, and the token of `dev` may not.
    assert (add("a", "boss"), add("b", "dev")) == (["a"], ["a", "b"])
    assert gitea.call("GET", "/labels") == []
    gitea.open("c", labels=["quarantine"])
    gitea.open("unlabelled")
    assert add("d", "dev") == ["a", "b", "c", "d"]


def test_the_ci_s_own_server_and_bot_are_the_default(project, github):
    project.tests(SUITE)
    github.open("DISABLED test_a", author="github-actions[bot]")
    github.open("DISABLED test_b", author=None)
    env = {"GITHUB_ACTIONS": "true", "GITHUB_API_URL": github.root + github.base}
    done = project.run("--quarantine=github:boss/shop", env=env)
    assert done.verdicts == {"test_a": "skipped", "test_b": "passed"}


def test_the_token_goes_to_no_host_that_a_link_names(project, github, server):
    for number in range(101):
        github.open(f"DISABLED test_{number}")
    source, github.root = github.source(), server.url.removesuffix("/list")
    done = project.command("list", source, "--json", **github.environment())
    assert (len(selectors_in(done)), server.requests) == (101, [])


@pytest.mark.parametrize(
    "answer", [b"<html>", b'{"message": "hi"}', b"[1]", b'[{"state": "open"}]']
)
def test_a_strange_answer_is_a_fault_of_the_source(project, server, answer):
    server.serve(answer)
    done = project.command("list", f"github:boss/shop?api={server.url}")
    assert (done.returncode, "its answer is not" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "source", ["github:shop", "gitea:a/b?lable=x", "github:a/b?label=", "gitlab:a/b?api=x"]
)
def test_a_bad_address_is_a_usage_error(project, source):
    assert project.run(f"--quarantine={source}").exit == 4


# Each unusual PyTorch issue maps to a test that its rule must match and to the rule's platforms.
# A string is part of the expected problem message instead, and None means that it is ignored.
MEANT = {
    31750: (
        "test/onnx/test_pytorch_onnx_onnxruntime.py::TestONNXRuntime_opset10::test_interpolate_downsample",
        "",
    ),
    38491: ("t.py::ParallelWorkersTest::testParallelWorkersShutdownFun", ""),
    45145: ("t.py::ProcessGroupRpcTestWithSpawn::test_rpc_profiling_remote_record_function", ""),
    54429: ("t.py::TestNumbaIntegration::test_from_cuda_array_interface_lifetime", ""),
    61655: ("t.py::TestCppExtensionJIT::test_jit_cuda_extension", "windows"),
    66982: ("t.py::TestDistBackendWithSpawn::test_barrier_timeout_global", ""),
    67002: ("t.py::TestMultiprocessing::test_fs_sharing", "windows macos linux"),
    69659: ("t.py::TestMultiprocessing::test_fs_pool", ""),
    70640: "names no test",
    71496: (
        "t.py::TestAutoWrap::test_auto_wrap_smoke_test_fsdp_init_mode_FSDPInitMode_CUDA_BEFORE"
        "_cpu_offload_CPUOffload(offload_params=False)",
        "linux",
    ),
    72812: ("t.py::TestFunctionalAutogradBenchmark::test_fast_tasks", "rocm"),
    74498: ("t.py::TestDataLoader::test_multiprocessing_iterdatapipe", ""),
    76109: ("t.py::TestJoin::test_multiple_joinable_disable", "rocm"),
    78377: (
        "quantization/core/test_workflow_ops.py::TestFakeQuantizeOps::test_learnable_forward_per_channel_cpu",
        "macos",
    ),
    83405: ("t.py::FunctionalizeTest::test_single_output_functionalize", "linux"),
    53275: ("t.py::TestCuda::test_cuda_assert_async", ""),
    83576: None,
    84586: ("t.py::TestMatMul::test_masked_bmm", "asan linux macos rocm windows"),
    156438: "placeholder",
    106306: "names no test",
    138163: ("t.py::TestFullyShardCompile::test_any", ""),
}


@pytest.mark.parametrize("number", MEANT)
def test_an_odd_issue_gives_the_rule_that_was_meant_or_says_what_is_wrong(number):
    from pytest_quarantine.core.matching import RuleIndex, Target

    issues = json.loads(data("pytorch/issues.json").read_text("utf-8"))
    (issue,) = (issue for issue in issues if issue["number"] == number)
    parsed = ParsedList("tracker")
    issue_body.add_issue(parsed, "issue", issue["title"], issue["body"], issue["url"])
    meant = MEANT[number]
    if isinstance(meant, tuple):
        test, platforms = meant
        target = Target.from_id(test)._replace(modules=("t.make_functionalize_test.<locals>",))
        (rule,) = RuleIndex(parsed.rules).select(target)
        assert rule.platforms == tuple(platforms.split())
    elif meant is None:
        assert (parsed.rules, parsed.problems) == ([], [])
    else:
        (problem,) = parsed.problems
        assert (parsed.rules, meant in problem) == ([], True)
