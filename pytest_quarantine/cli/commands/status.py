"""Show flaky and broken tests by cost, and each rule's progress toward release."""

from __future__ import annotations

import argparse
import gc
import time
from collections.abc import Iterator
from typing import Any

from pytest_quarantine.cli import console, past
from pytest_quarantine.cli.breakages import about_breakage, breakage_json
from pytest_quarantine.core import rules, statistics
from pytest_quarantine.core.errors import UsageError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import format_duration, plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.policy import decide, findings, steps
from pytest_quarantine.policy.overview import Flaky, overview
from pytest_quarantine.policy.runs import History
from pytest_quarantine.policy.steps import Review
from pytest_quarantine.project import loading

EXAMPLE = "--history .quarantine/history.db --json"
_INDENT = 7


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="default: the project's own")
    past.offer_history(parser)
    parser.add_argument(
        "--limit", type=int, default=20, metavar="N", help="of each kind to print (20); 0 for all"
    )
    console.offer_json(parser)


def run(given: argparse.Namespace) -> int:
    if given.limit < 0:
        raise UsageError("--limit must be 0 or more")
    here = loading.load_project(given.pytest_args, given.sources or None, imports=False)
    here.show_faults()
    now = time.time()
    # Collections would walk the whole history again and again, and find nothing to free.
    gc.disable()
    with past.opened(past.location(given), past.policy_of(here.rootdir), now) as loaded:
        history = loaded.history
        flaky, breakages = overview(history, now)
        listed = [rule for rule in here.rules if rule.action != Action.XFAIL]
        reviews = list(zip(listed, decide.reviews(history, listed, now), strict=True))
        warnings = list(past.warnings(loaded, now))
        if given.json:
            answer = {
                "runs": len(history.runs),
                "outages": history.outages.bit_count(),
                "left_out": loaded.left_out,
                "flaky": [_flaky_json(history, each) for each in flaky],
                "broken": [breakage_json(history, each) for each in breakages],
                "rules": [_rule_json(*each) for each in reviews],
                "warnings": warnings,
            }
            console.say_json(answer)
        else:
            console.say(past.about_runs(loaded))
            sections = (
                [about_breakage(history, each) for each in breakages],
                [_about_flaky(history, each) for each in flaky],
                [_about_rule(*each, now) for each in sorted(reviews, key=_nearest_first)],
            )
            for section in sections:
                _show(section, given.limit or len(section))
            console.say()
            console.say(_totals(history, flaky, breakages, len(listed)))
            for warning in warnings:
                console.complain(warning, "warning")
    return int(any(each.streaks[0].is_regression for each in breakages))


def _show(section: list[Iterator[tuple[int, str]]], limit: int) -> None:
    if section:
        console.say()
    for lines in section[:limit]:
        for indent, line in lines:
            console.say(line, indent)
    if len(section) > limit:
        console.say(f"and {len(section) - limit:,} more (--limit 0 shows them)")


def _totals(history: History, flaky: list[Flaky], breakages: list[Any], rule_count: int) -> str:
    enough = sum(each.seen.is_enough(history) for each in flaky)
    broken = {s.test for each in breakages for s in each.streaks if s.is_broken}
    rarely = f" and {len(flaky) - enough:,} seen to flake" * (len(flaky) > enough)
    lost = format_duration(sum(each.seconds for each in flaky))
    return (
        f"{enough:,} flaky{rarely}, {len(broken):,} broken, {plural(rule_count, 'rule')}; "
        f"{lost} lost to retries"
    )


def _about_flaky(history: History, each: Flaky) -> Iterator[tuple[int, str]]:
    yield 0, f"{'FLAKY' if each.seen.is_enough(history) else 'SEEN':<{_INDENT}}{each.test}"
    yield _INDENT, steps.describe_flakes(each.seen)
    last = steps.format_date(history.runs[each.seen.flakes[-1].run].started)
    cost = f"{plural(each.red, 'red build')}, {format_duration(each.seconds)} in retries"
    yield _INDENT, f"{cost}, last on {last}"
    for error, count in findings.examples(history, each.seen.flakes)[:3]:
        yield _INDENT, f"{count} x {headline(error)}"


def _flaky_json(history: History, each: Flaky) -> dict[str, Any]:
    seen = each.seen
    errors = findings.examples(history, seen.flakes)
    return {
        "test": each.test,
        "meets_policy": seen.is_enough(history),
        "flakes": len(seen.flakes),
        "runs": seen.runs,
        "rate": seen.rate,
        "interval": statistics.interval(len(seen.flakes), seen.runs),
        "platforms": list(filter(None, seen.platforms)),
        "errors": [{"error": error, "count": count} for error, count in errors],
        "red_builds": each.red,
        "retry_seconds": round(each.seconds, 3),
        "last": steps.format_utc(history.runs[seen.flakes[-1].run].started).isoformat(),
    }


def _nearest_first(pair: tuple[Rule, Review]) -> tuple[bool, float]:
    standing = pair[1].standing
    return not standing.is_ready, standing.likely or float("inf")


def _about_rule(rule: Rule, review: Review, now: float) -> Iterator[tuple[int, str]]:
    yield 0, f"{'RULE':<{_INDENT}}{rule.action} {rule.test}"
    outlook = steps.describe_outlook(rule, review, now)
    yield _INDENT, f"{outlook} ({rule.issue or rules.origin(rule)})"
    for progress in review.standing.platforms if review.tests else ():
        yield _INDENT, steps.describe_progress(progress)


def _rule_json(rule: Rule, review: Review) -> dict[str, Any]:
    standing = review.standing
    progress = [
        {
            "platform": each.platform or None,
            "passes": each.passes,
            "needed": each.needed,
            "ordinary": each.ordinary,
            "since": steps.format_date(each.since) if each.since else None,
            "idle": each.is_idle,
        }
        for each in standing.platforms
    ]
    return rules.to_shown(rule) | {
        "tests": len(review.tests),
        "ready": standing.is_ready,
        "likely_date": standing.likely and steps.format_date(standing.likely),
        "progress": progress,
    }
