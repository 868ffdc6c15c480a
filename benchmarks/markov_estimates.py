"""Does the Markov model give the right answer or none, and do its intervals hold the truth?

Usage: python -m benchmarks.markov_estimates [CASE...] [--runs N] [--first N] [--report]
Each run is kept under benchmarks/results/markov, and is not repeated.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from scipy.special import logit

from benchmarks.measuring_cases import Dipeptide
from tests.support.in_process import InProcess
from tests.support.markov_cases import CASES
from tsdar import markov_estimates
from tsdar.exact import ExactAnswers
from tsdar.fitting import fit
from tsdar.pieces import Piece
from tsdar.round_sample import stretches

RESULTS = Path(__file__).parent / "results/markov"
ALANINE = "least counts, alanine"


def judged(result, interval_ps, pieces, imported):
    """{(kind, states): (verdict, the logarithm of its unit)}, withheld ones included, and the CPU time."""
    parents = [
        piece.parent and (piece.parent[0], piece.parent[1] + (pieces[piece.parent[0]].parent is not None))
        for piece in pieces
    ]
    found, judge = {}, markov_estimates.judge

    def overheard(ladder):
        kinetics, barriers = judge(ladder)
        passages, unit = ladder.chosen.solution.passages, np.log(interval_ps * ladder.data.stride)
        keys = [("population", (state,)) for state in ladder.states] + [("time", each) for each in passages]
        keys += [("barrier", each) for each in passages]
        for key, verdict in zip(keys, kinetics + barriers, strict=True):
            found[key] = verdict, unit * (key[0] == "time")
        return kinetics, barriers

    started = time.process_time()
    with mock.patch.object(markov_estimates, "judge", overheard):
        markov_estimates.estimate_kinetics(result, f"{interval_ps} ps", parents=None if imported else parents)
    return found, time.process_time() - started


def compared(found, truths):
    """`truths` are logarithms: of the odds, of the time in ps, and the barrier in kT."""
    rows = []
    for key, truth in truths.items():
        row = {"kind": key[0], "doubt": "UNLINKED"}
        if key in found:
            verdict, unit = found[key]
            row["doubt"] = verdict.doubt and verdict.doubt.name
            row |= {"error": verdict.value + unit - truth, "half_width": verdict.half_width}
        rows.append(row)
    return rows


def run_model(case, random_seed):
    rng = np.random.default_rng(random_seed)
    pieces = case.run(case, rng)
    clean = [stretch.features()[:: case.stride] for stretch in stretches(pieces, 1)]
    noisy = [frames + rng.normal(0, case.noise, frames.shape).astype(np.float32) for frames in clean]
    result = fit(noisy, n_states=case.n_states, random_seed=random_seed)
    found, seconds = judged(result, case.potential.frame_interval * case.stride, pieces, case.imported)

    minima = np.array(case.potential.minima)
    minima[:, case.features :] = np.nan
    bottoms = [clean[trajectory][row] for trajectory, row in result.representatives()]
    nearest = [np.linalg.norm(minima[:, : case.features] - bottom, axis=1).argmin() for bottom in bottoms]
    if len(set(nearest)) < max(len(nearest), 2):
        assert all(verdict.doubt for verdict, _ in found.values()), (
            "estimates were given for states that are none"
        )
        return {"seconds": seconds, "rows": [{"kind": "time", "doubt": "NO STATES"}] * 2}
    exact = ExactAnswers(case.potential, minima[nearest], size=110)
    # Two states' populations are one number.
    states = range(len(nearest) if len(nearest) > 2 else 1)
    truths = {("population", (state,)): logit(exact.populations[state]) for state in states}
    truths |= {("time", each): np.log(exact.mfpt(*each)) for each in exact.passages}
    neighbours = [each for each in exact.passages if tuple(sorted(each)) in result.model.pairs]
    truths |= {("barrier", each): exact.barrier_kt(*each) for each in neighbours}
    return {"seconds": seconds, "rows": compared(found, truths)}


def run_alanine(random_seed):
    """15 ns of 5 ps segments, judged both with their seeds and as an import."""
    case = Dipeptide("15 ns", 1)
    sampling = {"budget": case.budget, "random_seed": random_seed, "policy": "least-counts"}
    sampling |= {"segment_length": "5 ps", "shares": {"explore": 1.0}}
    with TemporaryDirectory() as folder:
        loop = (
            InProcess(f"sqlite:///{folder}/tsdar.db", *case.system(folder)).start(sampling=sampling).finish()
        )
        keys = [(segment.number, 0) for segment in loop.segments()]
        pieces = [Piece.unpack(packed) for packed in loop.features(loop.id, keys)]
        loop.database.close()
    trajectories = [stretch.features() for stretch in stretches(pieces, 1)]
    result = fit(trajectories, random_seed=random_seed)
    ends = case.ends(None, np.array([trajectories[index][row] for index, row in result.representatives()]))
    if ends is None:
        return {"seconds": 0, "rows": [{"kind": "time", "doubt": "NO STATES"}] * 2}
    truths = {("population", ends[1:]): logit(0.031), ("time", ends): np.log(2.9e6)}
    truths["time", ends[::-1]] = np.log(92e3)
    rows = []
    for imported in (False, True):
        found, seconds = judged(result, loop.campaign.frame_interval_ps, pieces, imported)
        rows += compared(found, truths)
    return {"seconds": seconds, "rows": rows}


def report(names):
    print("| Case | Runs | Given | Held | Worst time | Median span | Withheld: median error of those times |")
    given_in_all, count, seconds = [], 0, []
    for name in names:
        records = [json.loads(path.read_text()) for path in RESULTS.glob(f"{name}-[0-9]*.json")]
        rows = [row for record in records for row in record["rows"]]
        given = [row for row in rows if not row["doubt"]]
        held = [abs(row["error"]) <= row["half_width"] for row in given]
        times = [row for row in given if row["kind"] == "time"]
        withheld = defaultdict(list)
        for row in rows:
            if row["doubt"]:
                withheld[row["doubt"]] += (
                    [abs(row["error"])] if row["kind"] == "time" and "error" in row else []
                )
        reasons = ", ".join(
            doubt.lower() + (f" {np.exp(np.median(errors)):.1f}×" if errors else "")
            for doubt, errors in sorted(withheld.items())
        )
        worst = f"{np.exp(max(abs(row['error']) for row in times)):.2f}×" if times else ""
        span = f"{np.exp(2 * np.median([row['half_width'] for row in times])):.1f}×" if times else ""
        print(
            f"| {name} | {len(records)} | {len(given)} of {len(rows)} | {sum(held)} | {worst} | {span} | {reasons} |"
        )
        given_in_all += held
        count += len(rows)
        seconds += [record["seconds"] for record in records]
    print(
        f"\n{len(given_in_all)} of {count} estimates were given, and {sum(given_in_all)} of those hold the truth."
    )
    print(
        f"An estimate took from {min(seconds, default=0):.2f} to {max(seconds, default=0):.2f} s of CPU time."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, ALANINE], metavar="CASE")
    parser.add_argument("--runs", type=int, default=2, help="of each case")
    parser.add_argument("--first", type=int, default=201, help="the first random seed")
    parser.add_argument("--report", action="store_true", help="run nothing")
    options = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    for random_seed in [] if options.report else range(options.first, options.first + options.runs):
        for name in options.cases:
            path = RESULTS / f"{name}-{random_seed}.json"
            if not path.exists() and (name != ALANINE or random_seed == options.first):
                record = run_alanine(random_seed) if name == ALANINE else run_model(CASES[name], random_seed)
                path.write_text(json.dumps(record))
    report(options.cases)


if __name__ == "__main__":
    main()
