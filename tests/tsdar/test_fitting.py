import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import tsdar
from tsdar.brownian import equilibrium_points, exact_committor, simulate
from tsdar.errors import InputError, TooLittleData
from tsdar.potentials import MULLER, TWO_CHANNELS


def basins(result, positions, potential=MULLER):
    bottoms = positions[tuple(result.representatives().T)]
    return np.linalg.norm(bottoms[:, None] - potential.minima, axis=2).argmin(axis=1).tolist()


def committors(result, positions, count, potential=MULLER):
    """The exact committors of the reported frames, by pair of basins."""
    basin, found = basins(result, positions, potential), {}
    for pair, rows in result.transition_states(count).items():
        ends = tuple(sorted(basin[state] for state in pair))
        found[ends] = exact_committor(potential, ends, size=120)(positions[tuple(rows.T)])
    return found


def purity(states, wells):
    """The least share of a state's frames that lie in its main well."""
    return min(np.bincount(wells[states == state]).max() / np.sum(states == state) for state in set(states))


def angles_between(centres):
    return np.degrees(np.arccos((centres @ centres.T)[np.triu_indices(len(centres), 1)].clip(-1, 1)))


def test_three_states_are_the_three_muller_basins(muller, muller_fit):
    bottoms = muller[tuple(muller_fit.representatives().T)]
    assert bottoms[np.argsort(bottoms[:, 0])] == pytest.approx(np.array(MULLER.minima), abs=0.15)
    assert 2.89 < muller_fit.vamp2 < 2.93
    assert angles_between(muller_fit.model.centres) == pytest.approx(120, abs=8)


def test_both_muller_transition_states_sit_at_committor_one_half(muller, muller_fit):
    found = committors(muller_fit, muller, 200)
    assert set(found) == {(0, 1), (1, 2)}
    for values in found.values():
        assert len(values) == 200
        assert values.mean() == pytest.approx(0.5, abs=0.1)
        assert np.mean(abs(values - 0.5) < 0.2) >= 0.9


def test_ood_scores_are_equation_3(muller, muller_fit):
    assert [each.shape for each in muller_fit.embeddings] == [(1000, 2)] * len(muller)
    embeddings = np.concatenate(muller_fit.embeddings)
    cosines = embeddings @ muller_fit.model.centres.T
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(np.concatenate(muller_fit.ood_scores), 1 - cosines.max(axis=1), atol=1e-5)
    np.testing.assert_array_equal(np.concatenate(muller_fit.states), cosines.argmax(axis=1))


def test_frames_can_be_chosen_by_the_threshold_of_equation_8(muller_fit):
    threshold = muller_fit.ood_threshold
    assert threshold == pytest.approx(0.25, abs=0.03)
    scores = np.array(muller_fit.ood_scores)
    for rows in muller_fit.transition_states(threshold=threshold).values():
        assert len(rows) > 300
        assert scores[tuple(rows.T)].min() > threshold
    assert {len(rows) for rows in muller_fit.transition_states(5, threshold=threshold).values()} == {5}
    with pytest.raises(InputError, match="count"):
        muller_fit.transition_states(-1)


def test_left_to_itself_it_takes_two_states_and_the_highest_barrier(muller):
    result = tsdar.fit(list(muller))
    assert (result.n_states, result.lag) == (2, 1)
    (rows,) = result.transition_states(100).values()
    assert exact_committor(MULLER, (0, 1), size=120)(muller[tuple(rows.T)]).mean() == pytest.approx(
        0.5, abs=0.1
    )
    assert all(word in " ".join(result.notes) for word in ("lag is 1", "2 states", "β is", "calibrated"))


def test_muller_is_found_among_fifty_noisy_dimensions(muller):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((*muller.shape[:2], 50), np.float32)
    features = np.dstack([muller, noise]) @ np.linalg.qr(rng.normal(size=(52, 52)))[0].astype(np.float32)
    found = committors(tsdar.fit(list(features), n_states=3), muller, 200)
    assert set(found) == {(0, 1), (1, 2)}
    assert [values.mean() for values in found.values()] == pytest.approx([0.5, 0.5], abs=0.1)


