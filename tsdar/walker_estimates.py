"""Populations, passage times, barriers and profiles from flat walkers and their shots, with a jackknife's errors.

The flux between cores comes from two-way shots (Hummer, J. Chem. Phys. 120, 516 (2004)). A path may have been
drawn from any of its frames, so it is weighted by one over the summed chances of that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import permutations

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, ndtri, stdtrit
from scipy.stats import binom

from tsdar.chart import BINS_PER_LEG, CORE_LEVELS, WIDE_CORE_LEVELS, Chart
from tsdar.committors import MOST_UNDECIDED
from tsdar.estimates import Estimates, Passage
from tsdar.flat_walkers import SCREEN, TEAMS, WALKERS_PER_TEAM, Stint, count_moves, equilibrium_flux
from tsdar.results import Estimate, Profile

GROUPS = TEAMS * WALKERS_PER_TEAM  # where there are more walkers, several count as one
FEWEST_PASSAGES = 24  # of walkers, from core to core
FEWEST_WALKERS = 10  # that made them
FEWEST_PATHS = 15  # effective number of reactive shots
FEWEST_SCREENED = 6  # effective number of frames that were found to be transition states
MOST_PERSISTENCE = 0.6  # correlation between a walker's error in the first half of the run and in the second
STUCK_PERSISTENCE = 0.75  # the same, of its shape
RIGID_NM = 0.002
MOST_DRIFT = 4.0  # standard errors between the halves
MOST_CORE_EFFECT = np.log(1.5)
WIDEST = np.log(10)
LOWEST_BARRIER_KT = 3
# Errors that no amount of walking removes, as logarithms: the time step's, and the width of the screen's kernel.
TIME_STEP_ERROR, SCREEN_ERROR = 0.03, 0.08
PROFILE_EDGES = np.linspace(-1.25, 1.25, 32)

LONGER = "A larger budget would help."
STUCK = (
    "Flat walkers stayed apart in some slow motion, so the intervals cover the answers on both sides of it, and are "
    "null where that is too wide. Features that show that motion would help."
)


@dataclass(frozen=True)
class _Records:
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
    def join(cls, chart: Chart, stints: Sequence[Stint], check_ps: float) -> "_Records":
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


@dataclass(frozen=True)
class Measurement:
    estimates: Estimates
    frame_weights: (
        np.ndarray
    )  # of the stints' kept frames, end to end; rough unless the populations are known
    screen_weights: np.ndarray  # and of their screens
    slow_motion: bool = False  # whether walkers were found to stay apart


def estimate(chart: Chart, stints: Sequence[Stint], check_ps: float) -> Measurement:
    """`stints` are in order, and those of the burn-in are left out."""
    records = _Records.join(chart, stints, check_ps)
    units = np.arange(2 * (records.moves[:, 0].max() // 2 + 1))
    whole = records.measure(units >= 0)
    weights = (
        records.frame_weights(whole["bins"], units >= 0),
        records.screen_weights(whole["bins"], units >= 0),
    )
    if doubt := _too_few_passages(records):
        return Measurement(Estimates(doubts=[doubt]), *weights)
    walkers = np.unique(records.moves[:, 0] // 2)
    without = [records.measure(units // 2 != walker, whole["bins"]) for walker in walkers]
    with np.errstate(all="ignore"):
        errors = {
            name: np.std([each[name] for each in without], axis=0) * np.sqrt(len(walkers) - 1)
            for name in whole
        }
    if doubt := _disagreement(records, units, walkers, whole, errors):
        return Measurement(Estimates(doubts=[doubt]), *weights, slow_motion=True)

    t = stdtrit(len(walkers) - 1, 0.975)
    reach = {name: t * np.hypot(error, TIME_STEP_ERROR) for name, error in errors.items()}
    reach["barriers"] = np.hypot(reach["barriers"], t * SCREEN_ERROR)
    # Where walkers are stuck on either side of some motion, the truth may lie with either group.
    camps = _camps(records, walkers)
    for camp in camps:
        alone = records.measure(np.isin(units // 2, camp), whole["bins"])
        with np.errstate(all="ignore"):
            for name, half in reach.items():
                own = np.abs(alone[name] - whole[name]) + t * errors[name] * np.sqrt(len(walkers) / len(camp))
                reach[name] = np.maximum(half, own)
    doubts = [STUCK] if camps else []
    populations = [
        _interval(value, half, expit)
        for value, half in zip(whole["populations"], reach["populations"], strict=True)
    ]
    if None in populations:
        doubts.append(f"A population is null because its interval spans more than a factor of ten. {LONGER}")
    passages = _passages(records, whole, reach, doubts)
    profiles = []
    for pair, energies, half in zip(chart.pairs, whole["profiles"], reach["profiles"], strict=True):
        known = np.isfinite(half)
        if known[len(known) // 2]:
            profiles.append(
                Profile(
                    between=pair,
                    method="flat walkers",
                    progress=((PROFILE_EDGES[1:] + PROFILE_EDGES[:-1]) / 2)[known].round(4).tolist(),
                    free_energy_kt=energies[known].tolist(),
                    error_kt=half[known].tolist(),
                )
            )
    estimates = Estimates(populations=populations, passages=passages, profiles=profiles, doubts=doubts)
    return Measurement(estimates, *weights, slow_motion=bool(camps) and None in populations)


def _too_few_passages(records: _Records) -> str | None:
    """A walker that has not been over the barriers and back still remembers where it was put."""
    n_states = records.chart.n_states
    walkers, ends = records.passages[:, 0] // 2, np.sort(records.passages[:, 1:], axis=1)
    links = np.zeros((n_states, n_states), bool)
    for pair in np.unique(ends, axis=0):
        made = walkers[(ends == pair).all(axis=1)]
        links[tuple(pair)] = len(made) >= FEWEST_PASSAGES and len(set(made)) >= FEWEST_WALKERS
    if apart := first_apart(links):
        return (
            f"Flat walkers have passed too seldom between states {apart[0]} and {apart[1]} to weigh one against "
            f"the other. {LONGER} So might features that resolve the barrier better."
        )
    return None


def _disagreement(
    records: _Records,
    units: np.ndarray,
    walkers: np.ndarray,
    whole: dict[str, np.ndarray],
    errors: dict[str, np.ndarray],
) -> str | None:
    """A slow motion across the routes keeps each walker to an answer of its own, or makes the answer drift."""

    def flat(values: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([values["populations"], values["times"].ravel()])

    error = flat(errors)
    judged = np.isfinite(error) & (error > TIME_STEP_ERROR / 2)  # a smaller disagreement harms nothing
    early, late = (
        np.array([flat(records.measure(units != 2 * walker + half, whole["bins"])) for walker in walkers])[
            :, judged
        ]
        - flat(whole)[judged]
        for half in (0, 1)
    )
    drift = 2 * np.abs(early.sum(axis=0) - late.sum(axis=0)) / (2 * np.hypot(error[judged], TIME_STEP_ERROR))
    # By ranks, or one walker with a heavy path in each half would decide.
    early, late = (each.argsort(axis=0).argsort(axis=0) - (len(walkers) - 1) / 2 for each in (early, late))
    persistence = (early * late).sum(axis=0) / (early**2).sum(axis=0)
    if (persistence > MOST_PERSISTENCE).any() or (drift > MOST_DRIFT).any():
        return (
            "Flat walkers disagree with each other, or with their own past, so some slow motion is not being "
            "averaged over. Features that show that motion would help, or a much larger budget."
        )
    return None


def _camps(records: _Records, walkers: np.ndarray) -> list[np.ndarray]:
    """The two groups of walkers whose shapes stay apart all through the run, bin for bin; if there are such."""
    units, bins = records.kept[:, :2].T
    if len(np.unique(units)) < 2 * len(walkers):
        return []
    unexplained = records.shapes - _means(records.shapes, bins)[bins]
    early, late = (_means(unexplained, units)[2 * walkers + half] for half in (0, 1))
    early, late = early - early.mean(axis=0), late - late.mean(axis=0)
    persistence = (
        2 * (early * late).sum(axis=0) / ((early**2 + late**2).sum(axis=0) + RIGID_NM**2 * len(walkers))
    )
    if persistence.max() < STUCK_PERSISTENCE:
        return []
    place = (early + late)[:, persistence.argmax()]
    beyond = place > (place.min() + place.max()) / 2
    return [walkers[beyond], walkers[~beyond]]


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums / np.maximum(np.bincount(groups), 1)[:, None]


def _passages(
    records: _Records, whole: dict[str, np.ndarray], reach: dict[str, np.ndarray], doubts: list[str]
) -> list[Passage]:
    n_states, everything = records.chart.n_states, np.ones(len(records.shots), bool)
    flows = records.path_weights(whole["bins"], everything)[:, None, None] * records.crossings[2][:, 0]
    screened = records.screen_weights(whole["bins"], np.ones(records.moves[:, 0].max() + 2, bool))
    timed = False
    if apart := first_apart(_effective_count(flows) >= FEWEST_PATHS):
        doubts.append(
            f"Too few two-way shots have joined states {apart[0]} and {apart[1]} to time them. {LONGER}"
        )
    elif records.shots[:, 3].mean() > MOST_UNDECIDED:
        doubts.append(
            "Passage times are null because many shots reached no core. There may be a state that has not been "
            "found yet: try a higher model.n_states, or a larger share for exploring."
        )
    else:
        timed = True

    passages = []
    for pair in permutations(range(n_states), 2):
        time = barrier = None
        core_effect = abs(whole["times"][pair] - whole["times with wide cores"][pair]) if timed else 0
        if core_effect > MOST_CORE_EFFECT:
            doubts.append(
                f"The passage time from {pair[0]} to {pair[1]} depends on where the cores are drawn, so it is "
                "null: the barrier is too low for the two states to have a rate."
            )
        elif timed and not (
            time := _interval(whole["times"][pair], reach["times"][pair] + core_effect, np.exp)
        ):
            doubts.append(
                f"The passage time from {pair[0]} to {pair[1]} is not known to a factor of ten. {LONGER}"
            )
        if (
            _effective_count(screened[(records.screens[:, 2:4] == sorted(pair)).all(axis=1)])
            >= FEWEST_SCREENED
        ):
            barrier = _interval(whole["barriers"][pair], reach["barriers"][pair], np.positive)
        if barrier and min(barrier.value, whole["barriers"][pair[::-1]]) < LOWEST_BARRIER_KT:
            barrier = None
            if pair[0] < pair[1]:
                doubts.append(
                    f"The barrier between {pair[0]} and {pair[1]} is null: it is under {LOWEST_BARRIER_KT} kT from one "
                    "side, so its committor depends on where the cores are drawn. The profile shows it."
                )
        elif not barrier and pair in records.chart.pairs:
            doubts.append(
                f"The barrier between {pair[0]} and {pair[1]} is null: too few frames on it were screened. "
                "Little of the budget goes to a route that carries little of the flux."
            )
        passages.append(Passage(source=pair[0], target=pair[1], mfpt_ps=time, barrier_kt=barrier))
    return passages


def _passage_times(flux: np.ndarray, populations: np.ndarray) -> np.ndarray:
    """(from, to): the mean time from entering one core to reaching another, by any way round."""
    times = np.full(flux.shape, np.nan)
    if not first_apart(flux > 0):
        laplacian = np.diag(flux.sum(axis=1)) - flux
        for target in range(len(flux)):
            rest = np.arange(len(flux)) != target
            times[rest, target] = np.linalg.solve(laplacian[np.ix_(rest, rest)], populations[rest])
    return times


def first_apart(links: np.ndarray) -> tuple[int, int] | None:
    """Two states that these links do not join."""
    _, sets = connected_components(links, directed=False)
    return (0, int((sets != sets[0]).argmax())) if sets.any() else None


def _effective_count(weights: np.ndarray) -> np.ndarray:
    scaled = weights / np.maximum(weights.max(axis=0, initial=0), 1e-300)
    return scaled.sum(axis=0) ** 2 / np.maximum((scaled**2).sum(axis=0), 1)


def _interval(value: float, half: float, scale: np.ufunc) -> Estimate | None:
    if not (np.isfinite(value) and 2 * half <= WIDEST):
        return None
    return Estimate(
        value=scale(value), low=scale(value - half), high=scale(value + half), method="flat walkers"
    )


@cache
def _band_over_screen() -> float:
    """The population with a committor in 0.4–0.6, over that which passes the screen, on a parabolic barrier."""
    committors = np.linspace(0.0025, 0.9975, 200)
    alive, taken = np.ones((1, len(committors))), 0
    for shots, fewest in SCREEN:
        more = binom.pmf(np.arange(shots - taken + 1)[:, None], shots - taken, committors)
        alive = np.array([np.convolve(*columns) for columns in zip(alive.T, more.T, strict=True)]).T
        alive[:fewest] = alive[shots - fewest + 1 :] = 0
        taken = shots
    density = np.exp(ndtri(committors) ** 2)
    return float(density[np.abs(committors - 0.5) < 0.1].sum() / (alive.sum(axis=0) @ density))
