"""Microstates: equal-sized cells in the few directions of feature space that move most and slowest."""

from collections.abc import Sequence

import numpy as np
from pydantic import field_validator

from tsdar.clustering import farthest_points, nearest
from tsdar.records import Record

DIMENSIONS = 6
CELLS = 300  # when the cells are drawn; newly visited places add more
MAX_CELLS = 4 * CELLS
FRAMES_PER_CELL = 20  # fewer cells while data is scarce, or every count would be one
MAX_FITTED_FRAMES = 30_000
PASS_DEPTH_KT = 3.0
TALLIES = 5


def tally(energies_kt: np.ndarray, walked: np.ndarray) -> np.ndarray:
    """For each frame: a visit, the first three moments of its energy (NaN if not measured), and if a walker's."""
    known = np.nan_to_num(energies_kt)
    return np.column_stack([np.ones(len(known)), np.isfinite(energies_kt), known, known**2, walked])


class Microstates(Record):
    origin: np.ndarray  # (features,)
    axes: np.ndarray  # (features, dimensions), orthonormal
    radius: float
    centres: np.ndarray  # (cells, features): real frames, so that their visits carry over to new axes
    tallies: np.ndarray  # (cells, TALLIES), sums of `tally` over what fell in each

    @field_validator("tallies")
    @classmethod
    def _with_every_column(cls, tallies: np.ndarray) -> np.ndarray:
        return np.pad(tallies, [(0, 0), (0, TALLIES - tallies.shape[1])])  # an older round stored fewer

    @classmethod
    def fit(cls, trajectories: Sequence[np.ndarray], lag: int) -> "Microstates":
        """Axes and a radius that suit `trajectories`, with no cell visited yet."""
        frames = sum(map(len, trajectories))
        stride = -(-frames // MAX_FITTED_FRAMES)
        lag = min(lag, max(map(len, trajectories)) - 1)
        # The offset keeps a stride from always landing on the seeds.
        now = np.concatenate(
            [x[: max(len(x) - lag, 0)][i % stride :: stride] for i, x in enumerate(trajectories)]
        )
        later = np.concatenate([x[lag:][i % stride :: stride] for i, x in enumerate(trajectories)])
        origin = now.mean(axis=0)
        # Unlike TICA, this is not whitened: it cannot overfit few frames, and it keeps the features' scale.
        lagged = (now - origin).T @ (later - origin)
        axes = np.linalg.eigh(lagged + lagged.T)[1][:, ::-1][:, :DIMENSIONS].astype(np.float32)
        points = (now - origin) @ axes
        cells = int(np.clip(frames // FRAMES_PER_CELL, 2, CELLS))
        _, gaps = farthest_points(points, np.full(len(points), np.inf, np.float32), 0.0, cells)
        radius = max(float(np.sqrt(gaps.max())), 1e-6)
        return cls(origin=origin, axes=axes, radius=radius, centres=now[:0], tallies=np.zeros((0, TALLIES)))

    @property
    def visits(self) -> np.ndarray:
        return self.tallies[:, 0]

    @property
    def trained_visits(self) -> np.ndarray:
        """Those that the network learns from: all but walkers'."""
        return self.tallies[:, 0] - self.tallies[:, 4]

    def low_lying(self, cells: np.ndarray) -> np.ndarray:
        """Which of these cells are not clearly higher in potential energy than the lowest of them.

        The committor is ½ all along a ridge, but paths cross at its passes. Where solvent drowns the
        differences in noise, or nothing was measured, every cell passes.
        """
        return self._energy_ranges()[0][cells] <= self.lowest_energy_kt(cells) + PASS_DEPTH_KT

    def lowest_energy_kt(self, cells: np.ndarray) -> float:
        """The most that the lowest of their mean energies can be."""
        return float(self._energy_ranges()[1][cells].min(initial=np.inf))

    def _energy_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean, less and plus two standard errors."""
        _, counts, sums, squares, _ = self.tallies.T
        freedom = counts.sum() - np.count_nonzero(counts)
        means = sums / np.maximum(counts, 1)
        variance = max((squares - sums * means).sum() / max(freedom, 1), 0)
        doubt = np.where((counts > 0) & (freedom >= 2), 2 * np.sqrt(variance / np.maximum(counts, 1)), np.inf)
        return means - doubt, means + doubt

    def project(self, features: np.ndarray) -> np.ndarray:
        return (features - self.origin) @ self.axes

    def assign(self, features: np.ndarray) -> np.ndarray:
        return self._nearest(self.project(features))[0]

    def visited(self, features: np.ndarray, tallies: np.ndarray) -> tuple["Microstates", np.ndarray]:
        """Count these frames, opening cells for those outside every cell. Also returns each frame's cell."""
        points = self.project(features)
        cells, gaps = self._nearest(points)
        outside = np.flatnonzero(gaps > self.radius**2)
        opened, _ = farthest_points(
            points[outside], gaps[outside], self.radius, MAX_CELLS - len(self.centres)
        )
        grown = self.model_copy(update={"centres": np.concatenate([self.centres, features[outside[opened]]])})
        if len(opened):
            cells = grown._nearest(points)[0]
        totals = np.column_stack([np.bincount(cells, column, len(grown.centres)) for column in tallies.T])
        totals[: len(self.tallies)] += self.tallies
        return grown.model_copy(update={"tallies": totals}), cells

    def _nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's nearest cell, and the squared distance to its centre."""
        if not len(self.centres):
            return np.zeros(len(points), np.intp), np.full(len(points), np.inf, np.float32)
        centres = self.project(self.centres)
        cells = nearest(points, centres)
        return cells, ((points - centres[cells]) ** 2).sum(axis=1)
