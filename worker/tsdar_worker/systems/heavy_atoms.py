"""Missing heavy atoms and residues, built by pdbfixer from its own templates."""

import io
from typing import Any

from openmm import app
from pdbfixer.pdbfixer import PDBFixer, substitutions

from tsdar.errors import InputError
from tsdar.units import counted
from tsdar_worker.systems import boxes, chains, naming
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.editing import edited
from tsdar_worker.systems.forcefields import ForceField
from tsdar_worker.systems.relaxation import relax
from tsdar_worker.systems.report import Report, listed

_ANY_PDB = "ATOM      1  O   HOH A   1       0.000   0.000   0.000\n"


def standard_parents(structure: Structure, residues: list[app.Residue]) -> dict[app.Residue, str]:
    """Those of `residues` that are modified links of a chain, each with the residue that it derives from."""
    linked = {atom.residue for atom in chains.linked_atoms(structure.topology)}
    links = [residue for residue in residues if residue in linked]
    parents = substitutions | chains.read_parents(structure.file) if links else {}
    return {r: parents[r.name] for r in links if parents.get(r.name) in app.PDBFile._standardResidues}


def add_heavy_atoms(
    structure: Structure,
    gaps: list[chains.Gap],
    parents: dict[app.Residue, str],
    forcefield: ForceField,
    report: Report,
) -> Structure:
    """Build the gaps, replace each residue of `parents`, and complete every residue without a template."""
    # Some of pdbfixer's other methods download definitions, and must never be called.
    fixer = PDBFixer(pdbfile=io.StringIO(_ANY_PDB))
    fixer.topology, fixer.positions = structure.topology, boxes.as_vectors(structure.positions)
    fixer.missingResidues = _residues_to_build(structure, gaps, fixer.templates, report)
    if parents:
        report.note(
            f"Replaced {listed((f'{naming.label(r)} by {name}' for r, name in parents.items()), 100)}."
        )
        fixer.nonstandardResidues = list(parents.items())
        fixer.replaceNonstandardResidues()
    missing = _find_missing_atoms(fixer, forcefield)
    if sum(len(residue) < 3 for residue in missing) > max(2, len(missing) / 2):
        raise InputError(
            f"{structure.name} is only a trace of its chains, with too few atoms to build the rest from. "
            "Give a structure with a whole backbone."
        )
    if missing:
        details = (f"{naming.label(residue)} ({' '.join(names)})" for residue, names in missing.items())
        report.note(f"Added missing heavy atoms to {listed(details, 100)}.")
    if missing or fixer.missingResidues or parents:
        before = fixer.topology
        fixer.topology, fixer.positions, built, _ = fixer._addAtomsToTopology(False, False)
        _restore_links(before, fixer.topology)
        if built and (strained := relax(fixer, built)):
            raise InputError(
                f"The missing atoms of {listed(map(naming.label, strained))} in {structure.name} could not be built "
                "with a sound geometry. Complete the structure with a modelling program, or for a gap, set "
                'system.gaps = "split".'
            )
    return edited(structure, fixer)


def _find_missing_atoms(fixer: PDBFixer, forcefield: ForceField) -> dict[app.Residue, list[str]]:
    fixer.findMissingAtoms()
    incomplete = set(forcefield.unmatched(fixer.topology))
    in_a_ring = {atom.residue for atom in chains.linked_atoms(fixer.topology) if atom.name == "C"}
    fixer.missingAtoms = {r: atoms for r, atoms in fixer.missingAtoms.items() if r in incomplete}
    fixer.missingTerminals = {
        r: names for r, names in fixer.missingTerminals.items() if r in incomplete and r not in in_a_ring
    }
    missing = {residue: [atom.name for atom in atoms] for residue, atoms in fixer.missingAtoms.items()}
    for residue, names in fixer.missingTerminals.items():
        missing.setdefault(residue, []).extend(names)
    return missing


def _identity(atom: app.Atom) -> tuple[int, str, str]:
    return atom.residue.chain.index, naming.label(atom.residue), atom.name


def _restore_links(before: app.Topology, after: app.Topology) -> None:
    """Between standard residues pdbfixer makes only the standard bonds, which would open a cyclic peptide."""
    atoms = {_identity(atom): atom for atom in after.atoms()}
    present = {frozenset(bond) for bond in after.bonds()}
    for first, second in before.bonds():
        ends = [atoms.get(_identity(first)), atoms.get(_identity(second))]
        if first.residue is not second.residue and all(ends) and frozenset(ends) not in present:
            after.addBond(*ends)


def _residues_to_build(
    structure: Structure, gaps: list[chains.Gap], templates: dict[str, Any], report: Report
) -> dict[tuple[int, int], list[str]]:
    sequences = chains.read_sequences(structure.file)
    to_build = {}
    for chain in structure.topology.chains():
        own_gaps = [gap for gap in gaps if gap.after.chain is chain]
        first = next(chain.residues())
        missing = chains.missing_residues(chain, own_gaps, sequences.get(chain.id, [])) or {}
        for gap in own_gaps:
            place = gap.after.index - first.index
            names = [substitutions.get(name, name) for name in missing.get(place, [])]
            if not names or not set(names) <= set(templates):
                raise InputError(
                    f"The gap {gap} cannot be built, since {structure.name} does not say which standard "
                    'residues belong there. Add its SEQRES records, or set system.gaps = "split".'
                )
            to_build[chain.index, place] = names
            report.note(f"Built {counted(len(names), 'residue')} in the gap {gap}, as a rough model.")
        if missing and chains.is_polymer(first):
            pieces = [
                c
                for c in structure.topology.chains()
                if c.id == chain.id and chains.is_polymer(next(c.residues()))
            ]
            for side, piece, place in (("start", pieces[0], 0), ("end", pieces[-1], len(chain))):
                if piece is chain and missing[place]:
                    report.note(
                        f"Chain {chain.id} lacks {counted(len(missing[place]), 'residue')} at the {side} of "
                        "its sequence, which stay missing."
                    )
    return to_build
