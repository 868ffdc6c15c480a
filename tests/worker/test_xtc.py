import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsdar_worker import xtc


@given(st.sampled_from([1, 9, 10, 22, 500]), st.integers(1, 6), st.booleans(), st.data())
def test_any_choice_of_frames_comes_back(atoms, frames, periodic, data):
    random = np.random.default_rng(atoms + frames)
    xyz, boxes = random.normal(size=(frames, atoms, 3)) * 5, np.tril(random.uniform(1, 4, (frames, 3, 3)))
    chosen = data.draw(st.none() | st.lists(st.integers(-frames, frames - 1), max_size=4))
    found, found_boxes = xtc.decode(xtc.encode(xyz, boxes if periodic else None), chosen)
    rows = slice(None) if chosen is None else chosen
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, xyz[rows], atol=5.1e-4)
    if periodic:
        np.testing.assert_array_equal(found_boxes, boxes[rows].astype(np.float32))
    else:
        assert found_boxes is None


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9])
def test_a_frame_that_blew_up_is_never_stored(value):
    with pytest.raises(ValueError, match="cannot be stored"):
        xtc.encode(np.full((1, 22, 3), value), None)


@pytest.mark.parametrize("atoms", [1, 22])
def test_cut_data_and_a_missing_frame_are_errors(atoms):
    data = xtc.encode(np.ones((2, atoms, 3)), None)
    with pytest.raises(ValueError, match="ends within a frame"):
        xtc.decode(data[:-4])
    with pytest.raises(IndexError):
        xtc.decode(data, [2])
