"""Trajectories and exact answers for the model potentials, to check the method against."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import spsolve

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


def _grid(potential: Potential, size: int) -> tuple[list[np.ndarray], np.ndarray]:
    axes = [np.linspace(low, high, size) for low, high in potential.walls]
    return axes, np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)


def equilibrium_points(potential: Potential, count: int, rng: np.random.Generator) -> np.ndarray:
    _, points = _grid(potential, 300)
    weights = np.exp(-energy(potential, points) / potential.kT)
    return rng.choice(points, count, p=weights / weights.sum())


def exact_committor(
    potential: Potential, basins: Sequence[int], core_radius: float = 0.1, size: int = 200
) -> RegularGridInterpolator:
    """Eq. 7 on a grid: the chance of reaching the second of two minima first, as a function of (n, 2)."""
    axes, points = _grid(potential, size)
    root = np.exp(-np.minimum(energy(potential, points) / potential.kT, 40) / 2)
    line = sparse.diags([1.0, 1.0], [-1, 1], shape=(size, size))
    along_x, along_y = (line / (axis[1] - axis[0]) ** 2 for axis in axes)
    rates = sparse.diags(1 / root) @ sparse.kronsum(along_y, along_x) @ sparse.diags(root)
    generator = (rates - sparse.diags(rates @ np.ones(len(points)))).tocsr()
    source, sink = (np.linalg.norm(points - potential.minima[i], axis=1) < core_radius for i in basins)
    free = ~(source | sink)
    committor = sink.astype(float)
    committor[free] = spsolve(generator[free][:, free], -(generator @ committor)[free])
    return RegularGridInterpolator(axes, committor.reshape(size, size), bounds_error=False, fill_value=None)
