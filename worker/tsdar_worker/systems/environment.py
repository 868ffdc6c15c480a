"""What surrounds the solute, and the nonbonded treatment and constraints that go with it."""

import math
from typing import Any

import numpy as np
from openmm import app, unit

from tsdar.errors import InputError
from tsdar_worker.systems import boxes
from tsdar_worker.systems.bonds import bond_array, is_hydrogen, molecule_numbers
from tsdar_worker.systems.coordinates import Structure
from tsdar_worker.systems.report import Report
from tsdar_worker.systems.solute import is_water

DEFAULT_CUTOFFS_NM = (1.0, 0.9, 0.8)
IMPLICIT_MODELS = {"hct": app.HCT, "obc1": app.OBC1, "obc2": app.OBC2, "gbn": app.GBn, "gbn2": app.GBn2}
WATER_NM3 = 0.030

_HEAVY_ATOM_NM3 = 0.018
_ROOM_TO_BREATHE = 1.02  # a barostat shrinks the box now and then
_CONSTRAINTS = {"none": None, "h-bonds": app.HBonds, "all-bonds": app.AllBonds}
_MOLECULES_IN_A_LIQUID = 30


def is_solvated(topology: app.Topology, box: np.ndarray | None) -> bool:
    """Whether this is a liquid, and not a dry molecule or a crystal structure with its few waters."""
    waters = [residue for residue in topology.residues() if is_water(residue)]
    water_volume, other_volume = _volumes(topology)
    filled = _filled(topology, box)
    if not waters:
        # A crystal structure with many ions has no hydrogens, nor has a coarse-grained liquid.
        fewest = _MOLECULES_IN_A_LIQUID * (1 if any(map(is_hydrogen, topology.atoms())) else 10)
        return filled > 0.3 and _molecules(topology) >= fewest
    if all(len(water) > 1 for water in waters):
        return filled > 0.6 or (water_volume > other_volume and len(waters) >= _MOLECULES_IN_A_LIQUID)
    return filled > 0.7 and water_volume > other_volume


def _molecules(topology: app.Topology) -> int:
    return len(np.unique(molecule_numbers(topology.getNumAtoms(), bond_array(topology))))


def _volumes(topology: app.Topology) -> tuple[float, float]:
    """Roughly the room, in nm³, that the water takes, and that everything else takes."""
    dry = [residue for residue in topology.residues() if not is_water(residue)]
    heavy = sum(not is_hydrogen(atom) for residue in dry for atom in residue.atoms())
    return (topology.getNumResidues() - len(dry)) * WATER_NM3, heavy * _HEAVY_ATOM_NM3


def assign_boxes(topology: app.Topology, starts: list[Structure], report: Report) -> None:
    """Give every start of a periodic system a box: the user's, its own, another's, or an inferred one."""
    chosen = boxes.from_settings(report.settings)
    lender = next((start for start in starts if start.box is not None), None)
    for start in starts:
        if chosen is not None:
            start.box = chosen
        elif start.box is None and lender:
            start.box = lender.box
            report.note(f"{start.name} has no box, so it takes that of {lender.name}.")
        elif start.box is None:
            start.box = _inferred_box(topology, start, report)


def _inferred_box(topology: app.Topology, start: Structure, report: Report) -> np.ndarray:
    box = np.diag(np.ptp(start.positions, axis=0))
    if _filled(topology, box) < 0.6 or not _reaches_the_corners(start.positions):
        raise InputError(
            f"No file gives a periodic box, and the atoms of {start.name} do not fill a rectangular one. "
            'Set system.box, such as ["5 nm", "5 nm", "5 nm"], and system.box_angles if they are not 90°; '
            'or set system.solvent = "vacuum".'
        )
    edges = " × ".join(f"{edge:.3f}" for edge in box.diagonal())
    report.note(
        f"No file gives a periodic box, so the extent of {start.name} was taken for it: {edges} nm. "
        "Constant pressure corrects its density; set system.box if you know it."
    )
    return box


def _reaches_the_corners(positions: np.ndarray) -> bool:
    """A sphere or an octahedron fills about half of the block around it, and has no atoms in its corners."""
    extent = np.ptp(positions, axis=0)
    return bool((np.abs(positions - positions.min(axis=0) - extent / 2) / extent).min(axis=1).max() > 0.38)


