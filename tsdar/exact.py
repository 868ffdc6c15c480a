"""Exact answers for a model potential, from its generator on a grid, to check estimates against."""

from functools import cached_property
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import spsolve

from tsdar.brownian import energy
from tsdar.potentials import Potential

HIGHEST_KT = 60  # above the lowest point; steeper walls would only spoil the solver's precision
REFINEMENT = 4  # of the grid on which the thin band around committor ½ is measured


class ExactAnswers:
    """For overdamped dynamics at `potential.kT`, with a state around each of `centres` (default: the minima).

    A core is the disc of `core_radius` around its centre, or a stripe if one coordinate of the centre is NaN.
    """

    def __init__(
        self,
        potential: Potential,
        centres: ArrayLike | None = None,
        core_radius: float = 0.1,
        size: int = 200,
    ) -> None:
        self._potential, self._size = potential, size
        self._axes, points, self._weights = self._grid(size)
        offsets = points - np.array(potential.minima if centres is None else centres, float)[:, None]
        self._cores = np.nansum(offsets**2, axis=2) < core_radius**2
        # The square-root approximation, which is reversible with respect to the Boltzmann weights.
        line = sparse.diags([1.0, 1.0], [-1, 1], shape=(size, size))
        along_x, along_y = (potential.kT * line / (axis[1] - axis[0]) ** 2 for axis in self._axes)
        root = np.sqrt(self._weights)
        rates = sparse.diags(1 / root) @ sparse.kronsum(along_y, along_x) @ sparse.diags(root)
        self._generator = (rates - sparse.diags(rates @ np.ones(len(points)))).tocsr()
        self._committors: dict[tuple[int, int], np.ndarray] = {}

    @property
    def passages(self) -> list[tuple[int, int]]:
        return list(permutations(range(len(self._cores)), 2))

    @cached_property
    def populations(self) -> np.ndarray:
        """The share of time in which each core was the last one visited."""
        return self._weights @ self._first_reached(self._cores)

    def committor(self, source: int, target: int) -> RegularGridInterpolator:
        """The chance of reaching the target's core before the source's, as a function of (n, 2)."""
        values = self._committor(source, target).reshape(self._size, self._size)
        return RegularGridInterpolator(self._axes, values, bounds_error=False, fill_value=None)

    def mfpt(self, source: int, target: int) -> float:
        """The mean time from arriving in one core to first reaching the other, by any route."""
        committor = self._committor(source, target)
        flux = (self._weights * (self._generator @ committor))[self._cores[source]].sum()
        return float(self._weights @ (1 - committor) / flux)

    def barrier_kt(self, source: int, target: int) -> float:
        """−ln[P(committor within 0.4–0.6) ÷ P(the source)]."""
        _, points, weights = self._grid(REFINEMENT * self._size)
        on_top = np.abs(self.committor(source, target)(points) - 0.5) < 0.1
        return float(np.log(self.populations[source] / weights[on_top].sum()))

    def _grid(self, size: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The axes, the cells' centres, and their Boltzmann weights."""
        axes = [low + (high - low) * (np.arange(size) + 0.5) / size for low, high in self._potential.walls]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
        energies = energy(self._potential, points) / self._potential.kT
        weights = np.exp(-np.minimum(energies - energies.min(), HIGHEST_KT))
        return axes, points, weights / weights.sum()

    def _committor(self, source: int, target: int) -> np.ndarray:
        if (source, target) not in self._committors:
            backward, forward = self._first_reached(self._cores[[source, target]]).T
            self._committors |= {(source, target): forward, (target, source): backward}
        return self._committors[source, target]

    def _first_reached(self, cores: np.ndarray) -> np.ndarray:
        """(cells, cores): the chance that each is the first of them to be reached."""
        free, chances = ~cores.any(axis=0), cores.T.astype(float)
        chances[free] = spsolve(self._generator[free][:, free], -(self._generator @ chances)[free])
        return chances
