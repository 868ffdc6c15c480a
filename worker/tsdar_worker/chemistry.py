"""Chains and torsions, read from the bonds, so that unusual names and residues do not matter."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tsdar_worker.molecules import Molecules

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


class Chemistry:
    def __init__(self, molecules: Molecules, xyz: np.ndarray | None) -> None:
        """`xyz` (atoms, 3), with whole molecules, tells single bonds from conjugated ones."""
        self._topology, self._molecule_of, self._xyz = molecules.topology, molecules.labels, xyz
        self._residue_of = [residue for residue, _, _ in self._topology.atoms]
        self._names = [name.replace("*", "'") for _, name, _ in self._topology.atoms]
        self._elements = [symbol for _, _, symbol in self._topology.atoms]
        self._heavy = self._topology.heavy()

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
            found += self._rotatable(rows[~np.isin(self._molecule_of[rows], self._molecule_of[spanning])])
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

    def _carbonyls(self, row: int) -> list[int]:
        return [
            carbon
            for carbon in self._bonded(row, "C")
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
                    f"torsion {self._topology.atom_label(second)}–{self._names[third]}",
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
        if amide or self._xyz is None:
            return True
        return bool(np.linalg.norm(self._xyz[first] - self._xyz[second]) < _LONGEST_CONJUGATED_BOND_NM)

    def _is_rotor(self, row: int, axis: int) -> bool:
        """Whether turning `row` only swaps like atoms, as in CF₃, a carboxylate or a phenyl ring."""
        arms = [other for other in self._neighbours[row] if other != axis]
        flat_or_threefold = len(arms) == 3 or (len(arms) == 2 and not self._heavy.all())
        return flat_or_threefold and len({self._outline(arm, row, 3) for arm in arms}) == 1

    def _outline(self, row: int, parent: int, depth: int) -> tuple:
        beyond = [other for other in self._neighbours[row][:6] if other != parent] if depth else []
        return self._elements[row], *sorted(self._outline(other, row, depth - 1) for other in beyond)
