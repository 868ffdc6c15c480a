"""A Markov model at one lag, and the populations, passage times and barriers between cores that it gives."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from tsdar.markov_data import MarkovData
from tsdar.reweighting import Measured, Reweighting

FASTEST_DECAY = 0.99  # in one lag; anything faster is noise
TOP = 0.1  # a frame is on top of a barrier if its committor is this close to ½


@dataclass(frozen=True)
class Crossing:
    """What a model says of the routes between two cores."""

    committor: np.ndarray  # (frames,)
    passages: Measured  # log frames, forwards and backwards
    barriers: Measured  # kT, forwards and backwards
    evidence: np.ndarray  # (blocks,) how much of the flux each saw
    top_evidence: np.ndarray  # (blocks,) how much of the barrier's top
    leap: float  # the committor's typical change in one lag, from the top


class LaggedModel:
    """The dynamics projected on the soft microstates (a Galerkin approximation), at equilibrium."""

    def __init__(self, data: MarkovData, reweighting: Reweighting, lag: int) -> None:
        self.data, self.reweighting, self.lag = data, reweighting, lag
        root = np.sqrt(reweighting.weights / 2).astype(np.float32)[:, None]
        before = data.memberships[reweighting.pairs.starts] * root
        after = data.memberships[reweighting.pairs.ends] * root
        overlap = (before.T @ before + after.T @ after).astype(float)
        before -= after
        change = (before.T @ before).astype(float)
        change -= np.diag(change.sum(axis=1))  # exactly zero for a constant, or rounding would be a flux
        self.weights = overlap.sum(axis=1)

        scales = 1 / np.sqrt(np.diag(overlap) + 1e-40)
        sizes, axes = np.linalg.eigh(overlap * np.outer(scales, scales))
        whitening = scales[:, None] * axes[:, sizes > 1e-6] / np.sqrt(sizes[sizes > 1e-6])
        decays, rotation = np.linalg.eigh(whitening.T @ change @ whitening)
        self._decays = np.clip(decays, 1e-16, FASTEST_DECAY)
        self._modes = whitening @ rotation
        self._loadings = overlap @ self._modes
        # The transition matrix's logarithm. The matrix itself would miss every visit to a core within a lag.
        self._stiffness = (self._loadings * -np.log1p(-self._decays) / lag) @ self._loadings.T
        self._stiffness -= np.diag(self._stiffness.sum(axis=1))

    @property
    def timescales(self) -> np.ndarray:
        """In frames, slowest first."""
        return -self.lag / np.log1p(-self._decays[1:])

    def log_timescales(self, count: int) -> Measured:
        modes = self.data.memberships @ self._modes[:, 1 : count + 1].astype(np.float32)
        decays, weighted = self._decays[1 : count + 1], self.reweighting
        ratio = weighted.log_means(weighted.at_both_ends(modes**2)) - weighted.log_means(
            weighted.squared_changes(modes)
        )
        slope = decays / (1 - decays) / -np.log1p(-decays)
        return Measured(np.log(self.timescales[:count]), ratio.influences * slope, ratio.leverage * slope)

    def first_reached(self, cores: np.ndarray, states: list[int]) -> np.ndarray:
        """(microstates, states): the chance that each of these states' cores is the first to be reached."""
        chances = (cores[:, None] == states).astype(float)
        free = ~chances.any(axis=1)
        equations = self._stiffness[np.ix_(free, free)] + np.diag(1e-15 * self.weights[free] + 1e-60)
        chances[free] = np.linalg.solve(equations, -(self._stiffness @ chances)[free])
        return chances

    def on_frames(self, chances: np.ndarray) -> np.ndarray:
        return np.clip(self.data.memberships @ chances.astype(np.float32), 0, 1)

    def solve(self, cores: np.ndarray, states: list[int]) -> tuple[Measured, dict[tuple[int, int], Crossing]]:
        """The log odds of these states, and the crossing between each two, by transition path theory."""
        weighted = self.reweighting
        shares = weighted.at_both_ends(self.on_frames(self.first_reached(cores, states)))
        populations = weighted.log_means(shares)
        odds = populations - weighted.log_means(shares @ (1 - np.eye(len(states))))
        crossings = {}
        for (a, i), (b, j) in combinations(enumerate(states), 2):
            chances = self.first_reached(cores, [i, j])
            sides = self.on_frames(chances)
            moved = weighted.squared_changes(sides[:, 1])
            on_top = weighted.at_both_ends((np.abs(sides[:, 1] - 0.5) < TOP) * 1.0)
            means = weighted.log_means(np.column_stack([weighted.at_both_ends(sides), moved, on_top]))
            flux = max(-chances[:, 0] @ self._stiffness @ chances[:, 1], 1e-100)
            passages = means[:2] - means[[2, 2]]
            crossings[i, j] = Crossing(
                committor=sides[:, 1],
                passages=replace(passages, values=means.values[:2] - np.log(flux)),
                barriers=populations[[a, b]] - means[[3, 3]],
                evidence=weighted.shares_by_block(moved),
                top_evidence=weighted.shares_by_block(on_top),
                leap=float(np.sqrt(weighted.weights @ (moved * on_top) / np.exp(means.values[3]))),
            )
        return odds, crossings

    def predicted(self, chances: np.ndarray, frames: int) -> np.ndarray:
        """[from, to]: the chance of going between the states that `chances` describe in so many frames."""
        parts = self._loadings.T @ chances
        joint = (parts.T * (1 - self._decays) ** (frames / self.lag)) @ parts
        return joint / joint.sum(axis=1, keepdims=True)

    def observed(self, chances: np.ndarray) -> Measured:
        """The logarithm of the same in the data, at this model's lag, with [from, to] flattened."""
        weighted, shares = self.reweighting, self.on_frames(chances)
        before, after = shares[weighted.pairs.starts], shares[weighted.pairs.ends]
        rows = []
        for state in range(shares.shape[1]):
            joint = before[:, [state]] * after + after[:, [state]] * before
            means = weighted.log_means(np.column_stack([joint, joint.sum(axis=1)]))
            rows.append(means[:-1] - means[[-1] * shares.shape[1]])
        return Measured.stacked(rows)
