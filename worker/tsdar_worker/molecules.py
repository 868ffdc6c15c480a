"""Which atoms form a molecule, and how to put together molecules that a periodic box has split."""

from functools import cached_property
from operator import itemgetter

import mdtraj
import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, depth_first_order

from tsdar.features import minimum_image
from tsdar_worker.periodic import pair_lengths
from tsdar_worker.prepared import Topology

# Longer than any bond, even between coarse beads, and shorter than a bond that a real box has split.
_LONGEST_BOND_NM = 0.8
_LONGEST_BOND_TO_HYDROGEN_NM = 0.25


def solute_topology(topology: Topology) -> Topology:
    """The topology of the solute alone, with its names and residue numbers kept."""
    if len(topology.solute) == len(topology.atoms):
        return topology
    atoms = [topology.atoms[index] for index in topology.solute.tolist()]
    residues = {old: new for new, old in enumerate(dict.fromkeys(atom[0] for atom in atoms))}
    chains = {old: new for new, old in enumerate(dict.fromkeys(topology.residues[r][0] for r in residues))}
    bonds = topology.bonds[np.isin(topology.bonds, topology.solute).all(axis=1)]
    return Topology(
        chains=[topology.chains[chain] for chain in chains],
        residues=[(chains[topology.residues[r][0]], *topology.residues[r][1:]) for r in residues],
        atoms=[(residues[residue], name, symbol) for residue, name, symbol in atoms],
        bonds=np.searchsorted(topology.solute, bonds).astype(np.int32),
        solute=np.arange(len(atoms), dtype=np.int32),
    )


