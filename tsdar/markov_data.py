"""A fit's unbiased frames as a Markov model sees them: bounded in number, in microstates, and in blocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from tsdar.clustering import cluster, squared_distances
from tsdar.crossings import find_bottom, settled_states
from tsdar.fit_result import FitResult
from tsdar.lagged_data import Pairs
from tsdar.projection import MAX_KINETIC_COMPONENTS, project

CORE_SHARE = 0.5  # of a state's population
THINNED_FRAMES = 150_000
MOST_FRAMES = 500_000  # where trajectories are too short to be thinned that far
FEWEST_FRAMES_PER_TRAJECTORY = 16  # that thinning leaves
MICROSTATES = 96
FRAMES_PER_MICROSTATE = 100
BLOCKS = 60  # that long trajectories are cut into, in all
EMBEDDING_WEIGHT = 0.2  # beside the slowest linear component
DRAWN_FRAMES = 4000
CORE_SHIFTS = 5
SOFTNESS = 0.6  # a microstate's width, in distances between neighbours


@dataclass(frozen=True)
class MarkovData:
    """Arrays have one row per frame that is used, unless they say otherwise."""

    frames: np.ndarray  # its number among all the fit's frames
    stride: int  # between them
    owners: np.ndarray  # its trajectory
    rows: np.ndarray  # its place among that trajectory's frames that are used
    points: np.ndarray  # (frames, dimensions), where distance stands for time
    microstates: np.ndarray
    centres: np.ndarray  # (microstates, dimensions)
    states: np.ndarray  # (microstates,) the state that most of its frames have settled in, or −1
    bottoms: np.ndarray  # (states, dimensions)

    @classmethod
    def of(cls, result: FitResult, unbiased: np.ndarray, rng: np.random.Generator) -> "MarkovData":
        """`unbiased` has a row per trajectory, and is not all false."""
        data = result.trajectories
        lengths = data.lengths * unbiased
        stride = min(-(-lengths.sum() // THINNED_FRAMES), _typical(lengths) // FEWEST_FRAMES_PER_TRAJECTORY)
        stride = max(int(stride), 1)
        # Whole trajectories are left out by lot, never by what they did.
        order = rng.permutation(len(lengths))
        chosen = unbiased.copy()
        chosen[order] &= (lengths[order].cumsum() - lengths[order]) < MOST_FRAMES * stride
        places = np.arange(len(data)) - data.offsets[data.owners]
        frames = np.flatnonzero(chosen[data.owners] & (places % stride == 0))

        everywhere, (owners, rows) = _kinetic_map(result), result.representatives().T
        points = everywhere[frames]
        cells = cluster(points, int(np.clip(len(frames) // FRAMES_PER_MICROSTATE, 10, MICROSTATES)), rng)
        votes = np.zeros((len(cells.centres), result.n_states + 1))
        np.add.at(votes, (cells.labels, settled_states(result.scores, result.ood_threshold)[frames] + 1), 1)
        return cls(
            frames=frames,
            stride=stride,
            owners=data.owners[frames],
            rows=places[frames] // stride,
            points=points,
            microstates=cells.labels,
            centres=cells.centres,
            states=votes.argmax(axis=1) - 1,
            bottoms=everywhere[data.offsets[owners] + rows],
        )

    @property
    def n_states(self) -> int:
        return len(self.bottoms)

    @cached_property
    def visits(self) -> np.ndarray:
        """(microstates,)"""
        return np.bincount(self.microstates)

    @cached_property
    def typical_length(self) -> int:
        return _typical(np.bincount(self.owners))

    @cached_property
    def blocks(self) -> np.ndarray:
        """Each frame's block, numbered from 0. A short trajectory is two, so that its halves can be compared."""
        lengths = np.bincount(self.owners)[self.owners]
        parts = self.rows * np.maximum(np.rint(lengths * BLOCKS / len(lengths)), 2) // lengths
        return np.cumsum((self.rows == 0) | (np.diff(parts, prepend=0) != 0)) - 1

    @cached_property
    def memberships(self) -> np.ndarray:
        """(frames, microstates). Sharp borders would count every step across one as a whole microstate's move."""
        return soft_memberships(self.points, self.centres, SOFTNESS)

    def cores(self, weights: np.ndarray, share: float) -> np.ndarray:
        """(microstates,) the state of those around its bottom that hold `share` of its `weights`, or −1."""
        cores = np.full(len(self.centres), -1)
        for state, bottom in enumerate(self.bottoms):
            if not len(members := np.flatnonzero((self.states == state) & (weights > 0))):
                continue
            for _ in range(CORE_SHIFTS):  # from where seeding left the most frames to where equilibrium does
                members = members[np.argsort(((self.centres[members] - bottom) ** 2).sum(axis=1))]
                held = weights[members].cumsum()
                core = members[: np.searchsorted(held, share * held[-1]) + 1]
                bottom = np.average(self.centres[core], axis=0, weights=weights[core])
            cores[core] = state
        return cores

    def deepest(self, weights: np.ndarray, state: int, rng: np.random.Generator) -> int:
        """The frame where a state's frames are densest, given their `weights`."""
        weights = (weights + 1e-100) * (self.states[self.microstates] == state)
        drawn = rng.choice(len(weights), DRAWN_FRAMES, p=weights / weights.sum())
        return int(drawn[find_bottom(self.points[drawn])])

    def pairs(self, lag: int, skip: int = 0) -> Pairs:
        """From `skip` frames into each trajectory. Pairs that overlap by more than half would add little."""
        starts = np.flatnonzero(self.owners[:-lag] == self.owners[lag:])
        rows = self.rows[starts] - skip
        starts = starts[(rows >= 0) & (rows % max(lag // 2, 1) == 0)]
        return Pairs(starts, starts + lag)

    def linked_states(self, pairs: Pairs) -> np.ndarray:
        """(states,) those of the largest set whose bottoms these moves link both ways."""
        moves = np.zeros((len(self.centres),) * 2, bool)
        moves[self.microstates[pairs.starts], self.microstates[pairs.ends]] = True
        _, groups = connected_components(moves, connection="strong")
        cores = self.cores(self.visits, CORE_SHARE)
        seen = np.zeros((self.n_states, groups.max() + 1))
        np.add.at(seen, (cores[cores >= 0], groups[cores >= 0]), self.visits[cores >= 0])
        homes, found = seen.argmax(axis=1), seen.any(axis=1)
        return found & (homes == np.bincount(homes, found + seen.max(axis=1) / len(self.rows)).argmax())


def soft_memberships(points: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    """(points, centres) Gaussians that sum to one, as wide as `width` distances between neighbouring centres."""
    apart = squared_distances(centres, centres) + np.diag(np.full(len(centres), np.inf))
    variance = np.float32(width**2 * max(np.median(apart.min(axis=1)), 1e-12))
    closeness = points @ (centres.T / variance)
    closeness -= (centres**2).sum(axis=1) / (2 * variance)
    closeness -= closeness.max(axis=1, keepdims=True)
    near = closeness > -12  # smaller numbers would be slow to multiply, and change nothing
    np.exp(np.maximum(closeness, -12, out=closeness), out=closeness)
    closeness *= near
    closeness /= closeness.sum(axis=1, keepdims=True)
    return closeness


def _typical(lengths: np.ndarray) -> int:
    """Half of the frames are in trajectories at least this long."""
    return int(np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf"))


def _kinetic_map(result: FitResult) -> np.ndarray:
    """The slowest linear components, each in units of its motion in one lag, and the network's embedding."""
    model, trajectories = result.model, result.trajectories
    matrix = model.projection[:, :MAX_KINETIC_COMPONENTS]
    components = np.concatenate([project(chunk, model.mean, matrix) for chunk in trajectories.chunks()])
    pairs = trajectories.pairs(result.lag).thinned(20_000)
    change = np.mean((components[pairs.ends] - components[pairs.starts]) ** 2, axis=0)
    memory = np.clip(1 - change / (2 * components.var(axis=0) + 1e-30), 0.1, 0.999)
    scales = memory / np.sqrt(1 - memory**2)
    embeddings = result.scores.embeddings * scales.max() * EMBEDDING_WEIGHT
    return np.hstack([components * scales, embeddings]).astype(np.float32)
