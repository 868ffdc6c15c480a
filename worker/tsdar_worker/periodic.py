"""Distances within one frame, through its periodic box (3, 3) if it has one."""

import numpy as np
from scipy.spatial import KDTree

from tsdar.features import box_widths, minimum_image


def shortest(vectors: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """The minimum image of each of `vectors` (n, 3)."""
    return vectors if box is None else minimum_image(vectors[None], box[None])[0]


def pair_lengths(xyz: np.ndarray, pairs: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    return np.linalg.norm(shortest(xyz[pairs[:, 1]] - xyz[pairs[:, 0]], box), axis=1)


def close_pairs(
    first: np.ndarray, second: np.ndarray, box: np.ndarray | None, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices into two sets of points (n, 3) that lie within the cutoff, and the vectors between them."""
    origins = np.arange(len(second))
    if box is not None:
        inverse = np.linalg.inv(box)
        cells = second @ inverse % 1
        # Points near a face get an image beyond the opposite one.
        for axis, margin in enumerate(cutoff / box_widths(box)):
            low, high, step = cells[:, axis] < margin, cells[:, axis] > 1 - margin, np.eye(3)[axis]
            cells = np.concatenate([cells, cells[low] + step, cells[high] - step])
            origins = np.concatenate([origins, origins[low], origins[high]])
        first, second = (first @ inverse % 1) @ box, cells @ box
    found = KDTree(first).sparse_distance_matrix(KDTree(second), cutoff, output_type="ndarray")
    return found["i"], origins[found["j"]], second[found["j"]] - first[found["i"]]
