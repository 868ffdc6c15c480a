"""From what the user asks for, and what the molecule is, to features defined by atom indices."""

import math

import numpy as np

from tsdar.errors import InputError
from tsdar.feature_spec import FeatureRequest, FeatureSpec
from tsdar.features import Coordinates, Dihedrals, Distances, FeatureGroup, FeatureSet
from tsdar_worker.chemistry import Torsion
from tsdar_worker.landmarks import LONGEST_SHORT_CHAIN, Solute, thin
from tsdar_worker.prepared import Topology
from tsdar_worker.selections import Selector
from tsdar_worker.trajectories.false_boxes import why_dummy

AUTO_FEATURES = 1_000  # the most that is chosen where no selection is given
MAX_FEATURES = 20_000
CONTACT_CUTOFF_NM = 0.8  # suits one atom per residue


def choose_features(
    topology: Topology, positions: np.ndarray | None, box: np.ndarray | None, spec: FeatureSpec
) -> FeatureSet:
    """Define the features that `spec` asks for. `positions` (atoms or solute atoms, 3) is a typical frame."""
    if not len(topology.solute):
        raise _needs_selection()
    if box is not None and why_dummy(box, len(topology.atoms)):
        box = None
    solute = Solute(topology, positions, box)
    selector = Selector(topology)
    groups: list[FeatureGroup] = []
    for request in [FeatureRequest(kind="auto")] if spec == "auto" else spec:
        groups += _fulfil(request, solute, selector)
        _refuse_too_many(sum(group.width for group in groups))
    return FeatureSet(solute_atoms=len(topology.solute), groups=groups, description=_describe(groups))


