"""What the trajectories do between states: the cores that they reach, and the pairs that they cross."""

from itertools import combinations

import numpy as np

from tsdar.clustering import Clusters, squared_distances
from tsdar.lagged_data import Trajectories, evenly
from tsdar.state_links import joined
from tsdar.trained_model import Scores

# Of a state's settled frames. A trajectory can pass through a smaller core between two frames.
CORE_SHARE = 0.75
MIN_BARRIER_FRAMES = 3


def settled_states(scores: Scores, threshold: float) -> np.ndarray:
    """Each frame's state, or −1 for frames nearer to a barrier than about halfway from their centre."""
    return np.where(scores.ood < threshold / 2, scores.states, -1)


def find_bottom(points: np.ndarray) -> int:
    """The index of the point where the points are densest."""
    points = points - points.mean(axis=0)
    sample = points[evenly(len(points), 20_000)]
    probes = sample[evenly(len(sample), 400)]
    distances = squared_distances(probes, probes)
    width = max(float(np.quantile(distances, 0.1)), 1e-12)
    peak = probes[np.exp(-distances / width).sum(axis=1).argmax()]
    for _ in range(10):  # mean shift
        gaps = squared_distances(peak[None], sample)[0]
        kernel = np.exp((gaps.min() - gaps) / width)
        peak = kernel @ sample / kernel.sum()
    return int(((points - peak) ** 2).sum(axis=1).argmin())


def find_cores(
    points: np.ndarray, scores: Scores, threshold: float, n_states: int
) -> tuple[np.ndarray, np.ndarray]:
    """The frame at each state's bottom, and for every frame the core that it is in, or −1."""
    settled = settled_states(scores, threshold)
    bottoms, cores = np.zeros(n_states, dtype=int), np.full(len(points), -1)
    for state in range(n_states):
        frames = np.flatnonzero(settled == state if (settled == state).any() else scores.states == state)
        bottoms[state] = frames[find_bottom(points[frames])]
        distances = ((points[frames] - points[bottoms[state]]) ** 2).sum(axis=1)
        cores[frames[distances <= np.quantile(distances, CORE_SHARE)]] = state
    return bottoms, cores


def next_stop(data: Trajectories, stops: np.ndarray, backwards: bool = False) -> np.ndarray:
    """For every frame, the first frame from it on where `stops` holds, or else its trajectory's last."""
    frames = np.arange(len(data))
    if backwards:
        return np.maximum.accumulate(np.where(stops, frames, data.offsets[data.owners]))
    return np.minimum.accumulate(np.where(stops, frames, data.offsets[data.owners + 1] - 1)[::-1])[::-1]


def passages(data: Trajectories, labels: np.ndarray) -> np.ndarray:
    """Rows of (trajectory, from, to) for each change of label, with frames labelled −1 passed over."""
    frames = np.flatnonzero(labels >= 0)
    owners, visited = data.owners[frames], labels[frames]
    changes = np.flatnonzero((visited[1:] != visited[:-1]) & (owners[1:] == owners[:-1]))
    return np.column_stack([owners[changes], visited[changes], visited[changes + 1]])


def connected_pairs(
    data: Trajectories, scores: Scores, threshold: float, microstates: Clusters
) -> list[tuple[int, int]]:
    """The pairs of states that trajectories cross between directly.

    A fast crossing can skip an intermediate state between two frames. So a pair with no frames on its own
    barrier is kept only if its states are not linked otherwise.
    """
    settled = settled_states(scores, threshold)
    crossed = _crossed_pairs(data, scores, settled, microstates.labels)
    size = scores.pairs.max() + 1
    frames_between = np.zeros((size, size))
    np.add.at(frames_between, tuple(scores.pairs[scores.ood > threshold].T), 1)
    links = np.zeros((size, size), dtype=bool)
    sampled = [pair for pair in crossed if frames_between[pair] >= MIN_BARRIER_FRAMES]
    for evidence in (sampled, crossed, _fallen_pairs(data, scores, microstates)):
        linked = joined(links)
        for i, j in evidence:
            links[i, j] |= not linked[i, j]
    return [(i, j) for i, j in np.argwhere(links).tolist()]


def _crossed_pairs(
    data: Trajectories, scores: Scores, settled: np.ndarray, microstates: np.ndarray
) -> set[tuple[int, int]]:
    """States that a trajectory passes between, or that trajectories from one place fall into."""
    firsts = data.first_frames
    labels = settled.copy()
    labels[firsts] = scores.states[firsts]
    pairs = {(min(i, j), max(i, j)) for _, i, j in passages(data, labels).tolist()}

    fates = settled[next_stop(data, settled >= 0)[firsts]]
    on_barrier = (settled[firsts] < 0) & (scores.pairs[firsts] == fates[:, None]).any(axis=1)
    barriers = scores.pairs[firsts] @ [scores.pairs.max() + 1, 1]
    for places, counted in ((microstates[firsts], fates >= 0), (barriers, on_barrier)):
        for place in np.unique(places[counted]):
            reached = np.bincount(fates[counted & (places == place)])
            commonest = [state for state in np.argsort(-reached)[:2].tolist() if reached[state]]
            pairs.update(combinations(sorted(commonest), 2))
    return pairs


def _fallen_pairs(data: Trajectories, scores: Scores, microstates: Clusters) -> set[tuple[int, int]]:
    """Pairs where a trajectory falls into one state from a start that is nearer the edge of the other.

    The first trajectory over a barrier is like that: all that is known of its start is that it went across.
    """
    visits = np.zeros((len(microstates.centres), scores.pairs.max() + 1))
    np.add.at(visits, (microstates.labels, scores.states), 1)
    states, busiest = visits.argmax(axis=1), visits.argmax(axis=0)
    distances = squared_distances(microstates.centres, microstates.centres)
    pairs = set()
    for start in np.unique(microstates.labels[data.first_frames]):
        own = int(states[start])
        across = np.where(states == own, np.inf, distances[start])
        if across.min() < distances[start, busiest[own]]:
            other = int(states[across.argmin()])
            pairs.add((min(own, other), max(own, other)))
    return pairs
