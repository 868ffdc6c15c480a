from dataclasses import replace

import numpy as np
import pytest

from tsdar.baselines import msm_committor, vampnet_entropy
from tsdar.brownian import exact_committor, simulate
from tsdar.errors import InputError
from tsdar.potentials import MULLER

MINIMA = np.array(MULLER.minima)


def test_the_exact_committor_agrees_with_shots():
    start, fine = [(-0.7, 0.6)], replace(MULLER, frame_interval=0.001)
    paths = simulate(fine, np.repeat(start, 600, axis=0), 1500, np.random.default_rng(0))
    in_core = np.linalg.norm(paths[:, :, None] - MINIMA[:2], axis=3) < 0.1
    reached = in_core[np.arange(600), in_core.any(axis=2).argmax(axis=1)]
    assert reached.sum() > 560
    assert exact_committor(MULLER, (0, 1))(start) == pytest.approx(
        reached[:, 1].sum() / reached.sum(), abs=0.06
    )


def test_the_msm_committor_follows_the_exact_one(muller):
    found = np.concatenate(
        msm_committor(list(muller), 1, MINIMA[0], MINIMA[1], n_microstates=300, core_size=5)
    )
    assert abs(found - exact_committor(MULLER, (0, 1), size=120)(np.concatenate(muller))).mean() < 0.02


def test_a_source_on_top_of_the_sink_is_refused(muller):
    with pytest.raises(InputError, match="share a microstate"):
        msm_committor(list(muller[:5]), 1, MINIMA[0], MINIMA[0], n_microstates=20)


def test_vampnet_entropy_is_low_in_clear_wells_and_high_between_them(hopping):
    data = hopping(2, 5000)
    probe = np.column_stack([np.linspace(0, 1, 21), np.zeros(21)])
    entropy = vampnet_entropy([data.features, probe], lag=1, n_states=2, steps=300)[1]
    assert 0 <= entropy.min() <= max(entropy[0], entropy[-1]) < entropy.max() / 2 <= np.log(2) / 2 + 1e-6


def test_the_msm_committor_passes_over_trajectories_without_a_pair(hopping):
    features = hopping(2, 5000).features
    ends = np.array([[0.0, 0], [1, 0]])
    _, at_ends, empty = msm_committor([features, ends, features[:0]], 2, *ends, n_microstates=30)
    assert (at_ends.tolist(), len(empty)) == ([0, 1], 0)
    with pytest.raises(InputError, match="core_size must be"):
        msm_committor([features], 2, *ends, core_size=0)
