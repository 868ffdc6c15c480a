"""Whole campaigns from one structure, through the shipped loop: are their estimates and intervals right?

Usage: python -m benchmarks.measuring [CASE...] [--runs N] [--first N] [--report]
Each run is kept under benchmarks/results/measuring, and is resumed, not repeated. Several copies can run at once.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from sqlalchemy import select

from benchmarks.measuring_cases import CASES, Dipeptide
from benchmarks.policy_cases import dipeptide_shots
from tests.support.in_process import InProcess
from tsdar_server import campaigns, frames
from tsdar_server.db.tables import CampaignRow
from tsdar_server.loop import lineage
from tsdar_server.results import results

RESULTS = Path(__file__).parent / "results/measuring"


def run(case, random_seed, folder):
    folder.mkdir(exist_ok=True)
    sampling = {"budget": case.budget, "random_seed": random_seed} | case.tables.get("sampling", {})
    loop = InProcess(f"sqlite:///{folder}/tsdar.db", *case.system(folder))
    with loop.database.read() as session:
        loop.id = session.scalar(select(CampaignRow.id))
    (loop if loop.id else loop.start(**case.tables | {"sampling": sampling})).finish()
    with loop.database.read() as session:
        campaign = campaigns.find(session, loop.id)
        found = results(session, campaign)
        bottoms = np.array(
            [lineage.features_of(session, campaign, (s.segment, s.frame)) for s in found.states]
        )
        record = {
            "kt": found.kt_kj_mol,
            "states": len(found.states),
            "spent_ps": found.spent_ps,
            "checks": [check.reason for check in found.convergence],
            "estimates": {
                name: {"truth": float(truth)} | (estimate.model_dump() if estimate else {})
                for name, (estimate, truth) in case.truths(found, bottoms).items()
            },
        }
        if isinstance(case, Dipeptide) and (ends := case.ends(found, bottoms)):
            verified = [
                (frame.segment, frame.frame)
                for barrier in found.transition_states
                for frame in barrier.frames
                if frame.verified and barrier.between == tuple(sorted(ends))
            ]
            plain = dipeptide_shots()
            record["verified"] = [
                (
                    np.degrees(np.arctan2(*lineage.features_of(session, campaign, frame)[2:])).item(),
                    plain.committor(frames.stored_frame(session, campaign, *frame).positions, 100),
                )
                for frame in verified
            ]
    loop.database.close()
    return record


def report(names):
    held = []
    for name in names:
        records = [json.loads(path.read_text()) for path in sorted(RESULTS.glob(f"{name}-[0-9]*.json"))]
        print(
            f"\n{name}: {len(records)} runs of {CASES[name].budget}; states:",
            *(each["states"] for each in records),
        )
        by_quantity = defaultdict(list)
        for record in records:
            for quantity, estimate in record["estimates"].items():
                if "value" in estimate:
                    by_quantity[quantity].append(estimate | {"kt": record["kt"]})
        for quantity, given in sorted(by_quantity.items()):
            value, low, high, truth, kt = (
                np.array([e[key] for e in given]) for key in ("value", "low", "high", "truth", "kt")
            )
            barrier = quantity.startswith("barrier")
            misses = np.abs((value - truth) / kt if barrier else np.log(value / truth))
            misses = np.append(misses, [np.inf] * (len(records) - len(given)))  # a null is a miss
            widths = (high - low) / kt if barrier else np.log(high / low)
            inside = (low <= truth) & (truth <= high)
            held += inside.tolist()
            print(
                f"  {quantity:18} given {len(given):2}, truth {truth[0]:9.4g}, "
                f"from {value.min():9.4g} to {value.max():9.4g};"
                f" median off by {np.exp(np.median(misses)):.2f}× ({np.median(misses):.2f} kT), within 2×: "
                f"{(misses < np.log(2)).sum()}; median interval {np.exp(np.median(widths)):.2f}×; held: {inside.sum()}"
            )
        for record in records:
            if verified := record.get("verified"):
                psi, committor = np.transpose(verified)
                print(
                    f"  {len(verified)} verified: {(psi < 0).sum()} with ψ < 0, {(psi > 0).sum()} with ψ > 0; "
                    f"{((committor >= 0.25) & (committor <= 0.75)).mean():.0%} read 0.25–0.75 in 100 plain shots"
                )
    print(f"\n{sum(held)} of {len(held)} intervals hold the truth")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--runs", type=int, help="of each case, in place of its own number")
    parser.add_argument("--first", type=int, default=121, help="the first random seed")
    parser.add_argument("--report", action="store_true", help="run nothing")
    options = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in [] if options.report else options.cases:
        for random_seed in range(options.first, options.first + (options.runs or CASES[name].runs)):
            path = RESULTS / f"{name}-{random_seed}.json"
            try:
                with FileLock(path.with_suffix(".lock"), blocking=False):
                    if not path.exists():
                        path.write_text(json.dumps(run(CASES[name], random_seed, path.with_suffix(""))))
            except Timeout:
                continue
    report(options.cases)


if __name__ == "__main__":
    main()
