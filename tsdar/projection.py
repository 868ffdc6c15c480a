"""The slow linear combinations of the features (TICA), which microstates and the network are built on."""

from dataclasses import dataclass, replace

import numpy as np

from tsdar.errors import InputError
from tsdar.lagged_data import Pairs, Trajectories

MAX_COMPONENTS = 24
MAX_KINETIC_COMPONENTS = 6  # a few hundred microstates cannot resolve more
FEW_FEATURES = 8  # up to here all are kept, since a slow process may not be linear in any
PAIRS_PER_COMPONENT = 20  # with fewer, TICA finds slow processes in noise
FAR_OUT = 6.0  # standard deviations, which no basin reaches by chance
MIN_FAR_PAIRS = 20


@dataclass(frozen=True)
class Projection:
    """Components `(features - mean) @ matrix` of unit variance, slowest first."""

    mean: np.ndarray
    matrix: np.ndarray
    kinetic_scales: np.ndarray  # of the leading components: their memory, in units of one lag's noise

    def apply(self, data: Trajectories) -> np.ndarray:
        return np.concatenate([project(chunk, self.mean, self.matrix) for chunk in data.chunks()])

    def kinetic_map(self, components: np.ndarray) -> np.ndarray:
        """Coordinates in which distance stands for the time it takes to get there."""
        return components[:, : len(self.kinetic_scales)] * self.kinetic_scales

    def with_rare_states(self, components: np.ndarray, pairs: Pairs) -> "Projection":
        """Adds to the kinetic map any further component along which frames go far out and stay there.

        A rare state holds little of its component's variance, so TICA ranks it behind motions within a basin.
        """
        n_kinetic = len(self.kinetic_scales)
        rest = components[:, n_kinetic:]
        if max(rest.max(initial=0), -rest.min(initial=0)) < FAR_OUT:
            return self
        far = np.abs(rest) > FAR_OUT
        lasting = (far[pairs.starts] & far[pairs.ends]).sum(axis=0) >= MIN_FAR_PAIRS
        added = np.trim_zeros(lasting, "b") * self.kinetic_scales[-1]
        return replace(self, kinetic_scales=np.append(self.kinetic_scales, added))


def project(features: np.ndarray, mean: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Centres in the features' own precision, so that a large offset costs no digits."""
    precision = np.promote_types(features.dtype, np.float32)
    centred = features - mean.astype(precision, copy=False)
    return (centred @ matrix.astype(precision, copy=False)).astype(np.float32, copy=False)


def find_projection(data: Trajectories, pairs: Pairs) -> Projection:
    sample = pairs.thinned(max(10**9 // data.n_features**2, 20 * data.n_features, len(pairs) // 8))
    mean, scale, instant, lagged = _correlations(data, sample)
    variances, axes = np.linalg.eigh(instant)
    rank = min(int((variances > 1e-5).sum()), max(2, len(sample) // PAIRS_PER_COMPONENT))
    whitening = axes[:, -rank:] / np.sqrt(variances[-rank:])
    memory, rotation = np.linalg.eigh(whitening.T @ lagged @ whitening)
    memory, rotation = memory[::-1], rotation[:, ::-1]

    noise_edge = (1.5 * np.sqrt(rank) + 2) / np.sqrt(len(sample))  # of a random matrix's spectrum
    n_slow = int((memory > noise_edge).sum())
    kept = rank if rank <= FEW_FEATURES else int(np.clip(n_slow, 2, MAX_COMPONENTS))
    n_kinetic = min(kept, MAX_KINETIC_COMPONENTS, n_slow if n_slow and rank > FEW_FEATURES else kept)
    leading = np.clip(memory[:n_kinetic], 0.1, 0.999)
    return Projection(
        mean=mean,
        matrix=(whitening @ rotation[:, :kept]) / scale[:, None],
        kinetic_scales=(leading / np.sqrt(1 - leading**2)).astype(np.float32),
    )


def _correlations(data: Trajectories, pairs: Pairs) -> tuple[np.ndarray, ...]:
    """Mean, standard deviation, and the symmetrised instantaneous and lagged correlation matrices."""
    probe = pairs.thinned(2000)
    origin = np.median(data.take(probe.starts).astype(float), axis=0)
    total = np.zeros(data.n_features)
    sums, differences = np.zeros((2, data.n_features, data.n_features))
    rows = max(256, 500_000 // data.n_features)
    for first in range(0, len(pairs), rows):
        piece = pairs[first : first + rows]
        before, after = data.take(piece.starts) - origin, data.take(piece.ends) - origin
        # Two symmetric products cost half as much as the three covariance matrices.
        both, change = before + after, after - before
        total += both.sum(axis=0)
        sums += both.T @ both
        differences += change.T @ change
    shift = total / (2 * len(pairs))
    instant = (sums + differences) / (4 * len(pairs)) - np.outer(shift, shift)
    lagged = instant - differences / (2 * len(pairs))
    mean, scale = origin + shift, np.sqrt(np.maximum(np.diag(instant), 0))
    rounding = 4 * np.finfo(np.result_type(data.arrays[0].dtype, np.float32)).eps * np.abs(mean)
    if not (scale > rounding).any():
        raise InputError("Every feature is constant, so there is no motion to learn. Choose other features.")
    scale = np.where(scale > rounding, scale, np.inf)  # a constant feature gets no weight
    return mean, scale, instant / np.outer(scale, scale), lagged / np.outer(scale, scale)
