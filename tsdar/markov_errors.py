"""Statistical errors, by a bootstrap over groups of blocks that are independent of each other.

A refit for each resample would take too long for every round. To first order, a resample changes an estimate
by the sum of its groups' influences, so the variance over all resamples is the sum of their squares.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tsdar.estimates import effective_count
from tsdar.lineages import Sources, find_lineages
from tsdar.markov_data import MarkovData
from tsdar.reweighting import Measured

LONG_TRAJECTORY = 2  # blocks, beyond which each block is a lineage of its own


@dataclass(frozen=True)
class Groups:
    """Three ways to group the blocks, each with a label per block."""

    trajectories: np.ndarray
    families: np.ndarray  # a seed's children, with their nearest kin
    lineages: np.ndarray
    traced: np.ndarray  # (blocks,) whether the seed of its trajectory is known

    @classmethod
    def of(cls, data: MarkovData, sources: Sources, cores: np.ndarray, relaxation: float) -> "Groups":
        """`relaxation` is the time of the slowest motion within a state, in the data's frames."""
        firsts, count = np.flatnonzero(data.rows == 0), len(sources.segments)
        places, relaxed_at = np.full(count, -1), np.full(count, np.inf)
        places[data.owners[firsts]] = data.microstates[firsts]
        in_core = cores[data.microstates] >= 0
        np.minimum.at(relaxed_at, data.owners[in_core], data.rows[in_core] * data.stride)

        frames = data.stride * np.median(sources.strides)
        owners = data.owners[np.flatnonzero(np.diff(data.blocks, prepend=-1))]
        families = find_lineages(sources, np.full(count, np.inf), places, data.typical_length * frames / 2)
        lineages = find_lineages(sources, relaxed_at, places, max(relaxation, 1) * frames)[owners]
        later = (np.bincount(owners)[owners] > LONG_TRAJECTORY) & (np.diff(owners, prepend=-1) == 0)
        lineages[later] = lineages.max() + 1 + np.arange(later.sum())
        return cls(owners, families[owners], lineages, sources.traced[owners])

    def error(self, measured: Measured) -> np.ndarray:
        """Standard errors: the largest that any grouping gives, since a group that holds all of a region's data
        shows no scatter there."""
        scatters = [_summed(measured.influences, groups) for groups in (self.trajectories, self.lineages)]
        return np.max([np.linalg.norm(each, axis=0) for each in (*scatters, measured.leverage)], axis=0)

    def observations(self, shares: np.ndarray) -> float:
        """How many equal lineages would be worth as much as those behind these (blocks,) shares."""
        return float(effective_count(np.bincount(self.lineages, shares)))

    def memory(self, measured: Measured) -> np.ndarray:
        """By how many standard deviations related blocks pull each estimate the same way.

        If the features say all that matters about a frame, what a block does is news, however its seed was
        chosen. Kin that err alike share something slow that the features do not show.
        """
        scores = []
        for groups in (self.trajectories, self.families, self.lineages):
            first, second, fourth = (_summed(measured.influences**power, groups) for power in (1, 2, 4))
            spread = np.sqrt(2 * np.maximum(second**2 - fourth, 0).sum(axis=0))
            scores.append((first**2 - second).sum(axis=0) / (spread + 1e-9 * second.sum(axis=0) + 1e-300))
        return np.max(scores, axis=0)


def coverage_factor(observations: np.ndarray | float) -> np.ndarray:
    """Standard errors in half a 95% interval."""
    return stdtrit(np.maximum(observations - 1, 1), 0.975)


def _summed(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in values.T])
