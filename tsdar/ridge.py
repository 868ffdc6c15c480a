"""The walker that climbs to the ridge between two states, and stays on it.

A segment that starts on a ridge has often left it before its first frame, so segments alone hold few
transition states, and all of those descend from the first crossing.
"""

import math

import numpy as np
from pydantic import BaseModel

from tsdar import sphere
from tsdar.trained_model import TrainedModel
from tsdar.walker import Stride, WalkerMap

# A level is the artanh of the progress along the arc between the states' centres: 0 at the OOD peak.
HALF_WIDTH = 0.2
FOOT, FARTHEST = 0.9, 2.6  # beyond the foot, the embedding is too squeezed to show the way up
CORRECTIONS = (0.1, 0.6)  # least and most, after one fall
FARTHEST_ASIDE = 0.6  # from the arc, towards a third state


class Ridge(BaseModel, frozen=True):
    pair: tuple[int, int]
    target: list[float]  # what a walker below the foot heads for, in the microstates' projection


class RidgeWalker:
    """Keeps the moves that lead towards the ridge, and once there, all that stay on it.

    A young network puts the ridge anywhere between the frames that it has seen. So after each frame of moves the
    walker lets go for a frame, sees which way it falls, goes back, and looks for the ridge a little the other
    way. That is stochastic approximation of the level at which both falls are equally likely.
    """

    def __init__(self, model: TrainedModel, known: WalkerMap, ridge: Ridge, start: np.ndarray) -> None:
        self._model, self._known, self._ridge = model, known, ridge
        self._wanted, self._correction = 0.0, CORRECTIONS[1] / 2
        self._level, self._to_target = self._level_of(start), self._distance_to_target(start)
        self._falls: list[float] = []
        self._moved = True
        self.stride = Stride()

    @property
    def lets_go(self) -> bool:
        """Whether the next frame is to be free dynamics, whose end goes to `fell_to`."""
        return self._moved and abs(self._level - self._wanted) <= 2 * HALF_WIDTH

    @property
    def balanced(self) -> bool:
        """Whether it has just fallen both ways from about where it is."""
        return not self._moved and len(set(self._falls[-2:])) == 2

    def keeps(self, features: np.ndarray) -> bool:
        level, to_target = self._level_of(features), self._distance_to_target(features)
        now, before = (abs(each - self._wanted) for each in (level, self._level))
        if self._falls or min(now, before) < FOOT:
            kept = now <= max(before, HALF_WIDTH)
        else:
            kept = to_target <= self._to_target
        if kept:
            self._level, self._to_target, self._moved = level, to_target, True
        return kept

    def fell_to(self, features: np.ndarray) -> None:
        if not math.isinf(level := self._level_of(features)):
            side = math.copysign(1, level - self._level if abs(level) < FOOT else level)
            again = self._falls[-1:] in ([], [side])
            self._correction = float(np.clip(self._correction * (1.4 if again else 0.5), *CORRECTIONS))
            self._wanted = float(np.clip(self._wanted - side * self._correction, -FARTHEST, FARTHEST))
            self._falls.append(side)
        self._moved = False

    def _level_of(self, features: np.ndarray) -> float:
        """Infinite in a third state."""
        scores, pair = self._model.score(features[None]), self._ridge.pair
        (progress,), (aside,) = sphere.arc_position(scores.embeddings, *self._model.centres[list(pair)])
        if scores.states[0] not in pair or aside > FARTHEST_ASIDE:
            return math.inf
        beyond = tuple(scores.pairs[0]) != pair  # past its centre, where the arc's progress folds back
        return math.atanh(
            math.copysign(min(1 if beyond else abs(progress), math.tanh(FARTHEST + FOOT)), progress)
        )

    def _distance_to_target(self, features: np.ndarray) -> float:
        return float(np.linalg.norm(self._known.project(features) - self._ridge.target))
