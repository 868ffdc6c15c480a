from types import SimpleNamespace

import numpy as np
import pytest

from tsdar.identity import holding_states, number_to_keep


def first_fit(n_states, heirs, timescales, populations=(0.49, 0.02, 0.49)):
    """Its slowest process leads through three microstates."""
    memberships = np.array([[1, 0], [0.5, 0.5], [0, 1]])
    markov_model = SimpleNamespace(populations=np.array(populations), memberships=lambda count: memberships)
    model = SimpleNamespace(score=lambda bottoms: SimpleNamespace(states=np.array(heirs)))
    return SimpleNamespace(
        n_states=n_states,
        model=model,
        lag=1,
        timescales=np.array(timescales, float),
        markov_model=markov_model,
    )


@pytest.mark.parametrize(
    ("fit", "kept"),
    [
        (first_fit(1, [0, 0], [5000, 2]), 2),  # too small or unconnected to be counted afresh
        (first_fit(1, [0, 0], [9, 3]), 2),  # on the border of the gap that a new state needs
        (first_fit(1, [0, 0], [56, 37]), 2),  # slow, though something else is too
        (first_fit(1, [0, 0], [56, 37], populations=(0.25, 0.5, 0.25)), 1),  # slow diffusion along one basin
        (first_fit(1, [0, 0], [4, 3]), 1),  # shown to be one basin
        (first_fit(2, [0, 0], [5000, 9, 3]), 3),  # a new state does not take an old one's place
        (first_fit(3, [0, 1], [5000, 20, 3]), 3),
    ],
)
def test_a_state_is_dropped_only_once_it_is_seen_to_mix_with_another(fit, kept):
    assert number_to_keep(fit, np.zeros((2, 1)), None) == kept


def test_states_under_measurement_are_neither_merged_nor_split_but_a_new_one_is_added():
    bottoms, three = np.zeros((2, 1)), first_fit(3, [0, 1], [5000, 20, 3])
    assert number_to_keep(first_fit(1, [0, 0], [4, 3]), bottoms, lambda state: 1000) == 2
    assert number_to_keep(three, bottoms, lambda state: 1000) == 2
    assert number_to_keep(three, bottoms, lambda state: 0) == 3


def test_a_place_that_trajectories_only_fall_through_is_no_state_to_keep():
    model = SimpleNamespace(n_states=4, score=lambda features: SimpleNamespace(states=features[:, 0]))
    trajectories = [np.array(states)[:, None] for states in ([1] * 3 + [0] * 40, [2] * 20, [3] * 2)]
    assert holding_states(model, trajectories, lag=1).tolist() == [True, False, True, True]
