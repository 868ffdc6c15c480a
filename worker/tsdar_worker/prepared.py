"""A prepared system: plain data, made once, that every later task starts from."""

from typing import TYPE_CHECKING

import numpy as np

from tsdar.records import Record
from tsdar.system_spec import SystemSpec

if TYPE_CHECKING:
    from openmm import app


class Topology(Record):
    """Atoms, residues, chains and bonds, in the System's particle order."""

    chains: list[str]  # id
    residues: list[tuple[int, str, str, str]]  # chain index, name, id, insertion code
    atoms: list[tuple[int, str, str]]  # residue index, name, element symbol ("" for a virtual site)
    bonds: np.ndarray  # (bonds, 2)
    solute: np.ndarray  # sorted indices of the atoms that are stored at every frame: all but the solvent

    @classmethod
    def from_openmm(cls, topology: "app.Topology", solute: np.ndarray) -> "Topology":
        return cls(
            chains=[str(chain.id) for chain in topology.chains()],
            residues=[(r.chain.index, r.name, str(r.id), r.insertionCode) for r in topology.residues()],
            atoms=[
                (a.residue.index, a.name, a.element.symbol if a.element else "") for a in topology.atoms()
            ],
            bonds=np.array([(a.index, b.index) for a, b in topology.bonds()], dtype=np.int32).reshape(-1, 2),
            solute=np.asarray(solute, dtype=np.int32),
        )

    def residue_label(self, index: int) -> str:
        """Such as ALA2, or B/ALA2 where there are several chains."""
        chain, name, number, code = self.residues[index]
        prefix = f"{self.chains[chain].strip() or chain}/" if len(self.chains) > 1 else ""
        return f"{prefix}{name}{number}{code.strip()}"

    def atom_label(self, index: int) -> str:
        """Such as ALA2:CA."""
        residue, name, _ = self.atoms[index]
        return f"{self.residue_label(residue)}:{name}"

    def heavy(self) -> np.ndarray:
        """(atoms,) whether each is neither a hydrogen nor a virtual site."""
        return np.array([symbol not in ("H", "D", "") for _, _, symbol in self.atoms])

    def to_openmm(self) -> "app.Topology":
        from openmm import app

        topology = app.Topology()
        chains = [topology.addChain(name) for name in self.chains]
        residues = [
            topology.addResidue(name, chains[chain], number, code)
            for chain, name, number, code in self.residues
        ]
        atoms = [
            topology.addAtom(name, app.Element.getBySymbol(symbol) if symbol else None, residues[residue])
            for residue, name, symbol in self.atoms
        ]
        for first, second in self.bonds.tolist():
            topology.addBond(atoms[first], atoms[second])
        return topology


class PreparedSystem(Record):
    topology: Topology
    system_xml: str | None  # None where only trajectories are analysed
    positions: np.ndarray  # (starting structures, atoms, 3), nm, molecules whole
    boxes: np.ndarray | None  # (starting structures, 3, 3), nm, reduced; None if not periodic
    settings: SystemSpec  # as used
    dynamics: dict[str, str] = {}  # [dynamics] settings that the files give, such as {"timestep": "5 fs"}
    notes: list[str] = []  # everything added, removed or assumed
    ignored_files: list[str] = []
    potential_energy_kj_mol: float | None = None  # of the coordinates as given; None if the system was built
