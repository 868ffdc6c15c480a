import json
import tracemalloc

import mdtraj
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tsdar.errors import InputError
from tsdar_worker.feature_choice import choose_features
from tsdar_worker.prepared import Topology
from tsdar_worker.trajectories import reader
from tsdar_worker.trajectories.formats import is_trajectory

FORMATS = ["xtc", "dcd", "trr", "nc", "h5"]
every_format = pytest.mark.parametrize("format", FORMATS)
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)


@every_format
@pytest.mark.parametrize("stride", [1, 4, 100])
def test_every_format_gives_the_frames_that_were_saved(run, save, opened, coordinates, format, stride):
    path = save(run, format)
    assert is_trajectory(path)
    with opened(path, run, stride=stride, interval_ps=0.2 if format == "dcd" else None) as trajectory:
        assert trajectory.interval_ps == round(0.2 * stride, 6)
        np.testing.assert_allclose(coordinates(trajectory), run.xyz[::stride], atol=6e-4)
        xyz, box = trajectory.frame(trajectory.frames - 1)
        np.testing.assert_allclose(xyz, run.xyz[::stride][-1], atol=6e-4)
        np.testing.assert_allclose(box, run.unitcell_vectors[0], atol=1e-5)
        assert trajectory.whole
        assert trajectory.notes == []


@every_format
def test_large_frames_are_strided_one_by_one(run, save, opened, coordinates, format, monkeypatch):
    monkeypatch.setattr(reader, "_CHEAP_TO_SKIP_ATOMS", 0)
    trajectory = opened(save(run, format), run, stride=3, interval_ps=0.2)
    np.testing.assert_allclose(coordinates(trajectory), run.xyz[::3], atol=6e-4)


def test_split_molecules_are_made_whole_and_kept_together(run, save, opened, coordinates):
    partner = run[:]
    partner.xyz += [0, 0, 0.7]
    pair = run.stack(partner)
    expected = pair.xyz - pair.xyz[:, :1]
    box = run.unitcell_vectors[0]
    pair.xyz = (pair.xyz + np.linspace(0, 3, 30)[:, None, None]) @ np.linalg.inv(box) % 1 @ box
    found = coordinates(opened(save(pair, "trr"), pair))
    np.testing.assert_allclose(found - found[:, :1], expected, atol=1e-4)


def test_a_split_molecule_without_a_box_is_refused(run, save, opened, coordinates):
    run.xyz[12, 10:] += 3
    run.unitcell_vectors = None
    with pytest.raises(InputError, match=r"my run has a broken molecule in frame 12, at ALA2:"):
        coordinates(opened(save(run, "xtc"), run))


def test_atoms_in_another_order_are_refused(run, save, opened):
    run.xyz = run.xyz[:, np.random.default_rng(1).permutation(22)]
    with pytest.raises(InputError, match="same order"):
        opened(save(run, "xtc"), run)


def test_a_bond_across_a_gap_in_the_chain_is_dropped_and_noted(run, save, opened, coordinates):
    run.xyz[:, 16:] += 2
    run.unitcell_vectors = None
    trajectory = opened(save(run, "trr"), run)
    np.testing.assert_array_equal(coordinates(trajectory), run.xyz)
    assert "ALA2:C–NME3:N" in trajectory.notes[0]


@pytest.mark.parametrize("side", [0.1, 1])
def test_a_dummy_box_is_dropped_and_noted(run, save, opened, side):
    run.unitcell_vectors = np.tile(side * np.eye(3), (30, 1, 1))
    trajectory = opened(save(run, "xtc"), run)
    assert trajectory.frame(0)[1] is None
    assert "ignored" in trajectory.notes[0]


@pytest.mark.parametrize(("side", "reason"), [(3, "overlap"), (2, "OpenMM")])
def test_a_stale_box_does_not_move_the_partners_of_a_complex(run, save, opened, coordinates, side, reason):
    partner = run[:]
    partner.xyz += [3.02, 0, 0]
    pair = run.stack(partner)
    pair.unitcell_vectors = np.tile(side * np.eye(3), (30, 1, 1))
    trajectory = opened(save(pair, "trr"), pair)
    np.testing.assert_array_equal(coordinates(trajectory), pair.xyz)
    assert reason in trajectory.notes[0]


def test_a_box_that_vanishes_is_refused(run, save, opened, coordinates, tmp_path):
    periodic = save(run[:10], "xtc").read_bytes()
    run.unitcell_vectors = None
    (tmp_path / "joined").write_bytes(periodic + save(run[10:], "xtc").read_bytes())
    with pytest.raises(InputError, match="none in frame 10"):
        coordinates(opened(tmp_path / "joined", run))


def test_frames_may_hold_every_atom_or_the_solute_and_nothing_else(run, save, opened, coordinates):
    def saved(atoms):
        return opened(save(run.atom_slice(atoms), "trr"), run, solute="resid 1 2")

    np.testing.assert_array_equal(coordinates(saved(range(22)), solute_only=True), run.xyz[:, 6:])
    stripped = saved(range(6, 22))
    assert not stripped.whole
    for solute_only in (False, True):
        np.testing.assert_array_equal(coordinates(stripped, solute_only=solute_only), run.xyz[:, 6:])
    with pytest.raises(
        InputError, match="my run has 20 atoms, but the topology has 22, or 16 without solvent"
    ):
        saved(range(20))


