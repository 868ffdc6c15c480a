import io
from pathlib import Path

import MDAnalysis
import mdtraj
import numpy as np
import openmm
import pytest
from openmm import app, unit

from tsdar.errors import InputError
from tsdar_worker.prepared import Topology
from tsdar_worker.structures import write_structure, write_trajectory
from tsdar_worker.trajectories.reader import Trajectory

pytestmark = pytest.mark.filterwarnings("ignore:::MDAnalysis")

# Rounding has left it just outside the form that OpenMM accepts.
BOX = np.array([[5, 0, 0], [1.6, 4.7, 0], [-2.5000002, 2.3, 4.1]], np.float32)
READERS = {"pdb": app.PDBFile, "cif": app.PDBxFile, "gro": app.GromacsGroFile, "rst7": app.AmberInpcrdFile}


def read_back(data, format, folder):
    path = folder / f"frame.{format}"
    path.write_bytes(data)
    file = READERS[format](str(path))
    box = file.boxVectors if format == "rst7" else getattr(file, "topology", file).getPeriodicBoxVectors()
    xyz = np.array(file.positions.value_in_unit(unit.nanometer))
    return file, xyz, None if box is None else np.array(box.value_in_unit(unit.nanometer))


def same_lattice(found, box):
    cells = found @ np.linalg.inv(box)
    return np.allclose(cells, cells.round(), atol=1e-3) and np.isclose(np.linalg.det(cells), 1, atol=1e-3)


def waters(count):
    topology = Topology(
        chains=[" "],
        residues=[(0, "HOH", str(number % 9999), "") for number in range(count)],
        atoms=[(number, name, name[0]) for number in range(count) for name in ("O", "H1", "H2")],
        bonds=np.array([(3 * number, 3 * number + h) for number in range(count) for h in (1, 2)], np.int32),
        solute=np.arange(3, dtype=np.int32),
    )
    centres = np.random.default_rng(0).uniform(0, 9, (count, 1, 3))
    return topology, (centres + np.eye(3) / 10).reshape(-1, 3)


@pytest.fixture(scope="module")
def villin():
    pdb = app.PDBFile(str(Path(openmm.__file__).parent / "app" / "data" / "test.pdb"))
    model = app.Modeller(pdb.topology, pdb.positions)
    model.delete(list(pdb.topology.residues())[60:])
    return Topology.from_openmm(model.topology, np.arange(582)), np.array(
        model.positions.value_in_unit(unit.nanometer)
    )


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize("solute_only", [False, True])
def test_openmm_reads_back_what_is_written(villin, format, solute_only, tmp_path):
    topology, xyz = villin
    xyz = xyz[topology.solute] if solute_only else xyz
    file, found, box = read_back(write_structure(topology, xyz, BOX, format), format, tmp_path)
    np.testing.assert_allclose(found, xyz, atol=6e-4)
    assert same_lattice(box, BOX)
    if format in ("pdb", "cif"):
        written = [(atom.name, atom.residue.id) for atom in file.topology.atoms()]
        assert written == [(name, topology.residues[r][2]) for r, name, _ in topology.atoms[: len(xyz)]]


@pytest.mark.parametrize("format", ["pdb", "cif", "rst7"])
def test_a_structure_without_a_box_is_given_none(villin, format, tmp_path):
    assert read_back(write_structure(*villin, None, format), format, tmp_path)[2] is None


@pytest.mark.parametrize("box", [BOX, None])
def test_a_context_accepts_the_state(villin, box):
    topology, xyz = villin
    system = openmm.System()
    for _ in xyz:
        system.addParticle(1)
    context = openmm.Context(
        system, openmm.VerletIntegrator(1), openmm.Platform.getPlatformByName("Reference")
    )
    context.setState(openmm.XmlSerializer.deserialize(write_structure(topology, xyz, box, "xml").decode()))
    state = context.getState(positions=True)
    np.testing.assert_array_equal(state.getPositions(asNumpy=True)._value, xyz)
    assert box is None or same_lattice(state.getPeriodicBoxVectors(asNumpy=True)._value, box)


