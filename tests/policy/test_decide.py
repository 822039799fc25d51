import dataclasses
import datetime
import random

import pytest

from pytest_quarantine import Rule
from pytest_quarantine.core import statistics
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import breakages, settings
from pytest_quarantine.policy.decide import decide, reviews
from pytest_quarantine.policy.runs import (
    earliest_run,
    latest_run,
    newest_first,
    newest_runs,
    run_set,
    runs_before,
    runs_since,
)
from pytest_quarantine.policy.settings import DAY
from pytest_quarantine.policy.steps import RuleGroup

from support.history import SIGNATURE, TEST, Runs, result

MAC = ["macos", "py3.12"]
CRASH = {"error": "Crash: SIGSEGV", "kind": "crash"}


def rule(action, test=TEST, **fields):
    return Rule(test, action, **{"platforms": ["linux"], "managed": True, **fields})


def plan(runs, *entries, others=(), forced=None, later=0, **policy):
    listed = [e if isinstance(e, RuleGroup) else RuleGroup(n, (e,)) for n, e in enumerate(entries)]
    return decide(runs.history(**policy), listed, runs.now + later * DAY, others, forced)


def steps(runs, *entries, **how):
    return [(step.change, *step.rules) for step in plan(runs, *entries, **how).steps]


def flaky(did="FP", **facts):
    runs = Runs().add("P", 40, **facts)
    for _ in range(3):
        runs.add(did, **facts).add("P", 5, **facts)
    return runs


RERUN = rule("rerun", error=SIGNATURE, reruns=2)


class TestWhatIsFlaky:
    def test_three_flakes_get_a_rule_with_their_platform_and_error(self):
        assert steps(flaky()) == [("open", RERUN)]
        assert steps(Runs().add("P", 40).add("FP", 2)) == []

    def test_the_platform_has_the_project_s_own_tags(self):
        ((_, made),) = steps(flaky(tags=["linux", "rocm", "x86_64", "ci"]))
        assert made.platforms == ("linux+rocm",)

    @pytest.mark.parametrize(
        "facts",
        [
            {"branch": "topic"},
            {"branch": None},
            {"event": "pull_request"},
            {"event": "issue_comment"},
            {"repository": "https://forge.test/fork/shop"},
        ],
    )
    def test_only_trunk_counts(self, facts):
        assert steps(flaky(**facts), repository="acme/shop") == []

    def test_a_repository_may_be_spelt_in_any_way(self):
        runs = flaky(repository="git@forge.test:Acme/Shop.git", branch="master")
        assert steps(runs, repository="https://forge.test/acme/shop") == [("open", RERUN)]

    @pytest.mark.parametrize(
        ("passes", "hours", "counts"), [(97, 4, 1), (98, 4, 0), (150, 1, 1), (170, 1, 0)]
    )
    def test_the_window_is_7_days_or_100_runs_whichever_is_longer(self, passes, hours, counts):
        assert len(steps(Runs().add("FP", 3).add("P", passes, hours))) == counts

    def test_a_rate_under_half_a_percent_is_let_be(self):
        assert len(steps(Runs().add("P", 597, 0.1).add("FP", 3))) == 1
        assert len(steps(Runs().add("P", 598, 0.1).add("FP", 3))) == 0

    def test_a_failure_is_a_flake_only_if_its_commit_also_passed_there(self):
        def count(failed, passed):
            runs = Runs().add("P", 20)
            for n in range(3):
                runs.add("F", commit=f"x{n}", **failed(n)).add(
                    "P", **{"commit": f"x{n}", **passed(n)}
                )
            return len(steps(runs))

        assert count(lambda n: {}, lambda n: {}) == 1
        assert count(lambda n: {}, lambda n: {"commit": f"y{n}"}) == 0
        assert count(lambda n: {}, lambda n: {"tags": ["linux", "py3.13"]}) == 0
        assert count(lambda n: {"job": "mysql"}, lambda n: {"job": "sqlite"}) == 0
        assert count(lambda n: {"job": "test 1/2"}, lambda n: {"job": "test 2/2"}) == 1
        assert count(lambda n: {}, lambda n: {"packages": {"numpy": "2"}}) == 0
        assert count(lambda n: {"pipeline": f"{n}.1"}, lambda n: {"pipeline": f"{n}.2"}) == 1

    def test_a_matrix_leg_that_always_fails_is_broken_and_not_flaky(self):
        runs = Runs().add("P", 5)
        for n in range(8):
            facts = {"commit": f"x{n // 2}", "pipeline": f"{n // 2}.{n % 2}"}
            runs.add("FFF", **facts).add("P", **facts)
        decision = plan(runs)
        assert (decision.steps, len(decision.broken)) == ([], 1)

    @pytest.mark.parametrize(("failures", "passes"), [(3, 0), (9, 0), (5, 3)])
    def test_a_commit_that_stops_passing_is_not_flaky(self, failures, passes):
        runs = Runs().add("P", 9, commit="c").add("FFF", failures, commit="c")
        assert steps(runs.add("P", passes, commit="c")) == []

    @pytest.mark.parametrize(("failing", "of", "opened"), [(20, 399, 0), (20, 400, 1), (19, 19, 1)])
    def test_an_outage_is_no_evidence(self, failing, of, opened):
        tests = {f"t.py::test_{n}": "FP" if n < failing else "P" for n in range(of)}
        assert len(steps(Runs().add(tests, 3))) == opened

    @pytest.mark.parametrize(
        "did",
        [result("FP", kind="final"), result("FP", mode="stress"), result("PF", rule="xfail")],
    )
    def test_what_no_rule_should_cover_gets_none(self, did):
        did["verdict"] = "flaky"
        assert steps(flaky(did)) == []

    @pytest.mark.parametrize("test", ["tests/test_a.py", "t.py::test_*", "t.py::a\nb"])
    def test_an_id_that_would_cover_other_tests_gets_no_rule(self, test):
        decision = plan(Runs().add({test: "FP"}, 3))
        assert (decision.steps, "no rule can name just that" in decision.notes[0]) == ([], True)


