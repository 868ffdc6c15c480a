import numpy as np

from tests.support.two_states import TWO_STATES, frontier_of
from tsdar.frontier import KEPT_PER_CELL, KEPT_PER_PAIR, Frontier
from tsdar.microstates import Microstates
from tsdar.trained_model import TrainedModel


def test_every_frame_is_counted_once_and_the_pool_stays_bounded(pieces):
    frontier = frontier_of(pieces, TWO_STATES)
    assert frontier.microstates.visits.sum() == 400 * 50
    assert (
        len(frontier.candidates.ids)
        <= 2 * KEPT_PER_CELL * len(frontier.microstates.visits) + 2 * KEPT_PER_PAIR
    )
    assert len(frontier.candidates.ids) < 2000


def test_visits_and_candidates_carry_over_to_a_new_round(pieces):
    before = frontier_of(pieces, TrainedModel.one_state(2, 1))
    cells = Microstates.fit([piece.features for piece in pieces[:20]], lag=1)
    after = Frontier(microstates=cells, saved_model=TWO_STATES.to_bytes()).inherit(before)
    assert after.microstates.visits.sum() == before.microstates.visits.sum()
    assert np.array_equal(after.candidates.ids, before.candidates.ids)
    assert np.allclose(after.candidates.ood, TWO_STATES.score(before.candidates.features).ood)
