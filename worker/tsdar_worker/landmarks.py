"""The atoms, and the pairs of them, that outline a solute's shape."""

import numpy as np

from tsdar.features import box_widths
from tsdar_worker.chemistry import Chemistry
from tsdar_worker.molecules import Molecules, false_bonds, solute_topology, without_bonds
from tsdar_worker.periodic import pair_lengths
from tsdar_worker.prepared import Topology
from tsdar_worker.systems.solute import is_water

LONGEST_SHORT_CHAIN = 5  # residues; dihedrals alone describe a chain up to this length

_BOUND_NM = 1.0
_REACH_IN_BOX = 0.4  # of its width; the minimum image takes over at 0.5
_MOST_LANDMARKS = 1_500
_LANDMARKS_PER_LIGAND = 8


def thin(items: list, most: int) -> list:
    """At most `most` of `items`, evenly spread."""
    if len(items) <= most:
        return items
    return [items[index] for index in np.linspace(0, len(items) - 1, most).round().astype(int)]


class Solute:
    """The solute in a typical frame, if there is one, with its molecules whole and gathered."""

    def __init__(self, topology: Topology, positions: np.ndarray | None, box: np.ndarray | None) -> None:
        self.topology = solute_topology(topology)
        self.xyz: np.ndarray | None = None
        if positions is not None:
            whole = len(positions) == len(topology.atoms)
            self.xyz = np.array(positions[topology.solute] if whole else positions, np.float32, order="C")
            self.topology = without_bonds(self.topology, false_bonds(self.topology, self.xyz, box))
        molecules = Molecules(self.topology)
        if self.xyz is not None and box is not None:
            molecules.make_whole(self.xyz[None], box[None])
            molecules.gather_solute(self.xyz[None], box[None])

        self._box = box
        self.molecule_of = molecules.labels
        self.chemistry = Chemistry(molecules, self.xyz)
        self._residue_of = np.array([residue for residue, _, _ in self.topology.atoms])
        self._heavy = self.topology.heavy()
        water = np.array([is_water(residue) for residue in self.topology.to_openmm().residues()])
        self.dry_rows = np.flatnonzero(~water[self._residue_of])

    def joins_molecules(self, pairs: np.ndarray) -> np.ndarray:
        return self.molecule_of[pairs[:, 0]] != self.molecule_of[pairs[:, 1]]

    def landmarks(self, rows: np.ndarray) -> np.ndarray:
        """Among `rows`: one atom per residue of each chain, and a few heavy atoms of every other molecule."""
        on_chains = np.intersect1d(rows, self.chemistry.chain_landmarks)
        others = rows[self._heavy[rows] & ~np.isin(self.molecule_of[rows], self.molecule_of[on_chains])]
        ligands: dict[int, list[int]] = {}
        for row in others.tolist():
            ligands.setdefault(self.molecule_of[row], []).append(row)
        on_ligands = [row for atoms in ligands.values() for row in thin(atoms, _LANDMARKS_PER_LIGAND)]
        chosen = thin(on_ligands, _MOST_LANDMARKS // 3)
        return np.sort(np.array(chosen + thin(on_chains.tolist(), _MOST_LANDMARKS - len(chosen)), int))

    def shape_atoms(self, rows: np.ndarray) -> np.ndarray:
        """Atoms among `rows` that outline the shape: landmarks for a long chain, else the heavy atoms."""
        if len(np.intersect1d(rows, self.chemistry.chain_landmarks)) > LONGEST_SHORT_CHAIN:
            return self.landmarks(rows)
        heavy = rows[self._heavy[rows]]
        return np.array(thin((heavy if len(heavy) > 1 else rows).tolist(), _MOST_LANDMARKS), int)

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
        return np.zeros(len(pairs)) if self.xyz is None else pair_lengths(self.xyz, pairs, None)

    def telling_pairs(self, pairs: np.ndarray, most: int) -> np.ndarray:
        """At most `most` pairs: the closest, for the present contacts, and a spread, for new ones."""
        if len(pairs) <= most:
            return pairs
        # Neighbours along a chain are always in contact.
        residues = self._residue_of[pairs]
        apart = self.joins_molecules(pairs) | (residues[:, 1] - residues[:, 0] > 2)
        pairs = pairs[apart] if apart.any() else pairs
        closest = np.argsort(self._lengths(pairs), kind="stable")[: 0 if self.xyz is None else most * 2 // 3]
        # Steps of the golden ratio never fall into line with the rows of the table of pairs.
        spread = (np.arange(most - len(closest)) * (5**0.5 - 1) / 2 % 1 * len(pairs)).astype(int)
        return pairs[np.union1d(closest, spread)]
