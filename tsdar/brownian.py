"""Trajectories and exact answers for the model potentials, to check the method against."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from tsdar.potentials import Potential


def _terms(potential: Potential, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each term's energy, and the derivatives of its exponent in x and y: three of (terms, points)."""
    height, a, b, c, x0, y0 = np.array(potential.terms).T[:, :, None]
    x, y = points[:, 0] - x0, points[:, 1] - y0
    slope_x, slope_y = 2 * a * x + b * y, b * x + 2 * c * y
    return height * np.exp((x * slope_x + y * slope_y) / 2), slope_x, slope_y


def energy(potential: Potential, points: np.ndarray) -> np.ndarray:
    """For points of shape (n, 2)."""
    return _terms(potential, points)[0].sum(axis=0)


def simulate(potential: Potential, starts: np.ndarray, n_frames: int, rng: np.random.Generator) -> np.ndarray:
    """Overdamped dynamics from (trajectories, 2), as (trajectories, n_frames, 2). Frame 0 is the start."""
    low, high = np.array(potential.walls).T
    steps = round(potential.frame_interval / potential.timestep)
    points = np.array(starts, dtype=float)
    frames = np.empty((len(points), n_frames, 2), dtype=np.float32)
    for frame in range(n_frames):
        frames[:, frame] = points
        for kick in rng.normal(0, np.sqrt(2 * potential.kT * potential.timestep), (steps, *points.shape)):
            energies, *slopes = _terms(potential, points)
            points += kick - potential.timestep * (energies * slopes).sum(axis=1).T
            points = high - np.abs(high - low - np.abs(points - low))  # reflect at both walls
    return frames


def equilibrium_points(potential: Potential, count: int, rng: np.random.Generator) -> np.ndarray:
    axes = [np.linspace(low, high, 300) for low, high in potential.walls]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    weights = np.exp(-energy(potential, points) / potential.kT)
    return rng.choice(points, count, p=weights / weights.sum())


def exact_committor(
    potential: Potential, basins: Sequence[int], core_radius: float = 0.1, size: int = 200
) -> RegularGridInterpolator:
    """Eq. 7 on a grid: the chance of reaching the second of two minima first, as a function of (n, 2)."""
    from tsdar.exact import ExactAnswers  # which builds on this module

    return ExactAnswers(potential, [potential.minima[i] for i in basins], core_radius, size).committor(0, 1)
