"""Frames written for other programs: structure files, restarts and trajectories."""

import io
import itertools
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
from mdtraj.utils import box_vectors_to_lengths_and_angles
from openmm import Platform, app, unit
from openmm.app.internal.unitcell import reducePeriodicBoxVectors

from tsdar.errors import InputError
from tsdar_worker import xtc
from tsdar_worker.molecules import Molecules, solute_topology
from tsdar_worker.prepared import Topology
from tsdar_worker.trajectories import dcd

FORMATS = {
    "pdb": "chemical/x-pdb",
    "cif": "chemical/x-mmcif",
    "gro": "text/plain",
    "rst7": "text/plain",
    "xml": "application/xml",
    "xtc": "application/octet-stream",
    "dcd": "application/octet-stream",
}
PDB_MAX_ATOMS = 99_999

_COLUMN_REACH_NM = 99.0  # fixed columns hold no coordinate below −999.999 Å
_NOMINAL_STEPS_PER_FRAME = 100  # a trajectory that counts one step per frame is taken for one without times


def write_structure(topology: Topology, xyz: np.ndarray, box: np.ndarray | None, format: str) -> bytes:
    """One frame, of all the atoms or of the solute's, as the contents of a file."""
    if format not in _WRITERS:
        raise InputError(f"{format!r} is not a structure format. Use one of: {', '.join(_WRITERS)}")
    if len(xyz) != len(topology.atoms):
        topology = _solute_of(_Same(topology))
    if xyz.shape != (len(topology.atoms), 3) or not np.isfinite(xyz).all():
        raise ValueError("a structure needs finite coordinates for all the atoms, or for all the solute's")
    xyz = np.asarray(xyz, float)
    if box is not None:
        box = _reduced(box)
    if format != "xml" and np.abs(xyz).max() > _COLUMN_REACH_NM:
        xyz = _near_origin(topology, xyz, box)
    return _WRITERS[format](topology, xyz, box).encode()


def write_trajectory(
    path: Path | str, chunks: Iterable[tuple[np.ndarray, np.ndarray | None]], interval_ps: float, format: str
) -> None:
    """Write chunks of (frames, atoms, 3) and their boxes, one at a time. The first frame is at time zero."""
    if format not in ("xtc", "dcd"):
        raise InputError(f"{format!r} is not a trajectory format. Use xtc or dcd")
    written, layout = 0, None
    with Path(path).open("wb") as file:
        for xyz, boxes in chunks:
            if not len(xyz):
                continue
            layout = layout or (xyz.shape[1], boxes is not None)
            if layout != (xyz.shape[1], boxes is not None):
                raise ValueError("every chunk of a trajectory needs the same atoms, and a box or none")
            numbers = written + np.arange(len(xyz))
            written += len(xyz)
            if format == "xtc":
                file.write(xtc.encode(xyz, boxes, numbers * interval_ps, numbers * _NOMINAL_STEPS_PER_FRAME))
            else:
                file.seek(0)
                file.write(dcd.encode_header(*layout, written, interval_ps, _NOMINAL_STEPS_PER_FRAME))
                file.seek(0, io.SEEK_END)
                file.write(dcd.encode_frames(xyz, boxes))


class _Same:
    """A key that matches only this very topology, so that what many of its frames share is worked out once."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology

    def __hash__(self) -> int:
        return id(self.topology)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.topology is self.topology


@lru_cache(maxsize=2)
def _solute_of(whole: _Same) -> Topology:
    return solute_topology(whole.topology)


def _reduced(box: np.ndarray) -> np.ndarray:
    """The same lattice in the form that OpenMM accepts, even after rounding to single precision."""
    return np.array(reducePeriodicBoxVectors(np.tril(box).tolist()).value_in_unit(unit.nanometer))


def _near_origin(topology: Topology, xyz: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """The same structure, brought back from wherever it has diffused to."""
    xyz = xyz - xyz[topology.solute[0] if len(topology.solute) else 0]
    if box is not None:
        labels = Molecules(topology).labels
        firsts = np.unique(labels, return_index=True)[1]
        strays = np.abs(xyz[firsts]).max(axis=1, keepdims=True) > _COLUMN_REACH_NM / 2
        xyz -= (strays * np.rint(xyz[firsts] @ np.linalg.inv(box)) @ box)[labels]
    return xyz


def _residue_numbers(topology: Topology) -> list[int]:
    """The file's own numbers, except in a chain where they do not tell its residues apart."""
    numbers: list[int] = []
    for _, group in itertools.groupby(topology.residues, key=lambda residue: residue[0]):
        ids = [(number.strip(), code.strip()) for _, _, number, code in group]
        usable = len(set(ids)) == len(ids) and all(number.removeprefix("-").isdecimal() for number, _ in ids)
        numbers += [int(number) for number, _ in ids] if usable else range(1, len(ids) + 1)
    return numbers


def _wrapped(number: int, digits: int) -> int:
    return number if -(10 ** (digits - 1)) < number < 0 else number % 10**digits


def _distinct(names: list[str], width: int) -> list[str]:
    """`names` cut to `width`, with a number added to each repeat: readers drop or merge repeats."""
    cut = ["".join(name.split())[:width] for name in names]
    taken, seen, numbers = set(cut), {""}, itertools.count(1)
    for index, name in enumerate(cut):
        if name in seen:
            candidates = (f"{name[: max(0, width - len(str(n)))]}{n}" for n in numbers)
            cut[index] = next(candidate for candidate in candidates if candidate not in taken)
            taken.add(cut[index])
        seen.add(name)
    return cut


