import pickle
import struct
import subprocess
import sys

import h5py
import mdtraj
import netCDF4
import numpy as np
import pytest
import scipy.linalg
from MDAnalysis.lib.formats.libmdaxdr import TRRFile
from openmm import app

from tsdar.errors import InputError
from tsdar_worker.trajectories.formats import is_feature_array, is_trajectory
from tsdar_worker.trajectories.hdf5 import write_topology_file


def test_restarts_structures_and_arrays_are_not_trajectories(run, save, tmp_path):
    for format in ("ncrst", "rst7", "pdb", "gro"):
        path = save(run[0], format)
        assert not is_trajectory(path)
        assert not is_feature_array(path)
    np.save(tmp_path / "features.npy", np.ones((3, 2)))
    assert is_feature_array(tmp_path / "features.npy")


def test_telling_formats_apart_imports_nothing_heavy():
    code = (
        "import sys, tsdar_worker.trajectories.formats; print({'numpy', 'mdtraj', 'h5py'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_openmms_dcd_header_gives_the_interval(run, opened, coordinates, tmp_path):
    with (tmp_path / "run").open("wb") as file:
        topology = run.topology.to_openmm()
        topology.setPeriodicBoxVectors(run.openmm_boxes(0))
        writer = app.DCDFile(file, topology, dt=0.004, interval=250)
        for frame in range(30):
            writer.writeModel(run.openmm_positions(frame), periodicBoxVectors=run.openmm_boxes(frame))
    trajectory = opened(tmp_path / "run", run)
    assert trajectory.interval_ps == 1.0
    np.testing.assert_allclose(trajectory.frame(3)[1], run.unitcell_vectors[3], atol=1e-5)


@pytest.mark.parametrize(
    ("order", "marker", "cell"), [(">", "i", "degrees"), ("<", "q", "degrees"), ("<", "i", "matrix")]
)
def test_dcd_dialects_give_the_same_frames(run, opened, coordinates, tmp_path, order, marker, cell):
    def record(layout, *values):
        data = struct.pack(order + layout, *values)
        return struct.pack(f"{order}{marker}{len(data)}s{marker}", len(data), data, len(data))

    box, xyz = 10 * run.unitcell_vectors[0].astype(float), 10 * run.xyz
    (a, b, c), (alpha, beta, gamma) = 10 * run.unitcell_lengths[0], run.unitcell_angles[0]
    numbers, version = [a, gamma, b, beta, alpha, c], 24
    if cell == "matrix":
        rotation, symmetric = scipy.linalg.polar(box, side="left")
        numbers, version, xyz = symmetric[np.tril_indices(3)], 36, xyz @ rotation.T
    data = (
        record("4s9if10i", b"CORD", *[0] * 9, 1.0, 1, *[0] * 8, version)
        + record("i80s", 1, b"")
        + record("i", 22)
    )
    for frame in xyz:
        data += record("6d", *numbers) + b"".join(record("22f", *axis) for axis in frame.T)
    (tmp_path / "run").write_bytes(data)

    trajectory = opened(tmp_path / "run", run, interval_ps=1.0)
    np.testing.assert_allclose(coordinates(trajectory), run.xyz, atol=1e-5)
    np.testing.assert_allclose(trajectory.frame(0)[1], box / 10, atol=1e-5)


def test_an_xtc_frame_longer_than_its_atoms_allow_never_reaches_the_decoder(run, save, opened):
    path = save(run[0], "xtc")
    path.write_bytes(path.read_bytes()[:88] + (40_000).to_bytes(4) + bytes(40_000))
    with pytest.raises(InputError, match="damaged after 0 whole frames"):
        opened(path, run, interval_ps=1.0)


@pytest.mark.parametrize("every", [2, 5])
def test_trr_frames_that_hold_only_velocities_are_left_out(run, opened, coordinates, tmp_path, every):
    with TRRFile(str(tmp_path / "run"), "w") as file:
        for frame, xyz in enumerate(run.xyz):
            file.write(
                None if frame % every else xyz,
                -xyz,
                None,
                run.unitcell_vectors[0],
                500 * frame,
                frame / every,
                0.0,
                22,
            )
    trajectory = opened(tmp_path / "run", run)
    assert trajectory.interval_ps == 1.0
    np.testing.assert_array_equal(coordinates(trajectory), run.xyz[::every])


@pytest.mark.parametrize("flavour", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_netcdf_flavours_and_scale_factors_give_the_same_frames(run, opened, coordinates, tmp_path, flavour):
    with netCDF4.Dataset(tmp_path / "run", "w", format=flavour) as file:
        for name, size in (("frame", None), ("atom", 22), ("spatial", 3)):
            file.createDimension(name, size)
        variable = file.createVariable("coordinates", "f4", ("frame", "atom", "spatial"))
        variable.units, variable.scale_factor = "angstrom", 2.0
        variable[:] = 10 * run.xyz
    np.testing.assert_allclose(
        coordinates(opened(tmp_path / "run", run, interval_ps=1.0)), run.xyz, atol=1e-5
    )


def test_an_hdf5_file_supplies_its_own_topology(run, save, tmp_path):
    written = mdtraj.load(write_topology_file(save(run, "h5"), tmp_path))
    assert [str(atom) for atom in written.topology.atoms] == [str(atom) for atom in run.topology.atoms]
    assert written.topology.n_bonds == 21
    np.testing.assert_allclose(written.xyz[0], run.xyz[0], atol=1e-4)
    assert write_topology_file(save(run, "xtc"), tmp_path) is None


@pytest.mark.parametrize("topology", [b"{}", b"[1]", b"not json", b'{"chains": [], "bonds": []}'])
def test_a_damaged_topology_is_refused(run, save, tmp_path, topology):
    path = save(run, "h5")
    with h5py.File(path, "r+") as file:
        del file["topology"]
        file["topology"] = np.array([topology])
    with pytest.raises(InputError, match=r"^my run "):
        write_topology_file(path, tmp_path, name="my run")


def test_a_pickle_in_an_hdf5_file_is_never_loaded(run, save, opened, coordinates, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    path = save(run, "h5")
    with h5py.File(path, "r+") as file:
        for node in (file, file["coordinates"], file["topology"]):
            node.attrs["TITLE"] = node.attrs["note"] = np.bytes_(pickle.dumps(Marker(), protocol=0))
    assert len(coordinates(opened(path, run))) == 30
    assert write_topology_file(path, tmp_path)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("way", ["external link", "soft link", "external storage", "virtual"])
def test_an_hdf5_file_cannot_read_another_file(run, save, opened, tmp_path, way):
    other = str(save(run, "h5"))
    with h5py.File(tmp_path / "upload", "w") as file:
        if way == "external link":
            file["coordinates"] = h5py.ExternalLink(other, "coordinates")
        elif way == "soft link":
            file["hidden"] = h5py.ExternalLink(other, "/")
            file["coordinates"] = h5py.SoftLink("/hidden/coordinates")
        elif way == "external storage":
            file.create_dataset("coordinates", (2, 22, 3), "f4", external=[(other, 0, 528)])
        else:
            layout = h5py.VirtualLayout((30, 22, 3), "f4")
            layout[:] = h5py.VirtualSource(other, "coordinates", (30, 22, 3))
            file.create_virtual_dataset("coordinates", layout)
    with pytest.raises(InputError, match="link or in an external file"):
        opened(tmp_path / "upload", run, interval_ps=1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (10**12, 22, 3), "chunks": (1, 22, 3)}, "limit"),
        ({"shape": (10**7, 22, 3), "chunks": (10**7, 22, 3), "compression": "gzip"}, "too large"),
        ({"shape": (1000, 22, 3), "chunks": (1, 22, 3)}, "never written"),
        ({"shape": (1000, 66)}, "no array of coordinates"),
    ],
)
def test_a_small_hdf5_file_that_claims_much_is_refused(run, opened, tmp_path, options, message):
    with h5py.File(tmp_path / "upload", "w") as file:
        file.create_dataset("coordinates", dtype="f4", **options).attrs["units"] = "nanometers"
    with pytest.raises(InputError, match=message):
        opened(tmp_path / "upload", run, interval_ps=1.0)
