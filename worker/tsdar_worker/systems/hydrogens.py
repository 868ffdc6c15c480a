"""Hydrogens for the residues that lack them, at a pH."""

from collections.abc import Iterable

import numpy as np
import openmm
from openmm import app

from tsdar.units import counted
from tsdar_worker.systems import chains, naming
from tsdar_worker.systems.bonds import is_hydrogen
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.editing import as_modeller, edited, without
from tsdar_worker.systems.forcefields import ForceField
from tsdar_worker.systems.report import Report, listed

DEFAULT_PH = 7.0

_BINDING_METALS = {"Mn", "Fe", "Co", "Ni", "Cu", "Zn", "Cd", "Hg"}
_BOUND_TO_METAL_NM = 0.27
# The variant that leaves the atom free to bind.
_FREEING = {("CYS", "SG"): "CYX", ("HIS", "ND1"): "HIE", ("HIS", "NE2"): "HID"}

Variant = str | list[tuple[str, str]] | None  # a name, or each hydrogen with its parent


class Protonator:
    """Gives every starting structure of a system the protonation that was chosen for the first."""

    def __init__(self, forcefield: ForceField, report: Report) -> None:
        self.forcefield, self.report = forcefield, report
        self.chosen: dict[int, str] = {}

    def strip(self, structure: Structure, residues: Iterable[app.Residue]) -> Structure:
        known = [residue for residue in residues if self.forcefield.knows(residue) and residue.name != "HOH"]
        hydrogens = [atom for residue in known for atom in residue.atoms() if is_hydrogen(atom)]
        if hydrogens:
            self.report.note(f"Removed {counted(len(hydrogens), 'hydrogen')}, to place them anew.")
        return without(structure, hydrogens)

    def add(self, structure: Structure) -> Structure:
        if not (unmatched := set(self.forcefield.unmatched(structure.topology))):
            return structure
        ph = self.report.setting("ph", DEFAULT_PH)
        modeller = as_modeller(structure)
        variants = modeller.addHydrogens(
            pH=ph,
            variants=self._variants(structure, unmatched),
            platform=openmm.Platform.getPlatformByName("CPU"),
        )
        # Modeller takes the first residue of a cyclic peptide for a terminus.
        linked = chains.linked_atoms(modeller.topology)
        surplus = [
            hydrogen
            for nitrogen, hydrogen in modeller.topology.bonds()
            if nitrogen in linked and nitrogen.name == "N" and hydrogen.name in ("H2", "H3")
        ]
        protonated = without(edited(structure, modeller), surplus)
        states = {
            r: v for r, v in zip(structure.topology.residues(), variants, strict=True) if isinstance(v, str)
        }
        self.chosen |= {residue.index: state for residue, state in states.items()}
        count = len(protonated.positions) - len(structure.positions)
        self.report.note(f"Added {counted(count, 'hydrogen')} for pH {ph:g}.")
        bridged = {atom.residue.index for atom in linked if atom.name == "SG"}
        if named := [
            f"{naming.label(residue)} as {'a thiolate' if state == 'CYX' else state}"
            for residue, state in states.items()
            if residue.index not in bridged
        ]:
            self.report.note(f"Protonation: {listed(named, 100)}.")
        return protonated

    def _variants(self, structure: Structure, unmatched: set[app.Residue]) -> list[Variant]:
        """A residue that already fits a template keeps exactly the hydrogens that it has."""
        present: dict[app.Residue, list[tuple[str, str]]] = {r: [] for r in structure.topology.residues()}
        for bond in structure.topology.bonds():
            for hydrogen, parent in (bond, bond[::-1]):
                if is_hydrogen(hydrogen):
                    present[hydrogen.residue].append((hydrogen.name, parent.name))
        bound = _metal_binders(structure)
        variants: list[Variant] = []
        for residue, hydrogens in present.items():
            if residue not in unmatched:
                variants.append(hydrogens)
            elif residue.name in app.Topology._standardBonds:
                named = structure.protonations.get(naming.label(residue))
                variants.append(self.chosen.get(residue.index) or named or bound.get(residue))
            else:
                variants.append(self.forcefield.template_hydrogens(residue) or None)
        return variants


def _metal_binders(structure: Structure) -> dict[app.Residue, str]:
    atoms = list(structure.topology.atoms())
    metals = structure.positions[
        [a.index for a in atoms if a.element and a.element.symbol in _BINDING_METALS]
    ]
    return {
        atom.residue: variant
        for atom in atoms
        if (variant := _FREEING.get((atom.residue.name, atom.name)))
        and (np.linalg.norm(metals - structure.positions[atom.index], axis=1) < _BOUND_TO_METAL_NM).any()
    }
