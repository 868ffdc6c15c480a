"""The checks that an estimate must pass, and its interval. docs/performance.md shows what each check catches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from tsdar.core_kinetics import Solution
from tsdar.estimates import LOWEST_BARRIER_KT
from tsdar.markov_errors import coverage_factor
from tsdar.markov_ladder import Ladder
from tsdar.results import Estimate
from tsdar.reweighting import Measured

FEWEST_OBSERVATIONS = 4
WIDEST = np.log(10) / 2  # half of an interval, in the logarithm
MOST_DISAGREEMENT = np.log(1.25)  # beyond chance, between fits that should agree
MOST_CORE_EFFECT = np.log(1.5)
# In standard deviations. In seeded data a hidden motion is a bias, and not only more scatter.
MOST_MEMORY, MOST_SEEDED_MEMORY = 3.3, 2.8
MOST_TILT = np.log(2)  # by reweighting, where the seeds are not known
LONGEST_LEAP = 0.35  # of the committor in one frame; 0.5 is straight into a core
MOST_RECROSSING = np.log(2)
# Of the change that reweighting makes in a log time. A hidden motion too weak for any check tilts that much.
TILT_ALLOWANCE = 0.18
BAND_ALLOWANCE = 0.6  # kT. A barrier counts the frames in a thin band of a committor that is itself fitted.
LEAST_ALLOWANCE = 0.05  # for what no variation of the fit shows, such as a core's exact shape


class Doubt(Enum):
    """Why an estimate is withheld, and what would help. The first that applies is given."""

    FEW = "too few independent lineages have crossed. Simulate for longer"
    SEEDS = (
        "the answer changes when the start of each trajectory is left out, so it rests on seeds that were out "
        "of equilibrium. Use longer segments"
    )
    UNTRACED = (
        "the trajectories did not start from equilibrium, and without their seeds a hidden slow motion cannot "
        "be ruled out. Import each with its seed, or use trajectories long enough to cross on their own"
    )
    MEMORY = (
        "related trajectories err alike, so a slow motion is missing from the features. Add features that "
        "show it, or use much longer trajectories"
    )
    LAG = (
        "the answer still changes with the lag. Use features that resolve the slow motions better, or longer "
        "trajectories with frames closer together"
    )
    TEST = (
        "the model fails the Chapman–Kolmogorov test, so a state hides a slow motion. Use more states, or "
        "features that show it"
    )
    CORES = "the answer depends on the size of the cores, so these are not distinct basins. Use fewer states"
    WIDE = "the interval would span more than a factor of ten. Simulate for longer"
    COARSE = "the frames are too far apart to show the top of the barrier. Save them more often"
    TOP = "too few independent frames lie on top of the barrier. Simulate for longer"
    BLURRED = "the features do not resolve the top of the barrier. Add features that describe the crossing"
    LOW = f"it is under {LOWEST_BARRIER_KT} kT from one side, so its committor depends on where the cores are drawn"


@dataclass(frozen=True)
class Verdict:
    """On a logarithmic scale."""

    value: float
    half_width: float
    doubt: Doubt | None

    def reported(self, scale: Callable[[float], float]) -> Estimate | None:
        if self.doubt:
            return None
        low, value, high = (scale(self.value + side * self.half_width) for side in (-1, 0, 1))
        return Estimate(value=value, low=low, high=high, method="Markov model")


def judge(ladder: Ladder) -> tuple[list[Verdict], list[Verdict]]:
    """Verdicts on the chosen solution's `kinetics`, and on its `barriers`."""
    groups, solution, n_states = ladder.groups, ladder.chosen.solution, len(ladder.states)
    finest, shorter = ladder.rungs[0].solution, ladder.rungs[ladder.level - 1].solution
    late, halved = ladder.without_seeds(), ladder.with_half_cores()

    def shift(other: Solution | None, part: str) -> np.ndarray:
        return np.abs(getattr(other or solution, part).values - getattr(solution, part).values)

    kinetics = solution.kinetics
    observations = np.array([groups.observations(shares) for shares in solution.evidence.T])
    others = [rung.solution.kinetics for rung in ladder.rungs[ladder.level - 1 :]]
    drift = np.max([ladder.disagreement(kinetics, other) for other in others], axis=0)
    misfit = np.append(np.zeros(n_states), _misfit(ladder))
    allowances = [drift, misfit, *(shift(other, "kinetics") for other in (shorter, late, halved))]
    half_widths = _half_widths(groups.error(kinetics), observations, allowances)
    tilts = np.append(np.zeros(n_states), np.abs(finest.tilts))
    traced = groups.traced @ solution.evidence / (solution.evidence.sum(axis=0) + 1e-300)
    climbing = (shift(shorter, "kinetics") > MOST_DISAGREEMENT) & (
        ladder.disagreement(kinetics, shorter.kinetics) > 0
    )
    remembers = groups.memory(shorter.kinetics) > MOST_MEMORY
    if tilts.max() > MOST_TILT:
        remembers = np.maximum(groups.memory(shorter.kinetics), groups.memory(kinetics)) > MOST_SEEDED_MEMORY
    failed = {
        Doubt.FEW: observations < FEWEST_OBSERVATIONS,
        Doubt.SEEDS: _with_its_passages(_rests_on_seeds(ladder, late), ladder),
        Doubt.UNTRACED: (tilts > MOST_TILT) & (traced < 0.5),
        Doubt.MEMORY: _with_its_passages(remembers, ladder),
        Doubt.LAG: climbing | (drift > np.maximum(MOST_DISAGREEMENT, groups.error(kinetics))),
        Doubt.TEST: misfit > MOST_DISAGREEMENT,
        Doubt.CORES: shift(halved, "kinetics") > MOST_CORE_EFFECT,
    }
    failed = {doubt: _with_kin(flags, ladder) for doubt, flags in failed.items()}
    failed[Doubt.WIDE] = ~(half_widths < WIDEST)
    verdicts = _verdicts(kinetics, np.hypot(half_widths, TILT_ALLOWANCE * tilts), failed)

    on_top = np.array([groups.observations(shares) for shares in solution.top_evidence.T])
    # Where the features miss the committor, frames that are not on top seem to be, and recross at short lags.
    recrossing = shift(finest, "kinetics")[n_states:]
    allowances = [recrossing, *(shift(other, "barriers") for other in (shorter, late, halved))]
    half_widths = _half_widths(groups.error(solution.barriers), on_top, allowances)
    failed = {doubt: np.array([each.doubt == doubt for each in verdicts[n_states:]]) for doubt in Doubt}
    failed[Doubt.COARSE] = finest.leaps > LONGEST_LEAP
    failed[Doubt.TOP] = (on_top < FEWEST_OBSERVATIONS) | ~(half_widths < WIDEST)
    failed[Doubt.BLURRED] = recrossing > MOST_RECROSSING
    failed[Doubt.LOW] = _either_way(solution.barriers.values < LOWEST_BARRIER_KT)
    half_widths = np.hypot(half_widths, np.hypot(TILT_ALLOWANCE * tilts[n_states:], BAND_ALLOWANCE))
    return verdicts, _verdicts(solution.barriers, half_widths, failed)


