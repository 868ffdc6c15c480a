import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.two_states import frontier_of
from tsdar.chart import Chart
from tsdar.default_policy import linking_pairs
from tsdar.fitting import fit
from tsdar.pieces import Piece
from tsdar.state_links import bridges, first_apart, joined, links_of


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=6), st.integers(0, 99))
def test_as_few_bridges_as_can_be_join_all_the_states(pairs, random_seed):
    added = bridges(pairs, np.random.default_rng(random_seed).random((6, 6)))
    assert first_apart(links_of(pairs + added, 6)) is None
    assert len(added) == len(np.unique(joined(links_of(pairs, 6)), axis=0)) - 1


def test_two_groups_of_states_are_refined_and_charted_where_they_come_closest(hopping):
    runs = [
        hopping(2, 10_000, seed=seed).features + np.array([shift, 0]) for seed, shift in enumerate((0, 4))
    ]
    result = fit(runs, lag=1, n_states=4)
    bottoms = np.array([runs[run][row] for run, row in result.representatives()])
    a, b, c, d = bottoms[:, 0].argsort().tolist()
    crossed, gap = [tuple(sorted(pair)) for pair in ((a, b), (c, d))], tuple(sorted((b, c)))
    assert sorted(result.model.pairs) == sorted(crossed)

    pieces = [
        Piece(segment=number, first_frame=0, features=run.astype(np.float32), whole=np.ones(len(run), bool))
        for number, run in enumerate(runs)
    ]
    assert sorted(linking_pairs(frontier_of(pieces, result.model))) == sorted([*crossed, gap])
    ridges = {pair: bottoms[list(pair)].mean(axis=0, keepdims=True) for pair in crossed}
    assert Chart.draw(result.model.to_bytes(), bottoms, np.concatenate(runs), ridges).pairs == [*crossed, gap]
