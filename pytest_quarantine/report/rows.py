"""What the page says about each test, as the plain data that its script reads."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.matching import RuleIndex, Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.selectors import file_of
from pytest_quarantine.core.text import clip, is_web_address
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import steps
from pytest_quarantine.policy.breakages import latest_failure
from pytest_quarantine.policy.findings import Flakiness
from pytest_quarantine.policy.overview import Overview
from pytest_quarantine.policy.runs import (
    History,
    Observation,
    among,
    newest_first,
    newest_runs,
    run_set,
)
from pytest_quarantine.policy.steps import Review

_STRIP = 40
_MOST_KINDS = 4
_MOST_READ = 300
# Over the whole page. With many tracebacks, each is cut further.
_TRACEBACK_CHARACTERS, _SHORTEST_TRACEBACK = 1_800_000, 400


def failed_repeat(history: History, test: str) -> Observation | None:
    """Return a test's latest result, if that is a probe or a stress run in which it failed."""
    last = history.repeats.get(test, [])[-1:]
    return last[0] if last and last[0].failed and not history.ran(test) >> last[0].run else None


class _Table:
    """Values that many tests share, each kept once."""

    def __init__(self) -> None:
        self._places: dict[Any, int] = {}

    def place(self, value: Any) -> int:
        return self._places.setdefault(value, len(self._places))

    def values(self) -> list[Any]:
        return list(self._places)


