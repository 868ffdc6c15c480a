"""What a fit takes over from an earlier model: the numbers of its states, and its weights."""

import numpy as np

from tsdar.kinetics import Kinetics
from tsdar.lagged_data import Trajectories, evenly
from tsdar.projection import project
from tsdar.trained_model import Layer, TrainedModel


def number_states(
    data: Trajectories, kinetics: Kinetics, memberships: np.ndarray, previous: TrainedModel | None
) -> np.ndarray:
    """Reorders the columns of `memberships`: as in the earlier model where it can, else by first visit."""
    n_states = memberships.shape[1]
    states = memberships.argmax(axis=1)[kinetics.microstates.labels]
    members = [np.flatnonzero(states == state) for state in range(n_states)]
    order = np.full(n_states, -1)
    if previous is not None and previous.n_states > 1:
        overlap = np.zeros((n_states, previous.n_states))
        for state, frames in enumerate(members):
            if len(frames):
                earlier = previous.score(data.take(frames[evenly(len(frames), 500)]))
                overlap[state] = np.bincount(earlier.states, minlength=previous.n_states) / len(
                    earlier.states
                )
                # When a state splits, its number stays with the part that was known first.
                overlap[state] *= 1 - 0.2 * np.median(frames) / len(data)
        overlap = overlap[:, :n_states]
        while overlap.max() > 0:
            state, number = divmod(int(overlap.argmax()), overlap.shape[1])
            order[number] = state
            overlap[state], overlap[:, number] = 0, 0
    by_first_visit = sorted(range(n_states), key=lambda state: members[state].min(initial=len(data)))
    order[order < 0] = [state for state in by_first_visit if state not in order]
    return memberships[:, order]


def inherited_layers(data: Trajectories, kinetics: Kinetics, previous: TrainedModel) -> list[Layer]:
    """The earlier network, with its first layer rewritten for the new components."""
    frames = evenly(len(data), 2000)
    weight, bias = previous.layers[0]
    wanted = project(data.take(frames), previous.mean, previous.projection) @ weight.T + bias
    inputs = np.column_stack([kinetics.components[frames], np.ones(len(frames))])
    solution = np.linalg.lstsq(inputs, wanted, rcond=1e-3)[0]
    return [(solution[:-1].T, solution[-1]), *previous.layers[1:]]
