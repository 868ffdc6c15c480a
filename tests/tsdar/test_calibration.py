import numpy as np
import pytest

from tsdar.calibration import Landscape, calibrate
from tsdar.lagged_data import Trajectories
from tsdar.trained_model import score_embeddings


@pytest.mark.parametrize("n_frames", [8, 300], ids=["most reach no core", "all reach a core"])
def test_a_misplaced_ood_peak_is_moved_to_committor_one_half(n_frames):
    # Free diffusion between cores at 0 and 1, where the committor is the position itself.
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 0.08, (120_000 // n_frames + 2000, n_frames))
    steps[:, 0] = rng.uniform(0, 1, len(steps))
    data, position = Trajectories(list(steps.cumsum(axis=1))), steps.cumsum(axis=1).ravel()
    angle = np.pi * np.interp(position, [0, 0.35, 1], [0, 0.5, 1])  # the OOD score peaks at 0.35
    centres = np.array([[1.0, 0], [-1, 0]])
    scores = score_embeddings(np.column_stack([np.cos(angle), np.sin(angle)]), centres)
    cores = np.select([position < 0, position > 1], [0, 1], -1)
    barrier = calibrate(Landscape(data, scores, centres, position[:, None], cores, np.ones((2, 2))), (0, 1))
    assert position[barrier.frames[:300]].mean() == pytest.approx(0.5, abs=0.04)
    assert barrier.peak_committor == pytest.approx(0.35, abs=0.05)
