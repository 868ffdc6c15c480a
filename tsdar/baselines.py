"""The two methods that the TS-DAR paper compares itself with, built on deeptime."""

from collections.abc import Sequence

import numpy as np
import torch
from deeptime.decomposition.deep import VAMPNet
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MaximumLikelihoodMSM
from scipy.special import entr
from torch import nn

from tsdar.clustering import cluster, nearest
from tsdar.errors import InputError
from tsdar.lagged_data import Trajectories, check_whole_number


def vampnet_entropy(
    trajectories: Sequence[np.ndarray], lag: int, n_states: int, random_seed: int = 0, steps: int = 2000
) -> list[np.ndarray]:
    """The Shannon entropy of a VAMPnet's outputs for every frame; high is taken to mean a transition state.

    This is the score of MaxEnt-VAMPNets, as Liu et al. describe it.
    """
    data = Trajectories(trajectories)
    pairs = data.pairs(check_whole_number("lag", lag, 1))
    frames = _standardised(data)[0]
    rng = np.random.default_rng(random_seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(random_seed)
        hidden = [nn.Linear(data.n_features, 32), nn.ELU(), nn.Linear(32, 32), nn.ELU()]
        outputs = nn.Linear(32, check_whole_number("n_states", n_states, 2))
        estimator = VAMPNet(nn.Sequential(*hidden, outputs, nn.Softmax(dim=1)), learning_rate=5e-3)
    for _ in range(steps):
        batch = pairs[rng.integers(len(pairs), size=1000)]
        estimator.partial_fit((frames[batch.starts], frames[batch.ends]))
    return data.split(entr(estimator.fetch_model().transform(frames)).sum(axis=1))


def msm_committor(
    trajectories: Sequence[np.ndarray],
    lag: int,
    source: np.ndarray,
    sink: np.ndarray,
    n_microstates: int = 1000,
    core_size: int = 1,
    random_seed: int = 0,
) -> list[np.ndarray]:
    """Every frame's chance of reaching `sink` before `source`, in an MSM of k-centres microstates.

    `source` and `sink` are points in feature space; each stands for the `core_size` nearest microstates.
    A frame outside the largest connected set takes the value of the nearest microstate inside.
    """
    data = Trajectories(trajectories)
    data.pairs(check_whole_number("lag", lag, 1))
    if not np.shape(source) == np.shape(sink) == (data.n_features,):
        raise InputError(f"source and sink must each be one frame of {data.n_features} features.")
    n_microstates = check_whole_number("n_microstates", n_microstates, 2)
    core_size = check_whole_number("core_size", core_size, 1)
    frames, mean, scale = _standardised(data)
    microstates = cluster(frames, n_microstates, np.random.default_rng(random_seed), refinements=0)
    counts = TransitionCountEstimator(lag, "sliding").fit_fetch(
        [labels for labels in data.split(microstates.labels.astype(np.int32)) if len(labels) > lag]
    )
    connected = counts.submodel_largest()
    model = MaximumLikelihoodMSM(reversible=False).fit_fetch(connected)
    centres = microstates.centres[connected.state_symbols]
    first, last = (
        np.argsort(np.linalg.norm(centres - (np.asarray(end) - mean) / scale, axis=1))[:core_size]
        for end in (source, sink)
    )
    if np.intersect1d(first, last).size:
        raise InputError(
            "The source and the sink share a microstate: they are too close, core_size is too large, "
            "or the trajectories do not connect them both ways."
        )
    return data.split(np.clip(model.committor_forward(first, last), 0, 1)[nearest(frames, centres)])


def _standardised(data: Trajectories) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    frames = np.concatenate(data.arrays, dtype=float)
    mean, deviation = frames.mean(axis=0), frames.std(axis=0)
    scale = np.where(deviation > 0, deviation, 1)
    return ((frames - mean) / scale).astype(np.float32), mean, scale
