"""A system for structures that come without parameters."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import openmm
from openmm import unit

from tsdar.errors import InputError
from tsdar.units import counted
from tsdar_worker.systems import boxes, environment, naming
from tsdar_worker.systems.assembled import Assembled, make_whole
from tsdar_worker.systems.coordinates import RESTARTS, STRUCTURES, Structure, read_structures
from tsdar_worker.systems.editing import remove_requested, tally, without
from tsdar_worker.systems.forcefields import ForceField, choose_force_field, implicit_file
from tsdar_worker.systems.inputs import Inputs, Kind, refusing
from tsdar_worker.systems.repair import repair
from tsdar_worker.systems.report import Report, listed
from tsdar_worker.systems.solute import is_bulk_ion, is_water
from tsdar_worker.systems.solvation import add_virtual_sites, solvate
from tsdar_worker.systems.starts import distinct, fitted_to, in_order_of, prefer_states

_FOR_ADDED_WATER = ("padding", "box_shape", "positive_ion")


def build_system(inputs: Inputs, report: Report) -> Assembled:
    starts = _read_starts(inputs, report)
    source, spec = starts[0].file.name, report.settings
    implicit = spec.implicit_model or implicit_file(spec.forcefield or [])
    explicit = report.setting("solvent", "implicit" if implicit else "explicit") == "explicit"
    arrived_solvated = environment.is_solvated(starts[0].topology, starts[0].box)
    add_water = explicit and not arrived_solvated
    if not explicit:
        report.refuse_settings(_FOR_ADDED_WATER, "No water is added")
    elif arrived_solvated:
        report.refuse_settings((*_FOR_ADDED_WATER, "ionic_strength"), f"{source} already holds its solvent")
        report.note(f"{source} is already solvated, so no water or ions were added.")
    starts = remove_requested(starts, report)
    if not (explicit and arrived_solvated):
        starts = [_without_solvent(start, arrived_solvated, report) for start in starts]
    forcefield = choose_force_field(_water_model(starts[0], explicit), inputs, report)
    _check_water_sites(starts[0], forcefield)
    advice = "Check the structure and system.forcefield, or give a parameterised system."
    with _repeatable(), refusing(f"No system can be built from {source}", advice):
        starts = [add_virtual_sites(start, forcefield) for start in repair(starts, forcefield, report)]
        starts = _as_one_system(starts, report)
        if add_water:
            starts = _as_one_system(solvate(starts, forcefield, report), report)
        topology = starts[0].topology
        environment.choose_periodicity(topology, starts, report)
        options = environment.system_options(starts, report)
        topology.setPeriodicBoxVectors(boxes.as_vectors(starts[0].box) if report.settings.periodic else None)
        system = forcefield.createSystem(
            topology, residueTemplates=forcefield.named_ions(topology), **options
        )
    _note_chemistry(starts[0], system, report)
    return Assembled(source, topology, system, starts, built=True)


def _read_starts(inputs: Inputs, report: Report) -> list[Structure]:
    structures = read_structures(inputs.take(*STRUCTURES), report)
    for structure in structures:
        structure.topology = structure.bonded_topology()
    first = structures[0]
    restarts = fitted_to(first.topology, first.name, read_structures(inputs.take(*RESTARTS), report), report)
    restarts = [replace(restart, topology=first.topology) for restart in restarts]
    starts = distinct(prefer_states(restarts + structures, report), report)
    for start in starts:
        # A State has a box even where its System was not periodic.
        if start.file.kind is Kind.STATE and start.box is not None and (start.box == 2 * np.eye(3)).all():
            start.box = first.box
        make_whole(start.topology, start, report)
    return starts


def _without_solvent(start: Structure, bulk: bool, report: Report) -> Structure:
    """Drop a crystal's waters, or all the water and salt of a `bulk` solution that is not wanted."""
    keep_water = report.settings.keep_water
    doomed = [
        residue
        for residue in start.topology.residues()
        if (is_water(residue) and not keep_water) or (bulk and is_bulk_ion(residue))
    ]
    if doomed:
        report.note(f"Removed {tally(doomed)} from {start.file.name}; system.keep_water = true keeps water.")
    if start.box is not None and not report.settings.periodic:
        report.note(f"The unit cell of {start.file.name} was not used as a simulation box.")
    return without(start, doomed)


