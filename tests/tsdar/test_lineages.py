import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tsdar.lineages import Ancestry, Sources, find_lineages

NEVER = np.inf


def lineages(parents, relaxed_at, memory=100, places=None, **origins):
    sources = Sources.whole(Ancestry(parents=np.array([parent or (-1, -1) for parent in parents]), **origins))
    return find_lineages(
        sources, np.array(relaxed_at), np.array(places or [0] * len(parents)), memory
    ).tolist()


def test_fifty_descendants_of_one_crossing_are_one_observation():
    parents = [None] + [(segment, 0) for segment in range(50)]
    assert set(lineages(parents, [NEVER] * 51)) == {0}


def test_a_line_is_cut_in_a_core_but_not_before_it():
    parents = [None, (0, 5), (0, 30), (0, 40), (0, 20)]
    assert lineages(parents, [20, NEVER, NEVER, NEVER, 0]) == [0, 0, 1, 1, 2]


def test_a_line_is_cut_once_it_has_outlasted_the_memory():
    parents = [None] + [(segment, 39) for segment in range(6)]
    assert lineages(parents, [NEVER] * 7) == [0, 0, 0, 1, 1, 1, 2]


def test_unknown_seeds_that_lie_together_count_as_one():
    found = lineages([None] * 4, [NEVER, NEVER, NEVER, 0], places=[7, 7, 8, 7], seeded_elsewhere=[0, 1, 2, 3])
    assert found == [0, 0, 1, 2]


@given(
    st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 49)), min_size=1, max_size=40), st.integers(1, 200)
)
def test_children_of_one_frame_outside_the_cores_share_a_lineage(choices, memory):
    parents = [None] + [(int(where * (index + 1)), frame) for index, (where, frame) in enumerate(choices)]
    found = lineages([*parents, parents[-1]], [NEVER] * (len(parents) + 1), memory)
    assert found[-1] == found[-2]