class TestBroken:
    @pytest.mark.parametrize(
        ("runs", "commit", "broken"), [(5, {}, 1), (4, {}, 0), (9, {"commit": "c"}, 0)]
    )
    def test_it_takes_five_runs_over_two_commits_and_is_never_quarantined(
        self, runs, commit, broken
    ):
        decision = plan(flaky().add("FFF", runs, **commit), forced=Action.SKIP)
        assert (decision.steps, len(decision.broken)) == ([], broken)

    def test_one_python_can_be_broken_while_another_passes(self):
        runs = flaky()
        for _ in range(5):
            runs.add("FFF", tags=["linux", "py3.14"]).add("P")
        decision = plan(runs)
        assert (decision.steps, len(decision.broken)) == ([], 1)

    def test_a_job_that_is_gone_does_not_stay_broken(self):
        assert plan(Runs().add("FFF", 5, job="old").add("P", 10, 24)).broken == []

    def test_a_muted_flake_that_stops_passing_is_a_likely_regression(self):
        runs = flaky().add(result("F", rule="mute"), 5)
        decision = plan(runs, rule("mute", error=SIGNATURE))
        assert (decision.steps, [each.is_regression for each in decision.broken]) == ([], [True])

    def test_a_test_that_was_muted_because_it_broke_is_not(self):
        runs = Runs().add("P", 9).add("FFF", 2).add(result("F", rule="mute"), 9)
        assert [each.is_regression for each in plan(runs, rule("mute")).broken] == [False]

    def test_a_managed_mute_never_hides_a_broken_test_in_silence(self):
        """As after a lost history, or for a new parameter."""
        for managed in (True, False):
            runs = Runs().add(result("F", rule="mute", managed=managed), 5)
            assert [each.is_regression for each in plan(runs).broken] == [managed]

    def test_a_regression_shows_where_passes_do_not_tell_of_rules(self):
        """As in JUnit files."""
        muted = result("F", rule="mute")
        assert plan(Runs().add("P").add(muted).add("P").add(muted, 5)).broken[0].is_regression

    def test_a_regression_shows_while_nobody_commits(self):
        runs = flaky().add(result("F", rule="mute"), 9, commit="c")
        assert plan(runs).broken == []
        assert plan(runs.add(result("F", rule="mute"), commit="c")).broken[0].is_regression

    @pytest.mark.parametrize(("last", "is_news"), [("P", True), ("FFF", False)])
    def test_a_skipped_test_that_no_probe_has_seen_pass(self, last, is_news):
        runs = flaky().add(last).add(result("FFF", rule="skip", mode="probe", managed=True), 2)
        assert [each.is_regression for each in plan(runs).broken] == [is_news]

    def test_a_test_that_has_just_failed_on_another_platform_is_not_hidden_there(self):
        gpu = {"tags": ["linux", "gpu"]}
        runs = flaky(result("FP", **CRASH)).add("P", **gpu).add(result("FFF", "KeyError: 1"), **gpu)
        assert (steps(runs), len(steps(runs.add("P", **gpu)))) == ([], 1)

    def test_probes_show_a_regression_under_a_skip(self):
        runs = flaky().add(result("PFP", mode="probe")).add(result("FFF", mode="probe"))
        assert plan(runs, rule("skip")).broken == []
        assert plan(runs.add(result("FFF", mode="probe")), rule("skip")).broken[0].is_regression

    def test_the_packages_that_changed_are_named_even_in_an_outage(self):
        tests = [f"tests/test_{n % 3}.py::test_{n}" for n in range(30)]
        failed = dict.fromkeys(tests, result("F", "TypeError: no axis 3"))
        runs = Runs().add(dict.fromkeys(tests, "P"), packages={"np": "1.0", "x": "1", "same": "1"})
        runs.add(failed, packages={"np": "2.0.dev1+cpu", "x": "2", "same": "1"})
        history = runs.add(failed, 4, packages={"np": "2.0.dev2", "x": "1", "same": "1"}).history()
        (found,) = breakages.find_breakages(history, decide(history, [], runs.now).broken)
        assert (found.last_good.commit, found.first_bad.commit) == ("c0", "c1")
        assert list(breakages.commands(history, found)) == [
            [
                *(f"tests/test_{n}.py" for n in range(3)),
                *("--action=mute", "--versions", "np>=2.0.dev1"),
                *("--error=TypeError: no axis *", "--platform=linux"),
            ]
        ]


