"""A model and a frontier on a plane with two states: x < 0 and x > 0."""

import numpy as np

from tsdar.frontier import Frontier
from tsdar.microstates import Microstates
from tsdar.trained_model import TrainedModel

TWO_STATES = TrainedModel(
    mean=np.zeros(2),
    projection=np.eye(2),
    layers=[(np.array([[5.0, 0], [0, 0]], np.float32), np.array([0, 1], np.float32))],
    centres=np.array([[-1, 0], [1, 0]], np.float32),
    lag=1,
    pairs=[(0, 1)],
)


def frontier_of(pieces, model):
    microstates = Microstates.fit([piece.features for piece in pieces], lag=1)
    return Frontier(microstates=microstates, saved_model=model.to_bytes()).absorb(pieces)


def positions(seeds, pieces):
    return np.array([pieces[seed.segment].features[seed.frame] for seed in seeds])
