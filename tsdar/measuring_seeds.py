"""Long segments for a Markov model: where they start, and how long they run."""

import numpy as np

from tsdar.frontier import Frontier
from tsdar.reweighting import progress_along
from tsdar.seeds import Seed, seed_of
from tsdar.simple_policies import least_counts

REASON = "measure: a stage of the route"
STAGES = 12  # of a route, from the middle of one state to that of the other
RARITY_POWER = 4
FEWEST_SEGMENTS = 400
LONGEST_SEGMENT = 4  # in usual lengths


def along_routes(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """Seeds that even out the visits along each route, and leave their spread across it to the dynamics.

    A passage time is a product of the chances of climbing each stage, so every stage counts alike. Seeding by
    least counts alone would spend most of the budget on walls that no path touches.
    """
    pool, cells = frontier.candidates, frontier.microstates
    if pool is None or frontier.model is None:
        return least_counts(frontier, count, rng)
    points, scores = cells.project(cells.centres), frontier.model.score(cells.centres)
    candidates = np.bincount(pool.cells, minlength=len(points))
    visits = np.maximum(cells.visits, 1) * (candidates > 0)
    middles = {
        state: np.average(points[members], axis=0, weights=visits[members] ** 2)
        for state in range(frontier.model.n_states)
        if visits[members := scores.states == state].any()
    }

    stages: list[tuple[tuple[int, int], np.ndarray]] = []
    for i, j in frontier.pairs:
        if i in middles and j in middles:
            progress = np.clip(progress_along(points, middles[i], middles[j]), 0, 1)
            stage = np.where(np.isin(scores.states, (i, j)) & (visits > 0), np.rint(progress * STAGES), -1)
            stages += [((i, j), np.flatnonzero(stage == each)) for each in np.unique(stage[stage >= 0])]
    if not stages:
        return least_counts(frontier, count, rng)

    rarity = np.array([visits[members].sum() for _, members in stages]) ** -RARITY_POWER
    seeds = []
    for index in rng.choice(len(stages), count, p=rarity / rarity.sum()):
        (i, j), members = stages[index]
        cell = rng.choice(members, p=visits[members] / visits[members].sum())
        rows = np.flatnonzero(pool.cells == cell)
        # The newest frames, and not those of highest score, which lie at the microstate's uphill edge.
        row = rng.choice(rows[-2:])
        seeds.append(seed_of(frontier, pool, row, f"{REASON} between states {i} and {j}"))
    return seeds


def measuring_frames(usual_frames: int, shot_frames: float, budget_frames: int) -> int:
    """The length of a measuring segment: that of a typical shot. The rest of a longer one is spent in a basin.

    It is never shorter than usual, and the measuring budget must still pay for many.
    """
    longest = min(LONGEST_SEGMENT * usual_frames, budget_frames // FEWEST_SEGMENTS)
    return max(usual_frames, min(round(shot_frames), longest))
