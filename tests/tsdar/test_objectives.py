import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power

from tsdar import objectives, sphere
from tsdar.errors import InputError
from tsdar.loss import DisLoss, Prototypes, VAMPLoss
from tsdar.network import choose_device

seeds = st.integers(0, 10_000)


def outputs(seed, size=3):
    rng = np.random.default_rng(seed)
    before = rng.normal(size=(200, size))
    return torch.tensor(before), torch.tensor(
        before @ rng.normal(size=(size, size)) + rng.normal(size=(200, size))
    )


@given(seeds)
def test_vamp2_is_equation_1(seed):
    before, after = outputs(seed)
    covariance = np.cov(before.numpy(), after.numpy(), rowvar=False)
    left, right = (fractional_matrix_power(block, -0.5) for block in (covariance[:3, :3], covariance[3:, 3:]))
    expected = 1 + np.sum((left @ covariance[:3, 3:] @ right) ** 2)
    assert objectives.vamp2(before, after) == pytest.approx(expected, abs=1e-4)
    assert objectives.vamp2(before, after, truncate=True) == pytest.approx(expected)


@given(seeds)
def test_a_weight_counts_as_repeating_a_pair(seed):
    before, after = outputs(seed)
    weights = torch.tensor(np.random.default_rng(seed).integers(0, 4, 200))
    repeated = objectives.vamp2(before.repeat_interleave(weights, 0), after.repeat_interleave(weights, 0))
    assert objectives.vamp2(before, after, weights) == pytest.approx(float(repeated))


@given(seeds, st.floats(0, 1000), st.sampled_from(["regularize", "trunc"]), st.booleans())
def test_a_score_never_exceeds_the_number_of_states(seed, sharpness, mode, symmetrized):
    probabilities = (sharpness * outputs(seed)[0].float()).softmax(dim=1)
    assert 1 <= -VAMPLoss(mode=mode, symmetrized=symmetrized)([probabilities, probabilities]) <= 3 + 1e-5


@given(seeds, st.integers(2, 8))
def test_dispersion_is_equation_2_and_least_for_even_centres(seed, n_states):
    dimension = sphere.embedding_dimension(n_states)
    centres = sphere.normalised(np.random.default_rng(seed).normal(size=(n_states, dimension)))
    terms = np.exp(centres @ centres.T / 0.1) * (1 - np.eye(n_states))
    least = objectives.least_dispersion(n_states)
    spread = float(objectives.dispersion(torch.tensor(centres)))
    assert spread == pytest.approx(np.log(terms.sum(axis=1) / (n_states - 1)).mean())
    assert spread >= least
    assert objectives.dispersion(torch.tensor(sphere.even_centres(n_states, dimension))) == pytest.approx(
        least
    )


def test_centres_move_halfway_and_an_absent_state_stays():
    loss = DisLoss(feat_dim=2, n_states=2, device="cpu")
    loss(torch.tensor([[1.0, 0], [-1, 0]]), torch.tensor([0, 1]))
    assert loss.save().output_mean_score() == pytest.approx(-10)
    loss(torch.tensor([[0.0, 1]]), torch.tensor([0]))
    np.testing.assert_allclose(loss.prototypes, [[0.5**0.5, 0.5**0.5], [-1, 0]], atol=1e-6)


def test_prototypes_are_mean_directions():
    prototypes = Prototypes(n_states=2, device="cpu")
    centres = prototypes(torch.tensor([[0.6, 0.8], [0.6, -0.8], [0, 1]]), torch.tensor([0, 0, 1]))
    np.testing.assert_allclose(centres, np.eye(2), atol=1e-6)
    np.testing.assert_allclose(prototypes.output_mean_prototypes(), np.eye(2), atol=1e-6)
    assert prototypes.output_mean_disloss() == pytest.approx(0)


@pytest.mark.parametrize(("n_states", "threshold"), [(2, 0.5), (3, 0.25), (4, 0.211)])
def test_the_threshold_is_equation_8(n_states, threshold):
    assert sphere.ood_threshold(sphere.even_centres(n_states, 3)) == pytest.approx(threshold, abs=1e-3)


@pytest.mark.parametrize(("n_gpus", "expected"), [(0, "cpu"), (1, "cuda")])
def test_training_takes_a_gpu_if_there_is_one(monkeypatch, n_gpus, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    assert choose_device().type == expected
    assert choose_device("cpu").type == "cpu"
    with pytest.raises(InputError, match="sees no device"):
        choose_device(f"cuda:{n_gpus}")
