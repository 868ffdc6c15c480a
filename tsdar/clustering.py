"""Small clusters of frames that cover rarely visited regions as well as basins."""

from dataclasses import dataclass

import numpy as np

from tsdar.lagged_data import chunks, evenly

SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class Clusters:
    centres: np.ndarray  # (clusters, dimensions)
    labels: np.ndarray  # (frames,); every cluster has a frame


def cluster(points: np.ndarray, count: int, rng: np.random.Generator, refinements: int = 2) -> Clusters:
    """k-centres, then a few steps of k-means, which draw the centres in from stray frames."""
    sample = points[evenly(len(points), SAMPLE_SIZE)]
    first = sample[int(rng.integers(len(sample)))]
    others, _ = farthest_points(sample, ((sample - first) ** 2).sum(axis=1), 0.0, count - 1)
    centres = np.vstack([first, sample[others]])
    for _ in range(refinements):
        labels = nearest(sample, centres)
        sizes = np.bincount(labels)
        sums = np.column_stack([np.bincount(labels, column) for column in sample.T])
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(points.dtype)
    labels = nearest(points, centres)
    used = np.bincount(labels, minlength=len(centres)) > 0
    return Clusters(centres[used], (np.cumsum(used) - 1)[labels])


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    half_norms = (centres**2).sum(axis=1) / 2
    labels = []
    for chunk in chunks(points):
        closeness = chunk @ centres.T
        closeness -= half_norms
        labels.append(closeness.argmax(axis=1))
    return np.concatenate(labels)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum((first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T, 0)


def farthest_points(
    points: np.ndarray, gaps: np.ndarray, radius: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """k-centres (Gonzalez 1985): add the farthest point until all lie within `radius` of a centre.

    `gaps` holds the squared distances to the centres so far. Returns the new centres and the new gaps.
    """
    columns = np.ascontiguousarray(points.T)
    chosen: list[int] = []
    while len(chosen) < most and gaps.max(initial=0) > radius**2:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, ((columns - columns[:, chosen[-1], None]) ** 2).sum(axis=0))
    return np.array(chosen, np.intp), gaps