def test_repeated_atom_names_and_residue_numbers_lose_no_atom():
    topology, xyz = waters(3)
    topology = topology.model_copy(
        update={"residues": [(0, "LIG", "7", "")] * 3, "atoms": [(r, e, e) for r, _, e in topology.atoms]}
    )
    read = app.PDBFile(io.StringIO(write_structure(topology, xyz, None, "pdb").decode())).topology
    assert (read.getNumAtoms(), read.getNumResidues()) == (9, 3)


@pytest.mark.parametrize("format", READERS)
def test_molecules_that_have_diffused_far_still_fit_the_columns(format, tmp_path):
    topology, xyz = waters(4)
    strayed = xyz - 1500
    strayed[-3:] += 900 * BOX[0]
    found = read_back(write_structure(topology, strayed, BOX, format), format, tmp_path)[1]
    cells = (found - found[0] - (xyz - xyz[0])) @ np.linalg.inv(BOX)
    np.testing.assert_allclose(cells, cells.round(), atol=1e-3)


def test_more_than_99999_atoms_are_written_except_as_pdb(tmp_path):
    topology, xyz = waters(33_400)
    with pytest.raises(InputError, match=r"99,999.*cif"):
        write_structure(topology, xyz, BOX, "pdb")
    for format in ("gro", "rst7"):
        np.testing.assert_allclose(
            read_back(write_structure(topology, xyz, BOX, format), format, tmp_path)[1], xyz, atol=6e-4
        )
    rows = [
        line.split()
        for line in write_structure(topology, xyz, BOX, "cif").decode().splitlines()
        if line.startswith("HETATM")
    ]
    assert {len(row) for row in rows} == {26}
    assert len({(row[6], row[8], row[3]) for row in rows}) == len(
        xyz
    )  # chain, residue and name tell atoms apart


@pytest.mark.parametrize("format", ["xtc", "dcd"])
@pytest.mark.parametrize(("periodic", "interval_ps"), [(True, 0.2), (False, 1.0)])
def test_mdtraj_mdanalysis_and_tsdar_open_a_written_trajectory(
    villin, format, periodic, interval_ps, tmp_path
):
    topology, start = villin
    xyz = start + np.arange(7)[:, None, None] / 10
    boxes = BOX * np.linspace(1, 1.1, 7)[:, None, None] if periodic else None
    path, top = tmp_path / f"run.{format}", tmp_path / "top.pdb"
    top.write_bytes(write_structure(topology, start, None, "pdb"))
    parts = (slice(0, 3), slice(3, 3), slice(3, 7))
    write_trajectory(
        path, ((xyz[part], boxes[part] if periodic else None) for part in parts), interval_ps, format
    )

    loaded = mdtraj.load(path, top=top)
    np.testing.assert_allclose(loaded.xyz, xyz, atol=6e-4)
    assert (
        np.allclose(loaded.unitcell_vectors, boxes, atol=1e-4)
        if periodic
        else loaded.unitcell_vectors is None
    )
    universe = MDAnalysis.Universe(top, path)
    assert [frame.time for frame in universe.trajectory] == pytest.approx(
        interval_ps * np.arange(7), rel=1e-5
    )
    np.testing.assert_allclose(universe.trajectory[6].positions / 10, xyz[6], atol=6e-4)
    assert not periodic or np.allclose(universe.trajectory[6].triclinic_dimensions / 10, boxes[6], atol=1e-4)
    assert Trajectory(path, topology, name="run").interval_ps == interval_ps


def test_an_unknown_format_is_refused(villin, tmp_path):
    with pytest.raises(InputError, match="pdb, cif"):
        write_structure(*villin, None, "xtc")
    with pytest.raises(InputError, match="xtc or dcd"):
        write_trajectory(tmp_path / "run", [], 1.0, "pdb")
