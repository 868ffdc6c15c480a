"""The frontier and the policies, on a plane with two states: x < 0 and x > 0."""

import numpy as np
import pytest

from tsdar.frontier import KEPT_PER_CELL, KEPT_PER_PAIR, Frontier
from tsdar.microstates import Microstates
from tsdar.payoff import Payoff
from tsdar.pieces import Piece
from tsdar.policies import POLICIES, explore_and_refine, highest_scores, least_counts, refine
from tsdar.trained_model import TrainedModel

TWO_STATES = TrainedModel(
    mean=np.zeros(2),
    projection=np.eye(2),
    layers=[(np.array([[5.0, 0], [0, 0]], np.float32), np.array([0, 1], np.float32))],
    centres=np.array([[-1, 0], [1, 0]], np.float32),
    lag=1,
    pairs=[(0, 1)],
)


@pytest.fixture(scope="module")
def pieces():
    rng = np.random.default_rng(0)
    frames = rng.normal(0, 0.35, (400, 50, 2)) + rng.choice([-1, 1], (400, 1, 1)) * np.array([1, 0])
    return [
        Piece(segment=number, first_frame=0, features=features.astype(np.float32), whole=np.arange(50) != 7)
        for number, features in enumerate(frames)
    ]


def frontier_of(pieces, model):
    microstates = Microstates.fit([piece.features for piece in pieces], lag=1)
    return Frontier(microstates=microstates, saved_model=model.to_bytes()).absorb(pieces)


def positions(seeds, pieces):
    return np.array([pieces[seed.segment].features[seed.frame] for seed in seeds])


def test_every_frame_is_counted_once_and_the_pool_stays_bounded(pieces):
    frontier = frontier_of(pieces, TWO_STATES)
    assert frontier.microstates.visits.sum() == 400 * 50
    assert (
        len(frontier.candidates.ids) <= 2 * KEPT_PER_CELL * len(frontier.microstates.visits) + KEPT_PER_PAIR
    )
    assert len(frontier.candidates.ids) < 2000


def test_visits_and_candidates_carry_over_to_a_new_round(pieces):
    before = frontier_of(pieces, TrainedModel.one_state(2, 1))
    cells = Microstates.fit([piece.features for piece in pieces[:20]], lag=1)
    after = Frontier(microstates=cells, saved_model=TWO_STATES.to_bytes()).inherit(before)
    assert after.microstates.visits.sum() == before.microstates.visits.sum()
    assert np.array_equal(after.candidates.ids, before.candidates.ids)
    assert np.allclose(after.candidates.ood, TWO_STATES.score(before.candidates.features).ood)


def test_the_raw_ranking_is_that_of_all_frames(pieces):
    seeds = highest_scores(frontier_of(pieces, TWO_STATES), 100, np.random.default_rng(0))
    scores = np.concatenate([TWO_STATES.score(piece.features).ood[piece.whole] for piece in pieces])
    assert [seed.ood_score for seed in seeds] == pytest.approx(np.sort(scores)[::-1][:100], abs=1e-6)


def test_least_counts_seeds_from_the_fringes(pieces):
    seeds = least_counts(frontier_of(pieces, TWO_STATES), 30, np.random.default_rng(0))
    x, y = positions(seeds, pieces).T
    assert np.hypot(np.abs(x) - 1, y).min() > 2 * 0.35


def test_with_nothing_left_to_find_half_the_seeds_refine_and_they_are_spread_out(pieces):
    spent = Payoff(frames=10_000)
    frontier = frontier_of(pieces, TWO_STATES).model_copy(update={"walking": spent, "sampling": spent})
    seeds = explore_and_refine(frontier, 12, np.random.default_rng(0))
    refining = positions([seed for seed in seeds if seed.reason.startswith("refine")], pieces)
    assert (len(seeds), len(refining)) == (12, 6)
    assert np.abs(refining[:, 0]).max() < 0.15
    assert len(set(frontier.microstates.assign(refining))) == 6
    assert not any(seed.walker for seed in seeds)


@pytest.mark.parametrize(("spread", "least", "most"), [(0.0, 0, 0.2), (1.0, 0.6, 0.9)])
def test_walkers_get_seeds_only_while_they_find_new_microstates(pieces, spread, least, most):
    def again(piece, features, walker):
        return piece.model_copy(
            update={"segment": 400 + piece.segment, "features": features, "walker": walker}
        )

    frontier = frontier_of(pieces, TrainedModel.one_state(2, 1))
    for _ in range(3):  # long enough to forget that the first frames were all new
        frontier = frontier.absorb(again(piece, piece.features, False) for piece in pieces)
    frontier = frontier.absorb(
        again(piece, piece.features * np.float32(1 + spread), True) for piece in pieces[:20]
    )
    seeds = explore_and_refine(frontier, 100, np.random.default_rng(0))
    assert least <= np.mean([seed.walker for seed in seeds]) <= most


@pytest.mark.parametrize(("noise_kt", "stays_in_the_pass"), [(1, True), (300, False)])
def test_refining_keeps_to_the_pass_of_a_ridge_unless_noise_hides_it(pieces, noise_kt, stays_in_the_pass):
    def seeded(y):
        energy = 1e5 + 30 * (y - 0.3) ** 2 + noise_kt * rng.normal()
        parent = {
            "parent": (0, 0),
            "parent_features": np.array([0, y], np.float32),
            "parent_energy_kt": energy,
        }
        return pieces[0].model_copy(update=parent | {"whole": np.zeros(50, bool)})

    rng = np.random.default_rng(0)
    frontier = frontier_of(pieces, TWO_STATES).absorb([seeded(y) for y in np.linspace(-1.2, 1.2, 600)])
    seeds = refine(frontier, (0, 1), 50, rng)
    tried = frontier.microstates.tallies[frontier.microstates.assign(positions(seeds, pieces)), 1] > 0
    assert (np.abs(positions(seeds, pieces)[tried, 1] - 0.3).max() < 0.5) == stays_in_the_pass


def test_the_default_policy_only_explores_until_a_barrier_is_crossed(pieces):
    seeds = explore_and_refine(
        frontier_of(pieces, TrainedModel.one_state(2, 1)), 12, np.random.default_rng(0)
    )
    assert [seed.reason.split(":")[0] for seed in seeds] == ["explore"] * 12


@pytest.mark.parametrize("name", sorted(POLICIES.keys() - {"plain"}))
def test_no_policy_repeats_a_seed_or_picks_a_frame_without_its_solvent(pieces, name):
    seeds = POLICIES[name](frontier_of(pieces, TWO_STATES), 200, np.random.default_rng(1))
    assert len({(seed.segment, seed.frame) for seed in seeds}) == len(seeds) == 200
    assert 7 not in {seed.frame for seed in seeds}