def false_bonds(topology: Topology, xyz: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Which bonds a frame (atoms, 3) belies, such as one that a file's reader drew across a gap in a chain.

    A very long bond within a residue is not among them: that is a split molecule.
    """
    lengths = pair_lengths(xyz, topology.bonds, box)
    belied = np.zeros(len(lengths), bool)
    for bond in np.flatnonzero(lengths > _LONGEST_BOND_TO_HYDROGEN_NM):
        residues, _, symbols = zip(*(topology.atoms[end] for end in topology.bonds[bond]), strict=True)
        belied[bond] = residues[0] != residues[1] if lengths[bond] > _LONGEST_BOND_NM else "H" in symbols
    return belied


def without_bonds(topology: Topology, unwanted: np.ndarray) -> Topology:
    return topology.model_copy(update={"bonds": topology.bonds[~unwanted]})


def _graph(links: np.ndarray, atoms: int) -> csr_array:
    ends = links.astype(np.int32).T
    return coo_array((np.ones(len(links)), (ends[0], ends[1])), shape=(atoms, atoms)).tocsr()


def _missing_links(topology: Topology) -> np.ndarray:
    """Links that stand in for unlisted bonds: to virtual sites, and in and between unknown residues."""
    residue_of = np.fromiter(map(itemgetter(0), topology.atoms), np.int64)
    fragments = connected_components(_graph(topology.bonds, len(residue_of)), directed=False)[1]
    # Each loose fragment hangs from the atom before it in its residue, which is seldom far away.
    firsts = np.unique(residue_of * len(residue_of) + fragments, return_index=True)[1]
    loose = firsts[(firsts > 0) & (residue_of[firsts] == residue_of[firsts - 1])]
    links = list(zip((loose - 1).tolist(), loose.tolist(), strict=True))
    # A chain goes on through residues without bonds, as in a Cα trace.
    bonded = np.bincount(residue_of[topology.bonds].ravel(), minlength=len(topology.residues)) > 0
    nearby = np.flatnonzero(~(bonded & np.roll(bonded, 1) & np.roll(bonded, -1))[residue_of]).tolist()
    alphas = {topology.atoms[atom][0]: atom for atom in nearby if topology.atoms[atom][1:] == ("CA", "C")}
    for residue, alpha in alphas.items():
        follows = residue - 1 in alphas and topology.residues[residue - 1][0] == topology.residues[residue][0]
        if follows and not (bonded[residue - 1] and bonded[residue]):
            links.append((alphas[residue - 1], alpha))
    return np.array(links, np.int32).reshape(-1, 2)


class Molecules:
    """The molecules of a topology. `labels` (atoms,) numbers them from 0."""

    def __init__(self, topology: Topology) -> None:
        self.topology, atoms = topology, len(topology.atoms)
        links = np.concatenate([topology.bonds, _missing_links(topology)])
        self.labels = connected_components(_graph(links, atoms), directed=False)[1]

        # One tree spans the system, since each molecule's first atom is chained to that of the next.
        roots = np.unique(self.labels, return_index=True)[1]
        tree = _graph(np.concatenate([links, np.column_stack([roots[:-1], roots[1:]])]), atoms)
        order, parents = depth_first_order(tree, 0, directed=False)
        self._order = order
        children = order[1:][self.labels[order[1:]] == self.labels[parents[order[1:]]]]
        self._links = np.column_stack([parents[children], children]).astype(np.int32)
        self._is_bond = np.zeros(atoms, bool)  # of the link that ends at each atom; the others are stand-ins
        for parent, child in (topology.bonds.T, topology.bonds.T[::-1]):
            self._is_bond[child[parents[child] == parent]] = True

        self._grouped = topology.solute[np.argsort(self.labels[topology.solute], kind="stable")]
        self._sizes = np.unique(self.labels[topology.solute], return_counts=True)[1]

    def make_whole(
        self, xyz: np.ndarray, boxes: np.ndarray | None, sound_nm: float = _LONGEST_BOND_NM
    ) -> np.ndarray:
        """Move atoms of `xyz` (frames, atoms, 3) by box vectors, in place, to join split molecules.

        Bonds up to `sound_nm` are taken as whole. Returns the bonds that stay broken, as rows of (frame, atom, atom).
        """
        lengths = mdtraj.compute_distances(mdtraj.Trajectory(xyz, None), self._links, periodic=False)
        frames, links = np.divmod(np.flatnonzero(lengths > sound_nm), max(1, len(self._links)))
        vectors = xyz[frames, self._links[links, 1]] - xyz[frames, self._links[links, 0]]
        if boxes is not None and len(frames):
            cells = np.rint(np.einsum("li,lij->lj", vectors, np.linalg.inv(boxes)[frames]))
            vectors -= np.einsum("li,lij->lj", cells, boxes[frames])
            self._shift(xyz, boxes, frames, links, cells)
        broken = self._is_bond[self._links[links, 1]] & (np.linalg.norm(vectors, axis=1) > _LONGEST_BOND_NM)
        return np.column_stack([frames, self._links[links]])[broken]

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each atom's place in an order where all that hangs from a link is consecutive; and those spans."""
        places = np.argsort(self._order[np.argsort(self.labels[self._order], kind="stable")])
        hanging = [1] * len(places)
        for parent, child in self._links[::-1].tolist():
            hanging[parent] += hanging[child]
        children = self._links[:, 1]
        return places, places[children], places[children] + np.array(hanging)[children]

    def _shift(
        self, xyz: np.ndarray, boxes: np.ndarray, frames: np.ndarray, links: np.ndarray, cells: np.ndarray
    ) -> None:
        places, starts, ends = self._spans
        # A link that crosses the box moves every atom that hangs from it: a step up, and later down.
        steps = np.zeros((len(xyz), xyz.shape[1] + 1, 3), np.float32)
        steps[frames, starts[links]] = cells
        np.subtract.at(steps, (frames, ends[links]), cells)
        xyz -= np.cumsum(steps, axis=1, out=steps).take(places, axis=1) @ boxes.astype(xyz.dtype)

    def gather_solute(self, xyz: np.ndarray, boxes: np.ndarray) -> None:
        """Move each whole molecule of the solute, in place, to its image nearest the largest one."""
        if len(self._sizes) < 2:
            return
        grouped = xyz.take(self._grouped, axis=1)
        centres = np.add.reduceat(grouped, self._sizes.cumsum() - self._sizes, axis=1) / self._sizes[:, None]
        offsets = centres - centres[:, [self._sizes.argmax()]]
        moves = minimum_image(offsets, boxes) - offsets
        if moves.any():
            xyz[:, self._grouped] = grouped + moves.repeat(self._sizes, axis=1)
