"""`tsdar analyze`."""

import json
import sqlite3
from contextlib import closing

import mdtraj
import numpy as np
import pytest
from scipy.signal import lfilter


def results(out):
    return json.loads((out / "results.json").read_text("utf-8"))


def holds(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


@pytest.fixture(scope="module")
def double_well(tmp_path_factory):
    """Three runs in V = 4 (x² − 1)² kT, beside a column of noise."""
    folder, rng = tmp_path_factory.mktemp("arrays"), np.random.default_rng(0)
    x, frames = np.array([-1.0, 1.0, 1.0]), []
    for step in range(120_000):
        x = x - 16 * x * (x * x - 1) * 0.002 + np.sqrt(0.004) * rng.normal(size=3)
        if step % 10 == 0:
            frames.append(x)
    for index, run in enumerate(np.array(frames).T):
        np.save(folder / f"run-{index}.npy", np.column_stack([run, rng.normal(size=len(run))]))
    return folder


def test_feature_arrays_give_frames_that_index_into_them(tsdar, double_well, tmp_path):
    options = ["--frame-interval", "20 fs", "--random-seed", 0, "--temperature", "300K"]
    tsdar("analyze", double_well, "--out", tmp_path, *options)
    found = results(tmp_path)
    assert (found["frames"], found["simulated_ps"], len(found["states"])) == (36_000, 720, 2)

    def x(entry):
        return np.load(double_well / found["provenance"]["imported"][str(entry["segment"])])[
            entry["frame"], 0
        ]

    assert sorted(map(x, found["states"])) == pytest.approx([-1, 1], abs=0.25)
    assert np.abs([x(frame) for frame in found["transition_states"][0]["frames"]]).mean() < 0.15

    # By quadrature, with D = 1/ps and cores beyond ±0.9.
    grid = np.linspace(-2, 2, 4001)
    density = np.exp(-4 * (grid**2 - 1) ** 2)
    resistance = np.cumsum((np.abs(grid) < 0.9) / density) * 1e-3
    top = density[np.abs(resistance / resistance[-1] - 0.5) < 0.1].sum()
    for step in found["transitions"]:
        assert holds(step["mfpt_ps"], density.sum() / 2 * 1e-3 * resistance[-1])
        assert holds(step["barrier_kj_mol"], 2.494 * np.log(density.sum() / 2 / top))


def test_files_declared_as_biased_give_states_but_no_rates(tsdar, double_well, tmp_path):
    options = ["--frame-interval", "20 fs", "--origin", "biased", "--random-seed", 0]
    tsdar("analyze", double_well / "run-0.npy", "--out", tmp_path, *options)
    found = results(tmp_path)
    assert [state["population"] for state in found["states"]] == [None, None]
    assert [step["mfpt_ps"] for step in found["transitions"]] == [None, None]
    assert any("declared as biased" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--frame-interval"),
        (["--frame-interval", "1ps", "--lag", "1.5ps"], "whole multiple"),
        (["--frame-interval", "1ps", "--lag", "1us"], "lag"),
    ],
)
def test_a_setting_that_the_data_cannot_meet_is_refused(tsdar, double_well, tmp_path, options, cause):
    assert cause in tsdar("analyze", double_well, "--out", tmp_path, *options, status=2).stderr
    assert not (tmp_path / "results.json").exists()


def test_states_that_were_asked_for_in_one_basin_have_not_converged_and_get_no_barriers(tsdar, tmp_path):
    noise = np.random.default_rng(0).normal(size=(5, 2000, 1))
    for index, run in enumerate(lfilter([1], [1, -0.95], noise, axis=1)):
        np.save(tmp_path / f"run-{index}.npy", run)
    options = ["--frame-interval", "1 ps", "--states", 3, "--temperature", "300K", "--random-seed", 0]
    tsdar("analyze", *sorted(tmp_path.glob("*.npy")), "--out", tmp_path / "out", *options)
    found = results(tmp_path / "out")
    assert not found["convergence"][0]["converged"] and "asked for" in found["convergence"][0]["reason"]
    assert [step["barrier_kj_mol"] for step in found["transitions"]] == [None] * 6


def test_a_trajectory_is_read_in_place_and_its_reported_frames_are_its_own(tsdar, dipeptide_pdb, tmp_path):
    molecule = mdtraj.load(dipeptide_pdb)
    xyz = molecule.xyz + np.random.default_rng(0).normal(0, 0.005, (600, 22, 3))
    mdtraj.Trajectory(xyz, molecule.topology, 2.0 * np.arange(600)).save(tmp_path / "run.xtc")
    assert (
        "need a topology"
        in tsdar("analyze", tmp_path / "run.xtc", "--out", tmp_path / "out", status=2).stderr
    )

    tsdar("analyze", tmp_path / "run.xtc", dipeptide_pdb, "--out", tmp_path / "out", "--stride", 3)
    found = results(tmp_path / "out")
    assert (found["frames"], found["simulated_ps"], found["transition_states"]) == (200, 1200, [])
    (state,) = found["states"]
    assert mdtraj.load(tmp_path / "out" / state["structure"]).xyz[0] == pytest.approx(
        xyz[3 * state["frame"]], abs=1e-3
    )
    with closing(sqlite3.connect(tmp_path / "out" / "tsdar.db")) as database:
        assert database.execute("SELECT solute, whole FROM pieces").fetchall() == [(None, None)]


def test_real_dipeptide_data_gives_beta_and_alpha_and_both_routes_between_them(tsdar, corpus, tmp_path):
    def psi(entries):
        return np.degrees(
            mdtraj.compute_psi(mdtraj.load([tmp_path / entry["structure"] for entry in entries]))[1][:, 0]
        )

    tsdar(
        "analyze", corpus / "traj-ala2-msmb", "--out", tmp_path, "--frame-interval", "1ps", "--random-seed", 0
    )
    found = results(tmp_path)
    assert found["frames"] == 39_999
    states = psi(found["states"])
    (beta,), (alpha,) = np.flatnonzero(np.abs(states) > 120), np.flatnonzero((states > -60) & (states < 20))
    (barrier,) = [ts for ts in found["transition_states"] if set(ts["between"]) == {alpha, beta}]
    angles = psi(barrier["frames"])
    upper, lower = (angles > 40) & (angles < 120), (angles > -150) & (angles < -70)
    assert upper.any() and lower.any() and (upper | lower).all()

    # Direct counting, between cores in ψ that owe nothing to the model.
    stays, exits = np.zeros(2), np.zeros(2)
    for path in (corpus / "traj-ala2-msmb").glob("*.dcd"):
        angle = np.degrees(mdtraj.compute_psi(mdtraj.load(path, top=path.with_name("ala2.pdb")))[1][:, 0])
        cores = np.select([(angle > -50) & (angle < 0), (angle > 135) & (angle < 180)], [alpha, beta], -1)
        visits = np.flatnonzero(cores >= 0)
        np.add.at(stays, cores[visits[:-1]], np.diff(visits))
        np.add.at(exits, cores[visits[:-1]], np.diff(cores[visits]) != 0)
    for step in found["transitions"]:
        assert holds(step["mfpt_ps"], (stays / exits)[step["from"]])
        assert holds(found["states"][step["from"]]["population"], stays[step["from"]] / stays.sum())
