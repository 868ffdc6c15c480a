"""Policies: which frames the next segments start from. Each is a pure function of the frontier."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

import numpy as np

from tsdar.errors import InputError
from tsdar.frontier import Candidates, Frontier, rank_within
from tsdar.payoff import MEMORY_FRAMES

# Any frame of a segment trains the network. Each is valued as finding this many new microstates, and at more
# as the campaign ages: new microstates never run out, but lie ever higher up the walls.
WORTH_OF_A_FRAME = 0.006
REFINING_SHARES = (0.25, 0.5)  # least and most, once a barrier has been crossed
MOST_WALKING = 0.75  # of the exploring seeds
# Seeds are drawn, not simply ranked, because several bundles are seeded before the first of them reports.
RARITY_POWER = 3
PROMISE_POWER = 4


@dataclass(frozen=True)
class Seed:
    segment: int
    frame: int
    ood_score: float
    state: int
    between: tuple[int, int] | None
    reason: str
    walker: bool = False


Policy = Callable[[Frontier, int, np.random.Generator], list[Seed]]


def explore_and_refine(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """Transition states, rarely visited microstates, and walkers, each by how well it has been paying.

    Scores alone stall: before a barrier is crossed their peak is the middle of a basin, and after it the
    highest are near-copies of one frame.
    """
    worth = WORTH_OF_A_FRAME * np.sqrt(frontier.microstates.visits.sum() / MEMORY_FRAMES)
    walking, sampling = frontier.walking.rate, frontier.sampling.rate + worth
    refining_share = np.clip(worth / (worth + walking + sampling), *REFINING_SHARES)
    walking_share = min(walking / (walking + sampling), MOST_WALKING)

    share = int(count * refining_share + rng.random())
    pairs = [frontier.pairs[index] for index in rng.permutation(len(frontier.pairs))]
    in_turns = chain.from_iterable(zip_longest(*(refine(frontier, pair, share, rng) for pair in pairs)))
    seeds = {(seed.segment, seed.frame): seed for seed in islice(filter(None, in_turns), share)}
    for seed in least_counts(frontier, count, rng):
        if len(seeds) < count:
            seeds.setdefault((seed.segment, seed.frame), replace(seed, walker=rng.random() < walking_share))
    return list(seeds.values())


def refine(frontier: Frontier, pair: tuple[int, int], count: int, rng: np.random.Generator) -> list[Seed]:
    """High-scoring frames between two states, one per low-lying microstate, past the threshold of Eq. 8."""
    pool = frontier.candidates
    if pool is None or frontier.model is None:
        return []
    rows = pool.between(pair)
    rows = rows[pool.ood[rows] >= frontier.model.ood_threshold]
    rows = rows[rank_within(pool.cells[rows], pool.promise[rows]) == 0]
    rows = rows[frontier.microstates.low_lying(pool.cells[rows])]
    drawn = draw(rows, PROMISE_POWER * np.log(pool.promise[rows] + 1e-30), count, rng)
    reason = f"refine: a high OOD score between states {pair[0]} and {pair[1]}"
    return [seed_of(frontier, pool, row, reason) for row in drawn]


def least_counts(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """A frame from each of the least visited microstates."""
    if (pool := frontier.candidates) is None:
        return []
    rows = np.flatnonzero(rank_within(pool.cells, rng.random(len(pool.cells)) - pool.uses) == 0)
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
    best = rows[np.lexsort((rng.random(len(rows)), -pool.ood[rows]))[:count]]
    return [
        seed_of(frontier, pool, row, f"ood: rank {rank} by OOD score") for rank, row in enumerate(best, 1)
    ]


def plain(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """No seeds at all: the loop continues each trajectory from its end, with its velocities."""
    return []


POLICIES: dict[str, Policy] = {
    "tsdar": explore_and_refine,
    "ood": highest_scores,
    "least-counts": least_counts,
    "plain": plain,
}


def find_policy(name: str) -> Policy:
    if name not in POLICIES:
        raise InputError(f"there is no policy {name!r}. Choose one of: {', '.join(POLICIES)}")
    return POLICIES[name]


def draw(rows: np.ndarray, log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Weighted sampling without replacement, by the Gumbel top-k method."""
    return rows[np.argsort(-(log_weights + rng.gumbel(size=len(rows))))[:count]]


def seed_of(frontier: Frontier, pool: Candidates, row: int, reason: str) -> Seed:
    segment, frame = pool.ids[row].tolist()
    pair = tuple(pool.pairs[row].tolist())
    between = pair if pair in frontier.pairs else None
    return Seed(segment, frame, float(pool.ood[row]), int(pool.states[row]), between, reason)