def test_both_channels_of_a_barrier_are_among_the_first_frames():
    rng = np.random.default_rng(0)
    xy = simulate(TWO_CHANNELS, equilibrium_points(TWO_CHANNELS, 200, rng), 1000, rng)
    result = tsdar.fit(list(xy))
    assert result.n_states == 2
    assert committors(result, xy, 100, TWO_CHANNELS)[0, 1].mean() == pytest.approx(0.5, abs=0.1)
    assert set(np.sign(xy[tuple(result.transition_states(10)[0, 1].T)][:, 1])) == {-1, 1}


def test_four_states_form_a_tetrahedron_and_only_neighbours_are_paired(hopping):
    data = hopping(4)
    result = tsdar.fit([data.features])
    assert result.n_states == 4
    assert purity(result.states[0], data.wells) > 0.99
    assert angles_between(result.model.centres) == pytest.approx(109.5, abs=5)
    well = data.wells[result.representatives()[:, 1]]
    assert sorted(sorted(well[list(pair)]) for pair in result.model.pairs) == [[0, 1], [1, 2], [2, 3]]


def test_six_states_are_counted(hopping):
    data = hopping(6, 40_000)
    result = tsdar.fit([data.features])
    assert result.n_states == 6
    assert purity(result.states[0], data.wells) > 0.99


def test_more_states_than_are_ever_chosen_are_not_called_one_basin(hopping):
    notes = " ".join(tsdar.fit([hopping(9, 60_000, 0.01).features]).notes)
    assert "suggests 9 states" in notes
    assert "no barrier" not in notes


@pytest.mark.parametrize(("n_frames", "settings"), [(1, {}), (3, {"lag": 5, "n_states": 2})])
def test_distant_trajectories_shorter_than_the_lag_hide_no_state(hopping, n_frames, settings):
    data = hopping(2, 4000)
    strays = [data.features[i : i + n_frames] + np.array([0, 9]) for i in range(200)]
    result = tsdar.fit([data.features, *strays], **settings)
    assert result.n_states == 2
    assert purity(result.states[0], data.wells) > 0.99


def test_a_tensor_that_is_part_of_a_graph_is_read_as_its_values(hopping):
    import torch

    data = hopping(2, 4000)
    assert purity(tsdar.fit(torch.tensor(data.features, requires_grad=True)).states[0], data.wells) > 0.99


@pytest.mark.parametrize(("n_features", "memory"), [(2, 0), (100, 0), (22, 0.5)])
def test_a_state_with_a_thousandth_of_the_frames_is_found(hopping, n_features, memory):
    data = hopping(2, 60_000, 0.002)
    rare = np.arange(30_000, 30_060)
    data.features[rare, 1] += 1.5
    noise = np.random.default_rng(0).normal(size=(60_000, n_features - 2))
    noise[1:] += memory * noise[:-1]
    result = tsdar.fit([np.hstack([data.features, noise])])
    assert result.n_states == 3
    np.testing.assert_array_equal(np.flatnonzero(result.states[0] == result.states[0][rare[0]]), rare)


def test_states_that_no_line_separates_are_found(hopping):
    data = hopping(2)
    turn = np.random.default_rng(0).uniform(0, 2 * np.pi, len(data.wells))
    result = tsdar.fit([(1 + data.features[:, :1]) * np.column_stack([np.cos(turn), np.sin(turn)])])
    assert result.n_states == 2
    assert purity(result.states[0], data.wells) > 0.99


@pytest.mark.parametrize("shape", [(5, 3000, 1), (5, 3000, 3), (16, 50, 300), (6, 5, 4)])
def test_one_basin_is_one_state(shape):
    frames = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=shape), axis=1)
    result = tsdar.fit(list(frames))
    assert (result.n_states, result.transition_states(), result.model.pairs) == (1, {}, [])
    assert result.representatives().shape == (1, 2)
    assert not np.concatenate(result.ood_scores).any()
    assert any("no barrier crossed yet" in note for note in result.notes)


