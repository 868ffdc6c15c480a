"""Flat walkers: transition-matrix Monte Carlo, with a short stretch of plain dynamics as its move.

Each attempted move from bin to bin is counted, and then kept with a probability that evens out the visits.
Walkers stay Boltzmann-distributed within each bin, so the reversible estimate from the counts is unbiased.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from tsdar.chart import BINS_PER_LEG, LEVELS, WIDE_CORE_LEVELS, Chart
from tsdar.markov_model import reversible_flux
from tsdar.records import Record

TEAMS = (
    4  # at least. A team is one task's walkers, which move in step so that their frames are binned together.
)
WALKERS_PER_TEAM = 8
BASIN_BINS = 2  # a basin gets at least as many visits as this many bins
PRIOR_FRAMES = 20  # the weight of the belief that transition paths keep to the crest
LEAST_ATTENTION, UNCLIMBED_SHARE = 0.03, 0.4
FEW_PASSAGES = 5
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
    kept: (
        np.ndarray
    )  # rows of (walker, bin, its passages so far, whether it is an unbiased sample of its bin)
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
    attention: np.ndarray  # (routes,) how much each matters to the answer, up to 1
    flux: np.ndarray

    @classmethod
    def of(cls, chart: Chart, counts: np.ndarray, passages: np.ndarray) -> "Guide":
        """`passages` counts those of walkers from core to core, (states, states)."""
        flux = equilibrium_flux(counts, apart=True)
        populations = flux.sum(axis=1)
        basins = np.bincount(chart.state_of_bin, populations)[chart.state_of_bin] + 1e-300
        capacities = np.array(
            [_narrowest_cut(flux, chart.along(route)) for route in range(len(chart.routes))]
        )
        shares, heights = _shares_and_heights(chart, capacities, basins)
        attention = np.maximum(shares * heights, LEAST_ATTENTION)
        # A low barrier can be slow to walk over all the same, and the answer needs every link.
        made = (passages + passages.T)[*np.transpose(chart.routes)] + FEW_PASSAGES
        visits = np.maximum(shares * np.clip(0.6 * heights * made.max() / made, heights, 1), LEAST_ATTENTION)
        known = populations > 0
        # A bin that holds less than the way over the top is a dead end, and gets fewer visits.
        visits, floors = (np.repeat(each, 2 * BINS_PER_LEG) for each in (visits, 2 * capacities + 1e-300))
        weights = known * np.maximum(visits / np.maximum(populations, floors), BASIN_BINS / basins)
        # Until its states are joined, a leg must be climbed further than it has been.
        highest = np.repeat(weights.reshape(-1, BINS_PER_LEG).max(axis=1), BINS_PER_LEG)
        unknown = 3 * np.where(highest > 0, highest, max(weights.max(), 1))
        return cls(np.where(known, weights, unknown), attention, flux)

    def shooting_rates(self, chart: Chart, trodden: np.ndarray) -> np.ndarray:
        """The relative chance of shooting from a walker in each bin: highest where a frame is likeliest to be on
        a transition path. `trodden` counts the frames of those found so far.

        Every bin near the top gets some, or a fast path that passes the best between two looks is never drawn.
        """
        populations, sides = self.flux.sum(axis=1) + 1e-300, chart.state_of_bin
        crossing = (self.flux * (sides[:, None] != sides)).sum(axis=1) / populations
        levels, shots = np.arange(chart.n_bins) % BINS_PER_LEG, np.zeros(chart.n_bins)
        for route, attention in enumerate(self.attention):
            bins = chart.along(route)
            crest = bins[levels[bins] >= LEVELS]
            top = populations[crest].sum()
            believed = np.maximum(4 * crossing[bins], np.isin(bins, crest))
            chance = (trodden[bins] * top / populations[bins] + PRIOR_FRAMES * believed) / (
                trodden[crest].sum() + PRIOR_FRAMES
            )
            chance = np.maximum(
                chance, 0.1 * (levels[bins] >= 0.7 * LEVELS) * np.minimum(top / populations[bins], 1)
            )
            density = (
                populations[bins] * np.minimum(chance, 1) ** 3 * (chart.cores(WIDE_CORE_LEVELS)[bins] < 0)
            )
            shots[bins] = attention * density / max(density.sum(), 1e-300) * (top > 1e-200)
        rates = shots / (self.weights * populations) * (populations > 1e-200)
        return rates / max(rates.max(), 1e-300)


def _shares_and_heights(
    chart: Chart, capacities: np.ndarray, basins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A route matters less if another way round carries more, or if its barrier is low. Both measures reach 1."""
    if not (climbed := capacities > 0).any():
        return np.ones(len(capacities)), np.ones(len(capacities))
    capacities = np.where(climbed, capacities, capacities.max())
    widest = np.zeros((chart.n_states, chart.n_states))
    first, second = np.transpose(chart.routes)
    np.maximum.at(widest, (first, second), capacities * climbed)
    widest = np.maximum(widest, widest.T)
    for via in range(chart.n_states):
        widest = np.maximum(widest, np.minimum(widest[:, via, None], widest[via]))
    shares = np.sqrt(capacities / np.maximum(widest[first, second], capacities))
    heights = np.log(basins[::BINS_PER_LEG].reshape(-1, 2).max(axis=1) / capacities + 1)
    return np.where(climbed, shares, UNCLIMBED_SHARE), (heights / heights[shares > 0.5].max()).clip(max=1)


def _narrowest_cut(flux: np.ndarray, bins: np.ndarray) -> float:
    """The least flux across any cut of these bins, above the cores: more than the route can carry."""
    ordered = flux[np.ix_(bins, bins)]
    across = np.array([ordered[:cut, cut:].sum() for cut in range(LEVELS // 2, len(bins) - LEVELS // 2)])
    return float(across[across > 0].min()) if across.any() else 0.0
