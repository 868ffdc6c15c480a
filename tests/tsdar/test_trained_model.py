import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from tsdar.errors import InputError
from tsdar.features import FeatureSet
from tsdar.trained_model import TrainedModel


def format_1(version=1):
    """Spelled out, so that a change which would strand stored models fails here."""
    tensors = {
        "mean": np.array([1.0]),
        "projection": np.array([[2.0]]),
        "centres": np.float32([[1, 0], [0, 1]]),
        "layers.0.weight": np.float32([[1]]),
        "layers.0.bias": np.float32([0]),
        "layers.1.weight": np.float32([[1], [0]]),
        "layers.1.bias": np.float32([0, 1]),
    }
    about = {
        "format_version": version,
        "n_layers": 2,
        "lag": 3,
        "beta": 0.01,
        "pairs": [[0, 1]],
        "features": None,
    }
    return safetensors.numpy.save(tensors, metadata={"tsdar": json.dumps(about)})


def test_format_1_opens_and_scores():
    model = TrainedModel.from_bytes(format_1())
    scores = model.score(np.array([[1.0], [2.0]]))
    silu = 2 / (1 + np.exp(-2))
    assert (model.n_states, model.lag, model.pairs) == (2, 3, [(0, 1)])
    assert scores.states.tolist() == [1, 0]
    assert scores.pairs.tolist() == [[0, 1], [0, 1]]
    assert scores.ood == pytest.approx([0, 1 - silu / np.hypot(silu, 1)], abs=1e-6)


def test_a_saved_model_scores_coordinates_as_the_fit_did(muller, muller_fit, tmp_path):
    replace(muller_fit.model, features=FeatureSet.for_model_potential()).save(tmp_path / "model.safetensors")
    model = TrainedModel.load(tmp_path / "model.safetensors")
    scores = model.score_coordinates(np.pad(muller[0], ((0, 0), (0, 1)))[:, None])
    np.testing.assert_allclose(scores.ood, muller_fit.ood_scores[0], atol=1e-5)
    np.testing.assert_array_equal(scores.states, muller_fit.states[0])
    np.testing.assert_array_equal(
        model.softmax_outputs(muller[0]), muller_fit.model.softmax_outputs(muller[0])
    )
    assert model.pairs == muller_fit.model.pairs


@pytest.mark.parametrize("n_frames", [0, 3])
def test_a_model_of_one_state_scores_zero(n_frames):
    model = TrainedModel.from_bytes(TrainedModel.one_state(4, lag=1).to_bytes())
    scores = model.score(np.ones((n_frames, 4)))
    assert (scores.states.tolist(), scores.ood.tolist()) == ([0] * n_frames, [0] * n_frames)
    assert scores.pairs.tolist() == [[0, 0]] * n_frames


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a tsdar model"),
        (format_1()[:-5], "damaged"),
        (safetensors.numpy.save({"weight": np.ones(2)}), "not a tsdar model"),
        (format_1(version=99), "Upgrade tsdar"),
    ],
    ids=["empty", "cut short", "another model", "newer"],
)
def test_a_file_that_cannot_be_opened_says_why(content, cause):
    with pytest.raises(InputError, match=cause):
        TrainedModel.from_bytes(content)


def test_frames_that_cannot_be_scored_say_why(tmp_path):
    model = TrainedModel.from_bytes(format_1())
    with pytest.raises(InputError, match="trained on 1 features"):
        model.score(np.ones((3, 2)))
    with pytest.raises(InputError, match="NaN"):
        model.score(np.array([[np.nan]]))
    with pytest.raises(InputError, match="no feature definition"):
        model.score_coordinates(np.ones((1, 1, 3)))
    with pytest.raises(InputError, match="Cannot read"):
        TrainedModel.load(tmp_path / "missing")


def test_models_and_plots_import_no_torch():
    script = "import sys, tsdar; tsdar.TrainedModel, tsdar.plots; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