def test_a_random_walk_is_one_state():
    assert tsdar.fit(list(np.random.default_rng(0).normal(size=(5, 3000, 3)).cumsum(axis=1))).n_states == 1


def test_states_that_no_trajectory_links_are_shown_without_a_transition_state():
    rng = np.random.default_rng(0)
    result = tsdar.fit([rng.normal(size=(300, 2)), rng.normal(size=(300, 2)) + 20])
    assert [set(states) for states in result.states] == [{0}, {1}]
    assert result.transition_states() == {}
    assert any("No trajectory enters" in note for note in result.notes)


def test_a_lone_trajectory_that_falls_away_from_the_edge_of_a_state_links_the_two():
    rng = np.random.default_rng(0)
    lone = np.append(1.3, rng.normal(3, 0.1, 50))
    result = tsdar.fit([*(np.append(start, rng.normal(0, 0.1, 50)) for start in np.linspace(0, 1, 40)), lone])
    assert result.model.pairs == [(0, 1)]


def test_basin_frames_never_make_up_the_count(hopping):
    result = tsdar.fit([hopping(2).wells])
    assert len(result.transition_states(300)[0, 1]) == 0
    assert any("No frame lies on the barrier" in note for note in result.notes)


def test_the_lag_grows_until_it_outlasts_a_hidden_fast_motion(hopping):
    data = hopping(2, 100_000, 0.0005)
    data.features[:, 0] += lfilter([0.15], [1, -0.8], np.random.default_rng(1).normal(size=100_000))
    result = tsdar.fit([data.features[:, :1]])
    assert result.n_states == 2
    assert result.lag > 1


@pytest.fixture(scope="module")
def seeded():
    """Short segments from all over a cold Müller surface, half of them from near its highest barrier."""
    cold, rng = replace(MULLER, kT=0.4), np.random.default_rng(0)
    anywhere = equilibrium_points(replace(MULLER, kT=1.5), 300, rng)
    return cold, simulate(cold, np.vstack([anywhere, rng.normal((-0.82, 0.62), 0.1, (300, 2))]), 50, rng)


def test_seeding_on_a_barrier_does_not_move_the_ood_peak_off_it(seeded):
    cold, xy = seeded
    result = tsdar.fit(list(xy))
    assert sorted(basins(result, xy)) == [0, 1, 2]
    assert committors(result, xy, 50, cold)[0, 1].mean() == pytest.approx(0.5, abs=0.1)
    frames = np.concatenate(xy)
    peak = frames[np.argsort(-np.concatenate(result.ood_scores) * (frames[:, 0] < -0.4))[:50]]
    assert exact_committor(cold, (0, 1), size=120)(peak).mean() == pytest.approx(0.5, abs=0.15)


def test_a_warm_start_keeps_the_numbers_of_the_states(hopping):
    data = hopping(3)
    first = tsdar.fit([data.features[data.wells < 2]])
    known = data.wells[data.wells < 2][first.representatives()[:, 1]].tolist()
    newest_first = [data.features[np.argmax(data.wells == 2) :], data.features]
    second = tsdar.fit(newest_first, warm_start=first.model)
    third = tsdar.fit([data.features[::-1]], warm_start=second.model, random_seed=1)
    for result in (second, third):
        assert result.model.score(np.outer([*known, 2], [1, 0])).states.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="warm_start was trained on 2 features"):
        tsdar.fit([data.features[:, :1]], warm_start=first.model)


