"""Simulate half a year of CI under four policies for flaky tests: `python benchmarks/policy`.

`world` generates the events, `policies` has the four policies, and `simulation` runs one policy
through one world. `baseline_check` adds the check against the merge base. This module prints
the tables of docs/simulation.md.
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
DEFAULT_WORLDS = {5: 20, 200: 2}
# The worlds in which half of the flaky tests outlast retries last for ten weeks.
LASTING_DAYS = 70
COLUMNS = (
    *("Policy", "Builds red from flakes", "Red in the last week"),
    *("Regressions in flaky tests missed", "Found only by the bot", "False alarms"),
    *("Releases that relapse", "Test-days skipped", "Muted", "Under a rerun rule"),
)


def simulate(policy_class, seed, runs_a_day, args):
    """Run one policy through the world for `seed`, and return the counts."""
    our_settings = settings.parse_policy(json.loads(args.policy))
    is_ours = policy_class is OurPolicy
    policy = OurPolicy(our_settings, args.fresh_reruns) if is_ours else policy_class()
    days = args.days or (LASTING_DAYS if args.lasting else DAYS)
    return Simulation(World(seed, runs_a_day, days, args.lasting), policy).run()


def format_share(part, whole):
    return f"{part:,} of {whole:,} ({part / whole:.2%})" if whole else "none"


def table_row(name, counts, worlds):
    """Return the cells for one policy. Test-days are the mean of the worlds; the rest are sums."""
    missed = counts["regressions"] - counts["found by a build"] - counts["found by the bot"]
    test_days = (counts[f"days under {action}"] / worlds for action in ("skip", "mute", "rerun"))
    return (
        name,
        format_share(counts["red"], counts["builds"]),
        f"{counts['red in the last week'] / counts['builds in the last week']:.1%}",
        format_share(missed, counts["regressions"]),
        f"{counts['found by the bot']:,}",
        f"{counts['false alarms']:,}",
        format_share(counts["relapses"], counts["releases"]),
        *(f"{days:,.0f}" for days in test_days),
    )


def print_details(counts):
    """Print the figures that only our policy has, with and without the baseline check."""
    regressions, builds = counts["regressions"], counts["builds"]
    shares = {
        "Regressions that leave builds green, without the check": (
            regressions - counts["found by a build"],
            regressions,
        ),
        "The same, with the check": (counts["green with the check"], regressions),
        "The same, because the test was skipped": (counts["green and skipped"], regressions),
        "Regressions that the check excused": (counts["wrongly excused"], regressions),
        "Builds red from flakes, with the check": (counts["red with the check"], builds),
        "The same, in the last week": (
            counts["red with the check in the last week"],
            counts["builds in the last week"],
        ),
    }
    print()
    for name, (part, whole) in shares.items():
        print(f"- {name}: {format_share(part, whole)}")
    print(f"- Rules widened to a regression's value: {counts['widened to a regression']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the seed of the first world")
    parser.add_argument(
        "--runs-a-day", type=int, action="append", help="CI runs a day; repeat for more tables"
    )
    parser.add_argument("--worlds", type=int, help="how many worlds to simulate for each table")
    parser.add_argument("--days", type=int, help="the length of a world")
    parser.add_argument(
        "--lasting", action="store_true", help="let half of the flaky tests outlast retries"
    )
    parser.add_argument(
        "--fresh-reruns", type=int, default=0, help="our setting of this name, for every test"
    )
    parser.add_argument(
        "--policy", default="{}", help='our [policy] table as JSON, such as {"min_flakes": 2}'
    )
    args = parser.parse_args()
    with concurrent.futures.ProcessPoolExecutor() as pool:
        for runs_a_day in args.runs_a_day or DEFAULT_WORLDS:
            worlds = args.worlds or DEFAULT_WORLDS.get(runs_a_day, 4)
            print(f"\n{runs_a_day} runs a day, {worlds} worlds:\n")
            print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
            for policy_class in (NoPolicy, RetriesOnly, PyTorchPolicy, OurPolicy):
                jobs = [
                    pool.submit(simulate, policy_class, seed, runs_a_day, args)
                    for seed in range(args.seed, args.seed + worlds)
                ]
                counts = sum((job.result() for job in jobs), Counter())
                print(f"| {' | '.join(table_row(policy_class.name, counts, worlds))} |", flush=True)
                if policy_class is OurPolicy:
                    print_details(counts)


if __name__ == "__main__":
    main()