def check_box(cutoff_nm: float, starts: list[Structure], advice: str = "") -> None:
    for start in starts:
        width = _narrowest([start])
        if width < 2 * cutoff_nm:
            advice = (
                advice or f"Use a larger box, or set system.cutoff below {math.floor(width * 500) / 1000} nm."
            )
            raise InputError(
                f"The box of {start.name} is {width:.3f} nm wide, less than twice the {cutoff_nm:g} nm "
                f"cutoff. {advice}"
            )


def _narrowest(starts: list[Structure]) -> float:
    return min(float(start.box.diagonal().min()) for start in starts if start.box is not None)


def system_options(starts: list[Structure], report: Report) -> dict[str, Any]:
    """The arguments that every createSystem of OpenMM shares, once solvent and periodicity are recorded."""
    options = {"constraints": _CONSTRAINTS[report.setting("constraints", "h-bonds")]}
    if report.settings.periodic:
        options["nonbondedMethod"] = app.PME
        _choose_cutoff(starts, report)
    else:
        report.refuse_settings(["box"], "The system is not periodic")
        options["nonbondedMethod"] = app.CutoffNonPeriodic if report.settings.cutoff else app.NoCutoff
    spec = report.settings
    if spec.cutoff:
        options["nonbondedCutoff"] = spec.cutoff * unit.nanometer
    if spec.switch_distance:
        if spec.switch_distance >= (spec.cutoff or 0):
            raise InputError("system.switch_distance needs a longer system.cutoff. Set one, or leave it out.")
        options["switchDistance"] = spec.switch_distance * unit.nanometer
    if spec.solvent == "vacuum":
        report.refuse_settings(["ionic_strength", "implicit_model"], "The system is in vacuum")
    if spec.solvent == "implicit" and spec.ionic_strength:
        # The inverse Debye length in water at 298 K, times Amber's 0.73 for the size of the ions.
        options["implicitSolventKappa"] = 0.73 * math.sqrt(spec.ionic_strength) / 0.304 / unit.nanometer
    report.note(_describe(report))
    return options


def have_room_for(cutoff_nm: float, starts: list[Structure]) -> bool:
    return 2 * cutoff_nm * _ROOM_TO_BREATHE <= _narrowest(starts)


def _choose_cutoff(starts: list[Structure], report: Report) -> None:
    width = _narrowest(starts)
    fitting = (cutoff for cutoff in DEFAULT_CUTOFFS_NM if have_room_for(cutoff, starts))
    if report.settings.cutoff is None:
        cutoff = report.setting("cutoff", next(fitting, DEFAULT_CUTOFFS_NM[0]))
        if cutoff < DEFAULT_CUTOFFS_NM[0]:
            report.note(f"The box is only {width:.3f} nm wide, so the cutoff was shortened to {cutoff} nm.")
    check_box(report.setting("cutoff", None), starts)


def _describe(report: Report) -> str:
    spec = report.settings
    medium = "vacuum" if spec.solvent == "vacuum" else f"{spec.solvent} solvent"
    model = f" ({spec.implicit_model.upper()})" if spec.implicit_model else ""
    reach = f"a {spec.cutoff:g} nm cutoff" if spec.cutoff else "no cutoff"
    method = f"periodic, with PME and {reach}" if spec.periodic else f"not periodic, with {reach}"
    return f"Simulated in {medium}{model}, {method}; constraints: {spec.constraints}."


def choose_periodicity(topology: app.Topology, starts: list[Structure], report: Report) -> None:
    """Once the solvent is recorded. A system in vacuum is periodic only if the user says so."""
    spec = report.settings
    periodic = spec.solvent == "explicit" or (spec.solvent == "vacuum" and bool(spec.box))
    if spec.solvent != "vacuum" and spec.periodic not in (None, periodic):
        raise InputError(
            f"The solvent is {spec.solvent}, which contradicts system.periodic. Leave it out, or set "
            'system.solvent = "vacuum".'
        )
    if report.setting("periodic", periodic):
        assign_boxes(topology, starts, report)
        if _filled(topology, starts[0].box) < 0.5:
            report.dynamics["ensemble"] = "NVT"
            report.note("The box is more than half empty, so its volume is kept constant by default.")


def _filled(topology: app.Topology, box: np.ndarray | None) -> float:
    room = 0 if box is None else boxes.volume(box)  # the extent of a flat molecule has none
    return sum(_volumes(topology)) / room if room else 0
