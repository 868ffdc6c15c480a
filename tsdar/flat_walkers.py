"""Flat walkers: transition-matrix Monte Carlo, with a short stretch of plain dynamics as its move.

Each attempted move from bin to bin is counted, and then kept with a probability that evens out the visits.
Walkers stay Boltzmann-distributed within each bin, so the reversible estimate from the counts is unbiased.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from tsdar.chart import BINS_PER_LEG, LEG_LEVELS, Chart
from tsdar.markov_model import reversible_flux
from tsdar.records import Record
from tsdar.state_links import first_apart

# A team is one task's walkers, which move in step so that their frames are binned together.
TEAMS = 4  # at least
WALKERS_PER_TEAM = 8
# Visits, against those of a bin on the main route: of a whole basin, of a bin in a core, and of any other bin that
# holds more than the top of a barrier, since it may yet turn out to lie on a route.
BASIN_VISITS, CORE_VISITS, OTHER_VISITS = 2, 0.12, 0.03
SCOUTING_VISITS = 0.5
ROUTE_VISITS = 60  # of all the bins that carry a pair's current
FEW_PASSAGES = 5
TINY = 1e-200
LEAST_ATTENTION = 0.02
LEDGE_SHARE = 0.1
# A frame is a transition state if its shots divide: (after this many, the lesser share is at least this many).
SCREEN = ((4, 1), (8, 2), (16, 6))


class Stint(Record):
    """What one team did in one task. Walkers are numbered across the teams."""

    moves: np.ndarray  # rows of (walker, from bin, to bin, attempts)
    passages: np.ndarray  # rows of (walker, from core, to core)
    shots: np.ndarray  # rows of (walker, bin, length of its path, whether a half reached no core)
    paths: np.ndarray  # the bins along each two-way shot, from core to core, end to end
    screens: np.ndarray  # rows of (walker, bin, state, state, kept frame): the last three −1 unless it passed
    segment: int
    kept: np.ndarray  # rows of (walker, bin, its passages so far, whether it is a fair sample of its bin)
    features: np.ndarray  # of the kept frames
    shapes: np.ndarray  # and distances within them, which see much that the features may not

    def counts(self, n_bins: int) -> np.ndarray:
        return count_moves(self.moves, n_bins)

    def split_paths(self) -> list[np.ndarray]:
        return np.split(self.paths, self.shots[:, 2].cumsum())[:-1]


def count_moves(moves: np.ndarray, n_bins: int) -> np.ndarray:
    return np.bincount(moves[:, 1] * n_bins + moves[:, 2], moves[:, 3], n_bins**2).reshape(n_bins, n_bins)


def equilibrium_flux(counts: np.ndarray, guess: np.ndarray | None = None, apart: bool = False) -> np.ndarray:
    """Per move, among the bins that are connected both ways to the busiest; or, `apart`, within each such set."""
    _, sets = connected_components(counts, connection="strong")
    visits = np.bincount(sets, counts.sum(axis=1))
    flux = np.zeros(counts.shape)
    for chosen in np.flatnonzero(np.bincount(sets) > 1) if apart else [visits.argmax()]:
        bins = np.flatnonzero(sets == chosen)
        if len(bins) > 1:
            usable = guess[bins] if guess is not None and guess[bins].all() else None
            flux[np.ix_(bins, bins)] = reversible_flux(counts[np.ix_(bins, bins)], usable)
    return flux


@dataclass(frozen=True)
class Guide:
    """Where walkers and their shots should go, by the counts so far."""

    weights: np.ndarray  # a move is kept with probability min(1, weight of its end ÷ weight of its start)
    shooting: np.ndarray  # the relative chance of shooting from a walker in each bin
    visits: np.ndarray  # that the weights will bring about
    attention: np.ndarray  # (pairs,) how much each of the chart's matters to the answer, up to 1

    @classmethod
    def of(cls, chart: Chart, counts: np.ndarray, passages: np.ndarray, scouting: bool = False) -> "Guide":
        """`passages` counts those of walkers from core to core, (states, states).

        A bin's error passes into the answer by its share of the reactive current, so that is its share of the visits.
        """
        flux = equilibrium_flux(counts, apart=True)
        populations, sides, cores = flux.sum(axis=1), chart.state_of_bin, chart.cores()
        known, basins = populations > 0, np.bincount(sides, populations) + TINY
        committors = _committors(flux, cores, chart.n_states)
        links = np.array([flux[cores == state].sum(axis=0) @ committors for state in range(chart.n_states)])
        np.fill_diagonal(links, 0)
        shares, heights = _shares_and_heights(chart, links, basins, _to_ledges(chart, populations, links))
        # The answer needs every link, and a low barrier may be quick to walk over, or not.
        made = (passages + passages.T)[*np.transpose(chart.pairs)] + FEW_PASSAGES
        needs = shares * np.clip(heights * made[(shares * heights).argmax()] / made, heights / 3, 1)

        visits, shots = np.zeros(chart.n_bins), np.zeros(chart.n_bins)
        for (i, j), need, attention in zip(chart.pairs, needs, shares * heights, strict=True):
            beside = np.isin(sides, (i, j))
            if not links[i, j]:
                visits = np.maximum(visits, beside * need)  # nothing, if there is a way round
                continue
            onward = flux * np.outer(committors[:, i], committors[:, j])
            current = np.abs(onward - onward.T).sum(axis=1) / (2 * links[i, j])
            could_matter = beside * np.minimum(populations / links[i, j], 1)
            floors = could_matter * (
                SCOUTING_VISITS if scouting else np.where(cores >= 0, CORE_VISITS, OTHER_VISITS)
            )
            visits = np.maximum(visits, need * np.maximum(ROUTE_VISITS * current / current.sum(), floors))
            # Wide enough that a fast path, which passes the very top between two looks, can still be drawn.
            near_the_top = populations * (committors[:, i] * committors[:, j]) ** 2.5
            shots += attention**2 * near_the_top / (near_the_top.sum() + TINY)

        weights = known * np.maximum(visits / (populations + TINY), BASIN_VISITS / basins[sides])
        visits = weights * populations
        # Where no walker has been yet, a leg must be climbed further.
        highest = np.repeat(weights.reshape(-1, BINS_PER_LEG).max(axis=1), BINS_PER_LEG)
        weights = np.where(known, weights, 2 * np.where(highest > 0, highest, max(weights.max(), 1)))
        shooting = shots / (visits + TINY)
        return cls(
            weights, shooting / (shooting.max() + TINY), visits, np.maximum(shares * heights, LEAST_ATTENTION)
        )


def _committors(flux: np.ndarray, cores: np.ndarray, n_states: int) -> np.ndarray:
    """(bins, states): the chance that a walker's moves, all kept, would reach each core first."""
    committors = (cores[:, None] == np.arange(n_states)).astype(float)
    _, sets = connected_components(flux > 0, directed=False)
    free = (cores < 0) & np.isin(sets, sets[cores >= 0])
    moves = flux[free] / flux[free].sum(axis=1, keepdims=True)
    committors[free] = np.linalg.solve(np.eye(len(moves)) - moves[:, free], moves @ committors).clip(0, 1)
    return committors


