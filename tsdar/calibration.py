"""Where between two centres the committor is ½, judged by the cores that the trajectories go on to reach."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from tsdar import sphere
from tsdar.clustering import squared_distances
from tsdar.crossings import next_stop, passages
from tsdar.lagged_data import Trajectories
from tsdar.markov_model import state_committors
from tsdar.trained_model import Scores

WINDOW = 0.6  # half-width of the fit, where the centres are at ±1
N_BINS = 24
PRIOR_SLOPE = 3.0
PRIOR_VISITS = 4.0  # the weight of the belief that the OOD peak is right
REVERSIBLE_CROSSINGS = 6  # a trajectory that crosses this often is in equilibrium across the barrier
GOOD_MISS = 0.3  # from committor ½ along the arc: about 0.3 to 0.7
WORST_MISS = 0.8  # beyond it a frame is in a basin, and is never reported
COMPARED_FRAMES = 500
FRAMES_PER_CHANNEL = 3


@dataclass(frozen=True)
class Barrier:
    """The frames between two states, nearest to committor ½ first."""

    frames: np.ndarray
    peak_committor: float  # the estimated chance, at the OOD peak, of reaching the second state first
    visits: int  # separate visits to the barrier that the calibration rests on


@dataclass(frozen=True)
class Landscape:
    """The frames as a trained model sees them."""

    data: Trajectories
    scores: Scores
    centres: np.ndarray
    points: np.ndarray  # (frames, dimensions) in the kinetic map
    cores: np.ndarray  # (frames,) the core that each frame is in, or −1
    flux: np.ndarray  # (states, states)


def calibrate(landscape: Landscape, pair: tuple[int, int]) -> Barrier:
    """Fits a logistic curve to the outcomes of frames along the arc between the pair's centres."""
    data, scores, cores = landscape.data, landscape.scores, landscape.cores
    progress, aside = sphere.Arc(*landscape.centres[list(pair)]).position(scores.embeddings)
    between = (scores.pairs[:, 0] == pair[0]) & (scores.pairs[:, 1] == pair[1])
    frames = np.flatnonzero(between & (cores < 0) & (aside < WINDOW))
    stops = next_stop(data, cores >= 0)[frames]

    # At equilibrium the past is a second, independent shot from each frame.
    owners = passages(data, np.where(np.isin(cores, pair), cores, -1))[:, 0]
    reversible = np.bincount(owners, minlength=len(data.lengths)) >= REVERSIBLE_CROSSINGS
    twice = frames[reversible[data.owners[frames]]]
    stops = np.concatenate([stops, next_stop(data, cores >= 0, backwards=True)[twice]])
    frames = np.concatenate([frames, twice])
    frames, stops = frames[frames != stops], stops[frames != stops]

    unfinished = (cores[stops] < 0) & between[stops]
    outcomes = state_committors(landscape.flux, pair)[scores.states[stops]]
    outcomes[unfinished] = _value_last_frames(progress[frames], progress[stops], outcomes, unfinished)
    slope, shift, visits = PRIOR_SLOPE, 0.0, 0
    for _ in range(3):  # the window follows the estimate
        weights = np.maximum(1 - ((progress[frames] - shift) / WINDOW) ** 2, 0)
        near = weights > 0
        visits = len(np.unique(stops[near]))
        weights *= visits / max(near.sum(), 1)
        slope, shift = _fit_logistic(progress[frames[near]], outcomes[near], weights[near])

    candidates = np.flatnonzero(between & (np.abs(progress) < WORST_MISS))
    misses = np.hypot(progress[candidates] - shift, aside[candidates])
    ranked = candidates[np.argsort(misses)[: np.sum(misses < WORST_MISS)]]
    ranked = _channels_first(ranked, int(np.sum(misses < GOOD_MISS)), landscape.points)
    return Barrier(ranked, float(expit(-slope * shift)), visits)


def _value_last_frames(
    starts: np.ndarray, ends: np.ndarray, outcomes: np.ndarray, unfinished: np.ndarray
) -> np.ndarray:
    """The committor where each unfinished trajectory ends, solved for in bins along the arc.

    Dropping trajectories that reach no core would favour the nearer core.
    """
    first, last = (np.clip((each + 1) / 2 * N_BINS, 0, N_BINS - 1).astype(int) for each in (starts, ends))
    moves = np.bincount((first * N_BINS + last)[unfinished], minlength=N_BINS**2).reshape(N_BINS, N_BINS)
    prior = expit(PRIOR_SLOPE * np.linspace(-1, 1, N_BINS))  # one frame's worth in every bin
    arrivals = np.bincount(first, outcomes * ~unfinished, N_BINS) + prior
    committors = np.linalg.solve(np.diag(np.bincount(first, minlength=N_BINS) + 1.0) - moves, arrivals)
    return committors[last[unfinished]]


def _channels_first(ranked: np.ndarray, n_good: int, points: np.ndarray) -> np.ndarray:
    """Moves the best frames of every separate route up, so that a busy route does not hide a quiet one."""
    good = ranked[: min(n_good, COMPARED_FRAMES)]
    if len(good) < 2 * FRAMES_PER_CHANNEL:
        return ranked
    distances = squared_distances(points[good], points[good])
    _, channels = connected_components(distances <= 4 * np.quantile(distances, 0.25), directed=False)
    places = np.arange(len(good), dtype=float)
    for channel in np.flatnonzero(np.bincount(channels) >= FRAMES_PER_CHANNEL):
        best = np.flatnonzero(channels == channel)[:FRAMES_PER_CHANNEL]
        places[best] = np.minimum(places[best], 3 * np.arange(FRAMES_PER_CHANNEL) + 0.5)
    return np.concatenate([good[np.argsort(places, kind="stable")], ranked[len(good) :]])


def _fit_logistic(positions: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The slope, and the position of ½."""
    prior = np.array([-WINDOW, WINDOW])
    design = np.column_stack([np.append(positions, prior), np.ones(len(positions) + 2)])
    outcomes = np.append(outcomes, expit(PRIOR_SLOPE * prior))
    weights = np.append(weights, [PRIOR_VISITS / 2] * 2)
    line = np.zeros(2)
    for _ in range(8):
        fitted = expit(design @ line)
        curvature = (design.T * (weights * fitted * (1 - fitted))) @ design + 1e-6 * np.eye(2)
        line += np.linalg.solve(curvature, design.T @ (weights * (outcomes - fitted)))
    slope = max(float(line[0]), 0.1)
    return slope, float(np.clip(-line[1] / slope, -0.8, 0.8))
