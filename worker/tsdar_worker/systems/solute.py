"""Which atoms are solvent, and which are the molecules of interest."""

import numpy as np
from openmm import app

_WATER_NAMES = {"HOH", "WAT", "SOL", "H2O", "DOD", "TIP3", "TIP4", "TIP5", "SPC", "SPCE", "OPC", "W"}
_SALT = {"Li", "Na", "K", "Rb", "Cs", "F", "Cl", "Br", "I"}


def is_water(residue: app.Residue) -> bool:
    if residue.name in _WATER_NAMES:
        return True
    return len(residue) <= 6 and sorted(a.element.symbol for a in residue.atoms() if a.element) == list("HHO")


def is_bulk_ion(residue: app.Residue) -> bool:
    """A monovalent ion. Others, such as zinc or magnesium, are taken to be bound."""
    return len(residue) == 1 and all(a.element and a.element.symbol in _SALT for a in residue.atoms())


def solute_atoms(topology: app.Topology) -> np.ndarray:
    """Sorted indices of all but water and bulk ions; failing that, of the ions; failing that, of all."""
    residues = list(topology.residues())
    dry = [residue for residue in residues if not is_water(residue)]
    solute = [residue for residue in dry if not is_bulk_ion(residue)] or dry or residues
    return np.array(sorted(atom.index for residue in solute for atom in residue.atoms()), dtype=np.int32)
