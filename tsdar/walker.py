"""A walker climbs out of basins far sooner than segments do, because it can take a move back.

It runs a fraction of a frame interval from fresh velocities, and keeps the move only if that did not lead
back to better-visited places. No force is added, so any features will do. Its frames are places
to seed from; they are not dynamics, and never training data.
"""

import numpy as np

from tsdar.microstates import Microstates
from tsdar.records import Record

MOVES_PER_FRAME = 4
GREED = 8  # a move to a place with twice the visits is kept once in 2⁸ times
BLUR = 0.7  # of visits, in cell radii: a walker feels the slope within a cell, where a barrier is steep
UNVISITED = 0.5 / MOVES_PER_FRAME


class WalkerMap(Record):
    """Microstates as a walker needs them: with centres already projected."""

    origin: np.ndarray
    axes: np.ndarray
    radius: float
    points: np.ndarray  # (cells, dimensions)
    visits: np.ndarray

    @classmethod
    def of(cls, cells: Microstates) -> "WalkerMap":
        points = cells.project(cells.centres)
        return cls(
            origin=cells.origin, axes=cells.axes, radius=cells.radius, points=points, visits=cells.visits
        )

    def project(self, features: np.ndarray) -> np.ndarray:
        return (features - self.origin) @ self.axes


class Walker:
    """Counts its own visits as it goes, so it moves on from a place that leads nowhere."""

    moves_per_frame = MOVES_PER_FRAME

    def __init__(self, known: WalkerMap, start: np.ndarray, rng: np.random.Generator) -> None:
        self._known, self._rng = known, rng
        self._columns = np.ascontiguousarray(known.points.T)
        self._visits = known.visits.astype(float)
        self._here = known.project(start)

    def keeps(self, features: np.ndarray) -> bool:
        """Whether to keep a move that ended at these features."""
        ends = np.stack([self._here, self._known.project(features)])
        gaps = np.square(self._columns - ends[:, :, None]).sum(axis=1) / self._known.radius**2
        before, after = np.exp(-gaps / (2 * BLUR**2)) @ self._visits + UNVISITED
        kept = bool(self._rng.random() < (before / after) ** GREED)
        self._here = ends[int(kept)]
        if gaps[int(kept), nearest := gaps[int(kept)].argmin()] <= 1:
            self._visits[nearest] += 1 / MOVES_PER_FRAME
        else:
            self._columns = np.column_stack([self._columns, self._here])
            self._visits = np.append(self._visits, 1 / MOVES_PER_FRAME)
        return kept
