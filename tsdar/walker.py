"""A walker climbs out of basins far sooner than segments do, because it can take a move back.

It runs a fraction of a frame interval, and keeps the move only if that did not lead to a much better-visited
place; otherwise it goes back, and takes fresh velocities. No force is added, so any features will do. Its frames
are places to seed from; they are not dynamics, and never training data.
"""

import numpy as np

from tsdar.microstates import Microstates
from tsdar.records import Record

MOVES_PER_FRAME = (4, 12)  # fewest and most
KEPT_SHARES = (0.35, 0.6)  # of recent moves: below, moves get shorter, and above, longer
GREED = 8  # a move to a place with twice the visits is kept once in 2⁸ times
BLUR = 0.7  # of visits, in cell radii: a walker feels the slope within a cell, where a barrier is steep
AT_THE_RIM = np.exp(-0.5 / BLUR**2)  # the nearness of a cell, one radius from its centre
UNVISITED = 0.125  # visits, that every place starts with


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


class Stride:
    """Moves are short where the slope is steep: a long one would always end further down."""

    def __init__(self, limits: tuple[int, int] = MOVES_PER_FRAME) -> None:
        self.moves_per_frame = self._fewest = limits[0]
        self._most = limits[1]
        self._kept_share = KEPT_SHARES[1]

    def note(self, kept: bool) -> None:
        self._kept_share += (kept - self._kept_share) / 8
        change = int(self._kept_share < KEPT_SHARES[0]) - int(self._kept_share > KEPT_SHARES[1])
        self.moves_per_frame = min(max(self.moves_per_frame + change, self._fewest), self._most)


class Walker:
    """Counts its own visits as it goes, so it moves on from a place that leads nowhere."""

    def __init__(self, known: WalkerMap, start: np.ndarray, rng: np.random.Generator) -> None:
        self._known, self._rng = known, rng
        self._columns = np.ascontiguousarray(known.points.T)
        self._visits = known.visits.astype(float)
        self._here = known.project(start)
        self._nearness = self._nearness_to(self._here)
        self.stride = Stride()

    def keeps(self, features: np.ndarray) -> bool:
        """Whether to keep a move that ended at these features."""
        there = self._known.project(features)
        nearness = self._nearness_to(there)
        before, after = (float(each @ self._visits) + UNVISITED for each in (self._nearness, nearness))
        if kept := self._rng.random() < (before / after) ** GREED:
            self._here, self._nearness = there, nearness
        if self._nearness[nearest := self._nearness.argmax()] >= AT_THE_RIM:
            self._visits[nearest] += 1 / self.stride.moves_per_frame
        else:
            self._columns = np.column_stack([self._columns, self._here])
            self._visits = np.append(self._visits, 1 / self.stride.moves_per_frame)
            self._nearness = np.append(self._nearness, 1)
        return kept

    def _nearness_to(self, point: np.ndarray) -> np.ndarray:
        """Of each cell: 1 at its centre."""
        offsets = self._columns - point[:, None]
        return np.exp(np.einsum("ij,ij->j", offsets, offsets) * (-0.5 / (BLUR * self._known.radius) ** 2))
