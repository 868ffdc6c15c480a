"""The chosen number of states, where a gap in the timescales alone would mislead."""

import numpy as np
import pytest

from tsdar.kinetics import choose_lag, count_states
from tsdar.lagged_data import Trajectories


def chosen_count(trajectories, random_seed):
    lag, kinetics = choose_lag(Trajectories(list(trajectories)), None, np.random.default_rng(random_seed))
    return count_states(kinetics.markov_model, lag)


def double_well(rng, barrier_kt, frames=6000):
    x, kept = rng.choice([-1.0, 1.0], 4), []
    for _ in range(frames):
        for _ in range(5):
            x = x - 4 * barrier_kt * x * (x * x - 1) * 0.005 + 0.1 * rng.normal(size=4)
        kept.append(x)
    return np.array(kept).T[..., None]


@pytest.mark.parametrize("random_seed", range(12))
def test_free_diffusion_between_walls_is_one_state(random_seed):
    walks = np.random.default_rng(random_seed).normal(0, 0.05, (4, 10_000, 1)).cumsum(axis=1)
    assert chosen_count(np.abs(walks % 2 - 1), random_seed) == 1


@pytest.mark.parametrize("random_seed", range(4))
def test_a_barrier_of_one_kt_makes_two_states(random_seed):
    assert chosen_count(double_well(np.random.default_rng(random_seed), 1.0), random_seed) == 2


@pytest.mark.parametrize("random_seed", range(4))
def test_a_brief_glitch_does_not_hide_two_states(random_seed):
    trajectories = double_well(np.random.default_rng(random_seed), 1.5)
    trajectories[0, 3000:3015] += 10
    assert chosen_count(trajectories, random_seed) == 2


@pytest.mark.parametrize("frames", [100, 200, 300])
def test_a_brief_run_of_a_structure_that_only_drifts_is_one_state(frames):
    for random_seed in range(5):
        walk = np.random.default_rng(random_seed).normal(size=(frames, 300)).cumsum(axis=0)
        assert chosen_count(np.split(walk, 10), random_seed) == 1
