"""Where between two centres the committor is ½, judged by the cores that the trajectories go on to reach."""

from dataclasses import dataclass

import numpy as np

from tsdar import sphere
from tsdar.crossings import next_stop, passages
from tsdar.lagged_data import Trajectories
from tsdar.trained_model import Scores, TrainedModel

WINDOW = 0.6  # half-width of the fit, where the centres are at ±1
PRIOR_SLOPE = 3.0
PRIOR_VISITS = 4.0  # the weight of the belief that the OOD peak is right
REVERSIBLE_CROSSINGS = 6  # a trajectory that crosses this often is in equilibrium across the barrier


@dataclass(frozen=True)
class Barrier:
    """The frames between two states, nearest to committor ½ first."""

    frames: np.ndarray
    committors: np.ndarray  # estimated chance of reaching the second state first
    shift: float  # of committor ½ from the OOD peak, where the centres are at ±1
    visits: int  # separate visits to the barrier that the calibration rests on


def calibrate(
    data: Trajectories, scores: Scores, cores: np.ndarray, model: TrainedModel, pair: tuple[int, int]
) -> Barrier:
    """Fits a logistic curve to the outcomes of frames along the arc between the pair's centres."""
    progress, aside = sphere.arc_position(scores.embeddings, *model.centres[list(pair)])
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

    # Dropping a trajectory that ends short of a core would favour the nearer core: score its last frame.
    unfinished = (cores[stops] < 0) & between[stops]
    outcomes = _state_committors(model, pair)[scores.states[stops]]
    slope, shift, visits = PRIOR_SLOPE, 0.0, 0
    for _ in range(5):
        outcomes[unfinished] = _logistic(slope * (progress[stops[unfinished]] - shift))
        weights = np.maximum(1 - ((progress[frames] - shift) / WINDOW) ** 2, 0)
        near = weights > 0
        visits = len(np.unique(stops[near]))
        weights *= visits / max(near.sum(), 1)
        slope, shift = _fit_logistic(progress[frames[near]], outcomes[near], weights[near])

    candidates = np.flatnonzero(between)
    ranked = candidates[np.argsort(np.hypot(progress[candidates] - shift, aside[candidates]))]
    return Barrier(ranked, _logistic(slope * (progress[ranked] - shift)), shift, visits)


def _state_committors(model: TrainedModel, pair: tuple[int, int]) -> np.ndarray:
    """For each state, the chance that a walk over connected states meets the pair's second before its first."""
    links = np.full((model.n_states, model.n_states), 1e-9)
    for i, j in model.pairs:
        links[i, j] = links[j, i] = 1
    equations = np.diag(links.sum(axis=1)) - links
    identity = np.eye(model.n_states)
    equations[list(pair)] = identity[list(pair)]
    return np.linalg.solve(equations, identity[pair[1]])


def _logistic(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(values / 2)


def _fit_logistic(positions: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The slope, and the position of ½."""
    prior = np.array([-WINDOW, WINDOW])
    design = np.column_stack([np.append(positions, prior), np.ones(len(positions) + 2)])
    outcomes = np.append(outcomes, _logistic(PRIOR_SLOPE * prior))
    weights = np.append(weights, [PRIOR_VISITS / 2] * 2)
    line = np.zeros(2)
    for _ in range(8):
        fitted = _logistic(design @ line)
        curvature = (design.T * (weights * fitted * (1 - fitted))) @ design + 1e-6 * np.eye(2)
        line += np.linalg.solve(curvature, design.T @ (weights * (outcomes - fitted)))
    slope = max(float(line[0]), 0.1)
    return slope, float(np.clip(-line[1] / slope, -0.8, 0.8))
