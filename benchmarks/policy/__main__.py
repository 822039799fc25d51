"""Simulate half a year of CI under four policies for flaky tests: `python benchmarks/policy`.

`world` generates the events, `policies` has the four policies, and `simulation` runs one policy
through one world. This module prints the tables of docs/simulation.md.
"""

import argparse
import concurrent.futures
import json
from collections import Counter

from policies import NoPolicy, OurPolicy, PyTorchPolicy, RetriesOnly
from simulation import Simulation
from world import DAYS, World

from pytest_quarantine.policy import settings

# This maps the runs a day to the number of worlds. A project with few runs has few releases, so it
# needs more worlds for a reliable count.
DEFAULT_WORLDS = {5: 20, 200: 4}
COLUMNS = (
    *("Policy", "Builds red from flakes", "Regressions in flaky tests missed"),
    *("Found only by the bot", "False alarms", "Releases that relapse"),
    *("Test-days skipped", "Muted", "Under a rerun rule"),
)


def simulate(policy_class, seed, runs_a_day, days, our_settings):
    """Run one policy through the world for `seed`, and return the counts."""
    policy = OurPolicy(our_settings) if policy_class is OurPolicy else policy_class()
    return Simulation(World(seed, runs_a_day, days), policy).run()


def format_share(part, whole):
    return f"{part:,} of {whole:,} ({part / whole:.2%})" if whole else "none"


def table_row(name, counts, worlds):
    """Return the cells for one policy. Test-days are the mean of the worlds; the rest are sums."""
    missed = counts["regressions"] - counts["found by a build"] - counts["found by the bot"]
    test_days = (counts[f"days under {action}"] / worlds for action in ("skip", "mute", "rerun"))
    return (
        name,
        format_share(counts["red"], counts["builds"]),
        format_share(missed, counts["regressions"]),
        f"{counts['found by the bot']:,}",
        f"{counts['false alarms']:,}",
        format_share(counts["relapses"], counts["releases"]),
        *(f"{days:,.0f}" for days in test_days),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the seed of the first world")
    parser.add_argument(
        "--runs-a-day", type=int, action="append", help="CI runs a day; repeat for more tables"
    )
    parser.add_argument("--worlds", type=int, help="how many worlds to simulate for each table")
    parser.add_argument("--days", type=int, default=DAYS, help="the length of a world")
    parser.add_argument(
        "--policy", default="{}", help='our [policy] table as JSON, such as {"min_flakes": 2}'
    )
    args = parser.parse_args()
    our_settings = settings.parse_policy(json.loads(args.policy))
    with concurrent.futures.ProcessPoolExecutor() as pool:
        for runs_a_day in args.runs_a_day or DEFAULT_WORLDS:
            worlds = args.worlds or DEFAULT_WORLDS.get(runs_a_day, 4)
            print(f"\n{runs_a_day} runs a day, {worlds} worlds:\n")
            print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
            for policy_class in (NoPolicy, RetriesOnly, PyTorchPolicy, OurPolicy):
                jobs = [
                    pool.submit(simulate, policy_class, seed, runs_a_day, args.days, our_settings)
                    for seed in range(args.seed, args.seed + worlds)
                ]
                counts = sum((job.result() for job in jobs), Counter())
                print(f"| {' | '.join(table_row(policy_class.name, counts, worlds))} |", flush=True)


if __name__ == "__main__":
    main()
