from types import SimpleNamespace

import numpy as np
import pytest

import tsdar
from tsdar.brownian import equilibrium_points, simulate
from tsdar.pieces import Piece
from tsdar.potentials import MULLER


@pytest.fixture(scope="session")
def muller():
    """(trajectories, frames, 2) at the paper's temperature."""
    rng = np.random.default_rng(1)
    return simulate(MULLER, equilibrium_points(MULLER, 200, rng), 1000, rng)


@pytest.fixture(scope="session")
def muller_fit(muller):
    return tsdar.fit(list(muller), n_states=3)


@pytest.fixture(scope="session")
def hopping():
    """Makes noisy jumps between wells in a row, which lie at 0, 1, 2… in the first of two features."""

    def make(n_wells, n_frames=20_000, chance=0.005, noise=0.12, seed=0):
        rng = np.random.default_rng(seed)
        walk = np.cumsum(rng.choice([-1, 0, 1], n_frames, p=[chance, 1 - 2 * chance, chance])) % (2 * n_wells)
        wells = np.minimum(walk, 2 * n_wells - 1 - walk)
        features = rng.normal(0, noise, (n_frames, 2)) + np.outer(wells, [1, 0])
        return SimpleNamespace(wells=wells, features=features)

    return make


@pytest.fixture(scope="module")
def pieces():
    """Segments that each stay around x = −1 or x = 1. Frame 7 lacks its solvent."""
    rng = np.random.default_rng(0)
    frames = rng.normal(0, 0.35, (400, 50, 2)) + rng.choice([-1, 1], (400, 1, 1)) * np.array([1, 0])
    return [
        Piece(segment=number, first_frame=0, features=features.astype(np.float32), whole=np.arange(50) != 7)
        for number, features in enumerate(frames)
    ]
