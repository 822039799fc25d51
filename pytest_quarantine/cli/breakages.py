"""Tests that have stopped passing, as `status`, `sync` and `report` tell of them."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_quarantine.core import shell
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.text import plural
from pytest_quarantine.policy import breakages, steps
from pytest_quarantine.policy.runs import History, Run, platform_of

_MOST_NAMED = 5


def _about_run(run: Run) -> str:
    when = f"{steps.format_utc(run.started):%Y-%m-%d %H:%M}"
    return "  ".join(filter(None, (when, run.commit[:10], run.url)))


def _error_of(history: History, breakage: breakages.Breakage) -> str:
    seen = breakages.latest_failure(history, breakage.streaks[0])
    return headline(history.causes.error(seen.cause))


def commands_for(history: History, breakage: breakages.Breakage) -> list[str]:
    return [
        shell.command_line(["pytest-quarantine", "add", *words], {}, shell.LOCAL_SHELL)
        for words in breakages.commands(history, breakage)
    ]


def about_breakage(history: History, breakage: breakages.Breakage) -> Iterator[tuple[int, str]]:
    """Yield lines, each with its indent."""
    streaks, bad = breakage.streaks, breakage.first_bad
    label = breakage.streaks[0].state.upper().replace("REG", "LIKELY REG")
    tests = streaks[0].test if len(streaks) == 1 else plural(len(streaks), "test")
    where = " ".join([platform_of(bad.tags), *(t for t in sorted(bad.tags) if t[:3] == "py3")])
    runs = max(each.runs.bit_count() for each in streaks)
    last = f"its last {runs} runs" if runs > 1 else "its last run"
    hidden = ", and its rule hides that" * streaks[0].is_regression
    yield 0, f"{label}  {tests}"
    yield 7, f"failed every attempt of {last}{steps.on_platforms(where.strip())}{hidden}"
    if len(streaks) > 1:
        yield from ((7, each.test) for each in streaks[:_MOST_NAMED])
        if len(streaks) > _MOST_NAMED:
            yield 7, f"and {len(streaks) - _MOST_NAMED:,} more"
    if error := _error_of(history, breakage):
        yield 7, error
    yield 7, f"last good  {_about_run(breakage.last_good) if breakage.last_good else 'none known'}"
    yield 7, f"first bad  {_about_run(bad)}"
    if breakage.changed:
        yield 7, f"changed    {', '.join(map(str, breakage.changed))}"
    elif breakage.last_good and breakage.last_good.packages and bad.packages:
        yield 7, "changed    no package"
    yield from ((7, command) for command in commands_for(history, breakage)[:_MOST_NAMED])


def breakage_json(history: History, breakage: breakages.Breakage) -> dict[str, object]:
    def run(each: Run) -> dict[str, object]:
        when = steps.format_utc(each.started).isoformat()
        return {"started": when, "commit": each.commit or None, "url": each.url or None}

    return {
        "state": breakage.streaks[0].state,
        "tests": [each.test for each in breakage.streaks],
        "tags": sorted(breakage.first_bad.tags),
        "runs": max(each.runs.bit_count() for each in breakage.streaks),
        "error": _error_of(history, breakage),
        "last_good": breakage.last_good and run(breakage.last_good),
        "first_bad": run(breakage.first_bad),
        "changed": [each._asdict() for each in breakage.changed],
        "commands": commands_for(history, breakage),
    }
