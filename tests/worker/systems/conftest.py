"""Small systems in each format, written by the tests, and ways to load them."""

import io
import itertools
from pathlib import Path

import numpy as np
import openmm
import pytest
from openmm import app, unit

from tsdar.system_spec import SystemSpec
from tsdar_worker.systems.prepare import prepare_system, read_topology

VILLIN = Path(app.__file__).parent / "data" / "test.pdb"


@pytest.fixture
def write(tmp_path):
    """Writes {name: text or bytes} into a new folder."""
    numbers = itertools.count()

    def write(files):
        folder = tmp_path / f"upload-{next(numbers)}"
        folder.mkdir()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return write


@pytest.fixture
def prepare(write):
    return lambda files, **settings: prepare_system(write(files), SystemSpec.read(settings))


@pytest.fixture
def topology_of(write):
    return lambda files: read_topology(write(files))


@pytest.fixture(scope="session")
def dipeptide(examples):
    return (examples / "alanine-dipeptide" / "alanine-dipeptide.pdb").read_text()


@pytest.fixture(scope="session")
def peptide():
    """PDB text for some of the first residues of villin, LSDEDFKAVFGM, without hydrogens."""
    lines = [line for line in VILLIN.read_text().splitlines() if line.startswith("ATOM")]
    heavy = [line for line in lines if not line[12:16].strip().lstrip("123").startswith("H")]
    residues = [list(group) for _, group in itertools.groupby(heavy, key=lambda line: line[22:26])][:12]
    sequence = "SEQRES   1 A   12  " + " ".join(residue[0][17:20] for residue in residues)

    def peptide(numbers=range(1, 13)):
        records = [f"{line[:21]}A{n:4d}{line[26:54]}" for n in numbers for line in residues[n - 1]]
        return "\n".join([sequence, *records, ""])

    return peptide


@pytest.fixture(scope="session")
def record():
    """One line of a PDB file, with the position in Å."""

    def record(name, residue, number, position, element="", chain="A", location=" "):
        place = "".join(f"{value:8.3f}" for value in position)
        return f"HETATM    0 {name:<4}{location}{residue:>3} {chain}{number:4d}    {place}{element:>24}\n"

    return record


@pytest.fixture(scope="session")
def as_file():
    """The text that one of OpenMM's writers gives for a prepared system."""

    def as_file(prepared, writer=app.PDBFile, positions=None):
        topology, text = prepared.topology.to_openmm(), io.StringIO()
        if prepared.boxes is not None:
            topology.setPeriodicBoxVectors([openmm.Vec3(*row) for row in prepared.boxes[0]])
        positions = prepared.positions[0] if positions is None else positions
        writer.writeFile(topology, positions * unit.nanometer, text, keepIds=True)
        return text.getvalue()

    return as_file


@pytest.fixture(scope="session")
def solvated(dipeptide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("solvated")
    (folder / "dipeptide.pdb").write_text(dipeptide)
    return prepare_system(folder, SystemSpec.read({"cutoff": "0.8 nm", "padding": "0.5 nm"}))


@pytest.fixture(scope="session")
def system_of():
    return lambda prepared: openmm.XmlSerializer.deserialize(prepared.system_xml)


@pytest.fixture(scope="session")
def masses_of(system_of):
    def masses_of(prepared):
        system = system_of(prepared)
        return np.array([system.getParticleMass(i) / unit.dalton for i in range(system.getNumParticles())])

    return masses_of


@pytest.fixture(scope="session")
def charge_of(system_of):
    def charge_of(prepared):
        system = system_of(prepared)  # a force does not keep its system alive
        force = next(f for f in system.getForces() if isinstance(f, openmm.NonbondedForce))
        charges = (force.getParticleParameters(i)[0] for i in range(force.getNumParticles()))
        return round(sum(charge / unit.elementary_charge for charge in charges), 3)

    return charge_of


@pytest.fixture(scope="session")
def energy_after_steps(system_of):
    """The potential energy after a short descent and a few steps, from the last starting structure."""

    def energy_after_steps(prepared):
        integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.0005)
        integrator.setRandomNumberSeed(1)
        platform = openmm.Platform.getPlatformByName("CPU")
        context = openmm.Context(system_of(prepared), integrator, platform, {"Threads": "1"})
        if prepared.boxes is not None:
            context.setPeriodicBoxVectors(*prepared.boxes[-1])
        context.setPositions(prepared.positions[-1])
        # OpenMM's minimiser takes minutes on the larger systems, however few iterations it is allowed.
        for _ in range(4):
            context.applyConstraints(1e-5)
            state = context.getState(positions=True, forces=True)
            moves = np.clip(1e-6 * state.getForces(asNumpy=True)._value, -0.005, 0.005)
            context.setPositions(state.getPositions(asNumpy=True)._value + moves)
        context.applyConstraints(1e-5)
        integrator.step(2)
        return context.getState(energy=True).getPotentialEnergy() / unit.kilojoule_per_mole

    return energy_after_steps


