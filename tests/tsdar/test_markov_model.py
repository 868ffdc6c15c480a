import numpy as np
import pytest
from deeptime.markov.msm import MaximumLikelihoodMSM
from hypothesis import given
from hypothesis import strategies as st

from tsdar.clustering import Clusters
from tsdar.lagged_data import Pairs, Trajectories
from tsdar.markov_model import between_two, estimate_markov_model
from tsdar.sampling_plan import hold_out_blocks


def model_of(counts):
    size = len(counts)
    moves = np.repeat(np.arange(size**2), np.ravel(counts))
    return estimate_markov_model(Clusters(np.eye(size), np.arange(size)), Pairs(moves // size, moves % size))


def count_matrices(least):
    row = st.lists(st.sampled_from([least, least, 3, 500]), min_size=5, max_size=5)
    return st.lists(row, min_size=5, max_size=5).map(np.array)


@given(count_matrices(least=1))
def test_connected_counts_give_deeptimes_reversible_estimate(counts):
    expected = MaximumLikelihoodMSM(reversible=True, maxerr=1e-12).fit_fetch(counts.astype(float))
    np.testing.assert_allclose(model_of(counts).populations, expected.stationary_distribution, rtol=0.01)


@given(count_matrices(least=0))
def test_no_microstate_is_dropped_however_poorly_connected(counts):
    model = model_of(counts)
    assert (model.populations > 0).all()
    assert np.isfinite(model.timescales).all()
    np.testing.assert_allclose(model.memberships(2).sum(axis=1), 1)


def test_where_trajectories_start_does_not_change_the_populations():
    model = model_of([[990, 10, 0], [50_000, 0, 50_000], [0, 10, 990]])
    assert model.populations == pytest.approx(np.array([50, 1, 50]) / 101, rel=0.01)


def test_a_barrier_with_two_states_behind_it_lies_halfway():
    flux = np.array([[0, 1, 1e-6], [1, 0, 1e-6], [1e-6, 1e-6, 0]])
    assert between_two(np.array([[0.3, 0.2, 0.5]]), flux)[0] == pytest.approx([0.5, 0, 0.5], abs=1e-3)


@given(st.lists(st.integers(0, 2000), max_size=5), st.integers(1, 20))
def test_pairs_stay_within_trajectories_and_held_out_pairs_share_no_frame_with_training(lengths, lag):
    data = Trajectories([np.zeros(length) for length in [*lengths, 2000]])
    pairs = data.pairs(lag)
    assert len(pairs) == np.maximum(data.lengths - lag, 0).sum()
    assert (data.owners[pairs.starts] == data.owners[pairs.ends]).all()
    training, held_out = hold_out_blocks(data, lag, np.zeros(len(data), int), np.random.default_rng(0))
    assert 0.1 < len(held_out) / len(pairs) < 0.3
    assert not np.intersect1d([training.starts, training.ends], [held_out.starts, held_out.ends]).size
