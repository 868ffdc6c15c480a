import weakref

import numpy as np

from tsdar.pieces import Piece
from tsdar.round_sample import best_spacing, stratified_sample, stretches


def piece(segment, first_frame=0, frames=10, value=0.0, parent=None):
    return Piece(
        segment=segment,
        first_frame=first_frame,
        features=np.full((frames, 1), value, np.float32),
        whole=np.arange(frames) % 2 == 1,
        parent=parent,
        parent_features=None if parent is None else np.array([-1], np.float32),
    )


def test_no_pair_of_frames_spans_two_segments_or_a_gap():
    joined = stretches([piece(1), piece(0, 10), piece(0, 30), piece(0, 0)], 1)
    assert [[part.key for part in stretch.pieces] for stretch in joined] == [
        [(0, 0), (0, 10)],
        [(0, 30)],
        [(1, 0)],
    ]


def test_a_seeded_stretch_starts_with_its_parent_frame():
    (stretch,) = stretches([piece(7, parent=(3, 4)), piece(7, 10)], 1)
    assert stretch.features()[:2, 0].tolist() == [-1, 0]
    assert [stretch.frame(row) for row in (0, 1, 20)] == [((3, 4), True), ((7, 0), False), ((7, 19), True)]


def test_training_uses_the_spacing_that_leaves_the_most_pairs():
    own = [piece(number, frames=50, parent=(0, 0)) for number in range(1, 11)]
    near, far = (piece(0, frames=3).model_copy(update={"spacing": spacing}) for spacing in (5, 100))
    long = piece(0, frames=1000).model_copy(update={"spacing": 5})
    assert [best_spacing([*own, imported], None) for imported in (near, far, long)] == [1, 1, 5]
    assert best_spacing([*own, long], lag=2) == 1
    assert len(stretches([*own, long], 1)) == 10
    imported, seeded = stretches([*own, long], 5)[:2]
    assert (len(imported.features()), len(seeded.features()), seeded.frame(1)[0]) == (1000, 11, (1, 4))


def test_the_sample_is_bounded_and_keeps_a_rare_place():
    pieces = [piece(number, value=float(number >= 998)) for number in range(1000)]
    sample = stratified_sample(pieces, 200, lambda starts: starts[:, 0], np.random.default_rng(0))
    assert len(sample) == 20
    assert {998, 999} <= {part.segment for part in sample}


def test_a_long_stream_is_sampled_evenly_with_little_of_it_in_memory():
    def stream():
        for number in range(5000):
            alive.add(number)
            weakref.finalize(made := piece(number), alive.discard, number)
            assert len(alive) < 700
            yield made

    alive = set()
    sample = stratified_sample(stream(), 2000, lambda starts: starts[:, 0], np.random.default_rng(0))
    assert np.histogram([part.segment for part in sample], 4, (0, 5000))[0].min() > 35


def test_an_import_is_not_joined_to_its_seed():
    (stretch,) = stretches([piece(7, parent=(3, 4)).model_copy(update={"follows_parent": False})], 1)
    assert (len(stretch.features()), stretch.frame(0)[0]) == (10, (7, 0))
