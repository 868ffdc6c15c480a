"""Data with known answers for the library's benchmarks, and the yardsticks that they share."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.signal import lfilter

from tsdar.brownian import equilibrium_points, exact_committor, simulate
from tsdar.objectives import vamp2
from tsdar.potentials import MULLER, TWO_CHANNELS

RESULTS = Path(__file__).parent / "results"
N_SETS = 11  # one for each of ten random seeds, and one that nothing is trained on
TEST_SET = 10
POTENTIALS = {"muller": MULLER, "two-channels": TWO_CHANNELS}


@cache
def all_sets(name: str) -> np.ndarray:
    path = RESULTS / f"{name}.npy"
    if not path.exists():
        rng, potential = np.random.default_rng(349), POTENTIALS[name]
        RESULTS.mkdir(exist_ok=True)
        np.save(path, simulate(potential, equilibrium_points(potential, 10 * N_SETS, rng), 30_000, rng))
    return np.load(path).reshape(N_SETS, 10, -1, 2)


def positions(name: str, index: int) -> np.ndarray:
    """300,000 frames, as ten trajectories at equilibrium."""
    return all_sets(name)[index]


def hidden_in_noise(xy: np.ndarray, rng: np.random.Generator, n_noisy: int = 50) -> np.ndarray:
    """Mixed with fast motions that are larger than the signal, so that no feature shows it."""
    memories = rng.uniform(0, 0.7, n_noisy)
    noise = [lfilter([np.sqrt(1 - m**2)], [1, -m], rng.normal(size=xy.shape[:2])) for m in memories]
    rotation = np.linalg.qr(rng.normal(size=(n_noisy + 2,) * 2))[0]
    return (np.dstack([xy, *noise]) @ rotation).astype(np.float32)


@cache
def committor(name: str, basins: tuple[int, int], core_radius: float = 0.1):
    return exact_committor(POTENTIALS[name], basins, core_radius)


def basins_of(name: str, points: np.ndarray) -> list[int]:
    return np.linalg.norm(points[:, None] - POTENTIALS[name].minima, axis=2).argmin(axis=1).tolist()


def highest(scores: np.ndarray, count: int = 300) -> np.ndarray:
    return np.argsort(-scores)[:count]


def in_band(committors: np.ndarray) -> float:
    return float(np.mean((committors >= 0.3) & (committors <= 0.7)))


def score_on_test_set(outputs_of) -> float:
    """The VAMP-2 score, on fresh Müller data, of a function from (frames, 2) to softmax outputs."""
    xy = positions("muller", TEST_SET)
    outputs = torch.as_tensor(np.array([outputs_of(each) for each in xy]))[..., :-1]
    return float(vamp2(outputs[:, :-1].flatten(0, 1), outputs[:, 1:].flatten(0, 1)))