@pytest.mark.parametrize("format", FORMATS[1:])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e20, "enormous"), (0, "only zeros")])
def test_a_frame_that_blew_up_is_named(run, save, opened, coordinates, format, value, message):
    run.xyz[17] = value
    with pytest.raises(InputError, match=f"my run has .*{message}.* in frame 17"):
        coordinates(opened(save(run, format), run, interval_ps=0.2))


@every_format
@pytest.mark.parametrize("lost", [1, 4, 30, 101, 1001])
def test_a_truncated_file_is_refused_on_opening(run, save, opened, format, lost):
    path = save(run, format)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match="my run is truncated"):
        opened(path, run, interval_ps=0.2)


@pytest.mark.parametrize("format", ["dcd", "trr"])
@with_fixtures
@given(place=st.integers(0, 400), garbage=st.binary(min_size=1, max_size=8))
def test_a_damaged_header_is_refused_or_harmless(run, save, opened, coordinates, format, place, garbage):
    path = save(run, format)
    data = path.read_bytes()
    path.write_bytes(data[:place] + garbage + data[place + len(garbage) :])
    try:
        assert np.isfinite(coordinates(opened(path, run, interval_ps=0.2))).all()
    except InputError as error:
        assert str(error).startswith("my run ")


@pytest.mark.parametrize("contents", [b"", b"ATOM      1", b"\x1f\x8b\x08"])
def test_another_kind_of_file_is_refused(run, opened, tmp_path, contents):
    (tmp_path / "run.xtc").write_bytes(contents)
    with pytest.raises(InputError, match="my run is not a trajectory"):
        opened(tmp_path / "run.xtc", run)


@every_format
def test_a_path_that_looks_like_a_url_is_a_local_file(run, save, opened, format, tmp_path, monkeypatch):
    (tmp_path / "file:").mkdir()
    save(run, format).rename(tmp_path / "file:" / "run#mode=zarr")
    monkeypatch.chdir(tmp_path)
    assert opened("file://run#mode=zarr", run, interval_ps=0.2).frames == 30


@every_format
def test_limits_are_refused_on_opening(run, save, opened, format, monkeypatch):
    path = save(run, format)
    for limit in ("MAX_FRAMES", "MAX_ATOMS"):
        monkeypatch.setattr(f"tsdar_worker.trajectories.source.{limit}", 20)
        with pytest.raises(InputError, match=f"{limit[4:].lower()}.*(Split|Strip)"):
            opened(path, run, interval_ps=0.2)


@every_format
def test_memory_does_not_follow_the_size_of_the_file(run, save, opened, format):
    long_run = run[np.arange(12_000) % 30]
    path = save(long_run, format)
    opened(path, run, interval_ps=0.2).close()  # leaves the imports out of the count
    tracemalloc.start()
    frames = sum(len(xyz) for xyz, _ in opened(path, run, interval_ps=0.2).chunks(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frames == 12_000
    assert peak < long_run.xyz.nbytes / 3


@pytest.mark.parametrize(
    "name", ["traj-ala2-formats", "traj-ala2-molpx", "traj-ala2-msmb", "traj-pbc-broken"]
)
def test_each_corpus_case_gives_its_expected_result(corpus, name):
    case = next(case for case in json.loads((corpus / "cases.json").read_text()) if case["case"] == name)
    structure = mdtraj.load(next((corpus / name).glob("*.pdb")))
    topology = Topology.from_openmm(structure.topology.to_openmm(), np.arange(case["atoms"]))
    features = choose_features(topology, structure.xyz[0], None, "auto")
    runs = []
    for file in sorted(file for file in case["files"] if is_trajectory(corpus / name / file)):
        given_ps = 1.0 if file == "frame0.dcd" else None
        trajectory = reader.Trajectory(corpus / name / file, topology, name=file, interval_ps=given_ps)
        assert trajectory.interval_ps == case["interval_ps"]
        assert bool(trajectory.notes) == (file in ("frame0.h5", "frame0.nc", "frame0.trr", "ala2.meta.xtc"))
        runs.append(
            [
                np.concatenate(parts)
                for parts in zip(
                    *[(xyz, features.compute(xyz, boxes)) for xyz, boxes in trajectory.chunks(400)],
                    strict=True,
                )
            ]
        )
    assert len(runs) == len(case["files"]) - 1

    if name == "traj-ala2-msmb":
        assert sum(len(xyz) for xyz, _ in runs) == case["frames"]
        return
    reference = mdtraj.Trajectory(runs[0][0], None)
    for xyz, values in runs:
        assert len(xyz) == case["frames"]
        offsets = (xyz - xyz.mean(axis=1, keepdims=True)) - (
            reference.xyz - reference.xyz.mean(axis=1, keepdims=True)
        )
        assert np.sqrt((offsets**2).sum(axis=2).mean(axis=1)).max() < 0.002
        np.testing.assert_allclose(values, runs[0][1], atol=0.05)