class TestTheAction:
    @pytest.mark.parametrize(
        ("did", "action"),
        [
            ("FFFp", "mute"),
            (result("FP", **CRASH), "skip"),
            (result("FP", "Failed: Timeout (>3.0s) from pytest-timeout."), "skip"),
            (result("FFFp", "AssertionError"), "rerun"),
        ],
    )
    def test_it_is_the_mildest_that_would_do(self, did, action):
        assert steps(flaky(did))[0][1].action == action

    def test_a_test_that_needs_more_retries_gets_more(self):
        assert 2 < steps(flaky("FFP"))[0][1].reruns <= 5

    def test_one_can_be_forced(self):
        assert steps(flaky(), forced=Action.SKIP) == [("open", rule("skip", error=SIGNATURE))]

    def test_a_mute_covers_only_the_commonest_error_and_a_rerun_all(self):
        runs = flaky().add(result("FP", "KeyError: 'a'"))
        assert steps(runs)[0][1].error is None
        assert steps(runs, forced=Action.MUTE)[0][1].error == SIGNATURE

    def test_it_steps_up_when_retries_fail(self):
        runs = flaky().add(result("FFF", rule="rerun")).add("P")
        ((_, more),) = steps(runs, RERUN)
        assert (more.action, more.reruns > 2) == ("rerun", True)
        runs.add(result("F" * 6, rule="rerun")).add("P")
        assert steps(runs, more) == [("change", rule("mute", error=SIGNATURE))]
        assert steps(runs, more, forced=Action.RERUN) == []

    @pytest.mark.parametrize(
        ("did", "times", "passes"),
        [("F" * 6, 1, 0), ("F" * 6, 2, 0), ("F" * 6, 2, 1)],
    )
    def test_it_does_not_step_up_for_what_may_be_a_regression(self, did, times, passes):
        assert steps(flaky().add(result(did, rule="rerun"), times).add("P", passes), RERUN) == []

    @pytest.mark.parametrize("failure", [{"error": "ValueError: wrong total"}, CRASH])
    def test_bad_commits_that_are_soon_mended_are_no_flakes(self, failure):
        runs = flaky()
        for _ in range(9):
            runs.add(result("F" * 6, rule="rerun", **failure)).add("P")
        assert steps(runs, RERUN) == steps(runs, rule("rerun")) == []

    def test_a_mute_never_grows_to_another_error(self):
        runs = flaky()
        for n in range(9):
            other = result("FFF", "KeyError: 'a'", rule="rerun")
            runs.add(other, commit=f"x{n}").add("P", commit=f"x{n}")
        assert steps(runs, rule("mute", error=SIGNATURE)) == []


