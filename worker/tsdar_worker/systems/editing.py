"""Taking atoms out of a structure, and handing it to OpenMM's Modeller and back."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from openmm import app

from tsdar.errors import InputError
from tsdar_worker.systems import boxes, chains, naming
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.report import Report, listed

TERMINAL_PHOSPHATE = "5'-phosphate"
PHOSPHATE_ATOMS = {"P", "OP1", "OP2", "OP3", "HOP2", "HOP3"}


def without(structure: Structure, doomed: Iterable[app.Atom | app.Residue]) -> Structure:
    if not (doomed := list(doomed)):
        return structure
    modeller = as_modeller(structure)
    modeller.delete(doomed)
    if not modeller.topology.getNumAtoms():
        raise InputError(
            f"Nothing would be left of {structure.name}. Check system.remove and system.solvent."
        )
    return edited(structure, modeller)


def as_modeller(structure: Structure) -> app.Modeller:
    return app.Modeller(structure.topology, boxes.as_vectors(structure.positions))


def edited(structure: Structure, editor: Any) -> Structure:
    """The structure with the atoms that a Modeller or a PDBFixer now holds."""
    return replace(structure, topology=editor.topology, positions=boxes.in_nm(editor.positions))


def tally(residues: Iterable[app.Residue]) -> str:
    return listed(f"{count} {name}" for name, count in Counter(residue.name for residue in residues).items())


def remove_requested(structures: list[Structure], report: Report) -> list[Structure]:
    """Apply system.remove. An entry that matches nothing in any structure is a mistake."""
    entries = report.settings.remove or []
    unused, kept = set(entries), []
    for structure in structures:
        doomed: list[app.Atom | app.Residue] = []
        for entry in entries:
            if entry == TERMINAL_PHOSPHATE:
                residues = chains.phosphorylated_ends(chains.split_chains(structure.topology)[0])
                atoms = list(structure.topology.atoms())
                doomed += [
                    atoms[a.index] for end in residues for a in end.atoms() if a.name in PHOSPHATE_ATOMS
                ]
                what = f"the {entry} of {listed(map(naming.label, residues))}"
            else:
                residues = [r for r in structure.topology.residues() if _is_meant(entry, r)]
                doomed += residues
                what = tally(residues) if len(residues) > 6 else listed(map(naming.label, residues))
            if residues:
                unused.discard(entry)
                report.note(f"Removed {what}, as system.remove asks.")
        kept.append(without(structure, doomed))
    if unused:
        present = dict.fromkeys(residue.name for residue in structures[0].topology.residues())
        raise InputError(
            f"system.remove names {listed(sorted(unused))}, which {structures[0].name} does not have. Give a "
            f'residue name ({listed(reversed(present))}), a residue such as "A:45", or "chain A".'
        )
    return kept


def _is_meant(entry: str, residue: app.Residue) -> bool:
    name = naming.standard_names(entry.upper(), [])[0]
    return name == residue.name.upper() or entry in (naming.address(residue), f"chain {residue.chain.id}")
