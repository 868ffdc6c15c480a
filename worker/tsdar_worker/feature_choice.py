"""From what the user asks for, and what the molecule is, to features defined by atom indices."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tsdar.errors import InputError
from tsdar.feature_spec import FeatureRequest, FeatureSpec
from tsdar.features import Coordinates, Dihedrals, Distances, FeatureGroup, FeatureSet, box_widths
from tsdar_worker.molecules import Molecules, false_bonds, solute_topology, without_bonds
from tsdar_worker.prepared import Topology
from tsdar_worker.selections import Selector
from tsdar_worker.systems.solute import is_water
from tsdar_worker.trajectories.boxes import why_dummy

AUTO_FEATURES = 1_000  # the most that is chosen where no selection is given
MAX_FEATURES = 20_000
CONTACT_CUTOFF_NM = 0.8  # suits one atom per residue

_LONGEST_SHORT_CHAIN = 5  # residues; dihedrals alone describe a chain up to this length
_BOUND_NM = 1.0
_REACH_IN_BOX = 0.4  # of its width; the minimum image takes over at 0.5
_MOST_LANDMARKS = 1_500
_LANDMARKS_PER_LIGAND = 8
_LONGEST_CONJUGATED_BOND_NM = 0.144

# The atoms that each place of a named angle may hold.
_GAMMA = "CG CG1 OG OG1 SG"
_NAMED_ANGLES = {
    "chi1": {"chi1": ["N", "CA", "CB", _GAMMA]},
    "chi2": {"chi2": ["CA", "CB", _GAMMA, "CD CD1 OD1 ND1 SD"]},
    "nucleic": {
        "alpha": ["O3'", "P", "O5'", "C5'"],
        "beta": ["P", "O5'", "C5'", "C4'"],
        "gamma": ["O5'", "C5'", "C4'", "C3'"],
        "delta": ["C5'", "C4'", "C3'", "O3'"],
        "epsilon": ["C4'", "C3'", "O3'", "P"],
        "zeta": ["C3'", "O3'", "P", "O5'"],
        "chi": ["O4'", "C1'", "N9 N1", "C4 C2"],
    },
}

Torsion = tuple[str, list[int]]  # a label, and four atoms


def choose_features(
    topology: Topology, positions: np.ndarray | None, box: np.ndarray | None, spec: FeatureSpec
) -> FeatureSet:
    """Define the features that `spec` asks for. `positions` (atoms or solute atoms, 3) is a typical frame."""
    if not len(topology.solute):
        raise _needs_selection()
    if box is not None and why_dummy(box, len(topology.atoms)):
        box = None
    solute = _Solute(topology, positions, box)
    selector = Selector(topology)
    groups: list[FeatureGroup] = []
    for request in [FeatureRequest(kind="auto")] if spec == "auto" else spec:
        groups += _fulfil(request, solute, selector)
        _refuse_too_many(sum(group.width for group in groups))
    return FeatureSet(solute_atoms=len(topology.solute), groups=groups, description=_describe(groups))


def _fulfil(request: FeatureRequest, solute: "_Solute", selector: Selector) -> list[FeatureGroup]:
    rows = selector.rows(request.selection) if request.selection else solute.dry_rows
    if not len(rows):
        raise _needs_selection()
    if request.kind == "auto":
        return _automatic(solute, rows)
    where = f"the selection {request.selection!r}" if request.selection else "the solute"

    if request.kind == "dihedrals":
        torsions = solute.torsions(request.angles, rows)
        if not torsions:
            raise InputError(
                f"There is no {' or '.join(request.angles or ['backbone or rotatable'])} dihedral whose two "
                f"middle atoms are in {where}. Select whole residues, or use distances."
            )
        return [_dihedrals(torsions if request.selection else _thin(torsions, AUTO_FEATURES // 2))]

    if request.kind == "coordinates":
        if not request.selection:
            rows = np.array(_thin(solute.shape_atoms(rows).tolist(), AUTO_FEATURES // 3))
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


def _automatic(solute: "_Solute", rows: np.ndarray) -> list[FeatureGroup]:
    """Dihedrals for local shape, distances along long chains for the fold, and distances between partners."""
    landmarks = solute.landmarks(rows)
    pairs = _all_pairs(landmarks)
    across = solute.within_reach(pairs[solute.joins_molecules(pairs)])
    across = solute.telling_pairs(across, AUTO_FEATURES * 2 // 5)
    room = AUTO_FEATURES - len(across)

    on_chains = np.intersect1d(rows, solute.chain_landmarks)
    molecules = solute.molecule_of[on_chains]
    folding = on_chains[np.bincount(molecules)[molecules] > _LONGEST_SHORT_CHAIN]
    torsions = _thin(solute.torsions(None, rows), room // (4 if len(folding) else 2))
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


def _distances(solute: "_Solute", pairs: np.ndarray, cutoff_nm: float | None) -> Distances:
    return Distances(
        labels=[f"{solute.label(first)} – {solute.label(second)}" for first, second in pairs.tolist()],
        atoms=pairs.tolist(),
        periodic=solute.joins_molecules(pairs).tolist(),
        contact_cutoff_nm=cutoff_nm,
    )


def _coordinates(solute: "_Solute", rows: np.ndarray, fit: np.ndarray) -> Coordinates:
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
        labels=[solute.label(row) for row in rows.tolist()],
        atoms=rows.tolist(),
        fit=fit.tolist(),
        reference=reference.astype(float).round(5).tolist(),
        molecules=np.unique(np.where(molecules == anchor, -1, molecules), return_inverse=True)[1].tolist(),
    )


def _thin(items: list, most: int) -> list:
    """At most `most` of `items`, evenly spread."""
    if len(items) <= most:
        return items
    return [items[index] for index in np.linspace(0, len(items) - 1, most).round().astype(int)]


def _all_pairs(rows: np.ndarray) -> np.ndarray:
    return rows[np.column_stack(np.triu_indices(len(rows), 1))]


def _spread_pairs(rows: np.ndarray, most: int) -> np.ndarray:
    """All pairs of as many evenly spread atoms as give at most `most`."""
    return _all_pairs(np.array(_thin(rows.tolist(), (1 + math.isqrt(1 + 8 * most)) // 2), int))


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


class _Solute:
    """The solute's chemistry, read from its bonds, so that unusual names and residues do not matter."""

    def __init__(self, topology: Topology, positions: np.ndarray | None, box: np.ndarray | None) -> None:
        self._topology = solute_topology(topology)
        self.xyz: np.ndarray | None = None
        if positions is not None:
            whole = len(positions) == len(topology.atoms)
            self.xyz = np.array(positions[topology.solute] if whole else positions, np.float32, order="C")
            self._topology = without_bonds(self._topology, false_bonds(self._topology, self.xyz, box))
        molecules = Molecules(self._topology)
        if self.xyz is not None and box is not None:
            molecules.make_whole(self.xyz[None], box[None])
            molecules.gather_solute(self.xyz[None], box[None])

        self._box = box
        self.molecule_of = molecules.labels
        self._residue_of = [residue for residue, _, _ in self._topology.atoms]
        self._names = [name.replace("*", "'") for _, name, _ in self._topology.atoms]
        self._elements = [symbol for _, _, symbol in self._topology.atoms]
        self._heavy = np.array([symbol not in ("H", "D", "") for symbol in self._elements])
        water = np.array([is_water(residue) for residue in self._topology.to_openmm().residues()])
        self.dry_rows = np.flatnonzero(~water[self._residue_of])

    def label(self, row: int) -> str:
        return f"{self._residue_label(row)}:{self._topology.atoms[row][1]}"

    def joins_molecules(self, pairs: np.ndarray) -> np.ndarray:
        return self.molecule_of[pairs[:, 0]] != self.molecule_of[pairs[:, 1]]

    @cached_property
    def chain_landmarks(self) -> np.ndarray:
        """One atom for each residue of a chain: Cα, or the base's pairing atom (a purine's N1, else N3)."""
        atoms = {
            (residue, name): row
            for row, (residue, name) in enumerate(zip(self._residue_of, self._names, strict=True))
        }
        sizes = np.bincount(self._residue_of)
        rows = {alpha for _, alpha, _ in self._amino_acids}
        for (residue, name), row in atoms.items():
            if name == "CA" and self._elements[row] == "C" and sizes[residue] == 1:  # a Cα trace
                rows.add(row)
            elif name == "C1'" and (residue, "O3'") in atoms:
                rows.add(atoms.get((residue, "N1" if (residue, "N9") in atoms else "N3"), row))
        return np.array(sorted(rows), int)

    def landmarks(self, rows: np.ndarray) -> np.ndarray:
        """Among `rows`: one atom per residue of each chain, and a few heavy atoms of every other molecule."""
        on_chains = np.intersect1d(rows, self.chain_landmarks)
        others = rows[self._heavy[rows] & ~np.isin(self.molecule_of[rows], self.molecule_of[on_chains])]
        ligands: dict[int, list[int]] = {}
        for row in others.tolist():
            ligands.setdefault(self.molecule_of[row], []).append(row)
        on_ligands = [row for atoms in ligands.values() for row in _thin(atoms, _LANDMARKS_PER_LIGAND)]
        chosen = _thin(on_ligands, _MOST_LANDMARKS // 3)
        return np.sort(np.array(chosen + _thin(on_chains.tolist(), _MOST_LANDMARKS - len(chosen)), int))

    def shape_atoms(self, rows: np.ndarray) -> np.ndarray:
        """Atoms among `rows` that outline the shape: landmarks for a long chain, else the heavy atoms."""
        if len(np.intersect1d(rows, self.chain_landmarks)) > _LONGEST_SHORT_CHAIN:
            return self.landmarks(rows)
        heavy = rows[self._heavy[rows]]
        return np.array(_thin((heavy if len(heavy) > 1 else rows).tolist(), _MOST_LANDMARKS), int)

    def within_reach(self, pairs: np.ndarray) -> np.ndarray:
        """`pairs` without those that span a bound complex, whose minimum image would change as it tumbles."""
        if self.xyz is None or self._box is None:
            return pairs
        joining, lengths = self.joins_molecules(pairs), self._lengths(pairs)
        if not (lengths[joining] < _BOUND_NM).any():
            return pairs
        return pairs[~joining | (lengths < max(_BOUND_NM, _REACH_IN_BOX * box_widths(self._box).min()))]

    def _lengths(self, pairs: np.ndarray) -> np.ndarray:
        """Distances in the given structure; without one, all pairs are alike."""
        if self.xyz is None:
            return np.zeros(len(pairs))
        return np.linalg.norm(self.xyz[pairs[:, 0]] - self.xyz[pairs[:, 1]], axis=1)

    def telling_pairs(self, pairs: np.ndarray, most: int) -> np.ndarray:
        """At most `most` pairs: the closest, for the present contacts, and a spread, for new ones."""
        if len(pairs) <= most:
            return pairs
        # Neighbours along a chain are always in contact.
        residues = np.array(self._residue_of)[pairs]
        apart = self.joins_molecules(pairs) | (residues[:, 1] - residues[:, 0] > 2)
        pairs = pairs[apart] if apart.any() else pairs
        closest = np.argsort(self._lengths(pairs), kind="stable")[: 0 if self.xyz is None else most * 2 // 3]
        # Steps of the golden ratio never fall into line with the rows of the table of pairs.
        spread = (np.arange(most - len(closest)) * (5**0.5 - 1) / 2 % 1 * len(pairs)).astype(int)
        return pairs[np.union1d(closest, spread)]

    def torsions(self, angles: Sequence[str] | None, rows: np.ndarray) -> list[Torsion]:
        """The `angles` about bonds within `rows`. None means backbones, and what rotates outside chains."""
        found: list[Torsion] = []
        for angle in dict.fromkeys(angles or ["phi", "psi", "nucleic"]):
            if angle == "rotatable":
                found += self._rotatable(rows)
            elif angle in _NAMED_ANGLES:
                found += self._named(_NAMED_ANGLES[angle])
            else:
                found += self._peptide(angle)
        if angles is None:
            # A molecule of one residue may be a drug that merely has a peptide bond in it.
            spanning = [a[1] for _, a in found if self._residue_of[a[0]] != self._residue_of[a[3]]]
            found += self._rotatable(rows[~np.isin(self.molecule_of[rows], self.molecule_of[spanning])])
        inside = set(rows.tolist())
        by_bond = {tuple(sorted(torsion[1][1:3])): torsion for torsion in reversed(found)}
        return [by_bond[bond] for bond in sorted(by_bond) if inside.issuperset(bond)]

    def _residue_label(self, row: int) -> str:
        return self._topology.residue_label(self._residue_of[row])

    @cached_property
    def _neighbours(self) -> list[list[int]]:
        neighbours: list[set[int]] = [set() for _ in self._names]
        for first, second in self._topology.bonds.tolist():
            if self._elements[first] and self._elements[second]:
                neighbours[first].add(second)
                neighbours[second].add(first)
        return [sorted(atoms) for atoms in neighbours]

    def _bonded(self, row: int, element: str | None = None, but: int = -1) -> list[int]:
        """The neighbours of `row` that are of `element`, or else that are heavy."""
        return [
            other
            for other in self._neighbours[row]
            if other != but and (self._elements[other] == element if element else self._heavy[other])
        ]

    def _carbonyls(self, row: int, but: int = -1) -> list[int]:
        return [
            carbon
            for carbon in self._bonded(row, "C", but)
            if len(self._neighbours[carbon]) <= 3
            and any(len(self._neighbours[oxygen]) == 1 for oxygen in self._bonded(carbon, "O"))
        ]

    @cached_property
    def _amino_acids(self) -> list[tuple[int, int, int]]:
        """Every N–Cα–C(=O) that is part of a peptide bond."""
        return [
            (nitrogen, alpha, carbon)
            for alpha, symbol in enumerate(self._elements)
            if symbol == "C" and (self._names[alpha] == "CA" or len(self._neighbours[alpha]) == 4)
            for nitrogen in self._bonded(alpha, "N")[:1]
            for carbon in self._carbonyls(alpha)[:1]
            if self._carbonyls(nitrogen) or self._bonded(carbon, "N")
        ]

    def _peptide(self, angle: str) -> Iterator[Torsion]:
        for nitrogen, alpha, carbon in self._amino_acids:
            label = f"{angle} {self._residue_label(alpha)}"
            if angle == "phi":
                for before in self._carbonyls(nitrogen)[:1]:
                    yield label, [before, nitrogen, alpha, carbon]
                continue
            for after in self._bonded(carbon, "N")[:1]:
                if angle == "psi":
                    yield label, [nitrogen, alpha, carbon, after]
                elif ends := self._bonded(after, "C", but=carbon):
                    yield label, [alpha, carbon, after, min(ends, key=lambda end: self._names[end] != "CA")]

    def _named(self, angles: dict[str, list[str]]) -> Iterator[Torsion]:
        for angle, places in angles.items():
            first, *rest = (place.split() for place in places)
            paths = [[row] for row, name in enumerate(self._names) if name in first]
            for names in rest:
                paths = [
                    [*p, row] for p in paths for row in self._neighbours[p[-1]] if self._names[row] in names
                ]
            yield from ((f"{angle} {self._residue_label(path[1])}", path) for path in paths)

    def _rotatable(self, rows: np.ndarray) -> Iterator[Torsion]:
        """One dihedral for each bond whose turning makes a different shape."""
        for second in rows[self._heavy[rows]].tolist():
            for third in self._bonded(second):
                firsts, fourths = self._bonded(second, but=third), self._bonded(third, but=second)
                if third < second or not firsts or not fourths or firsts[0] == fourths[0]:
                    continue
                if (
                    self._is_stiff(second, third)
                    or self._is_rotor(second, third)
                    or self._is_rotor(third, second)
                ):
                    continue
                yield (
                    f"torsion {self.label(second)}–{self._names[third]}",
                    [firsts[0], second, third, fourths[0]],
                )

    def _is_stiff(self, first: int, second: int) -> bool:
        """Whether a bond is double, aromatic or an amide's, or in line with a triple bond."""
        ends = [(self._elements[row], len(self._neighbours[row])) for row in (first, second)]
        if ("C", 2) in ends and not self._heavy.all():
            return True
        if not all(symbol in ("C", "N") and count <= 3 for symbol, count in ends):
            return False
        amide = any(
            self._elements[a] == "N" and b in self._carbonyls(a)
            for a, b in ((first, second), (second, first))
        )
        if amide or self.xyz is None:
            return True
        return bool(np.linalg.norm(self.xyz[first] - self.xyz[second]) < _LONGEST_CONJUGATED_BOND_NM)

    def _is_rotor(self, row: int, axis: int) -> bool:
        """Whether turning `row` only swaps like atoms, as in CF₃, a carboxylate or a phenyl ring."""
        arms = [other for other in self._neighbours[row] if other != axis]
        flat_or_threefold = len(arms) == 3 or (len(arms) == 2 and not self._heavy.all())
        return flat_or_threefold and len({self._outline(arm, row, 3) for arm in arms}) == 1

    def _outline(self, row: int, parent: int, depth: int) -> tuple:
        beyond = [other for other in self._neighbours[row][:6] if other != parent] if depth else []
        return self._elements[row], *sorted(self._outline(other, row, depth - 1) for other in beyond)
