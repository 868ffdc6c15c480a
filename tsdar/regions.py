"""Regions of conformation space, as steering uses them, and the pairs of states that link the named ones."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np
from scipy.sparse.csgraph import shortest_path

from tsdar.features import Coordinates, Kernel
from tsdar.records import Record
from tsdar.state_links import Pair


class Limit(Record):
    """A range of a feature, of the angle whose sine and cosine are two features, or of an RMSD."""

    columns: list[int] = []
    aligned: Coordinates | None = None
    low: float
    high: float  # of an angle, in radians: from `low` upwards, through ±π if need be

    @cached_property
    def _align(self) -> Kernel:
        assert self.aligned is not None
        return self.aligned.kernel()

    def values(self, features: np.ndarray, solute: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
        if self.aligned:
            offsets = self._align(np.asarray(solute, np.float32), boxes) - np.ravel(self.aligned.reference)
            return np.sqrt(3 * np.square(offsets).mean(axis=1))
        chosen = features[:, self.columns].T
        return np.arctan2(*chosen) if len(chosen) == 2 else chosen[0]

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """How far each value lies outside the range."""
        if len(self.columns) == 2:
            half = (self.high - self.low) / 2
            return np.maximum(np.abs((values - self.low - half + np.pi) % (2 * np.pi) - np.pi) - half, 0)
        return np.maximum(np.maximum(self.low - values, values - self.high), 0)


class Region(Record):
    limits: list[Limit] = []

    def gaps(self, features: np.ndarray, solute: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
        """For each frame: 0 inside, else its distance, in nm and radians. `solute` is (frames, atoms, 3)."""
        each = [limit.gaps(limit.values(features, solute, boxes)) for limit in self.limits]
        return np.linalg.norm([np.zeros(len(features)), *each], axis=0)


class Course(Record):
    """The [steering] table, for one system and its features."""

    states: dict[str, Region]
    goal: Region
    bounds: Region


def pairs_between(names: Mapping[int, str], wanted: int, crossed: Sequence[Pair]) -> list[Pair]:
    """The steps of the shortest routes between states of different names; with one name wanted, all that leave it.

    Two named states that no route links yet make a pair of their own, so that refining looks for one.
    """
    if wanted == 1:
        return [pair for pair in crossed if (pair[0] in names) != (pair[1] in names)]
    size = 1 + max([0, *names, *(state for pair in crossed for state in pair)])
    links = np.zeros((size, size))
    for pair in crossed:
        links[pair] = 1
    steps, before = shortest_path(links, directed=False, return_predecessors=True)
    pairs: set[Pair] = set()
    for first, second in combinations(sorted(set(names.values())), 2):
        ends = [(i, j) for i in names for j in names if (names[i], names[j]) == (first, second)]
        fewest = min(steps[end] for end in ends)
        for start, end in (end for end in ends if steps[end] == fewest):
            route = [end]
            while route[-1] != start:
                route.append(int(before[start, route[-1]]) if np.isfinite(fewest) else start)
            pairs.update((min(step), max(step)) for step in pairwise(route))
    return sorted(pairs)
