"""What the commands that use the history share."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_quarantine.cli import console
from pytest_quarantine.core import shell
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.policy import suspects, wording
from pytest_quarantine.core.policy.numbers import DAY, Policy
from pytest_quarantine.core.policy.past import History, Run, platform_of
from pytest_quarantine.core.text import age, plural
from pytest_quarantine.history import database, provenance
from pytest_quarantine.history.loading import Loaded
from pytest_quarantine.sources import loading, locations

DEFAULT = ".quarantine/history.db"
VARIABLE = "PYTEST_QUARANTINE_HISTORY"
_MOST_NAMED = 5


def offer_history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--history",
        metavar="PATH|URL",
        help=f"a SQLite file or a postgresql:// URL (default: ${VARIABLE}, or {DEFAULT})",
    )


def location(given: argparse.Namespace) -> str:
    where: str = given.history if given.history is not None else os.environ.get(VARIABLE, DEFAULT)
    # Most likely a secret that a fork's job does not get.
    if not where.strip():
        raise InputError(f"--history or {VARIABLE} is empty")
    return where.strip()


def policy_of(rootdir: Path, own: Policy | None = None) -> Policy:
    policy = own or loading.policy_in(locations.find_default(rootdir)) or Policy()
    here = policy.repository or provenance.repository(os.environ, rootdir) or ""
    return policy._replace(repository=here)


@contextlib.contextmanager
def opened(where: str, policy: Policy, now: float, may_be_new: bool = False) -> Iterator[Loaded]:
    with contextlib.ExitStack() as stack:
        try:
            connection = stack.enter_context(database.connect(where))
        except database.MissingError as error:
            if not may_be_new:
                raise InputError(f"{error}; load run records with `ingest` first") from None
            connection = stack.enter_context(database.connect(database.IN_MEMORY, creates=True))
        yield Loaded(connection, policy, now)


def warnings(loaded: Loaded, now: float) -> Iterator[str]:
    history = loaded.history
    if not history.runs:
        policy = history.policy
        others = "".join(f"; {plural(n, 'run')} {why}" for why, n in loaded.left_out.items())
        hint = ". [policy] has `branches` and `repository`" * bool(others)
        yield f"the history has no run of trunk ({' or '.join(policy.branches)}){others}{hint}"
        return
    if now - history.latest > history.policy.window_days * DAY:
        old = age(now - history.latest)
        yield f"the newest run of trunk is {old} old; are records still being loaded?"
    if not any(run.had_retries for run in history.runs):
        yield (
            "no run had retries, as far as its record shows, so a flake is seen only if its "
            "commit is run again; use --quarantine-reruns=2"
        )


def about_runs(loaded: Loaded) -> str:
    history = loaded.history
    line = f"{plural(len(history.runs), 'run')} of trunk"
    if history.runs:
        line += f", {wording.date(history.runs[0].started)} to {wording.date(history.latest)}"
    outages = history.outages.bit_count()
    parts = [f"{plural(n, 'run')} {why}" for why, n in loaded.left_out.items()]
    parts += [plural(outages, "outage")] * bool(outages)
    return line + (f" (not counted: {', '.join(parts)})" if parts else "")


def about_run(run: Run) -> str:
    when = f"{wording.utc(run.started):%Y-%m-%d %H:%M}"
    return "  ".join(filter(None, (when, run.commit[:10], run.url)))


def error_of(history: History, breakage: suspects.Breakage) -> str:
    seen = suspects.latest_failure(history, breakage.streaks[0])
    return headline(history.causes.error(seen.cause))


def commands_for(history: History, breakage: suspects.Breakage) -> list[str]:
    return [
        shell.command(["pytest-quarantine", "add", *words], {}, console.SHELL)
        for words in suspects.commands(history, breakage)
    ]


def about_breakage(history: History, breakage: suspects.Breakage) -> Iterator[tuple[int, str]]:
    """Yield lines, each with its indent."""
    streaks, bad = breakage.streaks, breakage.first_bad
    label = breakage.streaks[0].state.upper().replace("REG", "LIKELY REG")
    tests = streaks[0].test if len(streaks) == 1 else plural(len(streaks), "test")
    where = " ".join([platform_of(bad.tags), *(t for t in sorted(bad.tags) if t[:3] == "py3")])
    runs = max(each.runs.bit_count() for each in streaks)
    last = f"its last {runs} runs" if runs > 1 else "its last run"
    hidden = ", and its rule hides that" * streaks[0].is_regression
    yield 0, f"{label}  {tests}"
    yield 7, f"failed every attempt of {last}{wording.on(where.strip())}{hidden}"
    if len(streaks) > 1:
        yield from ((7, each.test) for each in streaks[:_MOST_NAMED])
        if len(streaks) > _MOST_NAMED:
            yield 7, f"and {len(streaks) - _MOST_NAMED:,} more"
    if error := error_of(history, breakage):
        yield 7, error
    yield 7, f"last good  {about_run(breakage.last_good) if breakage.last_good else 'none known'}"
    yield 7, f"first bad  {about_run(bad)}"
    if breakage.changed:
        yield 7, f"changed    {', '.join(map(str, breakage.changed))}"
    elif breakage.last_good and breakage.last_good.packages and bad.packages:
        yield 7, "changed    no package"
    yield from ((7, command) for command in commands_for(history, breakage)[:_MOST_NAMED])


def breakage_json(history: History, breakage: suspects.Breakage) -> dict[str, object]:
    def run(each: Run) -> dict[str, object]:
        when = wording.utc(each.started).isoformat()
        return {"started": when, "commit": each.commit or None, "url": each.url or None}

    return {
        "state": breakage.streaks[0].state,
        "tests": [each.test for each in breakage.streaks],
        "tags": sorted(breakage.first_bad.tags),
        "runs": max(each.runs.bit_count() for each in breakage.streaks),
        "error": error_of(history, breakage),
        "last_good": breakage.last_good and run(breakage.last_good),
        "first_bad": run(breakage.first_bad),
        "changed": [each._asdict() for each in breakage.changed],
        "commands": commands_for(history, breakage),
    }