@pytest.fixture(scope="session")
def gromacs():
    """A molecule of three atoms in a row, whose only energy is 5 kJ/mol in one stretched bond."""
    return {
        "topol.top": '#include "tiny.ff/forcefield.itp"\n#include "molecules/cno.itp"\n'
        '#ifdef POSRES\n#include "posre.itp"\n#endif\n[ system ]\ntest\n[ molecules ]\nCNO 1\n',
        "tiny.ff/forcefield.itp": 'A banner\n[ defaults ]\n1 2 yes 0.5 0.8333\n#include "types.itp"\n',
        "tiny.ff/types.itp": "[ atomtypes ]\nC 6 12.01 0 A 0.3 0.4\nN 7 14.01 0 A 0.3 0.4\nO 8 16.0 0 A 0.3 0.4\n",
        "molecules/cno.itp": "[ moleculetype ]\nCNO 3\n[ atoms ]\n1 C 1 CNO C1 1 0\n2 N 1 CNO N1 2 0\n"
        "3 O 1 CNO O1 3 0\n[ bonds ]\n1 2 1 0.14 100000\n2 3 1 0.14 100000\n",
        "conf.gro": "test\n    3\n    1CNO     C1    1   1.000   1.000   1.000\n"
        "    1CNO     N1    2   1.150   1.000   1.000\n    1CNO     O1    3   1.290   1.000   1.000\n"
        "   3.00000   3.00000   3.00000\n",
    }


@pytest.fixture(scope="session")
def charmm():
    """Carbon monoxide, with 1 kcal/mol in its stretched bond."""
    sections = ("0 !NTHETA: angles", "0 !NPHI: dihedrals", "0 !NIMPHI: impropers", "0 !NDON: donors")
    return {
        "co.psf": "PSF\n\n       1 !NTITLE\n* test\n\n       2 !NATOM\n"
        "       1 A    1    CMO  C    CX     0.000000       12.0110           0\n"
        "       2 A    1    CMO  O    OX     0.000000       15.9990           0\n\n"
        "       1 !NBOND: bonds\n       1       2\n\n" + "".join(f"       {s}\n\n\n" for s in sections),
        "co.crd": "* test\n*\n    2\n    1    1 CMO  C      0.00000   0.00000   0.00000 A    1      0.00000\n"
        "    2    1 CMO  O      1.20000   0.00000   0.00000 A    1      0.00000\n",
        "co.rtf": "* test\n*\n36 1\nMASS  -1  CX  12.011 C\nMASS  -1  OX  15.999 O\nEND\n",
        "co.prm": "* test\n*\n\nBONDS\nCX OX 100.0 1.1\n\nNONBONDED\nCX 0.0 -0.1 2.0\nOX 0.0 -0.1 1.7\n\nEND\n",
    }


@pytest.fixture(scope="session")
def amber():
    """Carbon monoxide, with 1 kcal/mol in its stretched bond."""
    numbers = {
        "POINTERS": [2, 1, 0, 1, 0, 0, 0, 0, 0, 0, 2, 1, 1, 0, 0, 1, 0, 0, 1, *[0] * 9, 2, 0, 0],
        "CHARGE": [0.0, 0.0],
        "ATOMIC_NUMBER": [6, 8],
        "MASS": [12.01, 16.0],
        "ATOM_TYPE_INDEX": [1, 1],
        "NUMBER_EXCLUDED_ATOMS": [1, 1],
        "NONBONDED_PARM_INDEX": [1],
        "RESIDUE_POINTER": [1],
        "BOND_FORCE_CONSTANT": [100.0],
        "BOND_EQUIL_VALUE": [1.1],
        "LENNARD_JONES_ACOEF": [1e6],
        "LENNARD_JONES_BCOEF": [600.0],
        "BONDS_WITHOUT_HYDROGEN": [0, 3, 1],
        "EXCLUDED_ATOMS_LIST": [2, 0],
        "RADII": [1.7, 1.5],
        "SCREEN": [0.72, 0.85],
    }
    empty = """BONDS_INC_HYDROGEN ANGLES_INC_HYDROGEN ANGLES_WITHOUT_HYDROGEN DIHEDRALS_INC_HYDROGEN
        DIHEDRALS_WITHOUT_HYDROGEN ANGLE_FORCE_CONSTANT ANGLE_EQUIL_VALUE DIHEDRAL_FORCE_CONSTANT
        DIHEDRAL_PERIODICITY DIHEDRAL_PHASE HBOND_ACOEF HBOND_BCOEF"""
    text = "%VERSION  VERSION_STAMP = V0001.000\n"
    for flag, values in (numbers | {flag: [] for flag in empty.split()}).items():
        real = any(isinstance(value, float) for value in values)
        cells = [f"{value:16.8E}" if real else f"{value:8d}" for value in values]
        rows = ["".join(cells[start : start + 10]) for start in range(0, len(cells), 10)]
        text += f"%FLAG {flag}\n%FORMAT({'5E16.8' if real else '10I8'})\n" + "\n".join(rows) + "\n"
    for flag, names in {
        "ATOM_NAME": "C   O   ",
        "AMBER_ATOM_TYPE": "c   o   ",
        "RESIDUE_LABEL": "CMO ",
    }.items():
        text += f"%FLAG {flag}\n%FORMAT(20a4)\n{names}\n"
    positions = "".join(f"{value:12.7f}" for value in (0, 0, 0, 1.2, 0, 0))
    return {"co.prmtop": text, "co.inpcrd": f"test\n     2\n{positions}\n"}
