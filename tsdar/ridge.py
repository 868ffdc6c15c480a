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
HALF_WIDTH = 0.3  # of the band that a walker keeps to
CORRECTIONS = (0.1, 0.4)  # of the band's level after one fall: least and most
FALLEN = 0.7  # beyond this, a fall's side is plain
FARTHEST = 2.6  # beyond this, levels mean little
PATIENCE = 80  # moves outside the band, after which the walker climbs anew
SLACK = 1.0  # moves that a climber may slip back from its best. With none, it strains the molecule and jams.
CLIMBING_MOVES_PER_FRAME = (20, 20)  # short, so that few end beyond the slack
FARTHEST_ASIDE = 0.6  # from the arc, towards a third state


class Ridge(BaseModel, frozen=True):
    pair: tuple[int, int]
    target: list[float]  # what a climber heads for, in the microstates' projection


class RidgeWalker:
    """Keeps the moves that lead towards the ridge, and once there, all that stay on it.

    A young network puts the ridge anywhere between the frames that it has seen. So after each frame of moves the
    walker lets go for a frame, sees which way it falls, goes back, and looks for the ridge a little the other
    way. That is stochastic approximation of the level at which both falls are equally likely.
    """

    def __init__(self, model: TrainedModel, known: WalkerMap, ridge: Ridge, start: np.ndarray) -> None:
        self._model, self._known, self._ridge = model, known, ridge
        self._arc = sphere.Arc(*model.centres[list(ridge.pair)])
        self._distance = self._distance_to_target(start)
        self._level, self._band, self._correction = self._level_of(start), 0.0, CORRECTIONS[1]
        self._last_fall, self._moved, self._moves_outside, self._move_length = 0.0, True, 0, 0.0
        self._nearest = math.inf  # to the target
        self.climbing = True
        self._stop_if_arrived(crossed=False)
        self._strides = Stride(), Stride(CLIMBING_MOVES_PER_FRAME)

    @property
    def stride(self) -> Stride:
        return self._strides[self.climbing]

    @property
    def lets_go(self) -> bool:
        """Whether the next frame is to be free dynamics, whose end goes to `fell_to`."""
        return self._moved and not self.climbing and abs(self._level - self._band) <= 1.5 * HALF_WIDTH

    def keeps(self, features: np.ndarray) -> bool:
        distance = self._distance_to_target(features)
        if self.climbing:
            # The embedding squeezes a basin to a point, so it cannot show the way up.
            before, after = self._distance, distance
            self._move_length += (abs(after - before) - self._move_length) / 8
            self._nearest = min(self._nearest, before, after)
            kept = after <= max(self._nearest + SLACK * self._move_length, before)
            level = self._level_of(features) if kept else self._level
        else:
            level = self._level_of(features)
            kept = abs(level - self._band) <= max(abs(self._level - self._band), HALF_WIDTH)
        if kept:
            crossed = math.isfinite(level + self._level) and level * self._level < 0
            self._level, self._distance, self._moved = level, distance, True
            if self.climbing:
                self._stop_if_arrived(crossed)
        outside = not self.climbing and abs(self._level - self._band) > 1.5 * HALF_WIDTH
        self._moves_outside = (self._moves_outside + 1) * outside
        if self._moves_outside > PATIENCE:
            self.climbing, self._nearest, self._band = True, math.inf, 0.0
        return kept

    def fell_to(self, features: np.ndarray) -> bool:
        """Whether this fall went the other way from the one before."""
        self._moved = False
        if math.isinf(level := self._level_of(features)):
            return False
        side = math.copysign(1, level if abs(level) > FALLEN else level - self._level)
        balanced, self._last_fall = side == -self._last_fall, side
        self._correction = float(np.clip(self._correction * (0.5 if balanced else 1.4), *CORRECTIONS))
        self._band = float(np.clip(self._band - side * self._correction, -FARTHEST, FARTHEST))
        return balanced

    def _stop_if_arrived(self, crossed: bool) -> None:
        if crossed or abs(self._level) <= HALF_WIDTH:
            self.climbing = False
        elif self._distance < self._known.radius / 3:
            self.climbing, self._band = False, float(np.clip(self._level, -FARTHEST, FARTHEST))

    def _distance_to_target(self, features: np.ndarray) -> float:
        return math.dist(self._known.project(features).tolist(), self._ridge.target)

    def _level_of(self, features: np.ndarray) -> float:
        """Infinite in a third state."""
        model, pair = self._model, self._ridge.pair
        embedding = model.embed(model.components(features[None]))
        progress, aside = (each.item() for each in self._arc.position(embedding))
        *_, neighbour, state = (model.centres @ embedding[0]).argsort().tolist()
        if state not in pair or aside > FARTHEST_ASIDE:
            return math.inf
        beyond = neighbour not in pair  # past its centre, where the arc's progress folds back
        return math.atanh(
            math.copysign(min(1 if beyond else abs(progress), math.tanh(FARTHEST + 1)), progress)
        )
