"""From the [steering] table to regions that are defined by feature columns and atom indices."""

import difflib
import io
import math
from collections import Counter

import numpy as np
from openmm import app

from tsdar.errors import InputError
from tsdar.features import Coordinates, Dihedrals, FeatureSet
from tsdar.regions import Course, Limit, Region
from tsdar.steering_spec import START, Range, Steering
from tsdar.units import LENGTH, Dimension
from tsdar_worker.molecules import Molecules, solute_topology
from tsdar_worker.prepared import PreparedSystem, Topology
from tsdar_worker.selections import Selector
from tsdar_worker.systems.solute import is_water

FEWEST_ALPHA_CARBONS = 6  # a shorter chain is compared by all its heavy atoms
USUAL_RMSD = 0.25  # of the radius of gyration: 0.25 nm in a small protein
ANGLE = Dimension(
    "dihedral angle", "deg", "60 deg", {"deg": "1", "°": "1", "degree": "1", "rad": "57.29577951"}
)


def set_course(system: PreparedSystem, features: FeatureSet, steering: Steering) -> Course:
    def region(key: str, ranges: list[Range]) -> Region:
        try:
            return Region(
                limits=[_on_rmsd(system, r) if r.structure else _on_feature(features, r) for r in ranges]
            )
        except InputError as error:
            raise InputError(f"steering.{key}: {error}") from None

    states = {name: region(f"states.{name}", ranges) for name, ranges in steering.states.items()}
    bounds = region("bounds", steering.bounds)
    if len(system.positions) and system.system_xml:
        solute = np.asarray(system.positions[:, system.topology.solute], np.float32)
        if bounds.gaps(features.compute(solute, system.boxes), solute, system.boxes).min() > 0:
            raise InputError("steering.bounds: no starting structure lies within them. Widen them.")
    return Course(states=states, goal=states.get(steering.goal or "", Region()), bounds=bounds)


def _on_feature(features: FeatureSet, given: Range) -> Limit:
    names = features.names
    angles = [label for group in features.groups if isinstance(group, Dihedrals) for label in group.labels]
    # Nobody should have to type the dash of a distance's name.
    known = {name.replace("–", "-"): name for name in [*angles, *names]}
    if (name := known.get(wanted := (given.feature or "").replace("–", "-"))) is None:
        close = difflib.get_close_matches(wanted, known, n=5, cutoff=0.3) or list(known)[:5]
        raise InputError(
            f"{given.feature!r} is not one of the campaign's features, such as {', '.join(map(repr, close))}. "
            "Correct the name, or add it to model.features."
        )
    if name in angles:
        low, high = (
            end if bound is None else _degrees(bound) for bound, end in ((given.min, -180), (given.max, 180))
        )
        columns = [names.index(f"sin {name}"), names.index(f"cos {name}")]
        return Limit(columns=columns, low=math.radians(low), high=math.radians(high + 360 * (high < low)))
    low, high = _ends(given, is_length=name.split()[0] in ("distance", "x", "y", "z"))
    return Limit(columns=[names.index(name)], low=low, high=high)


def _signed(dimension: Dimension, written: str | float) -> float:
    text = str(written).strip().replace("−", "-")
    return -dimension.parse(text[1:]) if text.startswith("-") else dimension.parse(text)


def _degrees(written: str | float) -> float:
    if abs(angle := _signed(ANGLE, written)) > 180.001:
        raise InputError(
            f"{written} is not from -180 to 180 degrees. A min above the max passes through 180."
        )
    return angle


def _ends(given: Range, is_length: bool) -> tuple[float, float]:
    def read(bound: str | float) -> float:
        if is_length:
            return _signed(LENGTH, bound)
        if isinstance(bound, str):
            raise InputError(f"{given.feature!r} has no unit. Write {bound!r} as a plain number.")
        return bound

    low, high = (
        -math.inf if given.min is None else read(given.min),
        math.inf if given.max is None else read(given.max),
    )
    if low >= high:
        raise InputError(f"min ({given.min}) is not below max ({given.max}).")
    return low, high


def _on_rmsd(system: PreparedSystem, given: Range) -> Limit:
    solute = solute_topology(system.topology)
    if given.structure != START:
        xyz = _matched(given.structure or "", solute)
    elif len(system.positions):
        xyz = system.positions[0, system.topology.solute]
    else:
        raise InputError("this system has no starting structure. Give a PDB file.")
    rows = _compared_atoms(system.topology, given.selection, present=np.isfinite(xyz[:, 0]))
    reference = xyz[rows] - xyz[rows].mean(axis=0)
    molecules = np.unique(Molecules(solute).labels[rows], return_inverse=True)[1].tolist()
    aligned = Coordinates(
        labels=[],
        atoms=rows.tolist(),
        fit=rows.tolist(),
        reference=reference.tolist(),
        molecules=2 * molecules,
    )
    low, high = _ends(given, is_length=True)
    if given.min is None and given.max is None:
        high = USUAL_RMSD * float(np.sqrt(np.square(reference).sum(axis=1).mean()))
    return Limit(aligned=aligned, low=low, high=high)


def _compared_atoms(topology: Topology, selection: str | None, present: np.ndarray) -> np.ndarray:
    """Rows of the solute. Hydrogens that the structure lacks are left out, and without a selection, any atom."""
    atoms = [topology.atoms[index] for index in topology.solute]
    heavy = topology.heavy()[topology.solute]
    if selection:
        rows = Selector(topology).rows(selection)
        if len(lacking := rows[heavy[rows] & ~present[rows]]):
            residue, name, _ = atoms[lacking[0]]
            raise InputError(
                f"the structure lacks {len(lacking)} of the selected atoms, such as {name} of "
                f"{topology.residue_label(residue)}. Narrow the selection."
            )
    else:
        alpha = np.array([(name, symbol) == ("CA", "C") for _, name, symbol in atoms])
        rows = np.flatnonzero(alpha if alpha.sum() >= FEWEST_ALPHA_CARBONS else heavy)
        if present[rows].sum() < len(rows) / 2:
            raise InputError(
                "the structure is not of this molecule: most of its atoms match none by residue and name."
            )
    if len(rows := rows[present[rows]]) < 3:
        raise InputError("an RMSD needs at least three atoms.")
    return rows


def _matched(text: str, solute: Topology) -> np.ndarray:
    """(solute atoms, 3), NaN where the structure lacks an atom.

    Residues are paired in order if the sequences are the same, and otherwise by their names and numbers.
    """
    try:
        pdb = app.PDBFile(io.StringIO(text))
        positions = pdb.getPositions(asNumpy=True)._value
    except Exception:
        raise InputError(
            f"the structure {text[:40]!r} is not the text of a PDB file. Only a campaign file can name a path."
        ) from None
    theirs = [residue for residue in pdb.topology.residues() if not is_water(residue)]
    ours = list(solute.to_openmm().residues())
    in_order = [residue.name for residue in theirs] == [residue.name for residue in ours]

    def atoms_by_key(residues: list[app.Residue]) -> dict[tuple, int]:
        seen: Counter[tuple] = Counter()
        keys: dict[tuple, int] = {}
        for residue in residues:
            place = () if in_order else (residue.name, residue.id, residue.insertionCode.strip())
            seen[place] += 1
            keys |= {(place, seen[place], atom.name): atom.index for atom in residue.atoms()}
        return keys

    given, xyz = atoms_by_key(theirs), np.full((len(solute.atoms), 3), np.nan)
    for key, row in atoms_by_key(ours).items():
        if key in given:
            xyz[row] = positions[given[key]]
    return xyz
