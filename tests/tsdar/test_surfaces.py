import numpy as np
import pytest

from tsdar.errors import InputError
from tsdar.features import Dihedrals, Distances, FeatureSet
from tsdar.surfaces import Atlas, surface


def atlas_of(*groups):
    width = sum(group.width for group in groups)
    return Atlas(FeatureSet(solute_atoms=4, groups=groups, description=""), np.ones(width), np.eye(width))


ANGLES = Dihedrals(labels=["phi", "psi"], atoms=[[0, 1, 2, 3]] * 2)
DISTANCES = Distances(labels=["a – b", "a – b"], atoms=[[0, 1]] * 2, periodic=[False] * 2)


def test_weights_turn_an_even_sample_into_the_free_energy():
    def energy(x, y):
        return 6 * np.cos(np.radians(x)) + np.sin(np.radians(y))

    points = np.random.default_rng(0).uniform(-180, 180, (200_000, 2))
    found = surface(*atlas_of(ANGLES).coordinates[:2], points, np.exp(-energy(*points.T)), bins=30)
    exact = energy(*np.meshgrid(found.x_centres, found.y_centres))
    assert np.array(found.free_energy_kt) == pytest.approx(exact - exact.min(), abs=0.35)
    assert np.sum(found.frames) == len(points)


def test_a_cell_with_too_few_frames_has_no_free_energy():
    points = np.array([[0, 0]] * 3 + [[1, 0]] * 2 + [[1, 1]] * 9)
    found = surface(*atlas_of(DISTANCES).coordinates[:2], points, np.repeat([1, 1, 0.0], [3, 2, 9]), bins=2)
    assert [value for row in found.free_energy_kt for value in row if value is not None] == [0]
    alone = surface(found.x, found.y, points[:1], np.ones(1), bins=2)
    assert alone.free_energy_kt == [[None, None], [None, None]]


def test_a_dihedral_is_one_angle_in_degrees_and_every_name_is_distinct():
    atlas = atlas_of(DISTANCES, ANGLES)
    features = np.array([[0.3, 0.4, -1, 0, 0.5, -(0.75**0.5)]])
    assert {each.name: atlas.values(each, features)[0] for each in atlas.features} == pytest.approx(
        {"distance a – b": 0.3, "distance a – b (feature 2)": 0.4, "phi": -90, "psi": 150}
    )
    assert atlas.values(atlas.coordinates[1], features) == pytest.approx([-0.6])
    with pytest.raises(InputError, match="Did you mean 'psi'"):
        atlas.find("psii")


def test_the_feature_that_separates_the_states_comes_first():
    states = np.repeat([0, 1], 100)
    features = np.random.default_rng(0).normal(size=(200, 5)) * [9, 9, 9, 0.1, 9]
    features[:, 3] += states
    assert Atlas(None, np.zeros(5), np.eye(5)).most_telling(features, states)[0].name == "feature 4"
