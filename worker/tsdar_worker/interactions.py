"""Hydrogen bonds and contacts between two sets of atoms, counted for each pair of residues."""

import numpy as np
from scipy.sparse import csr_array

from tsdar.routes import PairCounts
from tsdar_worker.molecules import Molecules
from tsdar_worker.periodic import close_pairs

# Baker and Hubbard, Prog. Biophys. Mol. Biol. 44, 97 (1984).
HYDROGEN_TO_ACCEPTOR_NM = 0.25
SMALLEST_ANGLE_DEGREES = 120

CONTACT_NM = 0.45
BEAD_CONTACT_NM = 0.8  # where each residue is a single particle
NEAREST_IN_SEQUENCE = 3  # closer residues of one molecule always touch


class Interface:
    """Its methods take a frame of the solute with whole molecules, and give a code for each pair of residues."""

    def __init__(
        self, molecules: Molecules, first: np.ndarray, second: np.ndarray, cutoff_nm: float | None
    ) -> None:
        self._solute = solute = molecules.topology
        self._molecule_of = molecules.labels
        self._residue_of = np.array([residue for residue, _, _ in solute.atoms])
        self._in_first, self._in_second = (
            np.isin(np.arange(len(solute.atoms)), rows) for rows in (first, second)
        )
        self.contact_nm = cutoff_nm or (
            BEAD_CONTACT_NM if len(solute.atoms) == len(solute.residues) else CONTACT_NM
        )

        symbols = np.array([symbol for _, _, symbol in solute.atoms])
        hydrogen = np.isin(symbols, ("H", "D"))
        heavy = solute.heavy() if (symbols != "").any() else ~hydrogen  # beads have no element
        self._heavy = first[heavy[first]], second[heavy[second]]
        polar = np.isin(symbols, ("N", "O")) & (self._in_first | self._in_second)
        self._acceptors = np.flatnonzero(polar)
        bonds = np.unique(np.concatenate([solute.bonds, solute.bonds[:, ::-1]]), axis=0)
        self._donors, self._hydrogens = bonds[polar[bonds[:, 0]] & hydrogen[bonds[:, 1]]].T

    @property
    def has_donors(self) -> bool:
        return bool(len(self._donors))

    def hydrogen_bonds(self, xyz: np.ndarray, box: np.ndarray | None) -> np.ndarray:
        """A code for each bond."""
        near, far, onwards = close_pairs(
            xyz[self._hydrogens], xyz[self._acceptors], box, HYDROGEN_TO_ACCEPTOR_NM
        )
        donors, acceptors = self._donors[near], self._acceptors[far]
        back = xyz[donors] - xyz[self._hydrogens[near]]
        lengths = np.linalg.norm(back, axis=1) * np.linalg.norm(onwards, axis=1)
        straight = (back * onwards).sum(axis=1) < np.cos(np.radians(SMALLEST_ANGLE_DEGREES)) * lengths
        across = self._in_first[donors] & self._in_second[acceptors]
        across |= self._in_second[donors] & self._in_first[acceptors]
        return self._codes(donors, acceptors)[straight & across]

    def contacts(self, xyz: np.ndarray, box: np.ndarray | None) -> np.ndarray:
        """The code of each pair of residues that touch, once."""
        near, far, _ = close_pairs(xyz[self._heavy[0]], xyz[self._heavy[1]], box, self.contact_nm)
        first, second = self._heavy[0][near], self._heavy[1][far]
        apart = np.abs(self._residue_of[first] - self._residue_of[second]) >= NEAREST_IN_SEQUENCE
        apart |= self._molecule_of[first] != self._molecule_of[second]
        return np.unique(self._codes(first[apart], second[apart]))

    def table(self, frames: list[np.ndarray]) -> PairCounts:
        """From each frame's codes. A pair names its residue of the first side first."""
        codes, columns = np.unique(np.concatenate(frames), return_inverse=True)
        rows = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
        counts = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(frames), len(codes)))
        of_first, label = set(self._residue_of[self._in_first].tolist()), self._solute.residue_label
        pairs = [divmod(code, len(self._solute.residues)) for code in codes.tolist()]
        return PairCounts(
            [(label(a), label(b)) if a in of_first else (label(b), label(a)) for a, b in pairs], counts
        )

    def _codes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        ends = self._residue_of[first], self._residue_of[second]
        return np.minimum(*ends) * len(self._solute.residues) + np.maximum(*ends)
