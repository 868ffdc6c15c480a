"""Keeps the atoms that pdbfixer builds in the right hand, and its new peptide bonds trans."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import openmm
from openmm import app
from pdbfixer import PDBFixer

from tsdar_worker.systems import boxes

_STIFFNESS_KJ_MOL = 2000.0
_FLAT = math.radians(15)

Torsion = tuple[list[app.Atom], float]  # four atoms, and their angle in radians


def dihedral(points: np.ndarray) -> float:
    first, axis, last = np.diff(points, axis=0)
    before, after = np.cross(first, axis), np.cross(axis, last)
    return math.atan2(np.linalg.norm(axis) * first @ after, before @ after)


def _centres(template: Any) -> list[tuple[list[str], float]]:
    """Each tetrahedral carbon with three heavy neighbours, as an improper torsion."""
    neighbours = defaultdict(list)
    for first, second in template.topology.bonds():
        neighbours[first].append(second)
        neighbours[second].append(first)
    positions = boxes.in_nm(template.positions)
    groups = (
        [atom, *others] for atom, others in neighbours.items() if atom.name[0] == "C" and len(others) == 3
    )
    angles = (
        ([atom.name for atom in group], dihedral(positions[[a.index for a in group]])) for group in groups
    )
    return [(names, angle) for names, angle in angles if abs(angle) > _FLAT]


class HandedFixer(PDBFixer):
    """PDBFixer's soft potential lets new atoms pass through a plane, which leaves D-amino acids in loops."""

    def _createForceField(self, topology: app.Topology, water: bool) -> app.ForceField:
        forcefield = super()._createForceField(topology, water)
        forcefield.registerGenerator(_Restraints([*self.chiral_centres(topology), *_peptide_bonds(topology)]))
        return forcefield

    def chiral_centres(self, topology: app.Topology) -> Iterator[Torsion]:
        centres = {name: _centres(template) for name, template in self.templates.items()}
        for residue in topology.residues():
            atoms = {atom.name: atom for atom in residue.atoms()}
            for names, angle in centres.get(residue.name, []):
                if atoms.keys() >= set(names):
                    yield [atoms[name] for name in names], angle


def _peptide_bonds(topology: app.Topology) -> Iterator[Torsion]:
    alphas = {atom.residue: atom for atom in topology.atoms() if atom.name == "CA"}
    for bond in topology.bonds():
        carbon, nitrogen = sorted(bond, key=lambda atom: atom.name)
        if (carbon.name, nitrogen.name) == ("C", "N") and alphas.keys() >= {carbon.residue, nitrogen.residue}:
            yield [alphas[carbon.residue], carbon, nitrogen, alphas[nitrogen.residue]], math.pi


class _Restraints:
    """A force generator. The structure's own atoms are frozen, so it acts only on those that are built."""

    def __init__(self, torsions: list[Torsion]) -> None:
        self.torsions = torsions

    def createForce(self, system: openmm.System, *_: Any) -> None:
        force = openmm.PeriodicTorsionForce()
        for atoms, angle in self.torsions:
            force.addTorsion(*(atom.index for atom in atoms), 1, angle + math.pi, _STIFFNESS_KJ_MOL)
        system.addForce(force)
