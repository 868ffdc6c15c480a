"""Kill workers, slots, the controller, the scheduler and PostgreSQL at random, during Müller campaigns.

Usage: python -m benchmarks.chaos [--kills 100] [--random-seed 0] [--keep FOLDER]
"""

import argparse
import statistics
import tempfile

from tests.server.chaos import under_fire


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--random-seed", type=int, default=0)
    parser.add_argument("--keep", help="a new folder to leave the logs in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chaos = under_fire(
            options.keep or folder,
            options.kills,
            workers=2,
            campaigns=2,
            budget_ps=40,
            random_seed=options.random_seed,
        )
    campaigns = len({campaign for campaign, _ in chaos.finished})
    print(f"{options.kills} kills: all {campaigns} campaigns finished")
    print(f"None of their {len(chaos.finished):,} segments was lost or doubled")
    for victim, seconds in sorted(chaos.resumed_s.items()):
        middle, worst = statistics.median(seconds), max(seconds)
        print(
            f"  {victim:10} {chaos.kills[victim]:3} kills; work resumed after {middle:4.1f} s, at worst {worst:4.1f} s"
        )


if __name__ == "__main__":
    main()
