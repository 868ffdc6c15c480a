"""The starting structures of one system: the same atoms, in the same order, each counted once."""

from dataclasses import replace

import numpy as np
from openmm import app

from tsdar.errors import InputError
from tsdar_worker.periodic import shortest
from tsdar_worker.systems import naming
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.inputs import Kind
from tsdar_worker.systems.limits import MAX_STARTS
from tsdar_worker.systems.report import Report, listed

_ROUNDING_NM = 0.002  # between two files of the same coordinates


def fitted_to(topology: app.Topology, source: str, found: list[Structure], report: Report) -> list[Structure]:
    """The structures in the atom order of `topology`, which comes from `source`."""
    count = topology.getNumAtoms()
    fitting = [structure for structure in found if len(structure.positions) == count]
    for structure in found:
        if len(structure.positions) != count:
            mismatch = f"{structure.name} has {len(structure.positions):,} atoms, but {source} has {count:,}"
            # The structure that a system was built from often lies beside the system's own coordinates.
            if not fitting or structure.topology is None:
                raise InputError(f"{mismatch}. The atom counts must match: give the files of one system.")
            report.note(f"{mismatch}, so it was not used.")
            report.ignored_files.append(structure.file.name)
    return [in_order_of(topology, source, structure, report) for structure in fitting]


def in_order_of(topology: app.Topology, source: str, structure: Structure, report: Report) -> Structure:
    if structure.topology is None or structure.topology is topology:
        return structure
    given = [atom.name for atom in structure.topology.atoms()]
    order = np.arange(len(given))
    reordered = []
    for residue in topology.residues():
        wanted = [atom.name for atom in residue.atoms()]
        start = next(residue.atoms()).index
        names = given[start : start + len(wanted)]
        if names == wanted:
            continue
        if set(names) == set(wanted) and len(set(names)) == len(names):
            order[start : start + len(names)] = [start + names.index(name) for name in wanted]
            reordered.append(naming.label(residue))
        elif len(names) > 1 and _elements(names) != _elements(wanted):
            raise InputError(
                f"The atoms of {structure.name} do not match those of {source}: {naming.label(residue)} has "
                f"{listed(wanted, 30)} there, but {listed(names, 30)} here. Give coordinates with the same "
                "atoms, in the same order or with the same names."
            )
    if reordered:
        report.note(
            f"Matched atoms by name where {structure.name} orders them differently: {listed(reordered)}."
        )
    return replace(structure, positions=structure.positions[order], topology=topology)


def _elements(names: list[str]) -> list[str]:
    """Programs name atoms differently, but agree on the first letter of the common elements."""
    initials = (name.lstrip("0123456789")[:1].upper() for name in names)
    return [initial if initial in "HCNOPS" else "" for initial in initials]


def prefer_states(structures: list[Structure], report: Report) -> list[Structure]:
    """Beside a State, a structure is there only to name the atoms."""
    states = [structure for structure in structures if structure.file.kind is Kind.STATE]
    if 0 < len(states) < len(structures):
        report.note(f"Positions and box come from {states[0].name}; the structure only names the atoms.")
    return states or structures


def distinct(structures: list[Structure], report: Report) -> list[Structure]:
    """Drop each structure that repeats an earlier one, as a PDB file beside a restart does."""
    kept: list[Structure] = []
    for structure in structures:
        twin = next((other for other in kept if _same_coordinates(other, structure)), None)
        if twin is None:
            kept.append(structure)
            if len(kept) > MAX_STARTS:
                raise InputError(f"There are more than {MAX_STARTS} starting structures. Give fewer files.")
        else:
            twin.box = structure.box if twin.box is None else twin.box
            report.note(f"{structure.name} has the same coordinates as {twin.name}, which was used.")
    return kept


def _same_coordinates(first: Structure, second: Structure) -> bool:
    if first.positions.shape != second.positions.shape:
        return False
    return bool(np.abs(shortest(first.positions - second.positions, first.box)).max() < _ROUNDING_NM)
