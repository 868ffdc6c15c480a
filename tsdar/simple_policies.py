"""The policies of one rule each, which the default is compared with."""

import numpy as np

from tsdar.frontier import Frontier
from tsdar.seeds import RARITY_POWER, Seed, draw, one_per_cell, seed_of


def least_counts(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """A frame from each of the least visited microstates."""
    if (pool := frontier.candidates) is None:
        return []
    rows = one_per_cell(pool, rng)
    visits = frontier.microstates.visits[pool.cells]
    drawn = draw(rows, -RARITY_POWER * np.log(np.maximum(visits[rows], 1)), count, rng)
    return [
        seed_of(frontier, pool, row, f"explore: a rarely visited microstate (visits: {visits[row]:.0f})")
        for row in drawn
    ]


def highest_scores(
    frontier: Frontier, count: int, rng: np.random.Generator, pair: tuple[int, int] | None = None
) -> list[Seed]:
    """The raw ranking that the paper suggests, over all pairs of states or one."""
    if (pool := frontier.candidates) is None:
        return []
    rows = np.arange(len(pool.ood)) if pair is None else pool.between(pair)
    best = enumerate(_highest(rows, pool.ood[rows], count, rng), 1)
    return [seed_of(frontier, pool, row, f"ood: rank {rank} by OOD score") for rank, row in best]


def max_entropy(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """Kleiman and Shukla (2023): the frames whose softmax outputs have the highest Shannon entropy."""
    if (pool := frontier.candidates) is None:
        return []
    model, rows = frontier.model, np.arange(len(pool.ood))
    outputs = model.softmax_outputs(pool.features) if model else np.ones((len(rows), 1))
    entropies = (outputs * np.log(1 / np.maximum(outputs, 1e-30))).sum(axis=1)
    return [
        seed_of(frontier, pool, row, f"max-entropy: the network's outputs have entropy {entropies[row]:.3f}")
        for row in _highest(rows, entropies, count, rng)
    ]


def plain(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """No seeds at all: the loop continues each trajectory from its end, with its velocities."""
    return []


def _highest(rows: np.ndarray, merit: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rows[np.lexsort((rng.random(len(rows)), -merit))[:count]]
