"""A Markov model at one lag, and the populations, passage times and barriers between cores that it gives."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import sparse

from tsdar.markov_data import MarkovData
from tsdar.reweighting import Measured, Reweighting

FASTEST_DECAY = 0.99  # in one lag; anything faster is noise
SLACK = 1e-9  # keeps the equations solvable where two microstates of a core cannot be told apart
TOP = 0.1  # a frame is on top of a barrier if its committor is this close to ½


@dataclass(frozen=True)
class Solution:
    """What a model says of some states' cores, and of the passages between each two, in both directions."""

    passages: list[tuple[int, int]]
    kinetics: Measured  # each state's log odds, then each passage's log time in frames
    barriers: Measured  # each passage's, in kT
    evidence: np.ndarray  # (blocks, like `kinetics`) how much of the flux behind it each block saw
    top_evidence: np.ndarray  # (blocks, passages) how much of the barrier's top
    tilts: np.ndarray  # (passages,) how much reweighting changed the log time
    leaps: np.ndarray  # (passages,) the committor's typical change in one lag, from the top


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
        frames = np.concatenate([reweighting.pairs.starts, reweighting.pairs.ends])
        shares = np.tile(reweighting.weights / 2, 2)
        self.weights = np.bincount(data.microstates[frames], shares, len(overlap))
        places = data.microstates[frames], frames
        within = (shares / self.weights[places[0]]).astype(np.float32)
        averaging = sparse.csr_array((within, places), data.memberships.shape[::-1])

        scales = 1 / np.sqrt(np.diag(overlap) + 1e-40)
        sizes, axes = np.linalg.eigh(overlap * np.outer(scales, scales))
        whitening = scales[:, None] * axes[:, sizes > 1e-6] / np.sqrt(sizes[sizes > 1e-6])
        decays, rotation = np.linalg.eigh(whitening.T @ change @ whitening)
        self._decays = np.clip(decays, 1e-16, FASTEST_DECAY)
        self._modes = whitening @ rotation
        self._means = averaging @ data.memberships @ self._modes  # of each mode, within sharp borders
        # The transition matrix's logarithm. The matrix itself would miss every visit to a core within a lag.
        self._rates = -np.log1p(-self._decays) / lag

    @property
    def timescales(self) -> np.ndarray:
        """In frames, slowest first."""
        return 1 / self._rates[1:]

    def log_timescales(self, count: int) -> Measured:
        modes = self.data.memberships @ self._modes[:, 1 : count + 1].astype(np.float32)
        decays, weighted = self._decays[1 : count + 1], self.reweighting
        ratio = weighted.log_means(weighted.at_both_ends(modes**2)) - weighted.log_means(
            weighted.squared_changes(modes)
        )
        slope = decays / (1 - decays) / -np.log1p(-decays)
        return Measured(np.log(self.timescales[:count]), ratio.influences * slope, ratio.leverage * slope)

    def first_reached(self, cores: np.ndarray, states: list[int]) -> np.ndarray:
        """(modes, states): the chance that each of these states' cores is the first to be reached.

        It is the function that changes most slowly, among those whose mean is 1 in each microstate of that
        core and 0 in those of the others.
        """
        inside = np.flatnonzero(np.isin(cores, states) & (self.weights > 0))
        means = self._means[inside]
        equations = np.block([[np.diag(self._rates), means.T], [means, -SLACK * np.eye(len(inside))]])
        wanted = np.vstack([np.zeros((len(self._rates), len(states))), cores[inside, None] == states])
        return np.linalg.solve(equations, wanted)[: len(self._rates)]

    def on_frames(self, chances: np.ndarray) -> np.ndarray:
        """Clipping to 0–1 would turn noise in a full state into population of a rare one. The bounds are only
        for stray frames, which have no weight to hold the chances down."""
        return np.clip(self.data.memberships @ (self._modes @ chances).astype(np.float32), -0.5, 1.5)

    def solve(self, cores: np.ndarray, states: list[int]) -> Solution:
        """By transition path theory: a passage takes the population behind it over the flux, by every route."""
        weighted = self.reweighting
        members = self.on_frames(self.first_reached(cores, states))
        shares = weighted.at_both_ends(members)
        populations = weighted.log_means(shares)
        kinetics = [populations - weighted.log_means(shares @ (1 - np.eye(len(states))))]
        evidence = [weighted.shares_by_block(weighted.squared_changes(members))]
        passages, barriers, top_evidence, tilts, leaps = [], [], [], [], []
        for (a, i), (b, j) in combinations(enumerate(states), 2):
            chances = self.first_reached(cores, [i, j])
            sides = self.on_frames(chances)
            moved = weighted.squared_changes(sides[:, 1])
            on_top = weighted.at_both_ends((np.abs(sides[:, 1] - 0.5) < TOP) * 1.0)
            means = weighted.log_means(np.column_stack([weighted.at_both_ends(sides), moved, on_top]))
            flux = max(-chances[:, 0] @ (self._rates * chances[:, 1]), 1e-100)
            passages += [(i, j), (j, i)]
            kinetics.append(replace(means[:2] - means[[2, 2]], values=means.values[:2] - np.log(flux)))
            barriers.append(populations[[a, b]] - means[[3, 3]])
            evidence += [weighted.shares_by_block(moved)] * 2
            top_evidence += [weighted.shares_by_block(on_top)] * 2
            as_sampled = np.maximum(sides.mean(axis=0), 1e-30) / max(moved.mean(), 1e-30)
            tilts += list(means.values[:2] - means.values[2] - np.log(as_sampled))
            leaps += [np.sqrt(weighted.weights @ (moved * on_top) / np.exp(means.values[3]))] * 2
        return Solution(
            passages,
            Measured.stacked(kinetics),
            Measured.stacked(barriers),
            np.column_stack(evidence),
            np.column_stack(top_evidence),
            np.array(tilts),
            np.array(leaps),
        )

    def predicted(self, chances: np.ndarray, frames: int) -> np.ndarray:
        """[from, to]: the log chance of going between the states that `chances` describe in so many frames."""
        joint = (chances.T * np.exp(-self._rates * frames)) @ chances
        return np.log(np.maximum(joint / (joint.sum(axis=1, keepdims=True) + 1e-300), 1e-100))

    def observed(self, shares: np.ndarray) -> Measured:
        """The same in the data at this model's lag, for (frames, states) shares, with [from, to] flattened."""
        weighted = self.reweighting
        before, after = shares[weighted.pairs.starts], shares[weighted.pairs.ends]
        rows = []
        for state in range(shares.shape[1]):
            joint = before[:, [state]] * after + after[:, [state]] * before
            means = weighted.log_means(np.column_stack([joint, joint.sum(axis=1)]))
            rows.append(means[:-1] - means[[-1] * shares.shape[1]])
        return Measured.stacked(rows)
