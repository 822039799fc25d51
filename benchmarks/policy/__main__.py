"""Simulate half a year of CI under four policies: `python benchmarks/policy`."""

import argparse
import concurrent.futures
import json
from collections import Counter

from contenders import Nothing, Ours, PyTorch, Retries
from trial import Trial
from world import DAYS, World

from pytest_quarantine.policy import settings

# By runs a day. The quiet project needs more worlds to have enough releases to count.
WORLDS = {5: 20, 200: 4}
COLUMNS = (
    *("Policy", "Builds red from flakes", "Regressions in flaky tests missed"),
    *("Found only by the bot", "False alarms", "Releases that relapse"),
    *("Test-days skipped", "Muted", "Under a rerun rule"),
)


def simulate(kind, seed, runs_a_day, days, policy):
    contender = Ours(policy) if kind is Ours else kind()
    return Trial(World(seed, runs_a_day, days), contender).run()


def share(part, whole):
    return f"{part:,} of {whole:,} ({part / whole:.2%})" if whole else "none"


def row(name, counts, worlds):
    missed = counts["regressions"] - counts["found by a build"] - counts["found by the bot"]
    days = (counts[f"days under {action}"] / worlds for action in ("skip", "mute", "rerun"))
    return (
        name,
        share(counts["red"], counts["builds"]),
        share(missed, counts["regressions"]),
        f"{counts['found by the bot']:,}",
        f"{counts['false alarms']:,}",
        share(counts["relapses"], counts["releases"]),
        *(f"{each:,.0f}" for each in days),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first world")
    parser.add_argument("--runs-a-day", type=int, action="append")
    parser.add_argument("--worlds", type=int)
    parser.add_argument("--days", type=int, default=DAYS)
    parser.add_argument("--policy", default="{}", help='[policy] as JSON: {"min_flakes": 2}')
    given = parser.parse_args()
    policy = settings.parse_policy(json.loads(given.policy))
    with concurrent.futures.ProcessPoolExecutor() as pool:
        for runs in given.runs_a_day or WORLDS:
            worlds = given.worlds or WORLDS.get(runs, 4)
            print(f"\n{runs} runs a day, {worlds} worlds:\n")
            print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
            for kind in (Nothing, Retries, PyTorch, Ours):
                seeds = range(given.seed, given.seed + worlds)
                jobs = [pool.submit(simulate, kind, s, runs, given.days, policy) for s in seeds]
                counts = sum((job.result() for job in jobs), Counter())
                print(f"| {' | '.join(row(kind.name, counts, worlds))} |", flush=True)


if __name__ == "__main__":
    main()
