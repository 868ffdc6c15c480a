"""Geometry of the embedding: state centres, OOD scores, and the arcs between centres."""

import math

import numpy as np


def normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-24)[..., None]


def embedding_dimension(n_states: int) -> int:
    """The paper's circle and sphere up to four states; beyond, enough for all centres to be neighbours."""
    return max(2, n_states - 1)


def even_centres(n_states: int, dimension: int) -> np.ndarray:
    """A regular simplex where one fits, which is where dispersion is least; otherwise an even spiral."""
    centres = np.zeros((n_states, dimension))
    if n_states <= dimension + 1:
        for axis in range(n_states - 1):  # Helmert's basis
            centres[: axis + 1, axis] = 1 / np.sqrt((axis + 1) * (axis + 2))
            centres[axis + 1, axis] = -np.sqrt((axis + 1) / (axis + 2))
    else:
        order = np.arange(n_states)
        turn = order * np.pi * (2 / n_states if dimension == 2 else 3 - np.sqrt(5))
        centres[:, 0], centres[:, 1] = np.cos(turn), np.sin(turn)
        if dimension > 2:
            centres[:, 2] = np.tan(np.arcsin(1 - (2 * order + 1) / n_states))
    return normalised(centres)


def place_memberships(memberships: np.ndarray, dimension: int) -> np.ndarray:
    """Embeddings that mix the `even_centres` in these proportions."""
    n_states = memberships.shape[1]
    points = memberships @ even_centres(n_states, dimension)
    if n_states == 2:  # opposite centres: go round the circle, not through its middle
        angles = np.pi * memberships[:, 1]
        points[:, 0], points[:, 1] = np.cos(angles), np.sin(angles)
    return normalised(points)


def mean_directions(embeddings: np.ndarray, states: np.ndarray, n_states: int) -> np.ndarray:
    """The centre of each state; zero for an empty one."""
    return normalised(np.column_stack([np.bincount(states, column, n_states) for column in embeddings.T]))


def ood_scores(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Eq. 3: one minus the cosine to the nearest centre."""
    return np.maximum(1 - (centres.astype(embeddings.dtype) @ embeddings.T).max(axis=0), 0)


def ood_threshold(centres: np.ndarray) -> float:
    """Eq. 8: half the score midway between the two closest centres. Infinite for one state."""
    if len(centres) < 2:
        return float("inf")
    cosine = (centres @ centres.T)[np.triu_indices(len(centres), 1)].max()
    return float(1 - np.cos(np.arccos(np.clip(cosine, -1, 1)) / 2)) / 2


class Arc:
    """The shortest way from one centre to another."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self._along, self._middle = normalised(second - first), normalised(first + second)
        self._half_angle = math.asin(min(1.0, float(np.linalg.norm(second - first)) / 2))

    def position(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Progress from the first centre (−1) to the second (+1), and distance from the arc in the same unit."""
        across = embeddings @ self._along
        if embeddings.shape[1] == 2:
            progress = np.arcsin(np.minimum(np.maximum(across, -1), 1))
            return progress / self._half_angle, np.zeros(len(embeddings))
        middle = embeddings @ self._middle
        aside = np.arccos(np.minimum(np.hypot(across, middle), 1))
        return np.arctan2(across, middle) / self._half_angle, aside / self._half_angle
