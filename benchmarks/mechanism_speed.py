"""The mechanism's work on a frame, and an export's on a structure, beside mdtraj and OpenMM, by CPU time.

Usage: python -m benchmarks.mechanism_speed
"""

import io
import time
from collections.abc import Callable
from pathlib import Path

import mdtraj
import numpy as np
import openmm
from openmm import app, unit

from tsdar_worker.interaction_energy import InteractionEnergy
from tsdar_worker.interactions import Interface
from tsdar_worker.molecules import Molecules
from tsdar_worker.prepared import Topology
from tsdar_worker.structures import write_structure

VILLIN = Path(openmm.__file__).parent / "app" / "data" / "test.pdb"  # in water; ships with OpenMM


def milliseconds(work: Callable[[], object]) -> float:
    work()
    began, calls = time.process_time(), 0
    while time.process_time() < began + 0.5:
        work()
        calls += 1
    return 1000 * (time.process_time() - began) / calls


def measure() -> dict[str, tuple[float, float]]:
    """Milliseconds with tsdar and without, on one frame of villin with itself."""
    solvated = app.PDBFile(str(VILLIN))
    everything = Topology.from_openmm(solvated.topology, np.arange(solvated.topology.getNumAtoms()))
    all_xyz = solvated.getPositions(asNumpy=True).value_in_unit(unit.nanometer)

    protein = mdtraj.load(VILLIN)
    protein = protein.atom_slice(protein.top.select("protein"))
    atoms, xyz, dry = np.arange(protein.n_atoms), protein.xyz[0], protein.top.to_openmm()
    interface = Interface(Molecules(Topology.from_openmm(dry, atoms)), atoms, atoms, None)
    system = app.ForceField("amber14-all.xml").createSystem(dry)
    energy = InteractionEnergy(system, atoms, atoms)
    for force in system.getForces():
        force.setForceGroup(int(isinstance(force, openmm.NonbondedForce)))
    platform = openmm.Platform.getPlatformByName("CPU")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform, {"Threads": "1"})
    context.setPositions(xyz)

    cases: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "hydrogen bonds, beside mdtraj.baker_hubbard": (
            lambda: interface.hydrogen_bonds(xyz, None),
            lambda: mdtraj.baker_hubbard(protein, periodic=False),
        ),
        "contacts, beside mdtraj.compute_contacts": (
            lambda: interface.contacts(xyz, None),
            lambda: mdtraj.compute_contacts(protein, periodic=False),
        ),
        "energy, beside OpenMM's NonbondedForce": (
            lambda: energy(xyz),
            lambda: context.getState(energy=True, groups={1}),
        ),
        f"a PDB file of {len(all_xyz):,} atoms, beside PDBFile.writeFile": (
            lambda: write_structure(everything, all_xyz, None, "pdb"),
            lambda: app.PDBFile.writeFile(solvated.topology, 10 * all_xyz, io.StringIO()),
        ),
    }
    return {name: (milliseconds(ours), milliseconds(theirs)) for name, (ours, theirs) in cases.items()}


if __name__ == "__main__":
    for name, (own_ms, other_ms) in measure().items():
        print(f"{name}: {own_ms:.2f} ms against {other_ms:.2f} ms, {other_ms / own_ms:.1f} times as fast")
