"""Averages over states and transition states, against answers that are known."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from tsdar.errors import InputError
from tsdar.estimates import Ensemble
from tsdar.features import Dihedrals, FeatureSet
from tsdar.mechanism import Mechanism, MechanismSpec
from tsdar.mechanism_csv import as_csv
from tsdar.routes import Energies, Interactions, PairCounts, compare_stages
from tsdar.stages import Bootstrap, stages, thinned


def ensemble_of(stage, lineages, features=None, weights=None):
    """`stage` is 0 for state 0, 1 for the transition state, and 2 for state 1."""
    return Ensemble(
        ids=np.column_stack([lineages, np.arange(len(stage))]),
        features=stage[:, None].astype(float) if features is None else features,
        states=stage // 2,
        on_barrier=np.where(stage[:, None] == 1, (0, 1), -1),
        lineages=lineages,
        weights=weights,
    )


def layout(lineages, frames):
    """So many lineages in each stage, of so many frames."""
    lineage = np.repeat(np.arange(3 * lineages), frames)
    return lineage // lineages, lineage


def bonds(counts, names=None):
    pairs = names or [(f"A{column}", f"B{column}") for column in range(counts.shape[1])]
    return Interactions(hydrogen_bonds=PairCounts(pairs, csr_array(counts.astype(float))))


def test_a_bond_that_breaks_and_one_that_forms_are_both_counted():
    stage, lineages = layout(4, 5)
    counts = np.array([[2, 0, 1], [0, 0, 1], [0, 1, 1]])[stage]
    (route,), _ = compare_stages(ensemble_of(stage, lineages), None, bonds(counts))
    up, down = (step.hydrogen_bonds for step in route.steps)
    assert [each.hydrogen_bonds.value for each in route.stages] == pytest.approx([3, 1, 2])
    assert (up.broken.value, up.formed.value, up.net.value) == pytest.approx((2, 0, -2))
    assert (down.broken.value, down.formed.value, down.net.value) == pytest.approx((0, 1, 1))
    assert [(pair.first, round(pair.before), round(pair.after)) for pair in up.pairs] == [("A0", 2, 0)]
    assert (up.formed.low, up.formed.high) == (0, pytest.approx(3 / 20))  # never seen is not never


@pytest.mark.parametrize("lineages_per_stage", [3, 8, 30])
def test_intervals_hold_the_truth_95_times_in_100_though_frames_of_a_lineage_are_alike(lineages_per_stage):
    rng = np.random.default_rng(0)
    stage, lineages = layout(lineages_per_stage, 20)
    trials = 2000
    values = rng.normal(size=(3 * lineages_per_stage, trials))[lineages] + rng.normal(
        size=(len(stage), trials)
    )
    weights = rng.uniform(0.5, 1.5, len(stage)) if lineages_per_stage > 3 else None
    bootstrap = Bootstrap(ensemble_of(stage, lineages, weights=weights), rng)
    mean = bootstrap.means((0,), values[stage == 0])
    change = bootstrap.means((0, 1), values[stage == 1]) - mean
    assert 0.93 < np.mean(np.abs(mean.values[0]) < mean.half_widths()) < 0.97
    assert np.mean(np.abs(change.values[0]) < change.half_widths()) > 0.93


def test_noise_alone_is_not_taken_for_broken_bonds():
    stage, lineages = layout(10, 5)
    counts = np.random.default_rng(0).random((len(stage), 2000)) < 0.5
    (route,), _ = compare_stages(ensemble_of(stage, lineages), None, bonds(counts))
    changes = route.steps[0].hydrogen_bonds
    assert changes.broken.value > 50
    assert (changes.broken.low, changes.formed.low) == (0, 0)


def test_weights_undo_a_biased_sample_also_after_thinning():
    rng = np.random.default_rng(0)
    stage, lineages = layout(50, 100)
    energy = rng.normal(1, 1, len(stage))  # sampled around 1, where equilibrium is around 0
    whole = ensemble_of(stage, lineages, energy[:, None], np.exp(-energy) / np.exp(-energy).sum())
    sample = thinned(whole, 300)
    assert all(200 < len(rows) <= 300 for rows in stages(sample).values())
    terms = Energies(sample, np.column_stack([sample.features[:, 0], np.full(len(sample.ids), 5)]))
    (route,), notes = compare_stages(sample, None, Interactions(energies=terms))
    assert [each.energy_kj_mol.value for each in route.stages] == pytest.approx([5, 5, 5], abs=0.2)
    assert all(each.weighted for each in route.stages) and notes == []


def test_averages_without_weights_say_so_and_one_lineage_gives_no_interval():
    stage, lineages = layout(5, 4)
    lineages[stage == 1] = 99
    ensemble = ensemble_of(stage, lineages, weights=(stage != 2) / 40)
    (route,), notes = compare_stages(ensemble, None, bonds(stage[:, None]))
    assert [each.weighted for each in route.stages] == [True, True, False]
    assert [each.hydrogen_bonds.low is None for each in route.stages] == [False, True, False]
    assert route.steps[0].hydrogen_bonds.formed.low is None
    assert "of state 1 are unweighted" in notes[0] and "no intervals for TS 0-1" in notes[1]


def test_a_transition_state_beside_a_state_without_frames_is_left_out_with_a_note():
    stage, lineages = layout(4, 2)
    routes, notes = compare_stages(ensemble_of(stage[stage < 2], lineages[stage < 2]), None, Interactions())
    assert routes == [] and "no frame of state 1" in notes[0]


def test_the_feature_that_differs_from_both_states_comes_first_and_angles_wrap():
    rng = np.random.default_rng(0)
    stage, lineages = layout(10, 20)
    centres = np.array([[0, 60, 178], [0, 180, -178], [170, -60, 178]])  # one-sided, telling, and the same
    angles = np.radians(centres[stage] + rng.normal(0, 15, (len(stage), 3)))
    features = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(stage), -1)
    group = Dihedrals(labels=["one-sided", "telling", "same"], atoms=[[0, 1, 2, 3]] * 3)
    definition = FeatureSet(solute_atoms=4, groups=[group], description="")
    (route,), _ = compare_stages(ensemble_of(stage, lineages, features), definition, Interactions())
    best, *others = route.features
    assert (best.name, best.unit) == ("telling", "degrees")
    assert [abs(average.value) for average in best.averages] == pytest.approx([60, 180, 60], abs=4)
    assert best.separation.value == pytest.approx(120 / 15, rel=0.1)
    assert all(other.separation.value < 0.6 for other in others)


@settings(max_examples=25)
@given(st.text(), st.sampled_from(["", "=", "+", "-", "@", " =", "\t=", "\r@", "a;="]))
def test_no_name_becomes_a_formula_in_a_spreadsheet(name, prefix):
    stage, lineages = layout(3, 1)
    routes, _ = compare_stages(
        ensemble_of(stage, lineages), None, bonds(2 - stage[:, None], [(prefix + name, "B")])
    )
    text = as_csv(Mechanism(status="ready", routes=routes)).decode("utf-8-sig")
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["quantity"].endswith("of a pair")]
    assert [(row["stage"], row["value"]) for row in rows] == [
        ("state 0 to TS 0-1", "-1"),
        ("TS 0-1 to state 1", "-1"),
    ]
    assert all(row["subject"][0] not in "=+-@\t\r " and row["weighting"] == "unweighted" for row in rows)
    assert ";" not in text


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"second": "protein"}, "'first'"),
        ({"contact_cutoff": "5 nm"}, "at most"),
        ({"frist": "all"}, "'first'"),
    ],
)
def test_settings_that_cannot_work_are_refused(table, cause):
    with pytest.raises(InputError, match=cause):
        MechanismSpec.read(table)
