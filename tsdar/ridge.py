"""The ridge between two states, where the OOD score peaks, and the walker that climbs to it and stays on it.

A segment that starts on a ridge has often left it before its first frame, so segments alone hold few
transition states, and all of those descend from the first crossing.
"""

import numpy as np
from pydantic import BaseModel

from tsdar import sphere
from tsdar.trained_model import TrainedModel
from tsdar.walker import MOVES_PER_FRAME, WalkerMap

# Distances from the ridge, where the states' centres are at 1.
HALF_WIDTH = 0.3  # about committor 0.3 to 0.7
FOOT = 0.7  # beyond it the embedding is too squeezed to show the way up
MOST_MOVES_PER_FRAME = 12
KEPT_SHARES = (0.25, 0.6)  # of recent moves: below, moves get shorter, and above, longer


class Ridge(BaseModel, frozen=True):
    pair: tuple[int, int]
    target: list[float]  # what a walker below the foot heads for, in the microstates' projection


def distance_from_ridge(model: TrainedModel, pair: tuple[int, int], features: np.ndarray) -> np.ndarray:
    """0 midway between the pair's centres, 1 at either, and no less for a frame that is nearer a third."""
    scores = model.score(features)
    distances = np.hypot(*sphere.arc_position(scores.embeddings, *model.centres[list(pair)]))
    return np.where((scores.pairs == sorted(pair)).all(axis=1), distances, np.maximum(distances, 1))


class RidgeWalker:
    """Keeps the moves that lead towards the ridge, and once there, all that stay on it.

    Nothing else decides, so along the ridge it spreads as the dynamics would: into the passes.
    """

    def __init__(self, model: TrainedModel, known: WalkerMap, ridge: Ridge, start: np.ndarray) -> None:
        self._model, self._known, self._ridge = model, known, ridge
        self._left = self._way_left(start)
        self._kept_share = float(np.mean(KEPT_SHARES))
        self.moves_per_frame = MOVES_PER_FRAME

    def keeps(self, features: np.ndarray) -> bool:
        left = self._way_left(features)
        kept = left <= self._left
        self._left = min(left, self._left)
        self._kept_share += (kept - self._kept_share) / 8
        change = int(self._kept_share < KEPT_SHARES[0]) - int(self._kept_share > KEPT_SHARES[1])
        self.moves_per_frame = min(max(self.moves_per_frame + change, MOVES_PER_FRAME), MOST_MOVES_PER_FRAME)
        return kept

    def _way_left(self, features: np.ndarray) -> float:
        distance = float(distance_from_ridge(self._model, self._ridge.pair, features[None])[0])
        if distance < FOOT:
            return max(distance, HALF_WIDTH)
        return FOOT + float(np.linalg.norm(self._known.project(features) - self._ridge.target))