def test_a_random_seed_repeats_a_fit_and_leaves_global_generators_alone(hopping):
    import torch

    features, before = [hopping(2, 5000).features], torch.get_rng_state()
    first, again, other = (tsdar.fit(features, random_seed=seed).model.to_bytes() for seed in (3, 3, 4))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_constant_repeated_and_offset_features_and_ragged_lengths_do_no_harm(hopping):
    data = hopping(2)
    features = np.column_stack([1e4 + 1e-5 * data.features, np.full(20_000, 0.1), 1e20 * data.features[:, 0]])
    result = tsdar.fit(np.split(features, [0, 1, 3, 9000, 20_000]))
    assert [len(states) for states in result.states] == [0, 1, 2, 8997, 11_000, 0]
    assert result.n_states == 2
    assert purity(np.concatenate(result.states), data.wells) > 0.99


NOISE = np.random.default_rng(0).normal(size=(100, 2))


@pytest.mark.parametrize(
    ("trajectories", "options", "error", "cause"),
    [
        ([], {}, TooLittleData, "no trajectories"),
        ([NOISE[:4]], {}, TooLittleData, "3 time-lagged pairs"),
        ([NOISE[:1]] * 50, {}, TooLittleData, "longest trajectory has 1"),
        ([NOISE], {"lag": 100}, TooLittleData, "lag of 100"),
        ([NOISE], {"n_states": 20}, TooLittleData, "at least 200"),
        ([NOISE], {"lag": 0}, InputError, "lag must be"),
        ([NOISE], {"lag": 1.5}, InputError, "lag must be"),
        ([NOISE], {"n_states": 0}, InputError, "n_states must be"),
        ([NOISE], {"random_seed": -1}, InputError, "random_seed must be"),
        ([NOISE], {"n_states": 2, "device": "abacus"}, InputError, "not a device"),
        ([NOISE, NOISE[:, :1]], {}, InputError, "Trajectory 1 has 1 features"),
        ([NOISE, np.where(np.eye(100, 2, -7), np.nan, NOISE)], {}, InputError, "1 has a NaN.* frame 7"),
        ([np.ones((100, 3))], {}, InputError, "constant"),
        ([np.zeros((100, 4, 3))], {}, InputError, "not \\(frames, features\\)"),
        ([[[1, 2], [3]]], {}, InputError, "rectangular"),
        ([np.array([["a"]] * 50)], {}, InputError, "real numbers"),
        (np.array(1.0), {}, InputError, "has shape \\(\\)"),
        ([NOISE], {"warm_start": "model.safetensors"}, InputError, "Give a TrainedModel"),
        ("run.npy", {}, InputError, "Expected a list"),
        ([np.arange(100) // 50], {"n_states": 3}, InputError, "only 2 distinct"),
    ],
)
def test_bad_input_is_refused_with_its_cause(trajectories, options, error, cause):
    with pytest.raises(error, match=cause):
        tsdar.fit(trajectories, **options)


@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(0, 60), min_size=1, max_size=6),
    n_features=st.integers(1, 40),
    levels=st.sampled_from([1, 3, 1000]),
    lag=st.none() | st.integers(1, 5),
    n_states=st.sampled_from([None, None, None, 2]),
)
def test_any_small_input_gets_a_finite_answer_or_a_reason(lengths, n_features, levels, lag, n_states):
    rng = np.random.default_rng(0)
    trajectories = [np.round(levels * rng.normal(size=(n, n_features)).cumsum(axis=0) / 5) for n in lengths]
    try:
        result = tsdar.fit(trajectories, lag, n_states)
    except InputError:
        return
    assert 1 <= result.vamp2 <= result.n_states
    assert [len(scores) for scores in result.ood_scores] == lengths
    assert np.isfinite(np.concatenate(result.ood_scores)).all()
    assert set(np.concatenate(result.states)) == set(range(result.n_states))


def test_one_state_needs_no_torch_and_no_fit_needs_deeptime_or_the_compiler():
    script = """
import sys, numpy as np, tsdar
noise = np.random.default_rng(0).normal(size=(400, 2))
tsdar.fit([noise]).model.score(noise)
assert "torch" not in sys.modules
assert tsdar.fit([noise, noise + 20]).n_states == 2
assert not {"deeptime", "torch._dynamo"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