class TestRulesInForce:
    def test_a_skip_is_widened_only_on_a_new_rule_s_evidence(self):
        skip, crash = rule("skip", error=CRASH["error"]), result("FP", **CRASH)
        runs = Runs().add(crash, 2, tags=MAC)
        assert steps(runs, skip) == []
        wider = dataclasses.replace(skip, platforms=["linux", "macos"])
        assert steps(runs.add(crash, tags=MAC), skip) == [("change", wider)]

    def test_a_flake_elsewhere_widens_the_platforms(self):
        wider = dataclasses.replace(RERUN, platforms=["linux", "macos"])
        assert steps(flaky().add("FP", tags=MAC), RERUN) == [("change", wider)]
        assert steps(flaky().add(result("FP", "KeyError: 1"), tags=MAC), RERUN) == []
        assert steps(flaky().add("FFF", tags=MAC), RERUN) == []

    @pytest.mark.parametrize(
        "fields", [{"managed": False}, {"expires": datetime.date(2020, 1, 1)}, {"action": "xfail"}]
    )
    def test_people_s_rules_are_left_alone_and_not_doubled(self, fields):
        theirs = dataclasses.replace(RERUN, **fields)
        assert steps(flaky().add("FP", tags=MAC), theirs) == []
        assert steps(flaky().add("P", 500), theirs) == []

    def test_a_rule_in_another_source_is_not_doubled(self):
        assert steps(flaky(), others=[Rule("test_it", "mute")]) == []

    def test_a_rule_for_a_whole_file_is_not_widened_for_one_test(self):
        runs = flaky().add({TEST: "FP", f"{TEST}2": "P"}, tags=MAC)
        assert steps(runs, rule("mute", "tests/test_a.py", error=SIGNATURE)) == []

    def test_nor_if_that_is_the_only_test_that_it_is_known_to_have(self):
        runs = flaky().add("FP", tags=MAC)
        assert steps(runs, rule("mute", "tests/test_a.py", error=SIGNATURE)) == []
        assert len(steps(runs, rule("mute", "test_it", error=SIGNATURE))) == 1

    def test_a_rule_that_a_person_removed_comes_back_only_on_new_flakes(self):
        runs = flaky().add(result("FP", rule="rerun"))
        assert steps(runs) == steps(runs.add("FP", 2)) == []
        assert [change for change, _ in steps(runs.add("FP"))] == ["open"]


class TestClosedIssues:
    def test_one_is_reopened_but_only_on_flakes_after_the_close(self):
        runs = flaky()
        closed = RuleGroup(7, (rule("skip", owner="@me"),), closed=runs.now)
        assert steps(runs.add("FP", 2), closed) == []
        (step,) = plan(runs.add("FP"), closed).steps
        assert (step.change, step.entry.key, step.rules[0].owner) == ("reopen", 7, "@me")

    def test_not_planned_is_final(self):
        decision = plan(flaky(), RuleGroup(7, (RERUN,), closed=1, declined=True))
        assert (decision.steps, "issue 7 was closed as not" in decision.notes[0]) == ([], True)

    def test_one_that_is_not_managed_stays_closed(self):
        assert steps(flaky(), RuleGroup(7, (rule("skip", managed=False),), closed=1)) == [
            ("open", RERUN)
        ]


class TestMany:
    def runs(self, count, error=lambda n: "OSError: the disk is full"):
        return Runs().add({f"t.py::test_{n}": result("FP", error(n)) for n in range(count)}, 3)

    def test_more_than_four_with_one_specific_error_share_an_issue(self):
        assert [len(step.rules) for step in plan(self.runs(4)).steps] == [1] * 4
        assert [len(step.rules) for step in plan(self.runs(5)).steps] == [5]
        assert len(plan(self.runs(5, lambda n: "TimeoutError")).steps) == 5

    def test_a_later_one_joins_it(self):
        (opened,) = plan(self.runs(5)).steps
        (step,) = plan(self.runs(6), RuleGroup(1, opened.rules)).steps
        assert (step.change, step.rules[:5], len(step.rules)) == ("change", opened.rules, 6)

    def test_at_most_ten_are_opened_at_a_time(self):
        decision = plan(self.runs(13, lambda n: f"OSError: disk_{n} is full"))
        assert (len(decision.steps), decision.notes[0][:22]) == (10, "3 more flaky tests mus")


