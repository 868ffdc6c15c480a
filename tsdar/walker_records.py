"""What flat walkers and their shots recorded, and the quantities that any part of it gives.

The flux between cores comes from two-way shots (Hummer, J. Chem. Phys. 120, 516 (2004)). A path may have been
drawn from any of its frames, so it is weighted by one over the summed chances of that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import bdtr, ndtri  # scipy.stats would add a fifth to the service's start

from tsdar.chart import BINS_PER_LEG, CORE_LEVELS, WIDE_CORE_LEVELS, Chart
from tsdar.flat_walkers import SCREEN, TEAMS, WALKERS_PER_TEAM, Stint, count_moves, equilibrium_flux
from tsdar.state_links import first_apart

GROUPS = TEAMS * WALKERS_PER_TEAM  # where there are more walkers, several count as one
NEGLIGIBLE = 0.01  # of the least of the other states' populations
PROFILE_EDGES = np.linspace(-1.25, 1.25, 32)


@dataclass(frozen=True)
class WalkerRecords:
    """Stints, joined. The first column of each array is a *unit*: twice the walker, plus one in the later half."""

    chart: Chart
    check_ps: float  # between the frames of a shot's path
    moves: np.ndarray
    passages: np.ndarray
    shots: np.ndarray
    screens: np.ndarray
    kept: np.ndarray
    features: np.ndarray
    shapes: np.ndarray
    paths: list[np.ndarray]

    @classmethod
    def join(cls, chart: Chart, stints: Sequence[Stint], check_ps: float) -> "WalkerRecords":
        def joined(name: str) -> np.ndarray:
            parts = [getattr(stint, name).astype(np.int64) for stint in stints]
            for index, part in enumerate(parts):
                part[:, 0] = 2 * (part[:, 0] % GROUPS) + (2 * index >= len(parts))
            return np.concatenate(parts)

        tables = {name: joined(name) for name in ("moves", "passages", "shots", "screens", "kept")}
        tables |= {
            name: np.concatenate([getattr(s, name) for s in stints]) for name in ("features", "shapes")
        }
        paths = [path for stint in stints for path in stint.split_paths()]
        return cls(chart, check_ps, paths=paths, **tables)

    @cached_property
    def crossings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shots that cross, their visits to each bin, and (shots, 2 sizes of core, states, states) crossings."""
        chart, rows, visits, crossings = self.chart, [], [], []
        sizes = [chart.cores(levels) for levels in (CORE_LEVELS, WIDE_CORE_LEVELS)]
        for row, path in enumerate(self.paths):
            if np.ptp(chart.state_of_bin[path]):
                made = np.zeros((2, chart.n_states, chart.n_states))
                for size, cores in enumerate(sizes):
                    visited = cores[path]
                    visited[[0, -1]] = chart.state_of_bin[path[[0, -1]]]  # an undecided half ends on its side
                    visited = visited[visited >= 0]
                    np.add.at(made[size], (visited[:-1], visited[1:]), visited[:-1] != visited[1:])
                rows.append(row)
                visits.append(np.bincount(path, minlength=chart.n_bins))
                crossings.append(made + made.mT)
        return (
            np.array(rows, int),
            np.reshape(visits, (-1, chart.n_bins)),
            np.reshape(crossings, (-1, 2, chart.n_states, chart.n_states)),
        )

    @cached_property
    def profile_bins(self) -> np.ndarray:
        """(pairs, kept frames): each frame's place between each pair of states, or −1 if it is elsewhere."""
        chart, bins = self.chart, self.kept[:, 1]
        progress, legs, states = chart.progress(self.features), bins // BINS_PER_LEG, chart.state_of_bin[bins]
        in_core = chart.cores(WIDE_CORE_LEVELS)[bins] >= 0
        places = np.full((len(chart.pairs), len(bins)), -1)
        for row, pair in enumerate(chart.pairs):
            for side, state in enumerate(pair):
                own = [2 * route + side for route, between in enumerate(chart.routes) if between == pair]
                climbed, rows = (
                    progress[:, own].max(axis=1),
                    (states == state) & (in_core | np.isin(legs, own)),
                )
                # Rescaled, since the top was known only roughly when the legs were drawn.
                top = climbed[rows & (bins % BINS_PER_LEG == BINS_PER_LEG - 1)]
                along = (np.minimum(climbed / (np.median(top) if len(top) else 1), 1) - 1) * (-1) ** side
                rows &= np.abs(along) < PROFILE_EDGES[-1]
                places[row, rows] = np.digitize(along[rows], PROFILE_EDGES) - 1
        return places

    def path_weights(self, bins: np.ndarray, shot: np.ndarray) -> np.ndarray:
        """Each crossing shot's share of the flux per ps. `shot` marks the shots that count."""
        rows, visits, _ = self.crossings
        shot = shot & (bins[self.shots[:, 1]] > 0)
        chances = np.bincount(self.shots[shot, 1], minlength=len(bins)) / np.where(bins > 0, bins, np.inf)
        return shot[rows] / (2 * self.check_ps * np.maximum(visits @ chances, 1e-300))

    def screen_weights(self, bins: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Each screened frame's share of the population. Screens are a fixed share of the shots in every bin."""
        shots = np.bincount(self.shots[units[self.shots[:, 0]], 1], minlength=len(bins))
        screened = units[self.screens[:, 0]]
        return (
            screened
            * (bins / np.maximum(shots, 1))[self.screens[:, 1]]
            * shots.sum()
            / max(screened.sum(), 1)
        )

    def frame_weights(self, bins: np.ndarray, units: np.ndarray) -> np.ndarray:
        counted = units[self.kept[:, 0]] & (self.kept[:, 3] > 0)
        frames = np.bincount(self.kept[counted, 1], minlength=len(bins))
        return counted * (bins / np.maximum(frames, 1))[self.kept[:, 1]]

    def measure(self, units: np.ndarray, guess: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Every quantity, on the scale on which its error is normal, from the units that are marked."""
        chart = self.chart
        bins = equilibrium_flux(count_moves(self.moves[units[self.moves[:, 0]]], chart.n_bins), guess).sum(
            axis=1
        )
        states = np.bincount(chart.state_of_bin, bins)
        fluxes = np.tensordot(self.path_weights(bins, units[self.shots[:, 0]]), self.crossings[2], 1)
        tops = np.zeros((chart.n_states + 1, chart.n_states + 1))
        np.add.at(tops, tuple(self.screens[:, 2:4].T), self.screen_weights(bins, units))
        weights = self.frame_weights(bins, units)
        profiles = np.array(
            [np.bincount(row + 1, weights, len(PROFILE_EDGES))[1:] for row in self.profile_bins]
        )
        with np.errstate(all="ignore"):
            return {
                "bins": bins,
                "populations": np.log(states / ((1 - np.eye(len(states))) @ states)),
                "times": np.log(_passage_times(fluxes[0], states)),
                "times with wide cores": np.log(_passage_times(fluxes[1], states)),
                "barriers": -np.log((tops + tops.T)[:-1, :-1] * _band_over_screen() / states[:, None]),
                "profiles": -np.log(profiles / profiles.max(axis=1, keepdims=True)),
            }


def can_ignore(populations: np.ndarray, kept: np.ndarray) -> bool:
    """Whether the states that are not `kept` are so slight that no answer for the others depends on them."""
    return kept.sum() > 1 and bool(populations[~kept].sum() <= NEGLIGIBLE * populations[kept].min())


def _passage_times(flux: np.ndarray, populations: np.ndarray) -> np.ndarray:
    """(from, to): the mean time from entering one core to reaching another, by any way round."""
    times, reached = np.full(flux.shape, np.nan), flux.sum(axis=1) > 0
    if can_ignore(populations, reached) and not first_apart(flux[np.ix_(reached, reached)] > 0):
        laplacian = np.diag(flux.sum(axis=1)) - flux
        for target in np.flatnonzero(reached):
            rest = reached & (np.arange(len(flux)) != target)
            times[rest, target] = np.linalg.solve(laplacian[np.ix_(rest, rest)], populations[rest])
    return times


@cache
def _band_over_screen() -> float:
    """The population with a committor in 0.4–0.6, over that which passes the screen, on a parabolic barrier."""
    committors = np.linspace(0.0025, 0.9975, 200)
    alive, taken = np.ones((1, len(committors))), 0
    for shots, fewest in SCREEN:
        more = np.diff(
            bdtr(np.arange(shots - taken + 1)[:, None], shots - taken, committors), axis=0, prepend=0
        )
        alive = np.array([np.convolve(*columns) for columns in zip(alive.T, more.T, strict=True)]).T
        alive[:fewest] = alive[shots - fewest + 1 :] = 0
        taken = shots
    density = np.exp(ndtri(committors) ** 2)
    return float(density[np.abs(committors - 0.5) < 0.1].sum() / (alive.sum(axis=0) @ density))
