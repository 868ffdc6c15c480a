"""Tell a second copy of a trajectory, in whatever format, from another run. Counted twice, it would fake evidence."""

import numpy as np

FRAMES, FEATURES = 8, 16
SAME_RUN = 0.05  # of how much the features vary along the trajectory; XTC's rounding is well below


class Fingerprint:
    """A few features of a few frames, spread over a trajectory that arrives piece by piece."""

    def __init__(self, frames: int) -> None:
        self._wanted = np.unique(np.linspace(0, frames - 1, FRAMES).astype(int))
        self.rows: list[list[float]] = []

    def add(self, first_frame: int, features: np.ndarray) -> None:
        rows = self._wanted[(self._wanted >= first_frame) & (self._wanted < first_frame + len(features))]
        self.rows += features[rows - first_frame, :: -(-features.shape[1] // FEATURES)].tolist()


def same_run(first: list[list[float]], second: list[list[float]]) -> bool:
    """For trajectories of equal length."""
    one, other = np.array(first), np.array(second)
    if one.shape != other.shape:
        return False
    return bool(np.square(one - other).mean() <= SAME_RUN**2 * one.var(axis=0).mean())