def _half_widths(errors: np.ndarray, observations: np.ndarray, allowances: list[np.ndarray]) -> np.ndarray:
    systematic = np.linalg.norm(allowances, axis=0)
    return np.hypot(coverage_factor(observations) * errors, np.hypot(systematic, LEAST_ALLOWANCE))


def _rests_on_seeds(ladder: Ladder, late: Solution | None) -> np.ndarray:
    """Whether the later frames contradict the whole, or say too little to bear it out."""
    kinetics = ladder.chosen.solution.kinetics
    precise = 1.96 * ladder.groups.error(kinetics) < WIDEST  # the others are withheld for their width
    if late is None:
        return precise
    contradicted = ladder.disagreement(kinetics, late.kinetics) > MOST_DISAGREEMENT
    return precise & (contradicted | (ladder.groups.error(late.kinetics) > WIDEST))


def _misfit(ladder: Ladder) -> np.ndarray:
    """For each passage, the most that the model's prediction misses the data by, beyond chance."""
    size, place = len(ladder.states), ladder.states.index
    first, *later = (
        replace(observed, values=observed.values - predicted)
        for _, predicted, observed in ladder.chapman_kolmogorov
    )
    # The prediction has the noise of the data at the model's own lag, so that noise cancels.
    misses = [ladder.disagreement(each, first) for each in later]
    worst = np.max([np.zeros(size**2), *misses], axis=0).reshape(size, size)
    return np.array([worst[place(i), place(j)] for i, j in ladder.chosen.solution.passages])


def _with_its_passages(flags: np.ndarray, ladder: Ladder) -> np.ndarray:
    """What spoils a state's population spoils the times into and out of it."""
    spoiled = {state for state, flag in zip(ladder.states, flags, strict=False) if flag}
    touched = [bool(spoiled & set(passage)) for passage in ladder.chosen.solution.passages]
    return flags | np.append(np.zeros(len(ladder.states), bool), touched)


def _either_way(flags: np.ndarray) -> np.ndarray:
    """Each passage is followed by its reverse."""
    return np.repeat(flags.reshape(-1, 2).any(axis=1), 2)


def _with_kin(flags: np.ndarray, ladder: Ladder) -> np.ndarray:
    """A passage falls with its reverse, and a state's population with the last of its passages."""
    n_states, passages = len(ladder.states), ladder.chosen.solution.passages
    either_way = _either_way(flags[n_states:])
    cut_off = [either_way[[state in passage for passage in passages]].all() for state in ladder.states]
    return np.append(flags[:n_states] | cut_off, either_way)


def _verdicts(measured: Measured, half_widths: np.ndarray, failed: dict[Doubt, np.ndarray]) -> list[Verdict]:
    return [
        Verdict(float(value), float(half), next((doubt for doubt, flags in failed.items() if flags[k]), None))
        for k, (value, half) in enumerate(zip(measured.values, half_widths, strict=True))
    ]
