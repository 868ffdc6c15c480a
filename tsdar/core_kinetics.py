"""Populations, passage times and barriers between cores, from the moves counted between microstates."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from tsdar.markov_model import reversible_flux

FASTEST_DECAY = 0.01  # in one lag; anything faster is noise
# Microstates' committors are too few to count within 0.4–0.6, so a triangle of the same area weighs them.
TOP_HALF_WIDTH = 0.2
TINY = 1e-300


def linked_with(counts: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The microstates that moves link both ways with the most anchors."""
    _, groups = connected_components(counts > 0, connection="strong")
    return groups == np.bincount(groups[anchors]).argmax()


def lowest_microstates(weights: np.ndarray, states: np.ndarray, share: float) -> np.ndarray:
    """Cores: each state's heaviest microstates, up to `share` of its weight, are labelled with it. Others get −1."""
    cores = np.full(len(states), -1)
    for state in np.unique(states[(states >= 0) & (weights > 0)]):
        members = np.flatnonzero(states == state)
        members = members[np.argsort(-weights[members])]
        held = weights[members].cumsum()
        cores[members[: np.searchsorted(held, share * held[-1]) + 1]] = state
    return cores


def on_top(committor: np.ndarray) -> np.ndarray:
    """How much of each microstate to count within 0.4–0.6."""
    return np.maximum(1 - np.abs(committor - 0.5) / TOP_HALF_WIDTH, 0)


@dataclass(frozen=True)
class Chain:
    """A reversible Markov chain on the `kept` microstates. Results are for all, and zero on the others."""

    kept: np.ndarray
    flux: np.ndarray  # (kept, kept) at equilibrium
    lag: int

    @classmethod
    def estimate(
        cls, counts: np.ndarray, kept: np.ndarray, lag: int, guess: "Chain | None" = None
    ) -> "Chain":
        start = guess.flux.sum(axis=1) if guess else None
        return cls(kept, reversible_flux(counts[np.ix_(kept, kept)], start), lag)

    @cached_property
    def weights(self) -> np.ndarray:
        return self._spread(self.flux.sum(axis=1))

    @property
    def timescales(self) -> np.ndarray:
        """In frames, slowest first."""
        return 1 / self._modes[0][1:]

    def expected(self, values: np.ndarray, lags: int) -> np.ndarray:
        """The mean of (microstates, n) values so many lags after a start in each microstate."""
        moves = self.flux / self.flux.sum(axis=1, keepdims=True)
        return self._spread(np.linalg.matrix_power(moves, lags) @ values[self.kept])

    def first_reached(self, cores: np.ndarray, states: list[int]) -> np.ndarray:
        """(microstates, states): the chance that each of these states' cores is the first to be reached."""
        chances = (cores[self.kept, None] == states).astype(float)
        free = ~chances.any(axis=1)
        chances[free] = np.linalg.solve(self._rates[np.ix_(free, free)], -(self._rates @ chances)[free])
        return self._spread(chances)

    def answers(self, cores: np.ndarray, n_states: int) -> np.ndarray:
        """A row for each state: its log odds, its log passage times in frames, and its barriers in kT.

        NaN for a state that the chain does not reach. Passage times follow from the reactive flux of transition
        path theory, which takes in every route.
        """
        answers = np.full((n_states, 1 + 2 * n_states), np.nan)
        present = [state for state in range(n_states) if (cores[self.kept] == state).any()]
        if len(present) < 2:
            return answers
        populations = np.full(n_states, np.nan)
        populations[present] = np.maximum(self.weights @ self.first_reached(cores, present), TINY)
        answers[present, 0] = [np.log(populations[i] / np.nansum(np.delete(populations, i))) for i in present]
        for i, j in combinations(present, 2):
            chances = self.first_reached(cores, [i, j])
            leaving = (self._rates @ chances[self.kept, 1]) * self.weights[self.kept]
            flux = max(leaving[cores[self.kept] == i].sum(), TINY)
            top = max(self.weights @ on_top(chances[:, 1]), TINY)
            for (source, target), behind in zip(((i, j), (j, i)), self.weights @ chances, strict=True):
                answers[source, 1 + target] = np.log(max(behind, TINY) / flux)
                answers[source, 1 + n_states + target] = np.log(populations[source] / top)
        return answers

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """Decay rates per frame, ascending, and the eigenvectors of the symmetrised transition matrix."""
        root = np.sqrt(self.weights[self.kept])
        values, vectors = np.linalg.eigh(self.flux / np.outer(root, root))
        return -np.log(np.clip(values[::-1], FASTEST_DECAY, 1 - 1e-15)) / self.lag, vectors[:, ::-1]

    @cached_property
    def _rates(self) -> np.ndarray:
        """The transition matrix's logarithm. The matrix itself would miss every visit to a core within a lag."""
        (decays, vectors), root = self._modes, np.sqrt(self.weights[self.kept])
        return -(vectors * decays / root[:, None]) @ (vectors.T * root)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(self.kept), *values.shape[1:]))
        spread[self.kept] = values
        return spread