def healed(passes, days, action="rerun", runs=None):
    """Its rate was high enough for 150 passes to do."""
    runs = runs or Runs().add("P", 5).add("FP", 5)
    return runs.add(result("P", rule=action), passes, days * 24 / passes)


class TestRelease:
    @pytest.mark.parametrize(
        ("passes", "days", "out"), [(150, 14.1, 1), (149, 20, 0), (400, 13.9, 0)]
    )
    def test_it_takes_150_passes_and_14_days(self, passes, days, out):
        assert steps(healed(passes, days), RERUN) == [("release", RERUN)] * out

    def test_a_rare_flake_needs_more_passes(self):
        runs = Runs().add("P", 150).add("FP", 3)
        (review,) = reviews(healed(150, 15, runs=runs).history(), [RERUN], runs.now)
        needed = review.standing.platforms[0].needed
        assert statistics.passes_to_rule_out(3 / 153, 0.999) <= needed <= 1000
        assert steps(runs, RERUN) == []
        assert steps(healed(needed - 150, 5, runs=runs), RERUN) == [("release", RERUN)]

    def test_nothing_is_released_without_history(self):
        assert steps(Runs(), RERUN, later=90) == []
        assert steps(Runs().add({"t.py::test_other": "P"}, 200, 6), RERUN) == []

    @pytest.mark.parametrize(
        "did", [result("FP", "KeyError: 1"), result("PFP", mode="probe"), result("F", rule="mute")]
    )
    def test_any_failure_starts_the_count_again(self, did):
        assert steps(healed(200, 20).add(did).add("P"), RERUN) == []

    def test_skips_and_pull_requests_are_no_passes(self):
        runs = healed(100, 15).add("S", 100).add("P", 100, event="pull_request")
        assert steps(runs, RERUN) == []

    def test_an_outage_neither_counts_nor_starts_the_count_again(self):
        runs = healed(200, 20).add({TEST: "FFF", **{f"t.py::t{n}": "FFF" for n in range(30)}})
        assert steps(runs, RERUN) == []
        assert steps(runs.add("P"), RERUN) == [("release", RERUN)]

    def test_a_skip_steps_down_to_mute_and_then_needs_ordinary_passes(self):
        runs = flaky(result("FP", **CRASH)).add("P", 30).add(result("S", rule="skip"))
        runs.add(result("P" * 50, mode="probe"), 15, 24)
        assert steps(runs, rule("skip")) == [("change", rule("mute"))]
        assert steps(runs.add(result("P", rule="mute"), 19), rule("mute")) == []
        assert steps(healed(500, 5, "mute", runs), rule("mute")) == [("release", rule("mute"))]

    def test_probes_do_not_release_a_test_that_fails_only_among_the_others(self):
        runs = flaky("FFFp").add(result("P" * 100, mode="probe"), 15, 24)
        assert steps(healed(100, 5, "mute", runs), rule("mute")) == []
        assert steps(healed(400, 5, "mute", runs), rule("mute")) == [("release", rule("mute"))]

    def test_each_platform_must_prove_itself_unless_it_has_gone_quiet(self):
        both = rule("rerun", platforms=["linux", "macos"])
        runs = healed(200, 20, runs=Runs().add("FP", tags=MAC).add("FP", 5))
        assert steps(runs, both) == []
        (step,) = plan(runs.add("P", 11, 24), both).steps
        assert step.change == "release"
        assert "no runs on macos" in step.evidence[1]
        # Runs there that skip the test prove nothing.
        assert steps(runs.add(result("S", rule="skip"), tags=MAC), both) == []

    def test_a_rule_for_everywhere_must_prove_itself_where_the_test_failed(self):
        runs = healed(200, 20, runs=Runs().add("FP", 3, tags=MAC))
        assert steps(runs.add("P", tags=MAC), rule("mute", platforms=[])) == []

    def test_every_test_of_a_rule_must_be_healthy(self):
        runs = Runs().add({TEST: "P", f"{TEST}2": "P"}, 200, 2)
        whole = rule("mute", "tests/test_a.py")
        assert steps(runs, whole) == [("release", whole)]
        assert steps(runs.add({TEST: "P", f"{TEST}2": "FP"}), whole) == []

    def test_passes_before_a_person_asked_for_the_rule_do_not_count(self):
        runs = healed(200, 20)
        assert steps(runs, RuleGroup(1, (RERUN,), since=runs.now - DAY)) == []

    def test_only_runs_with_a_rule_s_versions_count(self):
        nightly = rule("mute", versions=["Num_Py>=2"])
        assert steps(Runs().add("P", 200, 2, packages={"num-py": "1"}), nightly) == []
        assert len(steps(Runs().add("P", 200, 2, packages={"num-py": "2"}), nightly)) == 1

    def test_a_rule_that_reaches_its_test_by_an_alias(self):
        did = result("P", rule="mute")
        did["rules"][0]["test"] = "test_generic (__main__.TestOps)"
        assert len(steps(Runs().add(did, 200, 2), rule("mute", did["rules"][0]["test"]))) == 1

    def test_the_likely_date_comes_true(self):
        runs = healed(60, 10)
        (review,) = reviews(runs.history(), [RERUN], runs.now)
        assert abs(review.standing.likely - healed(90, 15, runs=runs).now) < DAY


