"""Water and ions around dry structures, in the same numbers for each."""

from collections import Counter

import numpy as np
from openmm import app, unit

from tsdar.errors import InputError
from tsdar_worker.systems import boxes
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.editing import as_modeller, edited, tally, without
from tsdar_worker.systems.environment import DEFAULT_CUTOFFS_NM, WATER_NM3
from tsdar_worker.systems.forcefields import ForceField
from tsdar_worker.systems.limits import check_atom_count
from tsdar_worker.systems.report import Report

DEFAULT_PADDING_NM = 1.0
DEFAULT_IONIC_STRENGTH_M = 0.15

# Each has unit distance between nearest images.
_SHAPES = {
    "cube": np.eye(3),
    "dodecahedron": np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]]),
    "octahedron": np.array([[3, 0, 0], [1, 8**0.5, 0], [-1, 2**0.5, 6**0.5]]) / 3,
}
_WATER_BOXES = {3: "tip3p", 4: "tip4pew", 5: "tip5p"}
_CUTOFFS_ACROSS = 2.3  # fresh water shrinks under pressure, and the box must still hold two cutoffs


def solvate(starts: list[Structure], forcefield: ForceField, report: Report) -> list[Structure]:
    box = _box_around(starts, report)
    sites = forcefield.water_sites()
    atoms = round(boxes.volume(box) / WATER_NM3 * sites)
    check_atom_count(atoms, f"With water, {starts[0].name}")
    strength = report.setting("ionic_strength", DEFAULT_IONIC_STRENGTH_M)
    dry_residues = starts[0].topology.getNumResidues()
    solvated = []
    for start in starts:
        modeller = app.Modeller(start.topology, boxes.as_vectors(_centred(start) + box.diagonal() / 2))
        modeller.addSolvent(
            forcefield,
            model=_WATER_BOXES[sites],
            boxVectors=boxes.as_vectors(box),
            positiveIon=report.setting("positive_ion", "Na+"),
            ionicStrength=strength * unit.molar,
            residueTemplates=forcefield.named_ions(start.topology),
        )
        solvated.append(edited(start, modeller))
        solvated[-1].box = box
    solvated = _with_equal_solvent(solvated, dry_residues)
    edges = " × ".join(f"{edge:.2f}" for edge in np.linalg.norm(box, axis=1))
    report.note(
        f"Added {tally(list(solvated[0].topology.residues())[dry_residues:])}, for a neutral system with "
        f"{strength:g} M of salt, in a {report.settings.box_shape or 'box'} of {edges} nm."
    )
    return solvated


def _centred(start: Structure) -> np.ndarray:
    return start.positions - (start.positions.min(axis=0) + start.positions.max(axis=0)) / 2


def _box_around(starts: list[Structure], report: Report) -> np.ndarray:
    box = boxes.from_settings(report.settings)
    if box is not None:
        for start in starts:
            extent = np.ptp(start.positions @ np.linalg.inv(box), axis=0)
            if extent.max() > 1:
                raise InputError(f"{start.name} does not fit in system.box. Enlarge it, or leave it out.")
        return box
    shape = _SHAPES[report.setting("box_shape", "dodecahedron")]
    radius = max(np.linalg.norm(_centred(start), axis=1).max() for start in starts)
    padded = 2 * (radius + report.setting("padding", DEFAULT_PADDING_NM))
    cutoff = report.settings.cutoff or DEFAULT_CUTOFFS_NM[0]
    return shape * max(padded, _CUTOFFS_ACROSS * cutoff / shape.diagonal().min())


def _with_equal_solvent(solvated: list[Structure], dry_residues: int) -> list[Structure]:
    """Each conformation displaces its own amount of water, so keep of each kind what all of them have."""
    added = [list(start.topology.residues())[dry_residues:] for start in solvated]
    counts = [Counter(residue.name for residue in residues) for residues in added]
    trimmed = []
    for start, residues in zip(solvated, added, strict=True):
        surplus = []
        for name in {residue.name for residue in residues}:
            surplus += [r for r in residues if r.name == name][min(count[name] for count in counts) :]
        trimmed.append(without(start, surplus))
    return trimmed


def add_virtual_sites(start: Structure, forcefield: ForceField) -> Structure:
    if not forcefield.lacks_sites(start.topology):
        return start
    modeller = as_modeller(start)
    modeller.addExtraParticles(forcefield, residueTemplates=forcefield.named_ions(start.topology))
    return edited(start, modeller)