class Rows:
    def __init__(
        self,
        loaded: StoredHistory,
        found: Overview,
        reviews: Sequence[tuple[Rule, Review]],
        owner_of: Callable[[str], str | None],
        now: float,
    ) -> None:
        self._loaded = loaded
        self._history = loaded.history
        self._now = now
        self._owner_of = functools.cache(owner_of)
        self._flaky = {each.test: each for each in found.flaky}
        # The gravest has the last word.
        self._streaks = {
            streak.test: streak
            for each in sorted(
                found.breakages, key=lambda b: (b.streaks[0].is_regression, b.streaks[0].is_broken)
            )
            for streak in each.streaks
        }
        self._rules: dict[str, list[int]] = defaultdict(list)
        self._reviews = reviews
        for place, (_, review) in enumerate(reviews):
            for test in review.tests:
                self._rules[test].append(place)
        places = {id(rule): place for place, (rule, _) in enumerate(reviews)}
        index = RuleIndex(rule for rule, _ in reviews)
        for path in filter(self._history.ruled, loaded.paths):
            self._rules[path] += (places[id(rule)] for rule in index.select(Target(path)))
        self._runs, self._spans, self._counts = _Table(), _Table(), _Table()
        self._errors: list[tuple[str, Observation, dict[str, Any]]] = []

    def data(self) -> dict[str, Any]:
        history = self._history
        notable = [*self._flaky, *self._streaks, *self._rules]
        notable += (test for test, seen in history.failures.items() if seen)
        notable += (test for test, seen in history.repeats.items() if any(e.failed for e in seen))
        notable += (test for test in history.tests if history.ruled(test) > history.ran(test))
        tests = {test: self._row(test) for test in dict.fromkeys(notable)}
        tracebacks = self._fill_in_errors()
        healthy: dict[str, list[Any]] = {}
        count = functools.cache(self._passes_by_platform)
        for test in history.tests:
            if test not in tests and (ran := history.ran(test)):
                file, _, name = test.partition("::")
                healthy.setdefault(file, [self._owner_of(file) or ""]).extend((name, count(ran)))
        runs = (history.runs[number] for number in self._runs.values())
        return {
            "tests": list(tests.values()),
            "healthy": list(healthy.items()),
            "counts": self._counts.values(),
            "spans": self._spans.values(),
            "runs": [
                [f"{steps.format_utc(r.started):%Y-%m-%d %H:%M}", r.commit[:10], _link(r.url)]
                for r in runs
            ],
            "rules": {
                p: self._rule(*self._reviews[p]) for some in self._rules.values() for p in some
            },
            "tracebacks": tracebacks,
        }

    def _passes_by_platform(self, ran: int) -> int:
        counts = (
            (name, (ran & runs).bit_count()) for name, runs in self._history.platforms.items()
        )
        return self._counts.place(tuple(pair for pair in counts if pair[1]))

    def _row(self, test: str) -> dict[str, Any]:
        flaky, places = self._flaky.get(test), self._rules.get(test, [])
        seen = flaky.seen if flaky else Flakiness()
        owners = (self._reviews[place][0].owner for place in places)
        failures = self._history.failures.get(test, [])
        row: dict[str, Any] = {
            "id": test,
            "state": self._state(test, seen),
            "owner": next(filter(None, owners), None) or self._owner_of(file_of(test)) or "",
            "rules": places,
            "strips": self._strips(test),
            "errors": self._kinds(test),
            "last": steps.format_date(self._history.runs[failures[-1].run].started)
            if failures
            else "",
        }
        if flaky:
            rate = statistics.percent(seen.rate)
            row |= {
                "rate": round(seen.rate, 5),
                "shown": rate,
                "flakes": steps.describe_flakes(seen),
            }
            row |= {"red": flaky.red, "seconds": round(flaky.seconds, 1)}
        return row

    def _state(self, test: str, seen: Flakiness) -> str:
        streak = self._streaks.get(test)
        if streak and (streak.is_regression or not latest_failure(self._history, streak).muted):
            return streak.state
        if last := failed_repeat(self._history, test):
            return "flaky" if last.passed else "failing"
        if any(self._reviews[place][1].standing.is_ready for place in self._rules.get(test, ())):
            return "healthy"
        if streak or (seen.flakes and all(each.muted for each in seen.flakes)):
            return "muted"
        if seen.flakes:
            return "flaky"
        is_skipped = self._history.ruled(test) > self._history.ran(test)
        return "skipped" if is_skipped else "healthy"

    def _strips(self, test: str) -> list[tuple[str, int, str]]:
        """For each platform: which runs, and a letter for each."""
        history = self._history
        ran, repeats = history.ran(test), history.repeats.get(test, [])
        present = ran | history.ruled(test) | run_set([each.run for each in repeats])
        strips = []
        for platform, there in history.platforms.items():
            if not (runs := newest_runs(present & there, _STRIP)):
                continue
            letters = {n: "p" if ran >> n & 1 else "s" for n in list(newest_first(runs))[::-1]}
            for each in among(repeats, runs):
                letters[each.run] = "x" if each.failed else "o"
            for each in among(history.failures.get(test, ()), runs):
                letters[each.run] = "m" if each.muted else "f" if each.red else "k"
            span = self._spans.place(tuple(map(self._runs.place, letters)))
            strips.append((platform, span, "".join(letters.values())))
        return strips

    def _kinds(self, test: str) -> list[dict[str, Any]]:
        history = self._history
        seen = sorted([*history.failures.get(test, ()), *history.repeats.get(test, ())])
        kinds: dict[str | None, list[Observation]] = defaultdict(list)
        for each in seen[-_MOST_READ:]:
            if each.failed:
                kinds[history.causes.signature(each.cause)].append(each)
        latest_first = sorted(kinds.values(), key=lambda same: -same[-1].run)[:_MOST_KINDS]
        shown = [
            {"count": len(same), "run": self._runs.place(same[-1].run)} for same in latest_first
        ]
        self._errors += ((test, s[-1], kind) for s, kind in zip(latest_first, shown, strict=True))
        return shown

    def _fill_in_errors(self) -> list[str]:
        room = max(_TRACEBACK_CHARACTERS // max(len(self._errors), 1), _SHORTEST_TRACEBACK)
        tracebacks = _Table()
        # Details are stored run by run.
        for test, seen, kind in sorted(self._errors, key=lambda each: each[1].run):
            error, traceback, repro = self._loaded.detail(test, seen)
            kind |= {"error": clip(error, room // 2), "repro": repro}
            kind["traceback"] = tracebacks.place(clip(traceback, room))
        return tracebacks.values()

    def _rule(self, rule: Rule, review: Review) -> Mapping[str, Any]:
        fields = rules.to_shown(rule)
        is_expired = rules.has_expired(rule, steps.format_utc(self._now).date())
        return {
            "action": rule.action,
            "fields": [
                (k, ", ".join(v) if isinstance(v, list) else str(v)) for k, v in fields.items()
            ],
            "link": _link(rule.issue or ""),
            "flag": "expired" if is_expired else "ready" if review.standing.is_ready else "",
            "outlook": steps.describe_outlook(rule, review, self._now),
            "progress": [
                (steps.describe_progress(each), min(each.passes, each.needed), each.needed)
                for each in review.standing.platforms
            ],
        }


def _link(text: str) -> str:
    return text if is_web_address(text) else ""
