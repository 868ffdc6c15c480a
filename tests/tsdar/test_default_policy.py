from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from tests.support.two_states import TWO_STATES, frontier_of, positions
from tsdar.default_policy import explore_and_refine, refine
from tsdar.frontier import Aims
from tsdar.payoff import Payoff
from tsdar.trained_model import TrainedModel


def test_with_nothing_left_to_find_half_the_seeds_refine(pieces):
    spent = Payoff(frames=10_000)
    frontier = frontier_of(pieces, TWO_STATES).model_copy(update={"walking": spent, "sampling": spent})
    seeds = explore_and_refine(frontier, 60, np.random.default_rng(0))
    refining = [seed for seed in seeds if seed.reason.startswith("refine")]
    assert len(seeds) == 60 and 27 <= len(refining) <= 31
    climbing = positions([seed for seed in refining if "climbs" in seed.reason], pieces)[:, 0]
    assert np.abs(climbing).min() > 0.4 and climbing.min() < 0 < climbing.max()
    assert (
        np.abs(positions([seed for seed in refining if "climbs" not in seed.reason], pieces)[:, 0]).max()
        < 0.15
    )
    assert {(seed.walker, seed.ridge and seed.ridge.pair) for seed in refining} == {
        (True, (0, 1)),
        (False, None),
    }


@pytest.mark.parametrize("share", [0.0, 0.8])
def test_the_users_share_of_refining_replaces_the_policys_own(pieces, share):
    frontier = frontier_of(pieces, TWO_STATES).model_copy(update={"aims": Aims(refining_share=share)})
    seeds = explore_and_refine(frontier, 20, np.random.default_rng(0))
    assert np.mean([seed.reason.startswith("refine") for seed in seeds]) == pytest.approx(share, abs=0.051)


def test_a_state_that_nothing_has_crossed_to_is_refined_all_the_same(pieces):
    seeds = explore_and_refine(
        frontier_of(pieces, replace(TWO_STATES, pairs=[])), 40, np.random.default_rng(0)
    )
    assert {seed.ridge.pair for seed in seeds if seed.ridge} == {(0, 1)}


def test_refining_offers_many_frames_along_the_whole_ridge_and_none_are_neighbours_in_time(pieces):
    seeds = refine(frontier_of(pieces, TWO_STATES), (0, 1), 80, np.random.default_rng(0))
    x, y = positions(seeds, pieces).T
    assert len(seeds) == 80 and np.abs(x).max() < 0.15 and y.min() < -0.4 < 0.4 < y.max()
    assert all(a.segment != b.segment or abs(a.frame - b.frame) >= 10 for a, b in combinations(seeds, 2))


def test_a_frame_that_fell_both_ways_is_refined_from_whatever_its_score(pieces):
    standing = np.repeat(np.float32([[0.5, 0], [0.4, 0.1]]), 25, axis=0)
    walked = {"segment": 400, "features": standing, "walker": True, "balanced": np.arange(50) == 30}
    frontier = frontier_of(pieces, TWO_STATES).absorb([pieces[0].model_copy(update=walked)])
    seeds = refine(frontier, (0, 1), 10, np.random.default_rng(0))
    assert [seed.frame for seed in seeds if seed.segment == 400] == [25]


def test_a_guessed_ridge_does_not_rule_out_a_higher_one_that_a_walker_has_proved(pieces):
    def walked(segment, y, energy_kt, balanced):
        features = np.float32([0, y]) + np.random.default_rng(0).normal(0, 0.01, (50, 2)).astype(np.float32)
        measured = {"energies_kt": np.full(50, energy_kt), "balanced": np.full(50, balanced)}
        return pieces[0].model_copy(
            update={"segment": segment, "features": features, "walker": True} | measured
        )

    frontier = frontier_of(pieces, TWO_STATES)
    frontier = frontier.absorb(
        [walked(400, 2, 0.0, False), walked(401, 3, 9.0, True), walked(402, 4, 9.0, False)]
    )
    assert {seed.segment for seed in refine(frontier, (0, 1), 900, np.random.default_rng(0))} & {
        401,
        402,
    } == {401}


def test_frames_that_balanced_by_chance_low_in_a_basin_do_not_rule_out_the_ridge(pieces):
    def walked(segment, x, energy_kt, balanced):
        features = np.float32([x, 3]) + np.random.default_rng(0).normal(0, 0.01, (50, 2)).astype(np.float32)
        measured = {"energies_kt": np.full(50, energy_kt), "balanced": np.full(50, balanced)}
        return pieces[0].model_copy(
            update={"segment": segment, "features": features, "walker": True} | measured
        )

    frontier = frontier_of(pieces, TWO_STATES).absorb([walked(400, 3, 0.0, True), walked(401, 0, 9.0, False)])
    assert 401 in {seed.segment for seed in refine(frontier, (0, 1), 900, np.random.default_rng(0))}


def test_a_basin_that_one_segment_has_found_gets_more_of_them(pieces):
    rng = np.random.default_rng(0)
    found = pieces[0].model_copy(update={"segment": 400, "features": rng.normal(5, 0.04, (50, 2))})
    seeds = explore_and_refine(frontier_of(pieces, TrainedModel.one_state(2, 1)).absorb([found]), 4, rng)
    assert any(seed.segment == 400 and "few segments" in seed.reason and not seed.walker for seed in seeds)


@pytest.mark.parametrize(("frames_on_top", "enough"), [(0, 10), (11, 60)])
def test_segments_from_a_ridge_last_a_few_times_as_long_as_it_holds_them(pieces, frames_on_top, enough):
    features = np.where(np.arange(50)[:, None] < frames_on_top, 0, np.float32([1, 0]))
    fall = pieces[0].model_copy(
        update={"features": features, "parent": (0, 0), "parent_features": np.zeros(2)}
    )
    seeds = explore_and_refine(
        frontier_of(pieces, TWO_STATES).absorb([fall] * 5), 60, np.random.default_rng(0)
    )
    assert {seed.enough_frames for seed in seeds} == {None, enough}


def test_a_goal_draws_exploring_towards_it_until_it_is_reached(pieces):
    def heights(goal_y):
        gaps = np.maximum(goal_y - frontier.candidates.features[:, 1], 0)
        aimed = frontier.model_copy(update={"aims": Aims(goal_gaps=gaps)})
        seeds = explore_and_refine(aimed, 20, np.random.default_rng(0))
        return [pieces[seed.segment].features[seed.frame, 1] for seed in seeds if "goal" in seed.reason]

    frontier = frontier_of(pieces, TrainedModel.one_state(2, 1))
    assert len(heights(5)) >= 6 and np.median(heights(5)) > 1
    assert heights(1) == []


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


def test_it_gives_as_many_seeds_as_are_asked_for_even_with_fewer_microstates(pieces):
    frontier = frontier_of(pieces[:1], TWO_STATES)
    count = len(frontier.candidates.ids)
    assert count > len(frontier.microstates.centres)
    assert len(explore_and_refine(frontier, count, np.random.default_rng(0))) == count
