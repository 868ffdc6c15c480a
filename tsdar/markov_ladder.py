"""Markov models of one data set at lags of 1, 2, 4…, and the choice among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tsdar.core_kinetics import LaggedModel, Solution
from tsdar.lineages import Sources
from tsdar.markov_data import CORE_SHARE, MarkovData
from tsdar.markov_errors import Groups
from tsdar.reweighting import Measured, Reweighting, smooth_basis

SIGNIFICANT = 2.5  # standard errors
SETTLED = 0.1  # a change in a logarithm that is no reason for a longer lag
FEWEST_PAIRS = 400  # that do not overlap; with fewer, noise passes for slow processes
SEED_MEMORY = 0.2  # of a short trajectory, which is left out to see whether its seed matters


@dataclass(frozen=True)
class Rung:
    model: LaggedModel
    solution: Solution


class Ladder:
    """`states` are those that the data links both ways, and at least two."""

    def __init__(
        self,
        data: MarkovData,
        states: list[int],
        routes: list[tuple[int, int]],
        sources: Sources,
        rng: np.random.Generator,
    ) -> None:
        self.data, self.states = data, states
        self._basis = smooth_basis(data, routes, rng)
        self.models = [self._model(1)]
        longest = min(data.typical_length / 2, len(data.frames) / FEWEST_PAIRS)
        while (lag := 2 * self.models[-1].lag) <= 4 or lag <= min(longest, 2 * self.models[-1].timescales[0]):
            self.models.append(self._model(lag, self.models[-1]))

        # The longest lags can test a model, but are too noisy, or miss too much, to be one.
        usable = self.models[:2]
        for model in self.models[2:]:
            if 2 * model.lag > min(longest, usable[-1].timescales[len(states) - 2]):
                break
            usable.append(model)
        self.cores = data.cores(usable[1].weights, CORE_SHARE)
        self.rungs = [Rung(model, model.solve(self.cores, states)) for model in usable]
        self.relaxation = np.append(usable[len(usable) // 2].timescales, 1)[len(states) - 1]
        self.groups = Groups.of(data, sources, self.cores, self.relaxation)

    @cached_property
    def level(self) -> int:
        """The rung after the first that no longer lag contradicts by enough to matter.

        With few crossings, long lags fit their noise and come out slow, so a short one is preferred.
        """
        for level, rung in enumerate(self.rungs[:-1], 1):
            kinetics = rung.solution.kinetics
            tolerance = np.maximum(SETTLED, self.groups.error(kinetics))
            longer = (each.solution.kinetics for each in self.rungs[level:])
            if all((self.disagreement(kinetics, each) < tolerance).all() for each in longer):
                return level
        return len(self.rungs) - 1

    @property
    def chosen(self) -> Rung:
        return self.rungs[self.level]

    def disagreement(self, first: Measured, second: Measured) -> np.ndarray:
        """The part of their difference that chance cannot explain."""
        difference = first - second
        # Two fits to the same moves share their noise, but not the coordinates of their leverage.
        claimed = np.abs((first.leverage**2).sum(axis=0) - (second.leverage**2).sum(axis=0))
        error = self.groups.error(Measured(difference.values, difference.influences, np.sqrt(claimed)[None]))
        return np.maximum(np.abs(difference.values) - SIGNIFICANT * error, 0)

    def without_seeds(self) -> Solution | None:
        """The chosen model again, from trajectories that have had time to forget their seeds, if it holds."""
        model = self.chosen.model
        skip = max(int(min(SEED_MEMORY * self.data.typical_length, 2 * self.relaxation + 4 * model.lag)), 1)
        if not self.data.linked_states(self.data.pairs(model.lag, skip))[self.states].all():
            return None
        return self._model(model.lag, model, skip).solve(self.cores, self.states)

    def with_half_cores(self) -> Solution:
        model = self.chosen.model
        return model.solve(self.data.cores(self.rungs[1].model.weights, CORE_SHARE / 2), self.states)

    @cached_property
    def chapman_kolmogorov(self) -> list[tuple[int, np.ndarray, Measured]]:
        """At each lag from the chosen one on: the predicted and the observed log chances, [from, to] flattened."""
        chosen = self.chosen.model
        chances = chosen.first_reached(self.cores, self.states)
        shares = chosen.on_frames(chances)
        return [
            (model.lag, chosen.predicted(chances, model.lag).ravel(), model.observed(shares))
            for model in self.models[self.level :]
        ]

    def _model(self, lag: int, guess: LaggedModel | None = None, skip: int = 0) -> LaggedModel:
        reweighting = Reweighting(
            self.data, self._basis, self.data.pairs(lag, skip), guess.reweighting if guess else None
        )
        return LaggedModel(self.data, reweighting, lag)
