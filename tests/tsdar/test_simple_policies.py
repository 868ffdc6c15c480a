from dataclasses import replace

import numpy as np
import pytest

from tests.support.two_states import TWO_STATES, frontier_of, positions
from tsdar.simple_policies import highest_scores, least_counts, max_entropy


def test_the_raw_ranking_is_that_of_all_frames(pieces):
    seeds = highest_scores(frontier_of(pieces, TWO_STATES), 100, np.random.default_rng(0))
    scores = np.concatenate([TWO_STATES.score(piece.features).ood[piece.whole] for piece in pieces])
    assert [seed.ood_score for seed in seeds] == pytest.approx(np.sort(scores)[::-1][:100], abs=1e-6)


def test_least_counts_seeds_from_the_fringes(pieces):
    seeds = least_counts(frontier_of(pieces, TWO_STATES), 30, np.random.default_rng(0))
    x, y = positions(seeds, pieces).T
    assert np.hypot(np.abs(x) - 1, y).min() > 2 * 0.35


def test_max_entropy_seeds_where_the_outputs_are_least_certain(pieces):
    leaning = replace(TWO_STATES, head=(np.float32([[-3, 0], [3, 0]]), np.float32([0, 1])))
    x = positions(max_entropy(frontier_of(pieces, leaning), 10, np.random.default_rng(0)), pieces)[:, 0]
    assert np.abs(x + 1 / np.sqrt(35) / 5).max() < 0.01  # where the logits are equal, beside the OOD peak
