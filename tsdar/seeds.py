"""What a policy returns, and how it picks frames from the frontier's candidates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tsdar.frontier import Candidates, Frontier, rank_within
from tsdar.ridge import Ridge

# Seeds are drawn, not simply ranked, because several bundles are seeded before the first of them reports.
RARITY_POWER = 3


@dataclass(frozen=True)
class Seed:
    segment: int
    frame: int
    ood_score: float
    state: int
    between: tuple[int, int] | None
    reason: str
    walker: bool = False
    ridge: Ridge | None = None  # where the walker goes, if it is not to explore
    # Unless the user set a length, several segments of this many frames share its time.
    enough_frames: int | None = None


Policy = Callable[[Frontier, int, np.random.Generator], list[Seed]]


def draw(rows: np.ndarray, log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Weighted sampling without replacement, by the Gumbel top-k method."""
    return rows[np.argsort(-(log_weights + rng.gumbel(size=len(rows))))[:count]]


def seed_of(frontier: Frontier, pool: Candidates, row: int, reason: str) -> Seed:
    segment, frame = pool.ids[row].tolist()
    pair = tuple(pool.pairs[row].tolist())
    between = pair if pair in frontier.pairs else None
    return Seed(segment, frame, float(pool.ood[row]), int(pool.states[row]), between, reason)


def one_per_cell(pool: Candidates, rng: np.random.Generator) -> np.ndarray:
    """One of the least used frames of each microstate."""
    return np.flatnonzero(rank_within(pool.cells, rng.random(len(pool.cells)) - pool.uses) == 0)
