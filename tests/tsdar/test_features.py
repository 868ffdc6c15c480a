import itertools
import json
import tracemalloc

import mdtraj
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tsdar.features import Coordinates, Dihedrals, Distances, FeatureSet, minimum_image

CUBE = 3 * np.eye(3)
OCTAHEDRON = 3 * np.array([[1, 0, 0], [1 / 3, 8**0.5 / 3, 0], [-1 / 3, 2**0.5 / 3, 6**0.5 / 3]])
PAIRS = [list(pair) for pair in itertools.combinations(range(8), 2)]
QUADS = [[0, 1, 2, 3], [7, 2, 5, 4]]
SHAPE = np.random.default_rng(0).normal(size=(8, 3)) / 3
SHAPE -= SHAPE.mean(axis=0)
seeds = st.integers(0, 2**32 - 1)


def feature_set(*groups):
    return FeatureSet(solute_atoms=8, groups=list(groups), description="")


def distances(periodic, **more):
    return Distances(labels=[str(p) for p in PAIRS], atoms=PAIRS, periodic=[periodic] * len(PAIRS), **more)


def aligned(molecules=(0,) * 8):
    rows = list(range(8))
    return Coordinates(
        labels=list("abcdefgh"), atoms=rows, fit=rows, reference=SHAPE.tolist(), molecules=[*molecules] * 2
    )


EVERYTHING = feature_set(Dihedrals(labels=["a", "b"], atoms=QUADS), distances(True), aligned())


def test_dihedrals_match_mdtraj():
    xyz = np.random.default_rng(1).normal(size=(20_000, 8, 3))
    angles = mdtraj.compute_dihedrals(mdtraj.Trajectory(xyz, None), QUADS)
    found = EVERYTHING.compute(xyz)
    assert found.dtype == np.float32
    assert EVERYTHING.names[:3] == ["sin a", "cos a", "sin b"]
    np.testing.assert_allclose(found[:, 0:4:2], np.sin(angles), atol=1e-3)
    np.testing.assert_allclose(found[:, 1:4:2], np.cos(angles), atol=1e-3)


@pytest.mark.parametrize("box", [CUBE, OCTAHEDRON])
@pytest.mark.parametrize("periodic", [False, True])
def test_distances_match_mdtraj_and_take_the_minimum_image_only_between_molecules(box, periodic):
    frames = mdtraj.Trajectory(np.random.default_rng(2).normal(size=(300, 8, 3)) * 3, None)
    frames.unitcell_vectors = box * np.linspace(1, 1.1, 300)[:, None, None]
    expected = mdtraj.compute_distances(frames, PAIRS, periodic=periodic)
    found = feature_set(distances(periodic)).compute(frames.xyz, frames.unitcell_vectors)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_contact_is_half_formed_at_its_cutoff():
    xyz = np.zeros((1, 8, 3))
    xyz[0, 1:4, 0] = 0.1, 0.5, 2
    assert feature_set(distances(False, contact_cutoff_nm=0.5)).compute(xyz)[0, :3] == pytest.approx(
        [1, 0.5, 0], abs=1e-3
    )


def test_aligned_coordinates_match_mdtraj_even_for_a_mirror_image():
    xyz = SHAPE + np.random.default_rng(3).normal(size=(50, 8, 3)) / 20
    xyz[::2] *= -1
    expected = mdtraj.Trajectory(xyz, None).superpose(mdtraj.Trajectory(SHAPE[None], None)).xyz
    np.testing.assert_allclose(feature_set(aligned()).compute(xyz), expected.reshape(50, -1), atol=1e-3)


def test_aligned_coordinates_do_not_depend_on_which_image_of_a_partner_is_stored():
    moved = SHAPE.copy()
    moved[5:] += OCTAHEDRON[2] - OCTAHEDRON[0]
    found = feature_set(aligned([0] * 5 + [1] * 3)).compute(moved[None], OCTAHEDRON[None])
    np.testing.assert_allclose(found[0], SHAPE.ravel(), atol=1e-5)


@given(seeds)
def test_features_ignore_rigid_motion(seed):
    random = np.random.default_rng(seed)
    moved = Rotation.random(rng=random).apply(SHAPE) + random.normal(size=3) * 5
    np.testing.assert_allclose(EVERYTHING.compute(moved[None]), EVERYTHING.compute(SHAPE[None]), atol=1e-3)


@given(seeds)
def test_no_image_is_nearer_than_the_minimum_image(seed):
    random = np.random.default_rng(seed)
    box = (np.eye(3) + np.tril(random.uniform(-0.5, 0.5, (3, 3)), -1)) * random.uniform(3, 4, 3)
    vectors = random.uniform(-1.5, 1.5, (20, 3)) @ box
    images = vectors[:, None] + np.array(list(itertools.product(range(-3, 4), repeat=3))) @ box
    found = np.linalg.norm(minimum_image(vectors[None], box[None])[0], axis=1)
    np.testing.assert_allclose(found, np.linalg.norm(images, axis=2).min(axis=1), atol=1e-6)


def test_atoms_in_a_line_give_finite_features():
    assert np.isfinite(EVERYTHING.compute(np.arange(24.0).reshape(1, 8, 3))).all()


def test_a_stored_feature_set_is_plain_json_and_stays_readable():
    assert json.loads(EVERYTHING.model_dump_json()) == EVERYTHING.model_dump()
    assert FeatureSet.model_validate_json(EVERYTHING.model_dump_json()) == EVERYTHING
    stored = """{"version": 1, "solute_atoms": 2, "description": "One distance.",
        "groups": [{"kind": "distances", "labels": ["a"], "atoms": [[0, 1]], "periodic": [false]}]}"""
    assert FeatureSet.model_validate_json(stored).compute(np.array([[[0, 0, 0], [3, 4, 0]]])).tolist() == [
        [5]
    ]


def test_a_model_potential_is_described_by_its_position():
    features = FeatureSet.for_model_potential()
    assert features.names == ["x", "y"]
    assert features.compute(np.array([[[-0.5, 1.5, 9]]])).tolist() == [[-0.5, 1.5]]


def test_frames_of_other_atoms_are_refused_and_no_frames_give_no_rows():
    with pytest.raises(ValueError, match="shape"):
        EVERYTHING.compute(np.zeros((1, 9, 3)))
    assert EVERYTHING.compute(np.zeros((0, 8, 3))).shape == (0, len(EVERYTHING.names))


def test_computing_needs_little_memory_beyond_its_result():
    xyz = np.random.default_rng(4).normal(size=(200_000, 8, 3))
    tracemalloc.start()
    result = feature_set(distances(False)).compute(xyz)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 4e6
