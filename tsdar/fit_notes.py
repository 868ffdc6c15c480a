"""The sentences in which `tsdar.fit` reports what it chose, and why."""

from typing import TYPE_CHECKING

import numpy as np

from tsdar.calibration import Barrier
from tsdar.kinetics import MAX_STATES, MIN_GAP, Kinetics, count_states, gaps
from tsdar.lagged_data import Trajectories
from tsdar.markov_model import MarkovModel
from tsdar.sampling_plan import SamplingPlan

if TYPE_CHECKING:
    from tsdar.training import Training

NEAR_GAP = 2.5
FEW_VISITS = 20
MOST_SUGGESTED_STATES = 32


def chosen_lag(lag: int) -> str:
    frames = "1 frame" if lag == 1 else f"{lag} frames"
    return f"The lag is {frames}: twice that would not resolve the slow processes better in this data."


def components(data: Trajectories, kinetics: Kinetics) -> list[str]:
    kept = kinetics.components.shape[1]
    if kept == data.n_features:
        return []
    return [f"The {data.n_features} features were reduced to their {kept} slowest independent combinations."]


def number_of_states(model: MarkovModel, lag: int, n_states: int, chosen: bool) -> str:
    shown = ", ".join(f"{lag * timescale:.3g}" for timescale in model.timescales[: n_states + 1])
    timescales = f"the slowest implied timescales ({shown} frames)"
    ratios = gaps(model, lag)
    found = count_states(model, lag, MOST_SUGGESTED_STATES)
    if not chosen:
        return f"The number of states was set to {n_states}; {timescales} would give {found}."
    if found > MAX_STATES:
        return (
            f"A gap in the implied timescales suggests {found} states, but no more than {MAX_STATES} are "
            f"chosen from the data, so this fit has {n_states}. Set the number of states to see the others, "
            "or leave out features whose slow motions do not matter."
        )
    if n_states == 1:
        return f"One state, no barrier crossed yet: {timescales} show no lasting second state."
    sentence = (
        f"{n_states} states: {timescales} fall {ratios[n_states - 2]:.1f}-fold after number {n_states - 1}."
    )
    near = np.flatnonzero((ratios >= NEAR_GAP) & (ratios < MIN_GAP)) + 2
    if (near > n_states).any():
        sentence += f" A weaker gap suggests that {near[near > n_states][0]} states are worth a try."
    return sentence


def training(outcome: "Training", plan: SamplingPlan) -> list[str]:
    if outcome.centres_are_even:
        why = "at which dispersion is at its minimum and VAMP-2 holds"
    else:
        why = "the most that was tried without a loss in VAMP-2; it leaves the centres somewhat uneven"
    when = "when a further stage gained nothing" if outcome.converged else "at its limit, still improving"
    sentences = [
        f"β is {outcome.beta:.2g}, {why}.",
        f"Training stopped {when}, with VAMP-2 at {outcome.held_out_vamp2:.3f}.",
    ]
    return sentences + [
        f"State {state} has too few visits to hold any out, so that score uses its training frames."
        for state in plan.rare
    ]


def barriers(found: dict[tuple[int, int], Barrier], n_states: int) -> list[str]:
    sentences = []
    for (i, j), barrier in found.items():
        if not len(barrier.frames):
            sentences.append(f"No frame lies on the barrier between {i} and {j}. Save frames more often.")
            continue
        if barrier.visits < FEW_VISITS:
            basis = f"only {barrier.visits} outcomes, so it rests mostly on the OOD score"
        else:
            basis = (
                f"{barrier.visits} outcomes, which put the OOD peak at committor {barrier.peak_committor:.2f}"
            )
        sentences.append(f"The transition state between {i} and {j} was calibrated on {basis}.")
    linked = {state for pair in found for state in pair}
    return sentences + [
        f"No trajectory enters or leaves state {state}, so it has no transition state yet."
        for state in range(n_states)
        if state not in linked
    ]
