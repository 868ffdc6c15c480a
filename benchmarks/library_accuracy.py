"""Exact committors of the top 300 frames of each transition state, over ten random seeds with fresh data.

Usage: python -m benchmarks.library_accuracy [--baselines]
"""

import argparse
import time
from collections import defaultdict

import numpy as np

import tsdar
from benchmarks import library_cases as cases

SEEDS = range(10)


def report(title: str, committors: dict[str, list[np.ndarray]]) -> None:
    print(f"{title}: |mean committor − ½| median, worst; share within 0.3–0.7 mean, least")
    for name, runs in sorted(committors.items()):
        misses, shares = [abs(run.mean() - 0.5) for run in runs], [cases.in_band(run) for run in runs]
        print(
            f"  {name:36} {np.median(misses):.3f} {max(misses):.3f}   "
            f"{np.mean(shares):4.0%} {min(shares):4.0%}   ({len(runs)} runs)"
        )


def measure(title: str, name: str, n_states: int | None, hidden: bool = False) -> None:
    committors, seconds, complete = defaultdict(list), [], 0
    for seed in SEEDS:
        xy = cases.positions(name, seed)
        features = cases.hidden_in_noise(xy, np.random.default_rng(seed)) if hidden else xy
        start = time.process_time()
        result = tsdar.fit(list(features), n_states=n_states, random_seed=seed)
        seconds.append(time.process_time() - start)
        basins = cases.basins_of(name, xy[tuple(result.representatives().T)])
        complete += sorted(basins) == list(range(len(cases.POTENTIALS[name].minima)))
        scores = result.model.score(np.concatenate(features))
        for pair, rows in result.transition_states(count=300).items():
            i, j = sorted(basins[state] for state in pair)
            exact, chosen = cases.committor(name, (i, j)), xy[tuple(rows.T)]
            peak = cases.highest(scores.ood * (scores.pairs == pair).all(axis=1))
            committors[f"TS{i + 1}{j + 1} calibrated"].append(exact(chosen))
            committors[f"TS{i + 1}{j + 1} calibrated, cores doubled"].append(
                cases.committor(name, (i, j), 0.2)(chosen)
            )
            committors[f"TS{i + 1}{j + 1} OOD score alone"].append(exact(np.concatenate(xy)[peak]))
            if name == "two-channels":
                print(
                    f"  seed {seed}: {np.mean(chosen[:, 1] > 0):.0%} of the frames are in the upper channel"
                )
    report(title, committors)
    print(f"  all basins found in {complete} of {len(SEEDS)}")
    print(f"  CPU s: median {np.median(seconds):.1f}, worst {max(seconds):.1f}")


def measure_baselines() -> None:
    committors = defaultdict(list)
    minima = np.array(cases.MULLER.minima)
    for seed in SEEDS[:3]:
        trajectories = list(cases.positions("muller", seed))
        xy = np.concatenate(trajectories)
        entropy = np.concatenate(tsdar.baselines.vampnet_entropy(trajectories, 1, 3, seed))
        sides = xy[:, 0] < minima[1, 0]  # entropy names no pair, so each barrier gets its side of basin 2
        for (i, j), side in (((0, 1), sides), ((1, 2), ~sides)):
            exact = cases.committor("muller", (i, j))
            committors[f"TS{i + 1}{j + 1} VAMPnet entropy"].append(exact(xy[cases.highest(entropy * side)]))
            for size in (1, 10):
                found = tsdar.baselines.msm_committor(trajectories, 1, minima[i], minima[j], 1000, size, seed)
                best = cases.highest(-abs(np.concatenate(found) - 0.5))
                committors[f"TS{i + 1}{j + 1} MSM, cores of {size}"].append(exact(xy[best]))
    report("Baselines on Müller", committors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baselines", action="store_true", help="measure the paper's two baselines instead")
    if parser.parse_args().baselines:
        measure_baselines()
    else:
        measure("Müller, 3 states", "muller", 3)
        measure("Müller among 50 noisy dimensions, 3 states", "muller", 3, hidden=True)
        measure("Two channels, states chosen", "two-channels", None)