def _fitted_to_columns(topology: Topology, name_width: int, digits: int) -> app.Topology:
    names = [
        name
        for _, atoms in itertools.groupby(topology.atoms, key=lambda atom: atom[0])
        for name in _distinct([name for _, name, _ in atoms], name_width)
    ]
    numbers = [str(_wrapped(number, digits)) for number in _residue_numbers(topology)]
    tidied = {
        "chains": _distinct(topology.chains, 8),
        "residues": [
            (c, name, n, code) for (c, name, _, code), n in zip(topology.residues, numbers, strict=True)
        ],
        "atoms": [(r, name, symbol) for (r, _, symbol), name in zip(topology.atoms, names, strict=True)],
    }
    return topology.model_copy(update=tidied).to_openmm()


def _in_box(topology: app.Topology, box: np.ndarray | None) -> app.Topology:
    if box is not None:
        topology.setPeriodicBoxVectors(box.tolist())
    return topology


@lru_cache(maxsize=4)
def _pdb_template(key: _Same) -> str:
    """OpenMM's records, with a %s for each coordinate."""
    converted, text = _fitted_to_columns(key.topology, name_width=4, digits=4), io.StringIO()
    app.PDBFile.writeModel(converted, np.zeros((converted.getNumAtoms(), 3)), text, keepIds=True)
    app.PDBFile.writeFooter(converted, text)
    return text.getvalue().replace("%", "%%").replace(f"{0:8.3f}" * 3, "%.8s" * 3)


def _pdb(topology: Topology, xyz: np.ndarray, box: np.ndarray | None) -> str:
    if len(xyz) > PDB_MAX_ATOMS:
        raise InputError(
            f"A PDB file holds at most {PDB_MAX_ATOMS:,} atoms, and this structure has {len(xyz):,}. "
            "Ask for the format cif (mmCIF) instead."
        )
    header = io.StringIO()
    app.PDBFile.writeHeader(_in_box(app.Topology(), box), header)
    columns = tuple(map("%8.3f".__mod__, (xyz * 10).ravel().tolist()))
    return header.getvalue() + _pdb_template(_Same(topology)) % columns


def _cif(topology: Topology, xyz: np.ndarray, box: np.ndarray | None) -> str:
    converted, text = _fitted_to_columns(topology, name_width=16, digits=9), io.StringIO()
    app.PDBxFile.writeFile(_in_box(converted, box), xyz * 10, text, keepIds=True)
    return text.getvalue()


def _gro(topology: Topology, xyz: np.ndarray, box: np.ndarray | None) -> str:
    residues = [
        f"{_wrapped(number, 5):5d}{residue[1]:<5.5}"
        for number, residue in zip(_residue_numbers(topology), topology.residues, strict=True)
    ]
    lines = ["Written by tsdar", f"{len(xyz):5d}"]
    for serial, ((residue, name, _), (x, y, z)) in enumerate(
        zip(topology.atoms, xyz.tolist(), strict=True), 1
    ):
        lines.append(f"{residues[residue]}{name:>5.5}{_wrapped(serial, 5):5d}{x:8.3f}{y:8.3f}{z:8.3f}")
    cell = np.zeros(3) if box is None else box[[0, 1, 2, 0, 0, 1, 1, 2, 2], [0, 1, 2, 1, 2, 0, 2, 0, 1]]
    lines.append("".join(f" {value:9.5f}" for value in (cell if cell[3:].any() else cell[:3])))
    return "\n".join(lines) + "\n"


def _rst7(topology: Topology, xyz: np.ndarray, box: np.ndarray | None) -> str:
    values = (xyz * 10).ravel().tolist()
    rows = [values[start : start + 6] for start in range(0, len(values), 6)]
    if box is not None:
        rows.append(box_vectors_to_lengths_and_angles(*box * 10))
    lines = ["Written by tsdar", f"{len(xyz):5d}"] + ["".join(f"{v:12.7f}" for v in row) for row in rows]
    return "\n".join(lines) + "\n"


def _state(topology: Topology, xyz: np.ndarray, box: np.ndarray | None) -> str:
    """Only a Context can make a State, and the controller makes none."""

    def element(tag: str, vector: list[float]) -> str:
        return '\t\t<{} x="{!r}" y="{!r}" z="{!r}"/>'.format(tag, *vector)

    # OpenMM's default box, which it ignores without periodicity.
    vectors = 2.0 * np.eye(3) if box is None else box
    version = Platform.getOpenMMVersion()
    lines = [
        '<?xml version="1.0" ?>',
        f'<State openmmVersion="{version}" stepCount="0" time="0" type="State" version="1">',
        "\t<PeriodicBoxVectors>",
        *map(element, "ABC", vectors.tolist()),
        "\t</PeriodicBoxVectors>",
        "\t<Positions>",
        *(element("Position", position) for position in xyz.tolist()),
        "\t</Positions>",
        "</State>",
    ]
    return "\n".join(lines) + "\n"


_WRITERS: dict[str, Callable[[Topology, np.ndarray, np.ndarray | None], str]] = {
    "pdb": _pdb,
    "cif": _cif,
    "gro": _gro,
    "rst7": _rst7,
    "xml": _state,
}
