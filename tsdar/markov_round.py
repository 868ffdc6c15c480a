"""A round's Markov estimates, and the bounded ensemble of frames that later averages are taken over."""

import numpy as np

from tsdar.estimates import Ensemble, ensemble_room
from tsdar.fit_result import FitResult
from tsdar.lineages import Ancestry, Sources
from tsdar.markov_estimates import MarkovEstimates, estimate
from tsdar.round_sample import Stretch


def measure_sample(
    result: FitResult, sample: list[Stretch], ancestry: Ancestry, interval_ps: float, rng: np.random.Generator
) -> tuple[MarkovEstimates, Ensemble]:
    """`result` was fitted to the features of `sample`, whose rows are `interval_ps` apart."""
    firsts = [stretch.pieces[0] for stretch in sample]
    sources = Sources(
        segments=np.array([piece.segment for piece in firsts]),
        first_frames=np.array(
            [piece.first_frame - (piece.parent is not None and piece.follows_parent) for piece in firsts]
        ),
        strides=np.array([stretch.stride for stretch in sample]),
        traced=np.array([piece.parent is not None for piece in firsts]),
        ancestry=ancestry,
    )
    markov = estimate(result, sources, interval_ps, rng)
    return markov, _ensemble(result, sources, markov, rng)


def _ensemble(
    result: FitResult, sources: Sources, markov: MarkovEstimates, rng: np.random.Generator
) -> Ensemble:
    data, states = result.trajectories, result.scores.states
    on_barrier = np.full((len(data), 2), -1)
    strata = states.copy()
    barriers = result.transition_states(threshold=result.ood_threshold)
    for stratum, (pair, rows) in enumerate(barriers.items(), result.n_states):
        frames = data.offsets[rows[:, 0]] + rows[:, 1]
        on_barrier[frames], strata[frames] = pair, stratum

    weights = np.ones(len(data)) if markov.weights is None else markov.weights.copy()
    weights[data.offsets[:-1][sources.first_frames < 0]] = 0  # a seed is a frame of its parent
    # Each state and each barrier gets a like share: half by weight, and half evenly, to show the slopes too.
    merit = sum(
        each / (np.bincount(strata, each)[strata] + 1e-300) for each in (weights, (weights > 0) * 1.0)
    )
    frames, chances = _priority_sample(np.asarray(merit), ensemble_room(data.n_features), rng)
    weights = weights[frames] / chances
    return Ensemble(
        ids=sources.locate(*data.locate(frames).T),
        features=data.take(frames).astype(np.float32),
        states=states[frames],
        on_barrier=on_barrier[frames],
        lineages=markov.lineages[frames],
        weights=None if markov.weights is None else weights / weights.sum(),
    )


def _priority_sample(
    merit: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` ascending indices, and the chance that each had (Duffield, Lund and Thorup 2007)."""
    priority = merit / (1 - rng.random(len(merit)))
    threshold = np.partition(priority, -count - 1)[-count - 1] if len(merit) > count else 0.0
    chosen = np.flatnonzero(priority > threshold)
    return chosen, merit[chosen] / np.maximum(merit[chosen], threshold)