def test_a_second_decision_finds_nothing_to_do_and_hides_no_steady_failure():
    kinds = ["FP", "FFFp", "FFF", result("FP", **CRASH), result("FP", "KeyError: 'a'")]
    changes = set()
    for seed in range(25):
        dice, runs, entries = random.Random(seed), Runs(), {}
        for _ in range(6):
            rates = {f"t.py::test_{n}": dice.choice([0, 0, 0.3]) for n in range(7)}
            ruled = {r.test for e in entries.values() if e.closed is None for r in e.rules}
            for _ in range(25):
                did = {
                    t: dice.choice(kinds) if dice.random() < p else "P" for t, p in rates.items()
                }
                did = {t: result(d) if isinstance(d, str) else dict(d) for t, d in did.items()}
                for test in ruled:
                    did[test]["rules"] = [{"test": test, "action": "rerun", "source": ""}]
                tags = dice.choice([["linux"], ["linux"], ["macos"]])
                runs.add({**did, "t.py::test_steady": "FFF"}, hours=15, tags=tags)
            history = runs.history(release_passes=10, release_most_passes=10, release_ordinary=3)
            for step in decide(history, list(entries.values()), runs.now).steps:
                changes.add(step.change)
                key = step.entry.key if step.entry else len(entries)
                closed = runs.now if step.change == "release" else None
                entries[key] = RuleGroup(key, step.rules, closed=closed)
                assert all("steady" not in r.test for r in step.rules)
                assert all(r.error for r in step.rules if r.action == "mute")
            assert decide(history, list(entries.values()), runs.now).steps == [], seed
    assert changes == {"open", "change", "release", "reopen"}


def test_bits_agree_with_sets():
    dice = random.Random(1)
    for _ in range(300):
        members = sorted(dice.sample(range(200), dice.randrange(30)))
        packed, n = run_set(members), dice.randrange(1, 200)
        assert list(newest_first(packed)) == members[::-1]
        assert (earliest_run(packed), latest_run(packed)) == (
            min(members or [-1]),
            max(members or [-1]),
        )
        assert newest_runs(packed, n % 40 + 1) == run_set(members[-(n % 40 + 1) :])
        assert runs_since(packed, n) == run_set([each for each in members if each >= n])
        assert runs_before(packed, n) == run_set([each for each in members if each < n])


def test_the_interval_is_wilson_s():
    assert statistics.interval(3, 100) == pytest.approx((0.01025, 0.08452), abs=1e-5)
    assert statistics.interval(0, 10) == pytest.approx((0, 0.27753), abs=1e-5)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"min_flake": 2}, 'did you mean "min_flakes"'),
        ({"min_flakes": 0}, "a whole number from 1"),
        ({"min_flakes": True}, "a whole number"),
        ({"min_rate": 5}, "a share from 0 to below 1"),
        ({"branches": []}, "a list of names"),
        (3, "must be a table"),
    ],
)
def test_a_bad_policy_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        settings.parse_policy(table)
