"""Weights that turn time-lagged pairs from anywhere into pairs from equilibrium, and the errors that follow.

Let b be the logarithm of the sampled density over the Boltzmann density. By detailed balance, a move between
x and y is seen to start from x with probability σ(b(x) − b(y)), which is a logistic regression for b. With b
constant in each microstate, that is the usual reversible Markov model. Here b is smooth: seeds are far from
equilibrium within a microstate too, and steps in b would make every barrier too low.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from tsdar.clustering import cluster
from tsdar.lagged_data import Pairs
from tsdar.markov_data import MarkovData, soft_memberships

BUMPS = 40
BUMP_WIDTH = 1.2  # in distances between neighbours
KNOTS = 12  # from one state's bottom to the next
KNOTS_BEYOND = 2
RIDGE = 1e-2  # keeps b finite where every move goes one way
MOST_STEPS = 40


def smooth_basis(data: MarkovData, routes: list[tuple[int, int]], rng: np.random.Generator) -> np.ndarray:
    """(frames, functions): broad bumps everywhere, and a broken line along each route, where b is steepest."""
    bumps = cluster(data.points, min(BUMPS, len(data.centres) // 2 + 1), rng).centres
    parts = [soft_memberships(data.points, bumps, BUMP_WIDTH)]
    knots = np.arange(-KNOTS_BEYOND, KNOTS + KNOTS_BEYOND + 1, dtype=np.float32)
    for pair in routes:
        progress = np.clip(
            KNOTS * progress_along(data.points, *data.bottoms[list(pair)]), knots[0], knots[-1]
        )
        parts.append(np.maximum(1 - np.abs(progress[:, None] - knots), 0))
    return np.hstack(parts)


def progress_along(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Each point's place along the line from `start` (0) to `end` (1)."""
    return (points - start) @ (end - start) / (((end - start) ** 2).sum() + np.float32(1e-12))


@dataclass(frozen=True)
class Measured:
    """Logarithms of averages, or sums of such, with all that their errors need. Each column is one of them."""

    values: np.ndarray
    influences: np.ndarray  # (blocks, n) the change in each value if a block were counted once more
    leverage: (
        np.ndarray
    )  # (functions, n), whose squares sum to the variance that the likelihood itself claims

    def __getitem__(self, columns: int | list[int] | slice) -> "Measured":
        return Measured(self.values[columns], self.influences[:, columns], self.leverage[:, columns])

    def __sub__(self, other: "Measured") -> "Measured":
        return Measured(
            self.values - other.values, self.influences - other.influences, self.leverage - other.leverage
        )

    @classmethod
    def stacked(cls, parts: list["Measured"]) -> "Measured":
        return cls(
            np.hstack([part.values for part in parts]),
            np.column_stack([part.influences for part in parts]),
            np.column_stack([part.leverage for part in parts]),
        )


class Reweighting:
    """The equilibrium weights of `pairs`. Each stands for the move in both directions."""

    def __init__(
        self, data: MarkovData, basis: np.ndarray, pairs: Pairs, guess: "Reweighting | None" = None
    ) -> None:
        self.pairs, self._basis = pairs, basis
        steps = basis[pairs.starts] - basis[pairs.ends]
        start = guess.coefficients if guess else np.zeros(basis.shape[1])
        self.coefficients: np.ndarray
        self.coefficients, curvature = _fit_directions(steps, start)
        bias = (basis @ self.coefficients.astype(np.float32)).astype(float)
        log_weights = -np.logaddexp(bias[pairs.starts], bias[pairs.ends])
        self.weights = np.exp(np.maximum(log_weights - log_weights.max(), -60))
        self.weights /= self.weights.sum()

        self._backwards = expit(bias[pairs.ends] - bias[pairs.starts])
        places = data.blocks[pairs.starts], np.arange(len(pairs))
        self._by_block = sparse.csr_array((np.ones(len(pairs)), places), (data.blocks[-1] + 1, len(pairs)))
        self._scores = self._by_block.astype(np.float32) @ (
            steps * self._backwards[:, None].astype(np.float32)
        )
        self._inverse_root = np.linalg.inv(np.linalg.cholesky(curvature))
        lag, stride = pairs.ends[0] - pairs.starts[0], max((pairs.ends[0] - pairs.starts[0]) // 2, 1)
        self._overlap = lag / stride

    def log_means(self, values: np.ndarray) -> Measured:
        """Of (pairs, n) values. Only differences of the columns have meaningful errors."""
        shares = self.weights[:, None] * values
        # A mean that noise has cancelled, or made negative, gets an error too large to pass.
        means = np.maximum(shares.sum(axis=0), 1e-4 * np.abs(shares).sum(axis=0) + 1e-100)
        shares /= means
        # A pair's weight falls as b rises at either of its ends.
        on_frames = np.zeros((len(self._basis), shares.shape[1]), np.float32)
        on_frames[self.pairs.starts] = shares * (1 - self._backwards[:, None])
        on_frames[self.pairs.ends] += shares * self._backwards[:, None]
        leverage = -self._inverse_root @ (self._basis.T @ on_frames)
        influences = self._by_block @ shares + self._scores @ (self._inverse_root.T @ leverage)
        return Measured(np.log(means), influences, leverage * np.sqrt(self._overlap))

    def shares_by_block(self, values: np.ndarray) -> np.ndarray:
        """What each block gives to the mean of values that have a row per pair."""
        return self._by_block @ (values.T * self.weights).T

    def at_both_ends(self, values: np.ndarray) -> np.ndarray:
        """For each pair, the mean of its two frames' values."""
        return (values[self.pairs.starts] + values[self.pairs.ends]) / 2

    def squared_changes(self, values: np.ndarray) -> np.ndarray:
        return (values[self.pairs.ends] - values[self.pairs.starts]) ** 2


def _fit_directions(steps: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method for the logistic regression. Also returns the curvature at its optimum."""

    def cost(trial: np.ndarray) -> float:
        odds = (steps @ trial.astype(np.float32)).astype(float)
        return float(np.logaddexp(0, -odds).sum() + RIDGE * trial @ trial / 2)

    current = cost(coefficients)
    for _ in range(MOST_STEPS):
        backwards = expit(np.clip(-steps @ coefficients.astype(np.float32), -30, 30))
        gradient = RIDGE * coefficients - backwards @ steps
        scaled = steps * np.sqrt(backwards * (1 - backwards))[:, None]
        values, vectors = np.linalg.eigh((scaled.T @ scaled).astype(float))
        curvature = (
            vectors * (np.maximum(values, 0) + RIDGE)
        ) @ vectors.T  # rounding can leave some negative
        change = np.linalg.solve(curvature, gradient)
        if gradient @ change < 0.1:
            return coefficients - change, curvature
        while (lower := cost(coefficients - change)) > current and np.abs(change).max() > 1e-6:
            change /= 2
        coefficients, current = coefficients - change, lower
    return coefficients, curvature
