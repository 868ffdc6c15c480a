"""A first, coarse look at the kinetics: the lag, the number of states, and roughly where they are."""

from dataclasses import dataclass

import numpy as np

from tsdar.clustering import Microstates, cluster
from tsdar.errors import InputError
from tsdar.lagged_data import Pairs, Trajectories
from tsdar.markov_model import MarkovModel, estimate_markov_model
from tsdar.projection import Projection, find_projection

MAX_MICROSTATES = 200
PAIRS_PER_MICROSTATE = 25
MAX_STATES = 8  # when the number is chosen from the data
MIN_GAP = 4.0  # diffusion without a barrier gives 2 in a harmonic well, and 4 in a flat one
LAG_TOLERANCE = 1.3


@dataclass(frozen=True)
class Kinetics:
    projection: Projection
    components: np.ndarray  # (frames, components)
    microstates: Microstates
    markov_model: MarkovModel

    def memberships(self, n_states: int) -> np.ndarray:
        """(microstates, n_states)."""
        if n_states > len(self.microstates.centres):
            raise InputError(
                f"The data has only {len(self.microstates.centres)} distinct conformations, "
                f"too few for {n_states} states. Ask for fewer states."
            )
        return self.markov_model.memberships(n_states)


def survey(data: Trajectories, pairs: Pairs, n_states: int | None, rng: np.random.Generator) -> Kinetics:
    projection = find_projection(data, pairs)
    components = projection.apply(data)
    count = max(min(len(pairs) // PAIRS_PER_MICROSTATE, MAX_MICROSTATES), 3 * (n_states or 1))
    microstates = cluster(projection.kinetic_map(components), count, rng)
    return Kinetics(projection, components, microstates, estimate_markov_model(microstates, pairs))


def gaps(model: MarkovModel) -> np.ndarray:
    """Entry k is the ratio of timescale k to the next. What is faster than the lag counts as one lag."""
    timescales = np.maximum(np.append(model.timescales, 0)[:MAX_STATES], 1)
    return timescales[:-1] / timescales[1:]


def count_states(model: MarkovModel) -> int:
    """One more than the number of timescales above the last clear gap."""
    clear = np.flatnonzero(gaps(model) >= MIN_GAP)
    return int(clear[-1]) + 2 if len(clear) else 1


def choose_lag(data: Trajectories, n_states: int | None, rng: np.random.Generator) -> tuple[int, Kinetics]:
    """The shortest lag, of 1, 2, 4…, that doubling would not improve: a short lag resolves barriers best."""
    longest = np.average(data.lengths, weights=data.lengths) / 10
    lag = surveyed_at = 1
    kinetics = survey(data, data.pairs(lag), n_states, rng)
    while 2 * lag <= longest:
        doubled = estimate_markov_model(kinetics.microstates, data.pairs(2 * lag))
        if not _is_better(doubled, kinetics.markov_model, n_states):
            break
        lag *= 2
        kinetics = Kinetics(kinetics.projection, kinetics.components, kinetics.microstates, doubled)
        if lag >= 8 * surveyed_at:
            kinetics, surveyed_at = survey(data, data.pairs(lag), n_states, rng), lag
    return lag, kinetics


def _is_better(doubled: MarkovModel, current: MarkovModel, n_states: int | None) -> bool:
    """Whether the fastest process between states still slows down with the lag, and stays well above it."""
    process = max(n_states or max(count_states(current), count_states(doubled)), 2) - 2
    if process >= len(current.timescales):
        return False
    resolved = doubled.timescales[process] > 2 * MIN_GAP
    return bool(resolved and 2 * doubled.timescales[process] > LAG_TOLERANCE * current.timescales[process])