def _water_model(start: Structure, explicit: bool) -> str | None:
    """The model that the structure's water was made for. Its file also has the parameters of ions."""
    residues = list(start.topology.residues())
    water = next(filter(is_water, residues), None)
    if water is not None and len(water) == 4:
        places = {a.element.symbol: start.positions[a.index] for a in water.atoms() if a.element}
        if not places.keys() >= {"O", "H"}:
            raise InputError(
                f"The water {naming.label(water)} of {start.name} has four atoms, but not both an oxygen and a "
                "hydrogen. Give each water a residue number of its own."
            )
        bond_nm = np.linalg.norm(places["O"] - places["H"])
        return "opc" if bond_nm < 0.091 else "tip4pew"  # O–H is 0.087 or 0.096 nm
    if water is not None and len(water) == 5:
        return "tip5p"
    return "tip3p" if explicit or water is not None or any(len(r) == 1 for r in residues) else None


def _check_water_sites(start: Structure, forcefield: ForceField) -> None:
    sites = max(map(len, filter(is_water, start.topology.residues())), default=0)
    if sites in (4, 5) and sites != forcefield.water_sites():
        example = "amber14/tip4pew.xml" if sites == 4 else "tip5p.xml"
        raise InputError(
            f"{start.name} has {'four' if sites == 4 else 'five'}-site water, but {listed(forcefield.names)} "
            f"does not. Name such a model in system.forcefield, like {example}."
        )


def _as_one_system(starts: list[Structure], report: Report) -> list[Structure]:
    first = starts[0]
    sequence = [residue.name for residue in first.topology.residues()]
    for start in starts[1:]:
        if len(start.positions) != len(first.positions) or sequence != [
            r.name for r in start.topology.residues()
        ]:
            raise InputError(
                f"{first.name} and {start.name} are not the same molecules: once prepared, they have "
                f"{len(first.positions):,} and {len(start.positions):,} atoms in {len(sequence):,} and "
                f"{start.topology.getNumResidues():,} residues, which do not match. Several structures are "
                "alternative starts of one system, so give only those, or put a complex in one file."
            )
    return [in_order_of(first.topology, first.name, start, report) for start in starts]


def _note_chemistry(start: Structure, system: openmm.System, report: Report) -> None:
    bridges = [
        f"{naming.label(first.residue)}–{naming.label(second.residue)}"
        for first, second in start.topology.bonds()
        if first.name == second.name == "SG"
    ]
    if bridges:
        report.note(f"Made {counted(len(bridges), 'disulfide bond')}: {listed(bridges, 100)}.")
    for force in system.getForces():
        if isinstance(force, openmm.NonbondedForce):
            charges = (force.getParticleParameters(index)[0] for index in range(force.getNumParticles()))
            if total := round(sum(charge.value_in_unit(unit.elementary_charge) for charge in charges), 2):
                report.note(f"The net charge is {total:+g} e.")


@contextmanager
def _repeatable() -> Iterator[None]:
    """Modeller and pdbfixer draw from the global generators, and only one thread sums in a fixed order."""
    cpu = openmm.Platform.getPlatformByName("CPU")
    threads, state, numpy_state = (
        cpu.getPropertyDefaultValue("Threads"),
        random.getstate(),
        np.random.get_state(),
    )
    cpu.setPropertyDefaultValue("Threads", "1")
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        cpu.setPropertyDefaultValue("Threads", threads)
        random.setstate(state)
        np.random.set_state(numpy_state)
