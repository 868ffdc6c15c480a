"""A reversible Markov model of microstates that keeps every microstate, however poorly connected.

deeptime's estimator drops all but one connected set, and takes longer to import than a fit takes to run.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from tsdar.clustering import Clusters, squared_distances
from tsdar.lagged_data import Pairs

UNSEEN_MOVES = 1e-3  # that tie a microstate in no pair to its neighbour, too few to slow any process


@dataclass(frozen=True)
class MarkovModel:
    flux: np.ndarray  # (microstates, microstates) at equilibrium, summing to one
    timescales: np.ndarray  # in lags, slowest first
    eigenvectors: np.ndarray  # (microstates, processes), right eigenvectors; the first is constant
    visits: np.ndarray  # (microstates,) pairs that start in each

    @property
    def populations(self) -> np.ndarray:
        return self.flux.sum(axis=1)

    def flux_between(self, memberships: np.ndarray) -> np.ndarray:
        """(states, states), with each microstate counted in its likeliest state."""
        members = np.eye(memberships.shape[1])[memberships.argmax(axis=1)]
        return members.T @ self.flux @ members

    def memberships(self, n_states: int) -> np.ndarray:
        """(microstates, n_states), by the inner simplex of PCCA+."""
        basis = self.eigenvectors[:, :n_states]
        # A microstate seen a few times has noisy eigenvectors, and would make a poor vertex.
        trusted = self.visits >= min(10, np.sort(self.visits)[-n_states], np.median(self.visits))
        residual = basis * np.where(trusted, 1, 1e-3)[:, None]
        vertices = []
        for _ in range(n_states):
            vertices.append(int((residual**2).sum(axis=1).argmax()))
            direction = residual[vertices[-1]] / np.linalg.norm(residual[vertices[-1]])
            residual = residual - np.outer(residual @ direction, direction)
        # The vertices are extremes: move each halfway to its state's mean, where TS-DAR has the centre.
        states = (basis @ np.linalg.pinv(basis[vertices])).argmax(axis=1)
        members = np.eye(n_states)[states].T * self.populations
        means = members @ basis / np.maximum(members.sum(axis=1, keepdims=True), 1e-300)
        memberships = np.clip(basis @ np.linalg.pinv((basis[vertices] + means) / 2), 1e-9, None)
        return memberships / memberships.sum(axis=1, keepdims=True)


def state_committors(flux: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
    """For each state, the chance of meeting the pair's second state before its first."""
    identity = np.eye(len(flux))
    moves = (flux + 1e-300) * (1 - identity)
    equations = identity - moves / moves.sum(axis=1, keepdims=True)
    equations[list(pair)] = identity[list(pair)]
    return np.linalg.lstsq(equations, identity[pair[1]])[0]


def between_two(memberships: np.ndarray, flux: np.ndarray) -> np.ndarray:
    """Keeps each row's two likeliest states, and shares the others out by which of the two they lead to.

    Otherwise a barrier with two states on its far side would seem to belong mostly to the near one.
    """
    likeliest = np.sort(np.argsort(memberships, axis=1)[:, -2:], axis=1)
    reduced = np.zeros_like(memberships)
    for i, j in np.unique(likeliest, axis=0).tolist():
        rows = (likeliest == (i, j)).all(axis=1)
        reduced[rows, j] = memberships[rows] @ state_committors(flux, (i, j))
        reduced[rows, i] = 1 - reduced[rows, j]
    return reduced


def estimate_markov_model(microstates: Clusters, pairs: Pairs) -> MarkovModel:
    size = len(microstates.centres)
    moves = microstates.labels[pairs.starts] * size + microstates.labels[pairs.ends]
    counts = np.bincount(moves, minlength=size**2).reshape(size, size).astype(float)
    flux = reversible_flux(_connected(counts, microstates.centres))
    populations = flux.sum(axis=1)
    root = np.sqrt(populations)
    values, vectors = np.linalg.eigh(flux / np.outer(root, root))
    values = np.clip(values[::-1][1:], 1e-9, 1 - 1e-13)
    return MarkovModel(flux, -1 / np.log(values), vectors[:, ::-1] / root[:, None], counts.sum(axis=1))


def _connected(counts: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Adds one move wherever none was seen, so a set never left lives as long as it has been watched."""
    counts = counts.copy()
    distances = squared_distances(centres, centres)
    # Trajectories shorter than the lag say nothing of kinetics. Chained together, they would be a slow process.
    seen = (counts + counts.T).any(axis=1)
    unseen, neighbours = np.flatnonzero(~seen), np.where(seen, distances[~seen], np.inf).argmin(axis=1)
    counts[unseen, neighbours] = counts[neighbours, unseen] = UNSEEN_MOVES
    while True:
        n_islands, island = connected_components(counts, directed=False)
        if n_islands == 1:
            break
        across = np.where(island[:, None] != island, distances, np.inf)
        i, j = np.unravel_index(across.argmin(), across.shape)
        counts[i, j] = counts[j, i] = 1
    _, group = connected_components(counts, connection="strong")
    member = np.eye(group.max() + 1)[group]
    one_way = counts * (group[:, None] != group)
    between_groups = (member.T @ one_way @ member)[np.ix_(group, group)]
    return counts + (one_way / np.maximum(between_groups, 1)).T


def reversible_flux(counts: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """The maximum-likelihood equilibrium flux, by Newton's method on the convex dual problem.

    Unlike symmetrised counts, it does not take the places where trajectories were started for basins.
    `counts` must be strongly connected. A `guess` of the populations saves iterations.
    """
    both_ways, leaving = counts + counts.T, counts.sum(axis=1)
    i, j = np.nonzero(both_ways)
    moves, size = both_ways[i, j], len(counts)

    def cost(bias: np.ndarray) -> float:
        return float(moves @ np.logaddexp(bias[i], bias[j]) / 2 - leaving @ bias)

    bias = np.zeros(size) if guess is None else np.log(leaving / guess)  # log of visits over population
    for _ in range(100):
        share = 0.5 + 0.5 * np.tanh((bias[i] - bias[j]) / 2)
        gradient = np.bincount(i, moves * share, size) - leaving
        hessian = np.zeros((size, size))
        hessian[i, j] = -moves * share * (1 - share)
        hessian[np.diag_indices(size)] -= hessian.sum(axis=1) - 1e-6
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-6:
            break
        step /= max(1, np.abs(step).max() / 4)
        while cost(bias - step) > cost(bias) and np.abs(step).max() > 1e-9:
            step /= 2
        bias -= step
    flux = np.zeros((size, size))
    flux[i, j] = moves * np.exp(bias.min() - np.logaddexp(bias[i], bias[j]))
    return flux / flux.sum()
