"""Makes sure that a pretrained network's outputs are its states, before dispersion relies on them.

VAMP-2 is blind to any affine change of the outputs, so at a perfect score their argmax can still put every
frame in one state. And one random start in ten merges two states for good.
"""

import numpy as np
import torch
from torch import Tensor

from tsdar import objectives, sphere, training
from tsdar.kinetics import coarse_kinetics
from tsdar.lagged_data import Pairs, Trajectories
from tsdar.network import Network
from tsdar.sampling_plan import draw_chances

MAX_SHORTFALL = 0.05  # in VAMP-2, against a Markov model of the same pairs
MIN_AGREEMENT = 0.75


def repair_states(network: Network, frames: Tensor) -> str | None:
    """Checks the network against a Markov model of one large batch. Says what it changed, if anything."""
    size, n_states = len(frames) // 2, network.n_states
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    data = Trajectories(frames.numpy(force=True))
    kinetics = coarse_kinetics(data, Pairs(np.arange(size), np.arange(size, 2 * size)), n_states, rng)
    memberships, origins = kinetics.memberships(n_states), kinetics.microstates.labels[:size]
    expected = memberships.argmax(axis=1)[origins]

    reachable = 1 + np.exp(-2 / kinetics.markov_model.timescales[: n_states - 1]).sum()
    with torch.no_grad():
        embeddings = network.embed(frames)

    @torch.no_grad()
    def is_sound() -> bool:
        before, after = network.classify(embeddings).chunk(2)
        found = before.argmax(dim=1).numpy(force=True)
        score = float(objectives.vamp2(before[:, :-1], after[:, :-1]))
        return score > reachable - MAX_SHORTFALL and _same_states(expected, found, n_states)

    if is_sound():
        return None
    network.point_head_at(sphere.mean_directions(embeddings[:size].numpy(force=True), expected, n_states))
    if is_sound():
        return "The outputs were not memberships of the states, so the last layer was reset."

    visits = np.bincount(origins, minlength=len(memberships))
    chances = (draw_chances(visits, memberships) / np.maximum(visits, 1))[origins]
    drawn = rng.choice(size, (training.IMITATION_STEPS, training.BATCH_SIZE), p=chances / chances.sum())
    dimension = embeddings.shape[1]
    targets = torch.from_numpy(sphere.place_memberships(memberships, dimension)[origins[drawn]]).to(frames)
    network.reset_encoder()
    training.imitate(network, frames, torch.from_numpy(drawn).to(frames.device), targets)
    network.point_head_at(sphere.even_centres(n_states, dimension))
    return "The network did not separate the states, so it was started from those of a Markov model."


def _same_states(expected: np.ndarray, found: np.ndarray, n_states: int) -> bool:
    overlap = np.bincount(expected * n_states + found, minlength=n_states**2).reshape(n_states, n_states)
    distinct = len(set(overlap.argmax(axis=1))) == n_states
    return distinct and bool((overlap.max(axis=1) >= MIN_AGREEMENT * overlap.sum(axis=1)).all())
