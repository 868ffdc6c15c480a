"""The frames of each state and transition state, and averages over them with errors from their lineages."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from tsdar.estimates import Ensemble, effective_count
from tsdar.mechanism import Average

StageKey = tuple[int, ...]  # a state (i,), or the transition state (i, j)

RESAMPLES = 200
FEWEST_LINEAGES = 3  # for an interval


def barriers(ensemble: Ensemble) -> list[tuple[int, int]]:
    return [(i, j) for i, j in np.unique(ensemble.on_barrier, axis=0).tolist() if i >= 0]


def stages(ensemble: Ensemble) -> dict[StageKey, np.ndarray]:
    """The rows of each transition state, and of each state beside one. A stage may have none."""
    pairs, in_a_state = barriers(ensemble), ensemble.on_barrier[:, 0] < 0
    members: dict[StageKey, np.ndarray] = {
        (state,): in_a_state & (ensemble.states == state) for state in sorted(set().union(*pairs))
    }
    members |= {pair: (ensemble.on_barrier == pair).all(axis=1) for pair in pairs}
    return {key: np.flatnonzero(member) for key, member in members.items()}


def is_weighted(ensemble: Ensemble, rows: np.ndarray) -> bool:
    return ensemble.weights is not None and bool(ensemble.weights[rows].any())


def thinned(ensemble: Ensemble, frames_per_stage: int) -> Ensemble:
    """No more than so many frames of each stage. They are drawn by weight, evenly through its lineages."""
    kept = np.zeros(len(ensemble.ids), bool)
    weights = None if ensemble.weights is None else ensemble.weights.astype(float)
    for rows in stages(ensemble).values():
        if len(rows) > frames_per_stage:
            rows = rows[np.argsort(ensemble.lineages[rows], kind="stable")]
            places = (np.arange(frames_per_stage) + 0.5) / frames_per_stage
            drawn = np.searchsorted(_shares(ensemble, rows).cumsum(), places)
            counts = np.bincount(drawn, minlength=len(rows))
            if weights is not None:
                weights[rows] = weights[rows].sum() * counts / frames_per_stage
            rows = rows[counts > 0]
        kept[rows] = True
    arrays = {
        name: getattr(ensemble, name)[kept]
        for name in ("ids", "features", "states", "on_barrier", "lineages")
    }
    return Ensemble(**arrays, weights=None if weights is None else weights[kept])


def _shares(ensemble: Ensemble, rows: np.ndarray) -> np.ndarray:
    weights = np.ones(len(rows))
    if ensemble.weights is not None and is_weighted(ensemble, rows):
        weights = ensemble.weights[rows].astype(float)
    return weights / weights.sum()


@dataclass(frozen=True)
class Resampled:
    """A statistic of the data (row 0 of `values`), and of each resample of it."""

    values: np.ndarray
    lineages: float  # effective, of the stage behind it that has fewest
    resolution: float = 0.0  # the least half-width, where resamples cannot show what was never seen

    def __sub__(self, other: "Resampled") -> "Resampled":
        lineages, resolution = min(self.lineages, other.lineages), max(self.resolution, other.resolution)
        return Resampled(self.values - other.values, lineages, resolution)

    def __getitem__(self, column: int) -> "Resampled":
        return replace(self, values=self.values[:, column])

    def sum(self) -> "Resampled":
        return replace(self, values=self.values.sum(axis=1))

    def half_widths(self) -> np.ndarray | None:
        """Of the 95% intervals. Student's t, since percentiles are too narrow where lineages are few."""
        if round(self.lineages, 6) < FEWEST_LINEAGES:
            return None
        return np.maximum(stdtrit(self.lineages - 1, 0.975) * self.values[1:].std(axis=0), self.resolution)

    def average(self, floor: float = -np.inf, bias: float = 0.0) -> Average:
        """Of a single column. `bias` is how much too high the value may be."""
        value, half_width = float(self.values[0]), self.half_widths()
        if half_width is None:
            return Average(value=value)
        return Average(value=value, low=max(value - bias - half_width, floor), high=value + half_width)


class Bootstrap:
    """Resamples whole lineages, alike in every stage, so that a difference between stages has its true error.

    Each lineage gets a random weight (Rubin, Ann. Statist. 9, 130, 1981), so no resample leaves a stage empty.
    """

    def __init__(self, ensemble: Ensemble, rng: np.random.Generator) -> None:
        self.ensemble, self.rows = ensemble, stages(ensemble)
        names, self._lineage_of = np.unique(ensemble.lineages, return_inverse=True)
        self._factors = np.vstack([np.ones(len(names)), rng.exponential(size=(RESAMPLES, len(names)))])

    def lineages(self, stage: StageKey) -> float:
        """A lineage that holds nearly all of the weight makes it nearly one."""
        rows = self.rows[stage]
        return float(effective_count(np.bincount(self._lineage_of[rows], _shares(self.ensemble, rows))))

    def means(self, stage: StageKey, values: Any) -> Resampled:
        """`values` is (the stage's frames, columns), dense or sparse."""
        rows, lineages = self.rows[stage], self.lineages(stage)
        weights = self._factors[:, self._lineage_of[rows]] * _shares(self.ensemble, rows)
        means = (weights / weights.sum(axis=1, keepdims=True)) @ values
        # With n lineages, the resamples' variance is (n − 1) / (n + 1) of the mean's.
        widening = np.sqrt((lineages + 1) / max(lineages - 1, 1))
        return Resampled(means[0] + widening * (means - means[0]), lineages)

    def mean_counts(self, stage: StageKey, counts: Any) -> Resampled:
        """What none of n frames shows may still occur in 3 of n (the rule of three)."""
        return replace(self.means(stage, counts), resolution=3 / len(self.rows[stage]))
