"""The Markov model against exact answers: it gives them, or says why not."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from markov_cases import CASES, Campaign, Case, plain

from tsdar.brownian import energy
from tsdar.core_kinetics import LaggedModel
from tsdar.errors import InputError
from tsdar.estimates import ENSEMBLE_FRAMES
from tsdar.exact import ExactAnswers
from tsdar.fitting import fit
from tsdar.lineages import Ancestry
from tsdar.markov_checks import Doubt
from tsdar.markov_estimates import estimate_kinetics
from tsdar.markov_round import measure_sample
from tsdar.measuring_seeds import along_routes, measuring_frames
from tsdar.potentials import BROAD, TWO_CHANNELS
from tsdar.round_sample import stretches
from tsdar.simple_policies import least_counts


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def fitted(pieces, **options):
    return fit([stretch.features() for stretch in stretches(pieces, 1)], **options)


def measured(result, pieces, interval_ps=1.0, **origins):
    ancestry = Ancestry(parents=np.array([piece.parent or (-1, -1) for piece in pieces]), **origins)
    return measure_sample(result, stretches(pieces, 1), ancestry, interval_ps, np.random.default_rng(0))


def exact_for(potential, result):
    """With the states numbered as the fit has them."""
    left_first = result.trajectories.arrays[(rows := result.representatives()[0])[0]][rows[1], 0] < 0
    return ExactAnswers(potential, potential.minima[:: 1 if left_first else -1], size=80)


def assert_withheld(estimates, reason):
    assert estimates.known == 0
    assert [passage.barrier_kt for passage in estimates.passages] == [None, None]
    assert reason in " ".join(estimates.doubts)


@pytest.fixture(scope="module")
def campaign():
    """A fifth of one waiting time, from one structure."""
    campaign = Campaign(Case(BROAD, plain), 64, np.random.default_rng(1))
    for _ in range(2):
        campaign.sample(least_counts, 6)
    campaign.sample(along_routes, 17, train=True)
    result = fitted(campaign.pieces)
    return campaign.pieces, result, *measured(result, campaign.pieces, BROAD.frame_interval)


@pytest.fixture(scope="module")
def equilibrium():
    potential = replace(TWO_CHANNELS, kT=1.1, timestep=2e-3)
    pieces = plain(80, 500, Case(potential, plain), np.random.default_rng(0))
    return potential, pieces, fitted(pieces, n_states=2)


def test_seeded_segments_give_the_exact_populations_times_and_barriers(campaign):
    _, result, markov, _ = campaign
    exact = exact_for(BROAD, result)
    assert all(map(holds, markov.estimates.populations, exact.populations))
    for passage in markov.estimates.passages:
        ends = passage.source, passage.target
        assert holds(passage.mfpt_ps, exact.mfpt(*ends))
        assert 1 / 2 < passage.mfpt_ps.value / exact.mfpt(*ends) < 2
        assert holds(passage.barrier_kt, exact.barrier_kt(*ends))
    assert markov.estimates.widest < 15 and not markov.estimates.doubts


def test_the_ensemble_is_bounded_names_its_frames_and_has_boltzmann_weights(campaign):
    pieces, result, markov, ensemble = campaign
    assert len(np.unique(ensemble.ids, axis=0)) == len(ensemble.ids) == ENSEMBLE_FRAMES
    assert (ensemble.features == [pieces[segment].features[frame] for segment, frame in ensemble.ids]).all()
    energies = energy(BROAD, ensemble.features)
    grid = np.stack(np.meshgrid(*[np.linspace(-2.6, 2.6, 200)] * 2), axis=-1).reshape(-1, 2)
    exact = np.average(energy(BROAD, grid), weights=np.exp(-energy(BROAD, grid)))
    assert ensemble.weights @ energies == pytest.approx(exact, abs=0.25)
    assert energies.mean() > exact + 2

    on_barrier = ensemble.on_barrier[:, 0] >= 0
    assert on_barrier.sum() > 500 and np.abs(ensemble.features[on_barrier, 0]).mean() < 0.3
    bottoms = np.array([result.trajectories.arrays[index][row] for index, row in markov.bottoms])
    assert np.sort(bottoms[:, 0]) == pytest.approx([-1.5, 1.5], abs=0.15)


def test_the_weights_give_the_exact_profile_and_the_reported_one_runs_over_the_top(campaign):
    _, _, markov, ensemble = campaign

    def height(points, weights):
        return np.ptp(np.log(np.histogram(points[:, 0], np.linspace(-1.6, 1.6, 21), weights=weights)[0]))

    grid = np.stack(np.meshgrid(np.linspace(-1.6, 1.6, 400), np.linspace(-2.6, 2.6, 100)), axis=-1).reshape(
        -1, 2
    )
    exact = height(grid, np.exp(-energy(BROAD, grid)))
    assert height(ensemble.features, ensemble.weights) == pytest.approx(exact, abs=1.2)
    # Its coordinate is a fitted line, and one that leans into y shows less of the barrier than x does.
    (profile,) = markov.estimates.profiles
    assert 0.6 * exact < np.ptp(profile.free_energy_kt) < exact + 1.2
    assert abs(profile.progress[np.argmax(profile.free_energy_kt)]) < 0.2


def test_seeded_data_whose_seeds_are_not_told_gives_nothing(campaign):
    kinetics = estimate_kinetics(campaign[1], "4 fs")
    assert_withheld(kinetics.estimates, Doubt.UNTRACED.value)
    assert kinetics.weights is None


def test_measuring_seeds_keep_to_the_route_and_fill_its_top(campaign):
    def share_on_top(pieces):
        return np.mean([np.abs(piece.features[:, 0]) < 0.4 for piece in pieces])

    explored, measuring = campaign[0][:800], campaign[0][-1000:]
    assert np.mean([abs(piece.start[0]) < 1.5 for piece in measuring]) > 0.95
    assert share_on_top(measuring) > 1.5 * share_on_top(explored)


@pytest.mark.parametrize(
    ("shot", "budget", "length"), [(10, 10**6, 50), (120, 10**6, 120), (9999, 10**6, 200), (120, 1000, 50)]
)
def test_a_measuring_segment_is_as_long_as_a_shot_within_bounds(shot, budget, length):
    assert measuring_frames(50, shot, budget) == length


def test_equilibrium_data_with_parallel_routes_gives_the_exact_answers_and_its_checks(equilibrium):
    potential, _, result = equilibrium
    exact, estimates = exact_for(potential, result), estimate_kinetics(result, "0.02 ps").estimates
    assert all(map(holds, estimates.populations, exact.populations))
    assert all(holds(each.mfpt_ps, exact.mfpt(each.source, each.target)) for each in estimates.passages)
    checks = estimates.markov_model
    slowest = 1 / (1 / exact.mfpt(0, 1) + 1 / exact.mfpt(1, 0))
    assert holds(checks.timescales_ps[0][checks.lags_ps.index(checks.lag_ps)], slowest)
    assert len(checks.test_times_ps) > 3 and all(map(holds, checks.observed[0][1], checks.predicted[0][1]))


def test_jumps_between_two_points_give_their_rates_but_no_barrier():
    rng = np.random.default_rng(0)
    stays = rng.geometric(np.tile([1 / 60, 1 / 30], 200))
    states = np.repeat(np.arange(400) % 2, stays)
    result = fit([states[:, None].astype(float)], lag=1, n_states=2)
    estimates = estimate_kinetics(result, "1 ps").estimates
    first = result.states[0][0]
    for passage in estimates.passages:
        assert holds(passage.mfpt_ps, 60 if passage.source == first else 30) and passage.barrier_kt is None
    assert "top of the barrier" in " ".join(estimates.doubts)


def test_only_neighbours_have_a_barrier():
    """Three wells of V = 2 cos(2πx) kT. Between the outer two, the middle one has a committor of ½."""
    rng, frames = np.random.default_rng(0), []
    x = np.resize([0.5, 1.5, 2.5], 60)
    for step in range(10_000):
        x = np.abs(x + 4 * np.pi * np.sin(2 * np.pi * x) * 5e-4 + np.sqrt(1e-3) * rng.normal(size=len(x)))
        x = 3 - np.abs(3 - x)
        frames += [x] * (step % 4 == 0)
    runs = list(np.transpose(frames)[..., None])
    result = fit(runs, n_states=3)
    wells = [int(runs[run][row, 0]) for run, row in result.representatives()]
    estimates = estimate_kinetics(result, "1 ps").estimates
    for passage in estimates.passages:
        neighbours = abs(wells[passage.source] - wells[passage.target]) == 1
        assert passage.mfpt_ps and bool(passage.barrier_kt) == neighbours
    assert not estimates.doubts


def test_biased_trajectories_give_no_rates_and_no_weight(equilibrium):
    _, pieces, result = equilibrium
    assert_withheld(estimate_kinetics(result, "1 ps", origin="biased").estimates, "declared as biased")
    markov, ensemble = measured(result, pieces, biased=list(range(10)))
    assert markov.estimates.known == 4 and ensemble.ids[:, 0].min() == 10


def test_a_run_that_is_too_short_gives_nothing_but_an_unweighted_ensemble(equilibrium):
    few = equilibrium[1][:4]
    markov, ensemble = measured(fitted(few, n_states=2), few)
    assert_withheld(markov.estimates, "Simulate for longer")
    assert ensemble.weights is None and len(ensemble.ids) == 2000


def test_a_fast_motion_mixed_into_the_features_gives_nothing(campaign):
    rng = np.random.default_rng(0)
    noisy = [
        piece.model_copy(
            update={"features": piece.features + rng.normal(0, 0.25, (50, 2)).astype(np.float32)}
        )
        for piece in campaign[0]
    ]
    assert_withheld(measured(fitted(noisy, n_states=2), noisy)[0].estimates, "features")


def test_a_slow_motion_hidden_from_the_features_gives_nothing():
    case = CASES["hidden, coupled, seeded"]
    pieces = case.run(case, np.random.default_rng(0))
    assert_withheld(measured(fitted(pieces), pieces)[0].estimates, Doubt.MEMORY.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frame_interval": 2}, "no unit"),
        ({"frame_interval": "0 ps"}, "positive"),
        ({"origin": "metadynamics"}, "origin is"),
        ({"parents": [None]}, "1 parents for 80"),
        ({"parents": [None] * 79 + [(79, 0)]}, "trajectory 79"),
        ({"parents": [None] * 79 + [(0, 500)]}, "trajectory 79"),
        ({"parents": [None] * 79 + ["ab"]}, "trajectory 79"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(equilibrium, options, cause):
    with pytest.raises(InputError, match=cause):
        estimate_kinetics(equilibrium[2], **{"frame_interval": "1 ps"} | options)


def test_a_core_without_weight_predicts_no_nan():
    model = SimpleNamespace(_rates=np.array([0, 0.1]))
    assert np.isfinite(LaggedModel.predicted(model, np.array([[1.0, 0], [1, 0]]), frames=2)).all()
