"""A first, coarse look at the kinetics: the lag, the number of states, and roughly where they are."""

from dataclasses import dataclass, replace

import numpy as np

from tsdar.clustering import Clusters, cluster
from tsdar.errors import InputError
from tsdar.lagged_data import Pairs, Trajectories
from tsdar.markov_model import MarkovModel, between_two, estimate_markov_model
from tsdar.projection import Projection, find_projection

MAX_MICROSTATES = 200
PAIRS_PER_MICROSTATE = 25
MAX_STATES = 8  # when the number is chosen from the data
MIN_GAP = 4.0  # diffusion without a barrier gives 2 in a harmonic well, and 4 in a flat one
MIN_STAY = 5.0  # relaxation times spent in a state, below which it may be a trajectory that lingered
MIN_STATE_FRAMES = 20
MOST_BETWEEN_STATES = 0.21  # of the population; a flat region has 0.27 there
MICROSTATES_PER_STATE = 3  # with fewer, the timescales simply run out, which looks like a gap
LAG_TOLERANCE = 1.3


@dataclass(frozen=True)
class Kinetics:
    projection: Projection
    components: np.ndarray  # (frames, components)
    microstates: Clusters
    markov_model: MarkovModel

    def memberships(self, n_states: int) -> np.ndarray:
        """(microstates, n_states), with at most two states in a row."""
        if n_states > len(self.microstates.centres):
            raise InputError(
                f"The data has only {len(self.microstates.centres)} distinct conformations, "
                f"too few for {n_states} states. Ask for fewer states."
            )
        memberships = self.markov_model.memberships(n_states)
        return between_two(memberships, self.markov_model.flux_between(memberships))


def coarse_kinetics(
    data: Trajectories, pairs: Pairs, n_states: int | None, rng: np.random.Generator
) -> Kinetics:
    projection = find_projection(data, pairs)
    components = projection.apply(data)
    projection = projection.with_rare_states(components, pairs)
    count = max(
        min(len(pairs) // PAIRS_PER_MICROSTATE, MAX_MICROSTATES), MICROSTATES_PER_STATE * (n_states or 1)
    )
    microstates = cluster(projection.kinetic_map(components), count, rng)
    return Kinetics(projection, components, microstates, estimate_markov_model(microstates, pairs))


def resolved_timescales(model: MarkovModel, lag: int) -> np.ndarray:
    """The slowest timescales in lags, held to the range that the data can resolve."""
    slowest = max(model.visits.sum() / lag / 4, 1)  # what a single crossing halfway through would give
    return np.clip(np.append(model.timescales, np.zeros(MAX_STATES)), 0.5, slowest)


def gaps(model: MarkovModel, lag: int, most: int = MAX_STATES) -> np.ndarray:
    """Entry k is the ratio of timescale k to the next."""
    timescales = resolved_timescales(model, lag)[:most]
    # A process that lives in a few frames is a glitch or a stray excursion. It must not fill a real gap.
    for process in reversed(range(min(len(model.timescales), len(timescales) - 1))):
        if _frames_behind(model, process) < MIN_STATE_FRAMES:
            timescales[process] = timescales[process + 1]
    return timescales[:-1] / timescales[1:]


def _frames_behind(model: MarkovModel, process: int) -> float:
    """The visits to the fewest microstates that hold most of a process."""
    shares = model.populations * model.eigenvectors[:, process + 1] ** 2
    order = np.argsort(-shares)
    return model.visits[order[: np.searchsorted(shares[order].cumsum(), 0.8) + 1]].sum()


def _is_flat(model: MarkovModel, lag: int) -> bool:
    """Whether the slowest process is free diffusion, whose gap is just wide enough and whose middle is not empty."""
    return bool(gaps(model, lag)[0] < 1.5 * MIN_GAP and not has_barriers(model, 2))


def has_barriers(model: MarkovModel, n_states: int) -> bool:
    """Whether the middle between every two of so many states is thinly populated, as that of a basin is not."""
    memberships = model.memberships(n_states)
    *_, second, first = memberships.argsort(axis=1).T
    middles = np.zeros((n_states, n_states))
    np.add.at(middles, (first, second), model.populations * (memberships.max(axis=1) < 0.75))
    states = np.bincount(first, model.populations, n_states)
    return bool((middles + middles.T <= MOST_BETWEEN_STATES * (states + states[:, None])).all())


def count_states(model: MarkovModel, lag: int, most: int = MAX_STATES) -> int:
    """One more than the number of timescales above the last clear gap."""
    most = min(most, int(model.visits.sum()) // (MICROSTATES_PER_STATE * PAIRS_PER_MICROSTATE))
    for n_states in np.flatnonzero(gaps(model, lag, most) >= MIN_GAP)[::-1] + 2:
        stays = np.bincount(model.memberships(n_states).argmax(axis=1), model.visits, n_states)
        relaxation = max(resolved_timescales(model, lag)[n_states - 1], 1)
        if stays.min() >= max(MIN_STAY * relaxation * lag, MIN_STATE_FRAMES):
            return 1 if n_states == 2 and _is_flat(model, lag) else int(n_states)
    return 1


def choose_lag(data: Trajectories, n_states: int | None, rng: np.random.Generator) -> tuple[int, Kinetics]:
    """The shortest lag, of 1, 2, 4…, that doubling would not improve: a short lag resolves barriers best."""
    longest = np.average(data.lengths, weights=data.lengths) / 10
    lag = clustered_at = 1
    kinetics = coarse_kinetics(data, data.pairs(lag), n_states, rng)
    while 2 * lag <= longest:
        doubled = estimate_markov_model(kinetics.microstates, data.pairs(2 * lag))
        if not _is_better(doubled, kinetics.markov_model, lag, n_states):
            break
        lag *= 2
        kinetics = replace(kinetics, markov_model=doubled)
        if lag >= 8 * clustered_at:
            kinetics, clustered_at = coarse_kinetics(data, data.pairs(lag), n_states, rng), lag
    return lag, kinetics


def _is_better(doubled: MarkovModel, current: MarkovModel, lag: int, n_states: int | None) -> bool:
    """Whether the fastest process between states still slows down with the lag, and stays well above it."""
    found, found_doubled = n_states or count_states(current, lag), n_states or count_states(doubled, 2 * lag)
    process = max(found_doubled, 2) - 2
    if found_doubled < found or process >= len(current.timescales):
        return False
    before, after = resolved_timescales(current, lag)[process], resolved_timescales(doubled, 2 * lag)[process]
    return bool(after > 2 * MIN_GAP and 2 * after > LAG_TOLERANCE * before)
