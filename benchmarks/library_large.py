"""A synthetic case of the paper's largest size: 300 trajectories of 2,400 frames × 684 features, lag 400.

Usage: python -m benchmarks.library_large [--seeds 10]        needs 3 GB of memory
"""

import argparse
import resource
import time

import library_cases  # noqa: F401  (sets one thread)
import numpy as np

import tsdar

WELLS = np.array([-3.0, -1.0, 1.0, 3.0])
BARRIERS = np.array([7.3, 4.6, 4.0])  # in kT
DIFFUSION = 0.008  # per frame
N_TRAJECTORIES, N_FRAMES, N_FEATURES, LAG = 300, 2400, 684, 400


def hidden_paths(rng: np.random.Generator) -> np.ndarray:
    """Diffusion through four wells in a row, started equally from each and from the barriers."""
    x = rng.uniform(-3, 3, N_TRAJECTORIES)
    x[np.abs(x + 2) < 0.7] = -3  # but none on the slowest barrier
    paths = np.empty((N_FRAMES, N_TRAJECTORIES))
    step = DIFFUSION / 4
    for frame in paths:
        frame[:] = x
        for _ in range(4):
            height = BARRIERS[np.clip((x + 3) // 2, 0, 2).astype(int)]
            force = np.where(
                np.abs(x) < 3, height * np.pi / 2 * np.sin(np.pi * x), -25 * (x - 3 * np.sign(x))
            )
            x = x + step * force + np.sqrt(2 * step) * rng.normal(size=len(x))
    return paths.T


def crossings(paths: np.ndarray, left: float, right: float) -> int:
    sides = [path[(path < left) | (path > right)] > left for path in paths]
    return sum(int(np.count_nonzero(np.diff(side))) for side in sides)


def features_of(paths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Distances that bend with the hidden coordinate, under shared and separate noise as large as the signal."""
    rate, phase = rng.uniform(0.2, 1, N_FEATURES), rng.uniform(0, 2 * np.pi, N_FEATURES)
    shared = rng.normal(0, 0.15, (20, N_FEATURES)).astype(np.float32)
    trajectories = []
    for path in paths:
        fast = np.repeat(rng.standard_normal((N_FRAMES // 20, 20), np.float32), 20, axis=0)
        signal = 5 + np.sin(np.outer(path, rate).astype(np.float32) + phase.astype(np.float32))
        trajectories.append(signal + fast @ shared + rng.random((N_FRAMES, N_FEATURES), np.float32) * 2)
    return trajectories


def run(seed: int) -> None:
    rng = np.random.default_rng(seed)
    paths = hidden_paths(rng)
    while not 0 < (slowest := crossings(paths, -3, -1)) < 10:
        paths = hidden_paths(rng)
    trajectories = features_of(paths, rng)
    start = time.process_time()
    result = tsdar.fit(trajectories, lag=LAG, n_states=4, random_seed=seed)
    seconds = time.process_time() - start
    bottoms = paths[tuple(result.representatives().T)]
    wells = np.abs(bottoms[:, None] - WELLS).argmin(axis=1)
    agreement = np.mean(wells[np.array(result.states)] == np.abs(paths[..., None] - WELLS).argmin(axis=2))
    tops = sorted(
        round(float(paths[tuple(rows.T)].mean()), 2) for rows in result.transition_states(20).values()
    )
    peak = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / sum(each.nbytes for each in trajectories)
    )
    print(
        f"seed {seed}: {slowest} crossings of the slowest barrier; {len(set(wells))} wells found, "
        f"{agreement:.1%} of frames right; transition states at {tops} (true −2, 0, 2); "
        f"{seconds:.1f} CPU s; peak memory so far {peak:.2f}× the data",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    for seed in range(parser.parse_args().seeds):
        run(seed)
