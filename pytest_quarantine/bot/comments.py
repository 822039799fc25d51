"""What the bot writes on issues. All that a test or a person wrote stays inside code."""

from __future__ import annotations

import difflib
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_quarantine.core.markdown import code, fenced, folded_traceback, link
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import clip, plural
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.policy import breakages, steps
from pytest_quarantine.policy.runs import History, Observation, Run, platform_of
from pytest_quarantine.policy.steps import Review, RuleGroup, Step

BY_THE_BOT = "<!-- opened by pytest-quarantine -->"
_STAMP = re.compile(r"<!-- pytest-quarantine v1 gist=(\w*) since=(\d{1,12}) released=([01]) -->")
_MOST_LISTED = 5
# With the `Test:` lines, these stay under GitHub's 65,536 characters.
_LONGEST_TRACEBACK = 6000
_LONGEST_REPRO = 4000
_LONGEST_LINE = 300


class Stamp(NamedTuple):
    """The hidden first line of a status comment."""

    # While this is the same, the comment is not written again.
    gist: str = ""
    since: int = 0
    released: bool = False

    @classmethod
    def of(cls, body: str) -> Stamp | None:
        found = _STAMP.match(body)
        return cls(found[1], int(found[2]), found[3] == "1") if found else None

    def __str__(self) -> str:
        state = f"gist={self.gist} since={self.since} released={self.released:d}"
        return f"<!-- pytest-quarantine v1 {state} -->"


class Status(NamedTuple):
    body: str
    gist: str
    summary: str


def _short(text: str) -> str:
    return code(text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "...")


def _run(run: Run) -> str:
    when = link(f"{steps.format_utc(run.started):%Y-%m-%d %H:%M} UTC", run.url)
    commit = f", commit {code(run.commit[:10])}" if run.commit else ""
    return f"{when}{steps.on_platforms(platform_of(run.tags))}{commit}"


def _failure(loaded: StoredHistory, test: str, seen: Observation) -> Iterator[str]:
    error, traceback, repro = loaded.detail(test, seen)
    yield fenced(clip(error, 1500) or "The test reports of this run do not give the error.")
    if traceback:
        yield folded_traceback(clip(traceback, _LONGEST_TRACEBACK))
    if 0 < len(repro) <= _LONGEST_REPRO:
        yield "To run it here"
        yield fenced(repro, "sh")


def evidence(loaded: StoredHistory, step: Step) -> str:
    """Return what goes above the field lines of a new issue."""
    flakes = sorted((each, test) for test, seen in step.flakiness for each in seen.flakes)
    covered = (pair for pair in reversed(flakes) if step.covers(loaded.history, pair[0]))
    seen, test = next(covered, flakes[-1])
    subject = "This test was" if len(step.rules) == 1 else f"These {len(step.rules)} tests were"
    runs = list(dict.fromkeys(each.run for each, _ in reversed(flakes)))[:_MOST_LISTED]
    parts = [
        *_failure(loaded, test, seen),
        f"{subject} {step.evidence[0]}. The action is {step.evidence[1]}. The latest flakes were",
        "\n".join(f"- {_run(loaded.history.runs[number])}" for number in runs),
        "**To re-enable it**, close this issue, or put `Fixes` and its number in a pull request, "
        "whose runs then have to prove the fix. It is also closed by itself once it has passed "
        "for long enough. Edit the lines below to change the rule, or add `Managed: no` to keep "
        "it as it is.",
        BY_THE_BOT,
    ]
    return "\n\n".join(parts)


def released(step: Step) -> str:
    shown = "\n".join(f"- {line}" for line in step.evidence)
    return f"**Released.** The test counts again.\n\n{shown}\n\nReopen this issue to undo that."


def status(
    loaded: StoredHistory,
    entry: RuleGroup | None,
    review: Review | None,
    problems: list[str],
    now: float,
) -> Status:
    history = loaded.history
    # Its changes are written at once. The figures are brought up to date once a day.
    news = list(_problems(problems, entry is None))
    figures: list[str] = []
    summary = "what is wrong with it" if problems else "what was understood, and its progress"
    if entry and review:
        regressions = [each for each in review.streaks if each.is_regression]
        if regressions:
            news += _regression(history, breakages.find_breakages(history, regressions)[0])
            streak = regressions[0]
            figures += _failure(loaded, streak.test, breakages.latest_failure(history, streak))
            summary = "a likely regression"
        news += _understood(history, entry.rules, review)
        figures += _figures(loaded, entry.rules[0], review, now, bool(regressions))
    day = steps.format_date(history.latest) if review and review.tests else ""
    gist = hashlib.sha256(ascii([news, day]).encode()).hexdigest()[:12]
    return Status("\n\n".join([*news, *figures]), gist, summary)


def _problems(problems: Sequence[str], is_void: bool) -> Iterator[str]:
    if problems:
        yield "**This issue quarantines nothing.**" if is_void else "**Part of this is ignored.**"
        yield "\n".join(f"- {_short(each)}" for each in problems[:_MOST_LISTED])


def _regression(history: History, breakage: breakages.Breakage) -> Iterator[str]:
    yield (
        f"**Likely regression.** {_short(breakage.streaks[0].test)} now fails every time, "
        "and this issue hides that."
    )
    lines = [f"- The last good run was {_run(breakage.last_good)}"] if breakage.last_good else []
    lines.append(f"- The first bad run was {_run(breakage.first_bad)}")
    lines += (f"- {_short(str(each))}" for each in breakage.changed[:20])
    yield "\n".join(lines)


def _understood(history: History, listed: Sequence[Rule], review: Review) -> Iterator[str]:
    rule = listed[0]
    tests = _short(rule.test) if len(listed) == 1 else plural(len(listed), "test")
    conditions = [
        f"on {_short(', '.join(rule.platforms))}" if rule.platforms else "on every platform",
        rule.params and f"for the parameters {_short(rule.params)}",
        rule.versions and f"with {_short(', '.join(rule.versions))}",
        rule.error and rule.action != "skip" and f"when it fails with {_short(rule.error)}",
        rule.expires and f"until {rule.expires}",
    ]
    when = ", ".join(map(str, filter(None, conditions)))
    yield f"Understood as **{rule.action}** {tests}, {when}."
    if history.runs and not review.tests:
        name = rule.test.rpartition("::")[2]
        near = [each for each in history.tests if name[:6] in each][:2000]
        guess = difflib.get_close_matches(rule.test, near, 1, 0.8)
        hint = f" Did you mean {_short(guess[0])}?" if guess else ""
        yield f"No recorded run has a test of that name.{hint}"
    if unseen := [each for each in rule.platforms if history.runs and not history.where([each])]:
        yield f"No recorded run has the platform {_short(', '.join(unseen))}. Is it spelt right?"


def _figures(
    loaded: StoredHistory, rule: Rule, review: Review, now: float, has_failure: bool
) -> Iterator[str]:
    history, seen = loaded.history, review.flakiness
    if not review.tests:
        return
    lines = [f"lately {steps.describe_flakes(seen)}"] if seen.flakes else []
    lines += map(steps.describe_progress, review.standing.platforms)
    lines.append(steps.describe_outlook(rule, review, now))
    yield f"As of {steps.format_date(history.latest)}"
    yield "\n".join(f"- {line}" for line in lines[:30])
    failures = [(history.failures[t][-1], t) for t in review.tests if history.failures.get(t)]
    if failures and not has_failure:
        last, test = max(failures)
        yield f"It last failed at {_run(history.runs[last.run])}."
        yield from _failure(loaded, test, last)
