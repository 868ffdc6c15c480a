import numpy as np

from tsdar.pieces import Piece, apart_in_time


def test_a_piece_survives_packing():
    before = Piece(
        segment=5,
        first_frame=0,
        features=np.zeros((10, 1), np.float32),
        whole=np.arange(10) % 2 == 1,
        parent=(1, 2),
        parent_features=np.float32([-1]),
    )
    after = Piece.unpack(before.pack())
    assert after.parent == (1, 2)
    assert after.features.dtype == np.float32
    assert np.array_equal(after.whole, before.whole)


def test_only_a_frame_that_is_kept_or_taken_rules_out_its_neighbours():
    ranked = [(0, 20), (0, 29), (0, 30), (0, 11), (1, 20), (0, 10)]
    assert apart_in_time(ranked) == [0, 2, 4, 5]
    assert apart_in_time(ranked, taken=[(1, 10), (1, 11)]) == [0, 2, 5]