def _fulfil(request: FeatureRequest, solute: Solute, selector: Selector) -> list[FeatureGroup]:
    rows = selector.rows(request.selection) if request.selection else solute.dry_rows
    if not len(rows):
        raise _needs_selection()
    if request.kind == "auto":
        return _automatic(solute, rows)
    where = f"the selection {request.selection!r}" if request.selection else "the solute"

    if request.kind == "dihedrals":
        torsions = solute.chemistry.torsions(request.angles, rows)
        if not torsions:
            raise InputError(
                f"There is no {' or '.join(request.angles or ['backbone or rotatable'])} dihedral whose two "
                f"middle atoms are in {where}. Select whole residues, or use distances."
            )
        return [_dihedrals(torsions if request.selection else thin(torsions, AUTO_FEATURES // 2))]

    if request.kind == "coordinates":
        if not request.selection:
            rows = np.array(thin(solute.shape_atoms(rows).tolist(), AUTO_FEATURES // 3))
        _refuse_too_many(3 * len(rows))
        return [_coordinates(solute, rows, selector.rows(request.align) if request.align else rows)]

    if request.between:
        others = selector.rows(request.between)
        shared = len(np.intersect1d(rows, others))
        _refuse_too_many(len(rows) * len(others) - shared * (shared + 1) // 2)
        ends = np.sort(np.stack(np.meshgrid(rows, others), axis=-1).reshape(-1, 2), axis=1)
        pairs = np.unique(ends[ends[:, 0] != ends[:, 1]], axis=0)
    elif request.selection:
        _refuse_too_many(math.comb(len(rows), 2))
        pairs = _all_pairs(rows)
    elif request.kind == "contacts":
        pairs = solute.telling_pairs(_all_pairs(solute.shape_atoms(rows)), AUTO_FEATURES)
    else:
        pairs = solute.within_reach(_spread_pairs(solute.shape_atoms(rows), AUTO_FEATURES))
    if not len(pairs):
        raise InputError(
            f"A pair takes two atoms, but {where} offers only one. Select more, or add 'between'."
        )
    cutoff = (request.cutoff or CONTACT_CUTOFF_NM) if request.kind == "contacts" else None
    return [_distances(solute, pairs, cutoff)]


def _automatic(solute: Solute, rows: np.ndarray) -> list[FeatureGroup]:
    """Dihedrals for local shape, distances along long chains for the fold, and distances between partners."""
    landmarks = solute.landmarks(rows)
    pairs = _all_pairs(landmarks)
    across = solute.within_reach(pairs[solute.joins_molecules(pairs)])
    across = solute.telling_pairs(across, AUTO_FEATURES * 2 // 5)
    room = AUTO_FEATURES - len(across)

    on_chains = np.intersect1d(rows, solute.chemistry.chain_landmarks)
    molecules = solute.molecule_of[on_chains]
    folding = on_chains[np.bincount(molecules)[molecules] > LONGEST_SHORT_CHAIN]
    torsions = thin(solute.chemistry.torsions(None, rows), room // (4 if len(folding) else 2))
    within = _spread_pairs(folding, room - 2 * len(torsions))
    if not torsions and not len(within) and not len(across):
        within = _spread_pairs(solute.shape_atoms(rows), room)

    pairs = solute.within_reach(np.unique(np.concatenate([within, across]), axis=0))
    groups: list[FeatureGroup] = [_dihedrals(torsions)] if torsions else []
    if len(pairs):
        groups.append(_distances(solute, pairs, None))
    if not groups:
        raise _needs_selection()
    return groups


def _dihedrals(torsions: list[Torsion]) -> Dihedrals:
    return Dihedrals(labels=[label for label, _ in torsions], atoms=[atoms for _, atoms in torsions])


def _distances(solute: Solute, pairs: np.ndarray, cutoff_nm: float | None) -> Distances:
    return Distances(
        labels=[" – ".join(map(solute.topology.atom_label, pair)) for pair in pairs.tolist()],
        atoms=pairs.tolist(),
        periodic=solute.joins_molecules(pairs).tolist(),
        contact_cutoff_nm=cutoff_nm,
    )


def _coordinates(solute: Solute, rows: np.ndarray, fit: np.ndarray) -> Coordinates:
    if solute.xyz is None:
        raise InputError("Aligned coordinates need a structure to align on. Add one, such as a PDB file.")
    reference = solute.xyz[fit] - solute.xyz[fit].mean(axis=0)
    if np.linalg.matrix_rank(reference, tol=0.01) < 2:
        raise InputError(
            "Aligned coordinates need three atoms that are not in a line to superpose on. Name more with "
            "'align', or use distances."
        )
    molecules = solute.molecule_of[np.concatenate([fit, rows])]
    anchor = np.bincount(molecules[: len(fit)]).argmax()
    return Coordinates(
        labels=[solute.topology.atom_label(row) for row in rows.tolist()],
        atoms=rows.tolist(),
        fit=fit.tolist(),
        reference=reference.astype(float).round(5).tolist(),
        molecules=np.unique(np.where(molecules == anchor, -1, molecules), return_inverse=True)[1].tolist(),
    )


def _all_pairs(rows: np.ndarray) -> np.ndarray:
    return rows[np.column_stack(np.triu_indices(len(rows), 1))]


def _spread_pairs(rows: np.ndarray, most: int) -> np.ndarray:
    """All pairs of as many evenly spread atoms as give at most `most`."""
    return _all_pairs(np.array(thin(rows.tolist(), (1 + math.isqrt(1 + 8 * most)) // 2), int))


def _refuse_too_many(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(
            f"That makes {count:,} features, and the limit is {MAX_FEATURES:,}. Narrow the selection, for "
            'example with "and name CA".'
        )


def _needs_selection() -> InputError:
    return InputError(
        "There is nothing to choose features from: the system is only solvent, or a single atom. Give a "
        'selection in model.features or --features, like {kind = "distances", selection = "index 0 3"}.'
    )


def _describe(groups: list[FeatureGroup]) -> str:
    parts = []
    for group in groups:
        count = len(group.atoms)
        plural = "" if count == 1 else "s"
        if isinstance(group, Dihedrals):
            angles = dict.fromkeys(label.split()[0] for label in group.labels)
            parts.append(f"the sine and cosine of {count} dihedral{plural} ({', '.join(angles)})")
        elif isinstance(group, Distances):
            across = f" ({sum(group.periodic)} between molecules)" if any(group.periodic) else ""
            parts.append(f"{count} {'contact' if group.contact_cutoff_nm else 'distance'}{plural}{across}")
        else:
            parts.append(f"the aligned coordinates of {count} atom{plural}")
    sentence = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"{sentence[0].upper()}{sentence[1:]}."
