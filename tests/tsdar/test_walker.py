import numpy as np
import pytest

from tsdar.analysis import analyse
from tsdar.findings import TrainingSettings
from tsdar.pieces import Piece
from tsdar.ridge import Ridge, RidgeWalker
from tsdar.trained_model import TrainedModel
from tsdar.walker import Stride, Walker, WalkerMap


def test_a_walker_climbs_a_slope_that_the_same_moves_alone_never_do():
    def move(x):
        return 0.8 * x + 0.6 * rng.normal(size=1)  # in a well of unit width

    rng = np.random.default_rng(0)
    known = WalkerMap(
        origin=np.zeros(1), axes=np.eye(1), radius=0.3, points=np.zeros((1, 1)), visits=np.ones(1)
    )
    plain = here = np.zeros(1)
    walker, farthest = Walker(known, here, rng), np.zeros(2)
    for _ in range(5000):
        plain, there = move(plain), move(here)
        here = there if walker.keeps(there) else here
        farthest = np.maximum(farthest, np.abs([plain[0], here[0]]))
    assert farthest[0] < 4.5 < 5 < farthest[1]  # plain moves pass 5 once in two million


@pytest.mark.parametrize("believed_ridge", [0, -0.25])
def test_a_ridge_walker_finds_the_true_ridge_and_its_pass_wherever_the_network_puts_it(believed_ridge):
    def move(point, moves=1):  # in a double well of 15 kT along x, whose pass is at y = 1
        for _ in range(moves):
            x, y = point
            point = (
                point + 0.002 * np.array([60 * x * (1 - x * x), 30 * (1 - y)]) + 0.063 * rng.normal(size=2)
            )
        return point

    model = TrainedModel(
        mean=np.array([believed_ridge, 0]),
        projection=np.eye(2),
        layers=[(np.float32([[5, 0], [0, 0]]), np.float32([0, 1]))],
        centres=np.float32([[-1, 0], [1, 0]]),
        lag=1,
    )
    known = WalkerMap(
        origin=np.zeros(2), axes=np.eye(2), radius=1, points=np.zeros((1, 2)), visits=np.ones(1)
    )
    rng, here, balanced = np.random.default_rng(0), np.array([-1.0, -1.0]), []
    walker = RidgeWalker(model, known, Ridge(pair=(0, 1), target=[0, -1]), here)
    for _ in range(1000):
        if walker.lets_go and walker.fell_to(move(here, 25)):
            balanced.append(here)
        for _ in range(4):
            here = there if walker.keeps(there := move(here)) else here
    x, y = np.array(balanced[10:]).T
    assert abs(x.mean()) < 0.04
    assert np.mean(np.abs(x) < 0.068) > 1 / 4  # committor 0.3 to 0.7; the misplaced ridge has none
    assert abs(y.mean() - 1) < 0.2


def test_moves_shorten_while_they_fail_and_lengthen_again():
    stride = Stride()
    for kept, moves in ((False, 12), (True, 4)):
        for _ in range(30):
            stride.note(kept)
        assert stride.moves_per_frame == moves


def test_a_walkers_frames_can_seed_but_are_never_trained_on():
    rng = np.random.default_rng(0)

    def piece(segment, centre, walker):
        features = rng.normal(centre, 1, (200, 2)).astype(np.float32)
        return Piece(
            segment=segment, first_frame=0, features=features, whole=np.ones(200, bool), walker=walker
        )

    settings = TrainingSettings(features=None, lag=1, n_states=None, max_frames=10_000, random_seed=0)
    analysis, _ = analyse([piece(0, 0, False), piece(1, 0, False), piece(2, 20, True)], [], None, settings)
    assert (analysis.sample, len(analysis.findings.states)) == ([(0, 0), (1, 0)], 1)
    assert 2 in analysis.frontier.candidates.ids[:, 0]
