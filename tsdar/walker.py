"""A walker climbs out of basins far sooner than segments do, because it can take a move back.

It runs a fraction of a frame interval from fresh velocities, and keeps the move only if that did not lead
back to much better-visited microstates. No force is added, so any features will do. Its frames are places
to seed from; they are not dynamics, and never training data.
"""

import numpy as np

from tsdar.microstates import Microstates
from tsdar.records import Record

MOVES_PER_FRAME = 4
GREED = 4  # a move to a cell with twice the visits is kept once in 2⁴ times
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


class Walker:
    """Counts its own visits as it goes, so it moves on from a place that leads nowhere."""

    def __init__(self, known: WalkerMap, start: np.ndarray, rng: np.random.Generator) -> None:
        self._known, self._rng = known, rng
        self._columns = np.ascontiguousarray(known.points.T)
        self._visits = (known.visits + UNVISITED).tolist()
        self._cell = self._cell_of(start)

    def keeps(self, features: np.ndarray) -> bool:
        """Whether to keep a move that ended at these features."""
        cell = self._cell_of(features)
        kept = self._rng.random() < (self._visits[self._cell] / self._visits[cell]) ** GREED
        if kept:
            self._cell = cell
        self._visits[self._cell] += 1 / MOVES_PER_FRAME
        return kept

    def _cell_of(self, features: np.ndarray) -> int:
        point = ((features - self._known.origin) @ self._known.axes)[:, None]
        gaps = np.square(self._columns - point).sum(axis=0)
        if gaps[nearest := int(gaps.argmin())] <= self._known.radius**2:
            return nearest
        self._columns = np.hstack([self._columns, point])
        self._visits.append(UNVISITED)
        return len(gaps)