def _to_ledges(chart: Chart, populations: np.ndarray, links: np.ndarray) -> np.ndarray:
    """(pairs,): whether it leads to a *ledge*: a state whose core holds less than the top of every barrier.

    Diffusion on a high plateau is slow enough to make a state of it, and the climb to it would take most visits.
    """
    if len(chart.pairs) == 1 or first_apart(links > 0):
        return np.zeros(len(chart.pairs), bool)
    by_route = populations.reshape(-1, 2, BINS_PER_LEG)[..., LEG_LEVELS:].sum(axis=(1, 2))
    crests = np.bincount([chart.pairs.index(route) for route in chart.routes], by_route)
    ledges = np.bincount(chart.cores() + 1, populations)[1:] < crests.min()
    # One that lies on the only way between two other states is part of their barrier.
    dead_ends = (~ledges).sum() > 1 and not first_apart(links[np.ix_(~ledges, ~ledges)] > 0)
    return ledges[np.array(chart.pairs)].any(axis=1) & dead_ends


def _shares_and_heights(
    chart: Chart, links: np.ndarray, basins: np.ndarray, to_ledges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A pair matters less if a way round carries more, or if its barrier is low. Both are 1 until it is joined."""
    first, second = np.transpose(chart.pairs)
    widest = links
    for via in range(chart.n_states):
        widest = np.maximum(widest, np.minimum(widest[:, via, None], widest[via]))
    direct, best = links[first, second], widest[first, second]
    heights = np.log(np.maximum(basins[first], basins[second]) / (best + TINY) + 1)
    heights = np.where(best > 0, heights / heights[(best > 0) & ~to_ledges].max(initial=TINY), 1)
    shares = np.minimum(np.sqrt((direct + TINY) / (best + TINY)), np.where(to_ledges, LEDGE_SHARE, 1))
    return shares, np.minimum(heights, 1)
