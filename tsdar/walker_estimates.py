"""Flat walkers' estimates: a jackknife's errors, and the checks that each must pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.special import expit, stdtrit

from tsdar.chart import Chart
from tsdar.committors import MOST_UNDECIDED
from tsdar.estimates import LOWEST_BARRIER_KT, Estimates, Passage, effective_count
from tsdar.flat_walkers import Stint
from tsdar.results import Estimate, Profile
from tsdar.state_links import Pair, joined, links_of
from tsdar.walker_records import NEGLIGIBLE, PROFILE_EDGES, WalkerRecords, can_ignore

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
# Errors that no amount of walking removes, as logarithms: the time step's, and the width of the screen's kernel.
TIME_STEP_ERROR, SCREEN_ERROR = 0.03, 0.08

LONGER = "A larger budget would help."
SELDOM = (
    "Flat walkers have passed too seldom between states {} and {} to weigh one against the other. "
    f"{LONGER} So might features that resolve the barrier better."
)
STUCK = (
    "Flat walkers stayed apart in some slow motion, so the intervals cover the answers on both sides of it, and are "
    "null where that is too wide. Features that show that motion would help."
)


@dataclass(frozen=True)
class Measurement:
    estimates: Estimates
    frame_weights: np.ndarray  # of the stints' kept frames, in order; rough unless populations are known
    screen_weights: np.ndarray  # and of their screens
    slow_motion: bool = False  # whether walkers stayed apart in one that a Markov model might resolve


def estimate(chart: Chart, stints: Sequence[Stint], check_ps: float) -> Measurement:
    """`stints` are in order, and those of the burn-in are left out."""
    records = WalkerRecords.join(chart, stints, check_ps)
    units = np.arange(2 * (records.moves[:, 0].max() // 2 + 1))
    whole = records.measure(units >= 0)
    weights = (
        records.frame_weights(whole["bins"], units >= 0),
        records.screen_weights(whole["bins"], units >= 0),
    )
    states = np.bincount(chart.state_of_bin, whole["bins"])
    weighed = joined(_well_passed(records))[states.argmax()]
    doubts = [] if weighed.all() else [SELDOM.format(*sorted((states.argmax(), weighed.argmin())))]
    if not (states.all() and can_ignore(states, weighed)):
        return Measurement(Estimates(doubts=doubts or [SELDOM.format(0, 1)]), *weights)
    walkers = np.unique(records.moves[:, 0] // 2)
    without = [records.measure(units // 2 != walker, whole["bins"]) for walker in walkers]
    with np.errstate(all="ignore"):
        errors = {
            name: np.std([each[name] for each in without], axis=0) * np.sqrt(len(walkers) - 1)
            for name in whole
        }
    # Nothing is known of a slight state that walkers seldom reached, and it has no say in the checks.
    errors["populations"][~weighed] = np.nan
    errors["times"][~np.outer(weighed, weighed)] = errors["barriers"][~np.outer(weighed, weighed)] = np.nan
    errors["profiles"][~weighed[np.array(chart.pairs)].all(axis=1)] = np.nan
    camps = _camps(records, walkers, records.shapes)
    hidden = bool(camps) and not _camps(records, walkers, records.features)
    if doubt := _disagreement(records, units, walkers, whole, errors):
        return Measurement(Estimates(doubts=[doubt], hidden_motion=hidden), *weights, slow_motion=not hidden)

    t = stdtrit(len(walkers) - 1, 0.975)
    reach = {name: t * np.hypot(error, TIME_STEP_ERROR) for name, error in errors.items()}
    reach["barriers"] = np.hypot(reach["barriers"], t * SCREEN_ERROR)
    # Where walkers are stuck on either side of some motion, the truth may lie with either group.
    for camp in camps:
        alone = records.measure(np.isin(units // 2, camp), whole["bins"])
        with np.errstate(all="ignore"):
            for name, half in reach.items():
                own = np.abs(alone[name] - whole[name]) + t * errors[name] * np.sqrt(len(walkers) / len(camp))
                reach[name] = np.maximum(half, own)
    doubts += [STUCK] if camps else []
    populations = [
        _interval(value, half, expit)
        for value, half in zip(whole["populations"], reach["populations"], strict=True)
    ]
    if too_wide := any(each is None for each, wanted in zip(populations, weighed, strict=True) if wanted):
        doubts.append(f"A population is null because its interval spans more than a factor of ten. {LONGER}")
    passages = _passages(records, states, weighed, whole, reach, doubts)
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
    estimates = Estimates(
        populations=populations, passages=passages, profiles=profiles, doubts=doubts, hidden_motion=hidden
    )
    return Measurement(estimates, *weights, slow_motion=bool(camps) and not hidden and too_wide)


def _well_passed(records: WalkerRecords) -> np.ndarray:
    """(states, states). A walker that has not been over the barriers and back still remembers where it was put."""
    n_states = records.chart.n_states
    walkers, ends = records.passages[:, 0] // 2, np.sort(records.passages[:, 1:], axis=1)
    links = np.zeros((n_states, n_states), bool)
    for pair in np.unique(ends, axis=0):
        made = walkers[(ends == pair).all(axis=1)]
        links[tuple(pair)] = len(made) >= FEWEST_PASSAGES and len(set(made)) >= FEWEST_WALKERS
    return links


def _disagreement(
    records: WalkerRecords,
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
    drift = np.abs(early.sum(axis=0) - late.sum(axis=0)) / np.hypot(error[judged], TIME_STEP_ERROR)
    # By ranks, or one walker with a heavy path in each half would decide.
    early, late = (each.argsort(axis=0).argsort(axis=0) - (len(walkers) - 1) / 2 for each in (early, late))
    persistence = (early * late).sum(axis=0) / (early**2).sum(axis=0)
    if (persistence > MOST_PERSISTENCE).any() or (drift > MOST_DRIFT).any():
        return (
            "Flat walkers disagree with each other, or with their own past, so some slow motion is not being "
            "averaged over. Features that show that motion would help, or a much larger budget."
        )
    return None


def _camps(records: WalkerRecords, walkers: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """The two groups of walkers whose kept frames' `values` stay apart throughout, bin for bin; if any."""
    units, bins = records.kept[:, :2].T
    if len(np.unique(units)) < 2 * len(walkers):
        return []
    unexplained = values - _means(values, bins)[bins]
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
    records: WalkerRecords,
    populations: np.ndarray,
    weighed: np.ndarray,
    whole: dict[str, np.ndarray],
    reach: dict[str, np.ndarray],
    doubts: list[str],
) -> list[Passage]:
    n_states, everything = records.chart.n_states, np.ones(len(records.shots), bool)
    flows = records.path_weights(whole["bins"], everything)[:, None, None] * records.crossings[2][:, 0]
    screened = records.screen_weights(whole["bins"], np.ones(records.moves[:, 0].max() + 2, bool))
    can_time = timeable(effective_count(flows) >= FEWEST_PATHS, records.chart.pairs, populations)
    if len(apart := np.argwhere(np.triu(~can_time & np.outer(weighed, weighed), 1))):
        doubts.append(
            "Too few two-way shots have joined states {} and {} to time them. ".format(*apart[0]) + LONGER
        )
    if len(records.shots) and records.shots[:, 3].mean() > MOST_UNDECIDED:
        can_time[:] = False
        doubts.append(
            "Passage times are null because many shots reached no core. There may be a state that has not been "
            "found yet: try a higher model.n_states, or a larger share for exploring."
        )

    passages = []
    for pair in permutations(range(n_states), 2):
        if not weighed[list(pair)].all():
            passages.append(Passage(source=pair[0], target=pair[1]))
            continue
        time = barrier = None
        timed = can_time[pair]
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
            effective_count(screened[(records.screens[:, 2:4] == sorted(pair)).all(axis=1)])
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
        elif not barrier and tuple(sorted(pair)) in records.chart.pairs:
            said = "The barrier between {} and {} is null: ".format(*sorted(pair))
            said += f"too few frames on it were screened. {LONGER}"
            if said not in doubts:
                doubts.append(said)
        passages.append(Passage(source=pair[0], target=pair[1], mfpt_ps=time, barrier_kt=barrier))
    return passages


def timeable(links: np.ndarray, pairs: list[Pair], populations: np.ndarray) -> np.ndarray:
    """(states, states): whether well-timed `links` join two states, and their time depends on no other link.

    It does if further states that hold any weight can be reached from two of those that are joined.
    """
    timed, neighbours = joined(links), links_of(pairs, len(links))
    for inside in timed:
        weighty = ~inside & (populations > NEGLIGIBLE * populations[inside].min())
        doors = inside & neighbours[:, weighty].any(axis=1)
        inside &= doors.sum() <= 1
    return timed


def _interval(value: float, half: float, scale: np.ufunc) -> Estimate | None:
    if not (np.isfinite(value) and 2 * half <= WIDEST):
        return None
    return Estimate(
        value=scale(value), low=scale(value - half), high=scale(value + half), method="flat walkers"
    )
