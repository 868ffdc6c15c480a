"""The default policy, which shares its seeds between finding new states and refining the ridges between them."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from tsdar.clustering import squared_distances
from tsdar.frontier import Frontier, rank_within
from tsdar.microstates import PASS_DEPTH_KT
from tsdar.payoff import MEMORY_FRAMES
from tsdar.pieces import FrameId
from tsdar.ridge import Ridge
from tsdar.seeds import RARITY_POWER, Seed, draw, one_per_cell, seed_of
from tsdar.simple_policies import least_counts
from tsdar.state_links import Pair, bridges, first_apart, links_of

# Any frame of a segment trains the network. Each is valued as finding this many new microstates, and at more
# as the campaign ages: new microstates never run out, but lie ever higher up the walls.
WORTH_OF_A_FRAME = 0.006
REFINING_SHARES = (0.1, 0.5)  # least and most, once a barrier has been crossed
SHARE_FOR_A_NEW_RIDGE = 0.75
# A ridge's need is halved once segments have visited it so often, or if it holds this share of their frames.
WELL_KNOWN_VISITS, BUSY_RIDGE = 400, 0.08
CLIMBING, ON_THE_RIDGE = 0.35, 0.25  # of the refining seeds, those that start walkers
FALLS_PER_SEGMENT, FEWEST_FRAMES = 5, 10  # a segment from a ridge teaches little once it has fallen
TRYING, SETTLING = 0.15, 0.5  # of the exploring seeds
SETTLED_VISITS, REMOTE_RADII = 150, 4  # a place is remote with fewer visits within so many radii
LINGERING_VISITS = 8  # to one microstate
COMPARED_CELLS = 200
PROVING_FRAMES = 3  # that fell both ways
DEEP_IN_A_BASIN = 0.02  # of the OOD threshold
MOST_WALKING = 0.9  # of the rest
WALKERS_ODDS = 4  # what a walker finds lies further over a barrier, and counts so many times
PROMISE_POWER = 4


def explore_and_refine(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """Transition states, rarely visited microstates, and walkers, each by how well it has been paying.

    Scores alone stall: before a barrier is crossed their peak is the middle of a basin, and after it the
    highest are near-copies of one frame.
    """
    worth = WORTH_OF_A_FRAME * np.sqrt(frontier.microstates.visits.sum() / MEMORY_FRAMES)
    walking, sampling = frontier.walking.rate, frontier.sampling.rate + worth
    walking_share = min(1 / (1 + sampling / (WALKERS_ODDS * walking)), MOST_WALKING)
    pairs = linking_pairs(frontier) if frontier.aims.pairs is None else frontier.aims.pairs
    needs = np.array([_need(frontier, pair) for pair in pairs])
    if (refining_share := frontier.aims.refining_share) is None:
        by_payoff = np.clip(worth / (worth + walking + sampling), *REFINING_SHARES)
        refining_share = max(by_payoff, SHARE_FOR_A_NEW_RIDGE * needs.max(initial=0))

    seeds: dict[FrameId, Seed] = {}

    def take(offered: Iterable[Seed]) -> None:
        for seed in offered:
            if len(seeds) < count:
                seeds.setdefault((seed.segment, seed.frame), seed)

    if pairs:
        shares = rng.multinomial(int(count * refining_share + rng.random()), needs**2 / (needs**2).sum())
        for pair, share in zip(pairs, shares.tolist(), strict=True):
            take(_refining_seeds(frontier, pair, share, rng) if share else [])
    take(_settling_seeds(frontier, count - len(seeds), rng))
    exploring = [towards_the_goal(frontier, count, rng), least_counts(frontier, count, rng)]
    in_turns = filter(None, chain(*zip_longest(*(exploring[index] for index in rng.permutation(2)))))
    take(replace(seed, walker=rng.random() < walking_share) for seed in in_turns)
    if len(seeds) < count and frontier.candidates is not None:
        spare = "explore: a further frame, since every microstate has a seed"
        rows = rng.permutation(len(frontier.candidates.ids))[:count]
        take(seed_of(frontier, frontier.candidates, row, spare) for row in rows)
    return list(seeds.values())


def _need(frontier: Frontier, pair: tuple[int, int]) -> float:
    """1 for a ridge that the network has never seen, and near 0 for one that segments cross by themselves."""
    if (pool := frontier.candidates) is None:
        return 1.0
    cells = np.unique(pool.cells[frontier.on_the_ridge(pair)])
    visits = frontier.microstates.trained_visits
    known = visits[cells].sum()
    return float(1 / (1 + known / WELL_KNOWN_VISITS + (known / max(visits.sum(), 1) / BUSY_RIDGE) ** 2))


def _settling_seeds(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """Some of `count` seeds, at places far from most segments. A basin is no state until several have stayed in it.

    Low-lying places get a trial. Once a segment has lingered in one, it gets more.
    """
    if (pool := frontier.candidates) is None:
        return []
    cells, rows = frontier.microstates, one_per_cell(pool, rng)
    trained = cells.trained_visits
    rows = rng.permutation(rows[trained[pool.cells[rows]] < SETTLED_VISITS])[:COMPARED_CELLS]
    gaps = squared_distances(cells.project(pool.features[rows]), cells.project(cells.centres))
    nearby = (gaps < (REMOTE_RADII * cells.radius) ** 2) @ trained
    remote = nearby < min(SETTLED_VISITS, trained.sum() / 4)
    lingered = rows[remote & (trained[pool.cells[rows]] >= LINGERING_VISITS)]
    if len(lingered):
        drawn = draw(lingered, np.log(trained[pool.cells[lingered]]), rng.binomial(count, SETTLING), rng)
    else:
        rows, nearby = rows[remote], nearby[remote]
        low = cells.low_lying(pool.cells[rows])
        drawn = draw(rows[low], -2 * np.log1p(nearby[low]), rng.binomial(count, TRYING), rng)
    return [seed_of(frontier, pool, row, "explore: a place where few segments have stayed") for row in drawn]


def linking_pairs(frontier: Frontier) -> list[tuple[int, int]]:
    """The pairs that trajectories cross between, those with a ridge that walkers have found to be no higher
    than theirs, for a state that is in none its two nearest neighbours, and the nearest pair between two groups.
    """
    pairs = frontier.pairs
    if (pool := frontier.candidates) is None or len(states := np.unique(pool.states).tolist()) < 2:
        return pairs

    def height(pair: tuple[int, int]) -> float:
        rows = pool.between(pair)
        return frontier.microstates.lowest_energy_kt(pool.cells[rows[on_a_ridge[rows]]])

    on_a_ridge = pool.ridge_promise(frontier.model.ood_threshold if frontier.model else np.inf) > 0
    highest = max(map(height, pairs), default=np.inf) + PASS_DEPTH_KT
    proved, frames = np.unique(pool.pairs[pool.balanced], axis=0, return_counts=True)
    others = [(i, j) for i, j in proved[frames >= PROVING_FRAMES].tolist() if (i, j) not in pairs]
    pairs += [pair for pair in others if height(pair) <= highest]
    points = frontier.microstates.project(pool.features)
    # Where no segment has been, the network guesses. So the nearest state alone is often the wrong one.
    for state in [state for state in states if not any(state in pair for pair in pairs)]:
        inside = pool.states == state
        gaps = squared_distances(points[inside], points[~inside]).min(axis=0)
        neighbours = list(dict.fromkeys(pool.states[~inside][gaps.argsort()].tolist()))[:2]
        pairs += [(min(state, other), max(state, other)) for other in neighbours]
    return list(dict.fromkeys(pairs + _between_groups(pairs, points, pool.states)))


def _between_groups(pairs: list[Pair], points: np.ndarray, states: np.ndarray) -> list[Pair]:
    """Two starting structures can each grow a group of states, with no crossing from one group to the other."""
    seen, size = np.unique(states), 1 + max(states.max(), *map(max, pairs))
    if not first_apart(links_of(pairs, size)):
        return []
    middles = np.array([points[states == state].mean(axis=0) for state in seen])
    gaps = np.full((size, size), np.inf)
    gaps[np.ix_(seen, seen)] = squared_distances(middles, middles)
    return bridges(pairs, gaps)


def _refining_seeds(
    frontier: Frontier, pair: tuple[int, int], count: int, rng: np.random.Generator
) -> list[Seed]:
    """Walkers that cross anew from either basin, walkers along the ridge, and segments that train the network."""
    if (pool := frontier.candidates) is None:
        return []
    visits = frontier.microstates.trained_visits[pool.cells]
    bottoms = [np.flatnonzero(pool.states == state) for state in pair]
    bottoms = [draw(rows, RARITY_POWER * np.log(visits[rows] + 1), count, rng) for rows in bottoms]
    tops, seeds = _ridge_rows(frontier, pair, count, rng), []
    enough = None
    if (fall := frontier.falls.mean_frames) and frontier.model:
        enough = round(max(FALLS_PER_SEGMENT * max(fall, frontier.model.lag), FEWEST_FRAMES))
    for turn, luck in enumerate(rng.random(count)):
        side = int(rng.integers(2))
        if turn < len(tops) and luck > CLIMBING + ON_THE_RIDGE:
            seeds.append(replace(seed_of(frontier, pool, tops[turn], _on_top_of(pair)), enough_frames=enough))
            continue
        if turn < len(tops) and luck > CLIMBING:
            start = target = tops[turn]
            reason = f"refine: walks along the ridge between states {pair[0]} and {pair[1]}"
        elif turn < min(map(len, bottoms)):
            # Heading for the other basin can find a lower pass than any that is known.
            aimed = turn < len(tops) and rng.random() < 0.5
            start, target = bottoms[side][turn], tops[turn] if aimed else bottoms[1 - side][turn]
            reason = f"refine: climbs from state {pair[side]} to the ridge with state {pair[1 - side]}"
        else:
            continue
        ridge = Ridge(pair=pair, target=frontier.microstates.project(pool.features[target]).tolist())
        seeds.append(replace(seed_of(frontier, pool, start, reason), between=pair, walker=True, ridge=ridge))
    return seeds


def refine(frontier: Frontier, pair: tuple[int, int], count: int, rng: np.random.Generator) -> list[Seed]:
    """Distinct frames on the ridge between two states, spread over its low-lying microstates."""
    if (pool := frontier.candidates) is None:
        return []
    return [seed_of(frontier, pool, row, _on_top_of(pair)) for row in _ridge_rows(frontier, pair, count, rng)]


def _on_top_of(pair: tuple[int, int]) -> str:
    return f"refine: a high OOD score between states {pair[0]} and {pair[1]}"


def _ridge_rows(
    frontier: Frontier, pair: tuple[int, int], count: int, rng: np.random.Generator
) -> np.ndarray:
    if (pool := frontier.candidates) is None or frontier.model is None:
        return np.zeros(0, np.intp)
    merit = pool.ridge_promise(frontier.model.ood_threshold)
    rows = pool.distinct(merit * (pool.pairs == sorted(pair)).all(axis=1))
    # A ridge that the network has only guessed may lie low on a basin's wall, and a walker may have balanced deep in
    # a basin by chance. Neither must rule out a real ridge.
    raised = rows[pool.ood[rows] >= DEEP_IN_A_BASIN * frontier.model.ood_threshold]
    rows = np.union1d(frontier.low_lying(raised), frontier.low_lying(rows[pool.balanced[rows]]))
    turns = rank_within(pool.cells[rows], merit[rows])
    return draw(rows, PROMISE_POWER * np.log(merit[rows]) - 2 * np.log1p(turns), count, rng)


def towards_the_goal(frontier: Frontier, count: int, rng: np.random.Generator) -> list[Seed]:
    """FAST (Zimmerman and Bowman 2015): microstates by nearness to the goal plus rarity, each scaled to 0–1."""
    pool, gaps = frontier.candidates, frontier.aims.goal_gaps
    if pool is None or gaps is None or gaps.min() == 0:
        return []
    rows = np.flatnonzero(rank_within(pool.cells, -gaps) == 0)
    visits = frontier.microstates.visits[pool.cells[rows]]
    rewards = sum((cost.max() - cost) / (np.ptp(cost) or 1) for cost in (gaps[rows], visits))
    ranks = np.argsort(np.argsort(-rewards))
    return [
        seed_of(frontier, pool, row, "explore: near the goal, and rarely visited")
        for row in draw(rows, -2 * np.log1p(ranks), count, rng)
    ]
