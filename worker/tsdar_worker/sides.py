"""The two sets of atoms whose interactions the mechanism follows."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tsdar.errors import InputError
from tsdar.mechanism import MechanismSpec
from tsdar_worker.molecules import Molecules, solute_topology
from tsdar_worker.prepared import Topology
from tsdar_worker.selections import Selector

_SMALLEST_LIGAND = 6  # heavy atoms; sulphate has five
_MOST_COPIES_OF_A_LIGAND = 4  # more are lipids or a cosolvent


@dataclass(frozen=True)
class Atoms:
    description: str
    rows: np.ndarray  # sorted indices into the solute


def choose_sides(topology: Topology, spec: MechanismSpec) -> tuple[Atoms, Atoms]:
    """They may overlap, or be the same."""
    if spec.first is None:
        return _natural_partners(solute_topology(topology))
    selector = Selector(topology)
    first = Atoms(spec.first, selector.rows(spec.first))
    if spec.second is not None:
        return first, Atoms(spec.second, selector.rows(spec.second))
    rest = np.setdiff1d(np.arange(len(topology.solute)), first.rows)
    if not len(rest):
        raise InputError(
            f"The selection {spec.first!r} is the whole solute, which leaves nothing for it to interact with. "
            "For the interactions within it, give it as both first and second."
        )
    return first, Atoms("the rest of the solute", rest)


def _natural_partners(solute: Topology) -> tuple[Atoms, Atoms]:
    labels = Molecules(solute).labels
    protein, nucleic, ligands = _kinds_of_molecule(solute, labels)

    def side(name: str, molecules: list[int]) -> Atoms:
        rows = np.flatnonzero(np.isin(labels, molecules))
        ends = dict.fromkeys(solute.residue_label(solute.atoms[row][0]) for row in rows[[0, -1]])
        return Atoms(f"{name} ({' to '.join(ends)})", rows)

    if protein and nucleic:
        return side("the protein", protein), side("the nucleic acid", nucleic)
    if (protein or nucleic) and ligands:
        host = side("the protein" if protein else "the nucleic acid", protein + nucleic)
        return host, side("the ligand" + "s" * (len(ligands) > 1), ligands)
    sizes = np.bincount(labels)
    largest, *others = sorted(protein + nucleic or range(len(sizes)), key=lambda molecule: -sizes[molecule])
    if not others:
        alone = side("the molecule", [largest])
        return alone, Atoms("itself", alone.rows)
    kind = "chain" if protein or nucleic else "molecule"
    return side(f"one {kind}", [largest]), side(f"the other {kind}" + "s" * (len(others) > 1), others)


def _kinds_of_molecule(solute: Topology, labels: np.ndarray) -> tuple[list[int], list[int], list[int]]:
    """Protein chains, nucleic-acid strands and ligands. They are told by their atoms, not by residues' names."""
    residues: dict[tuple[int, int], set[str]] = defaultdict(set)
    heavy_atoms = np.bincount(labels, solute.heavy())
    for molecule, (residue, name, _) in zip(labels.tolist(), solute.atoms, strict=True):
        residues[molecule, residue].add(name.replace("*", "'"))

    def polymers_of(*kinds_of_residue: set[str]) -> list[int]:
        units = Counter(
            m for (m, _), names in residues.items() if any(kind <= names for kind in kinds_of_residue)
        )
        return [molecule for molecule, count in units.items() if count > 2]

    protein, nucleic = polymers_of({"CA"}, {"BB"}), polymers_of({"C1'", "O3'"})
    polymers = {*protein, *nucleic}
    names = {
        molecule: solute.residues[residue][1] for molecule, residue in residues if molecule not in polymers
    }
    copies = Counter(names.values())
    ligands = [
        molecule
        for molecule, name in names.items()
        if heavy_atoms[molecule] >= _SMALLEST_LIGAND and copies[name] <= _MOST_COPIES_OF_A_LIGAND
    ]
    return protein, nucleic, ligands
