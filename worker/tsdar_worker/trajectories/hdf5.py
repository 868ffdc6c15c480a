"""mdtraj's HDF5 trajectories, read with h5py: PyTables would unpickle what the file holds."""

import json
import math
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
from openmm import app

from tsdar.errors import InputError
from tsdar_worker.prepared import Topology
from tsdar_worker.structures import PDB_MAX_ATOMS, write_structure
from tsdar_worker.trajectories.arrays import UNITS, ArraySource
from tsdar_worker.trajectories.formats import trajectory_format
from tsdar_worker.trajectories.reader import Trajectory
from tsdar_worker.trajectories.source import naming

_LARGEST_PIECE_BYTES = 1 << 29  # a compressed chunk, or the topology, is unpacked whole
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
}


def _own_dataset(file: h5py.File, name: str) -> h5py.Dataset | None:
    """The dataset `name`, provided that reading it touches no other file and loads no plug-in."""
    if not file.id.links.exists(name.encode()):
        return None
    dataset = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
        raise InputError(
            f"keeps its {name} behind a link or in an external file. Save a self-contained copy."
        )
    settings = dataset.id.get_create_plist()
    if any(
        settings.get_filter(index)[0] not in _BUILT_IN_FILTERS for index in range(settings.get_nfilters())
    ):
        raise InputError(f"packs its {name} with a plug-in. Save it with zlib compression, or as XTC.")
    if math.prod(dataset.chunks or (1,)) * dataset.dtype.itemsize > _LARGEST_PIECE_BYTES:
        raise InputError(f"keeps its {name} in pieces too large to stream. Save it again with mdtraj.")
    return dataset


class Hdf5Source(ArraySource):
    def __init__(self, path: Path) -> None:
        self._file = h5py.File(path, "r", locking=False, rdcc_nbytes=1 << 24)
        datasets = {name: _own_dataset(self._file, name) for name in UNITS}
        super().__init__({name: d for name, d in datasets.items() if d is not None}, lambda d: d.attrs)

    def topology(self) -> Topology | None:
        dataset = _own_dataset(self._file, "topology")
        if dataset is None:
            return None
        described = json.loads(dataset[0] if dataset.shape == (1,) else "")
        chains: list[str] = []
        residues: list[tuple[int, str, str, str]] = []
        atoms = {}
        for chain in described["chains"]:
            for residue in chain["residues"]:
                for atom in residue["atoms"]:
                    symbol = (
                        ""
                        if atom["element"] in ("VS", "", None)
                        else app.Element.getBySymbol(str(atom["element"])).symbol
                    )
                    atoms[atom["index"]] = (len(residues), atom["name"], symbol)
                residues.append(
                    (len(chains), residue["name"], str(residue.get("resSeq", len(residues) + 1)), "")
                )
            chains.append(chain.get("chain_id") or chr(ord("A") + len(chains) % 26))
        bonds = np.array([bond[:2] for bond in described["bonds"]], np.int32).reshape(-1, 2)
        if list(atoms) != list(range(self.atoms)) or not ((bonds >= 0) & (bonds < self.atoms)).all():
            raise InputError("carries a topology that does not fit its frames. Add a PDB file of the system.")
        everything = np.arange(self.atoms, dtype=np.int32)
        return Topology(
            chains=chains, residues=residues, atoms=list(atoms.values()), bonds=bonds, solute=everything
        )

    def close(self) -> None:
        self._file.close()


def write_topology_file(path: Path | str, folder: Path | str, *, name: str | None = None) -> Path | None:
    """Write the topology that an HDF5 trajectory carries into `folder`, with its first frame.

    The file is a PDB, or mmCIF if too large for that. Returns None for a trajectory without a topology.
    """
    name = name or Path(path).name
    if trajectory_format(path) != "hdf5":
        return None
    with naming(name), closing(Hdf5Source(Path(path))) as source:
        topology = source.topology()
    if topology is None:
        return None
    with Trajectory(path, topology, name=name, interval_ps=1.0) as trajectory:  # the interval plays no part
        xyz, box = trajectory.frame(0)
    written = Path(folder) / ("topology.pdb" if len(xyz) <= PDB_MAX_ATOMS else "topology.cif")
    written.write_bytes(write_structure(topology, xyz, box, written.suffix[1:]))
    return written
