import numpy as np
import pytest

from tsdar.regions import Limit, Region, pairs_between

CHAIN = [(0, 1), (1, 2), (2, 3), (1, 4)]


@pytest.mark.parametrize(
    ("names", "wanted", "crossed", "pairs"),
    [
        ({0: "open", 3: "closed"}, 2, CHAIN, [(0, 1), (1, 2), (2, 3)]),
        ({0: "open", 1: "open", 2: "closed", 3: "closed"}, 2, CHAIN, [(1, 2)]),
        ({0: "open"}, 2, CHAIN, []),
        ({0: "bound", 1: "bound"}, 1, CHAIN, [(1, 2), (1, 4)]),
        ({0: "open", 2: "closed"}, 2, [(0, 1)], [(0, 2)]),
        ({}, 2, [], []),
    ],
)
def test_refining_goes_to_the_steps_between_named_states(names, wanted, crossed, pairs):
    assert pairs_between(names, wanted, crossed) == pairs


def test_a_range_of_angles_can_pass_through_180_degrees():
    angles = np.radians([175, -175, 160, -150, 0])
    region = Region(limits=[Limit(columns=[0, 1], low=np.radians(170), high=np.radians(190))])
    gaps = region.gaps(np.column_stack([np.sin(angles), np.cos(angles)]), np.zeros(0), None)
    assert np.degrees(gaps) == pytest.approx([0, 0, 10, 20, 170])
