"""The last steps, whichever files a system came from: check it, and store it as plain data."""

from dataclasses import dataclass

import numpy as np
import openmm
from openmm import app, unit

from tsdar.errors import InputError
from tsdar_worker.periodic import pair_lengths, shortest
from tsdar_worker.prepared import PreparedSystem, Topology
from tsdar_worker.systems import boxes
from tsdar_worker.systems.bonds import bond_array, is_hydrogen, join_fragments, site_links, system_links
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.report import Report, listed
from tsdar_worker.systems.solute import is_water, solute_atoms

# The Reference platform is exact, but without a cutoff its time grows with the square of the size.
_MOST_ATOMS_FOR_ALL_PAIRS = 5000


@dataclass
class Assembled:
    source: str  # the file that defines the system
    topology: app.Topology
    system: openmm.System
    starts: list[Structure]
    built: bool = False  # whether the parameters were chosen here


def finish(assembled: Assembled, report: Report) -> PreparedSystem:
    topology, system, starts = assembled.topology, assembled.system, assembled.starts
    if any(isinstance(force, openmm.DrudeForce) for force in system.getForces()):
        raise InputError(
            f"{assembled.source} has Drude particles, which need an integrator that tsdar does not have. "
            "Use a force field with fixed charges."
        )
    links, lengths = system_links(system)
    for atom in topology.atoms():
        if system.isVirtualSite(atom.index):
            atom.element = None
    join_fragments(topology, site_links(system) + links.tolist())
    for start in starts:
        make_whole(topology, start, report)
        if not assembled.built:
            _check_bond_lengths(start, links, lengths, assembled.source)
    _set_hydrogen_mass(topology, system, report)
    periodic = system.usesPeriodicBoundaryConditions()
    if periodic:
        system.setDefaultPeriodicBoxVectors(*boxes.as_vectors(starts[0].box))
    energy = None if assembled.built else _potential_energy(assembled)
    if len(starts) > 1:
        report.note(f"There are {len(starts)} starting structures: {listed(start.name for start in starts)}.")
    return PreparedSystem(
        topology=Topology.from_openmm(topology, solute_atoms(topology)),
        system_xml=openmm.XmlSerializer.serialize(system),
        positions=np.array([start.positions for start in starts]),
        boxes=np.array([start.box for start in starts]) if periodic else None,
        settings=report.settings,
        dynamics=report.dynamics,
        notes=report.notes,
        ignored_files=report.ignored_files,
        potential_energy_kj_mol=energy,
    )


def make_whole(topology: app.Topology, start: Structure, report: Report) -> None:
    bonds = bond_array(topology)
    vectors = start.positions[bonds[:, 1]] - start.positions[bonds[:, 0]]
    if start.box is None or np.array_equal(shortest(vectors, start.box), vectors):
        return
    from tsdar_worker.molecules import Molecules  # slow to import, and most structures are whole

    molecules, whole = (
        Molecules(Topology.from_openmm(topology, solute_atoms(topology))),
        start.positions.copy(),
    )
    molecules.make_whole(whole[None], start.box[None], sound_nm=0)  # a crystal's cell can be very narrow
    if not np.array_equal(whole, start.positions):
        start.positions = whole
        report.note(f"Made whole the molecules of {start.name} that were split across the box.")


def _check_bond_lengths(start: Structure, links: np.ndarray, lengths: np.ndarray, source: str) -> None:
    """Coordinates without names can be checked only by their geometry. A few strained bonds are normal."""
    wrong = np.abs(pair_lengths(start.positions, links, start.box) - lengths) > 0.1
    if np.count_nonzero(wrong) > max(2, 0.1 * len(links)):
        raise InputError(
            f"The coordinates of {start.name} do not match {source}: {np.count_nonzero(wrong):,} of "
            f"{len(links):,} bonds are off by more than 0.1 nm. Give the atoms in the same order in both."
        )


def _set_hydrogen_mass(topology: app.Topology, system: openmm.System, report: Report) -> None:
    """Take the mass from each hydrogen's heavy atom, so that doing it again changes nothing."""

    def mass(atom: app.Atom) -> float:
        return system.getParticleMass(atom.index).value_in_unit(unit.dalton)

    pairs = [
        (hydrogen, heavy)
        for bond in topology.bonds()
        for hydrogen, heavy in (bond, bond[::-1])
        if is_hydrogen(hydrogen) and not is_hydrogen(heavy) and not is_water(heavy.residue)
        if mass(hydrogen) and mass(heavy)
    ]
    wanted = report.settings.hydrogen_mass
    if wanted is None:
        lightest = min((mass(hydrogen) for hydrogen, _ in pairs), default=0)
        if lightest > 1.1:
            report.note(f"Hydrogens already weigh {lightest:.4g} Da, and were left so.")
        return
    for hydrogen, heavy in pairs:
        left = mass(heavy) + mass(hydrogen) - wanted
        if left < 1:
            raise InputError(
                f"Hydrogens of {wanted:g} Da would leave {heavy.name} of {heavy.residue.name} lighter than "
                "1 Da. Lower system.hydrogen_mass."
            )
        system.setParticleMass(heavy.index, left)
        system.setParticleMass(hydrogen.index, wanted)
    report.note(f"Set hydrogens outside water to {wanted:g} Da, with the mass taken from their heavy atoms.")


def _potential_energy(assembled: Assembled) -> float:
    system, start = assembled.system, assembled.starts[0]
    exact = system.usesPeriodicBoundaryConditions() or system.getNumParticles() <= _MOST_ATOMS_FOR_ALL_PAIRS
    platform = openmm.Platform.getPlatformByName("Reference" if exact else "CPU")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(start.positions)
    energy = context.getState(energy=True).getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole)
    if not np.isfinite(energy):
        raise InputError(
            f"The energy of {start.name} with {assembled.source} is not a number. Look for atoms at the "
            "same place, and for parameters that are not numbers."
        )
    return energy
