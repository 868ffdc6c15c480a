"""From structures as deposited to ones that a force field accepts, with every change reported."""

import json
from dataclasses import replace

from openmm import app

from tsdar.errors import InputError
from tsdar_worker.systems import chains, naming
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.editing import PHOSPHATE_ATOMS, TERMINAL_PHOSPHATE, without
from tsdar_worker.systems.forcefields import ForceField
from tsdar_worker.systems.hydrogens import Protonator
from tsdar_worker.systems.report import Report, listed


def repair(structures: list[Structure], forcefield: ForceField, report: Report) -> list[Structure]:
    """A structure that the force field already accepts is left as it is, unless a pH is asked for."""
    ph_given = report.settings.ph is not None
    protonator = Protonator(forcefield, report)
    repaired = []
    for given in structures:
        structure, gaps = _with_chains_split(given, report)
        unmatched = forcefield.unmatched(structure.topology)
        if unmatched or gaps:
            from tsdar_worker.systems import heavy_atoms

            foreign = [residue for residue in unmatched if not forcefield.knows(residue)]
            parents = heavy_atoms.standard_parents(structure, foreign)
            obstacles = _obstacles(structure, unmatched, gaps, parents, forcefield, report)
            if obstacles:
                raise InputError("\n".join([f"{structure.name} cannot be simulated as it is.", *obstacles]))
            structure = heavy_atoms.add_heavy_atoms(structure, gaps, parents, forcefield, report)
        if ph_given:
            structure = protonator.strip(structure, structure.topology.residues())
        if unmatched or gaps or ph_given:
            structure = protonator.add(structure)
            # What still fits no template may have hydrogens that the force field does not expect.
            if unmatched := forcefield.unmatched(structure.topology):
                structure = protonator.add(protonator.strip(structure, unmatched))
                if unmatched := forcefield.unmatched(structure.topology):
                    raise InputError(f"{structure.name}: {_lacking_parameters(unmatched, forcefield)}")
        repaired.append(structure)
    return repaired


def _with_chains_split(structure: Structure, report: Report) -> tuple[Structure, list[chains.Gap]]:
    """The structure with a chain for each polymer, and the gaps that remain in them."""
    for gap in chains.marked_gaps(structure.topology):
        report.note(f"The file ends the chain at the gap {gap}, so both ends are termini.")
    split = report.settings.gaps == "split"
    topology, gaps = chains.split_chains(structure.topology, at_gaps=split)
    structure = replace(structure, topology=topology)
    if not split:
        return structure, gaps
    for gap in gaps:
        report.note(f"Split the chain at the gap {gap}, so both new ends are termini.")
    phosphates = [atom for gap in gaps for atom in gap.after.atoms() if atom.name in PHOSPHATE_ATOMS]
    if phosphates:
        report.note("Removed the phosphate from each 5' end that splitting made.")
    return without(structure, phosphates), []


def _obstacles(
    structure: Structure,
    unmatched: list[app.Residue],
    gaps: list[chains.Gap],
    parents: dict[app.Residue, str],
    forcefield: ForceField,
    report: Report,
) -> list[str]:
    """All that cannot be mended without changing the chemistry, and so is the user's to decide."""
    obstacles = []
    if foreign := [r for r in unmatched if not forcefield.knows(r) and r not in parents]:
        obstacles.append(_lacking_parameters(foreign, forcefield))
    if ends := [end for end in chains.phosphorylated_ends(structure.topology) if end in unmatched]:
        obstacles.append(
            f"The {TERMINAL_PHOSPHATE} of {listed(map(naming.label, ends))} has no parameters. Add "
            f'"{TERMINAL_PHOSPHATE}" to system.remove to end the strand in a hydroxyl group.'
        )
    # Selenomethionine is put in only to solve the structure.
    if not report.settings.replace_modified and (changed := [r for r in parents if r.name != "MSE"]):
        obstacles.append(
            f"Modified residues have no parameters: {listed(map(naming.label, changed))}. Set "
            "system.replace_modified = true to replace them by their standard parents, or add a "
            "force-field XML file for them."
        )
    if gaps and not report.settings.gaps:
        obstacles.append(
            f'The chain has a gap {listed(gaps)}. Set system.gaps = "build" to model the missing residues '
            'roughly, or "split" to end the chain on either side; or give a complete model.'
        )
    return obstacles


def _lacking_parameters(residues: list[app.Residue], forcefield: ForceField) -> str:
    labels = listed(map(naming.label, residues))
    problem = f"The force field ({listed(forcefield.names)}) has no parameters for {labels}."
    foreign = sorted({residue.name for residue in residues if not forcefield.knows(residue)})
    if not foreign:
        return (
            f"{problem} Check their atoms and their bonds to other residues, or choose a system.forcefield "
            "that covers them."
        )
    return (
        f"{problem} Add a force-field XML file for them to the files and to system.forcefield, give a "
        "parameterised system (Amber, GROMACS, CHARMM or System XML), or drop them with "
        f"system.remove = {json.dumps(foreign)}."
    )
