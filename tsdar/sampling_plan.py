"""Which pairs are held out, and how the rest are drawn and weighted for training."""

from dataclasses import dataclass

import numpy as np

from tsdar.kinetics import Kinetics
from tsdar.lagged_data import Pairs, Trajectories

HELD_OUT_EVERY = 5  # blocks


@dataclass(frozen=True)
class SamplingPlan:
    training: Pairs
    held_out: Pairs
    chances: np.ndarray  # of drawing each training pair
    weights: np.ndarray  # that a drawn pair has in the loss

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Indices into `training`, in random order."""
        return rng.permutation(np.repeat(np.arange(len(self.chances)), rng.multinomial(count, self.chances)))


def plan_sampling(
    data: Trajectories, lag: int, kinetics: Kinetics, memberships: np.ndarray, rng: np.random.Generator
) -> SamplingPlan:
    """`memberships` is (microstates, states)."""
    labels, states = kinetics.microstates.labels, memberships.argmax(axis=1)
    training, held_out = hold_out_blocks(data, lag, states[labels], rng)
    origins = labels[training.starts]
    visits = np.maximum(np.bincount(origins, minlength=len(states)), 1)

    def per_state(amounts: np.ndarray) -> np.ndarray:
        return amounts / np.bincount(states, amounts)[states] / (states.max() + 1)

    # Every state is drawn equally often, and barriers far more often than they are visited.
    on_barrier = visits * np.maximum(0.9 - memberships.max(axis=1), 0)
    draws = per_state(np.sqrt(visits)) + 0.5 * on_barrier / max(on_barrier.sum(), 20)
    chances = (draws / visits)[origins]
    # The weights restore equilibrium within each state, without which VAMP-2 misplaces the barrier.
    weights = per_state(kinetics.markov_model.populations) / draws
    return SamplingPlan(training, held_out, chances / chances.sum(), weights[origins].astype(np.float32))


def hold_out_blocks(
    data: Trajectories, lag: int, states: np.ndarray, rng: np.random.Generator
) -> tuple[Pairs, Pairs]:
    """Training and held-out pairs that share no frame. A state seen in few blocks is all kept for training."""
    length = max(5 * lag, min(max(50, len(data) // 2000), len(data) // 20))
    blocks_in = np.maximum(data.lengths // length, 1)
    position = np.arange(len(data)) - data.offsets[data.owners]
    blocks = (np.cumsum(blocks_in) - blocks_in)[data.owners]
    blocks += position * blocks_in[data.owners] // data.lengths[data.owners]

    rarest = np.full(blocks_in.sum(), len(data))  # the size of the rarest state that each block visits
    np.minimum.at(rarest, blocks, np.bincount(states)[states])
    held = np.zeros(len(rarest), dtype=bool)
    for kind in np.unique(rarest):
        held[rng.permutation(np.flatnonzero(rarest == kind))[HELD_OUT_EVERY - 2 :: HELD_OUT_EVERY]] = True
    pairs = data.pairs(lag)
    first, second = held[blocks[pairs.starts]], held[blocks[pairs.ends]]
    return pairs[~first & ~second], pairs[first & second]
