"""Which pairs are held out, and how the rest are drawn and weighted for training."""

from dataclasses import dataclass

import numpy as np

from tsdar.kinetics import Kinetics
from tsdar.lagged_data import Pairs, Trajectories

HELD_OUT_EVERY = 5  # blocks
MIN_HELD_OUT = 5  # pairs of a state
MIN_SHARE = 0.01  # of the weight in the loss, for any state


@dataclass(frozen=True)
class SamplingPlan:
    training: Pairs
    held_out: Pairs  # and the training pairs of the `rare` states, which a score would otherwise miss
    rare: list[int]  # states with too few visits to hold any out
    by_origin: np.ndarray  # indices into `training`, sorted by the microstate that the pair starts in
    visits: np.ndarray  # (microstates,) training pairs that start in each
    chances: np.ndarray  # (microstates,) of drawing one of those pairs
    weights: np.ndarray  # (microstates,) that a drawn pair has in VAMP-2

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Pairs:
        origins = np.repeat(np.arange(len(self.visits)), rng.multinomial(np.prod(shape), self.chances))
        origins = rng.permutation(origins).reshape(shape)
        within = (rng.random(shape) * self.visits[origins]).astype(int)
        return self.training[self.by_origin[(np.cumsum(self.visits) - self.visits)[origins] + within]]


def plan_sampling(
    data: Trajectories, lag: int, kinetics: Kinetics, memberships: np.ndarray, rng: np.random.Generator
) -> SamplingPlan:
    """`memberships` is (microstates, states)."""
    labels, states = kinetics.microstates.labels, memberships.argmax(axis=1)
    training, held_out = hold_out_blocks(data, lag, states[labels], rng)
    origins = labels[training.starts]
    visits = np.bincount(origins, minlength=len(states))
    chances = draw_chances(visits, memberships)
    # The weights restore equilibrium, without which VAMP-2 puts a barrier wherever frames are fewest.
    weights = _lift_rare_states(kinetics.markov_model.populations, memberships) / np.maximum(chances, 1e-12)

    sizes = np.bincount(states[labels[held_out.starts]], minlength=memberships.shape[1])
    rare = np.flatnonzero(sizes < np.minimum(MIN_HELD_OUT, np.bincount(states, visits, len(sizes)) / 20))
    extra = training[np.isin(states[origins], rare)].thinned(max(len(held_out), 1000))
    held_out = Pairs(np.append(held_out.starts, extra.starts), np.append(held_out.ends, extra.ends))
    by_origin = np.argsort(origins.astype(np.int16), kind="stable")  # a radix sort, for so small a type
    return SamplingPlan(training, held_out, rare.tolist(), by_origin, visits, chances, weights)


def draw_chances(visits: np.ndarray, memberships: np.ndarray) -> np.ndarray:
    """Per microstate. Every state is drawn equally often, and barriers far more often than they are visited."""
    states = memberships.argmax(axis=1)
    evened = np.sqrt(visits) / np.maximum(np.bincount(states, np.sqrt(visits)), 1)[states]
    on_barrier = visits * np.maximum(0.9 - memberships.max(axis=1), 0)
    chances = evened / evened.sum() + 0.5 * on_barrier / max(on_barrier.sum(), 20)
    return chances / chances.sum()


def _lift_rare_states(populations: np.ndarray, memberships: np.ndarray) -> np.ndarray:
    """Gives a rare state enough weight to count. Only its inside gains, so its barriers stay in place."""
    inside = np.where(memberships.max(axis=1) > 0.9, memberships.argmax(axis=1), memberships.shape[1])
    totals = np.bincount(inside, populations)[inside]
    return np.where(inside < memberships.shape[1], np.maximum(MIN_SHARE / totals, 1), 1) * populations


def hold_out_blocks(
    data: Trajectories, lag: int, states: np.ndarray, rng: np.random.Generator
) -> tuple[Pairs, Pairs]:
    """Training and held-out pairs that share no frame. A state seen in few blocks is never held out."""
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
