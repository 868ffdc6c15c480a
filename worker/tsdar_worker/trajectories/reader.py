"""A trajectory file of any format as a stream of checked frames, with its molecules whole."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from tsdar.errors import InputError
from tsdar_worker.molecules import Molecules, false_bonds, solute_topology, without_bonds
from tsdar_worker.prepared import Topology
from tsdar_worker.trajectories.dcd import DcdSource
from tsdar_worker.trajectories.false_boxes import usable, why_dummy, why_stale
from tsdar_worker.trajectories.formats import trajectory_format
from tsdar_worker.trajectories.gromacs import TrrSource, XtcSource
from tsdar_worker.trajectories.source import Frames, Source, naming
from tsdar_worker.trajectories.timing import Clock
from tsdar_worker.xtc import LARGEST_COORDINATE_NM

_CHEAP_TO_SKIP_ATOMS = 2_000  # reading and dropping so many costs less than a call for each frame
_ATOMS_PER_READ = 1_000_000
_MOST_FALSE_BONDS = 0.05  # a larger share means that the atoms are not the topology's


class Trajectory:
    """Frames in nm. `interval_ps` is the time between the file's own frames, before the stride.

    Raises InputError for whatever is wrong with the file, on opening or when the fault is reached.
    """

    def __init__(
        self,
        path: Path | str,
        topology: Topology,
        *,
        name: str,
        interval_ps: float | None = None,
        stride: int = 1,
    ) -> None:
        if stride < 1 or not (interval_ps is None or 0 < interval_ps < np.inf):
            raise InputError("The stride must be 1 or more, and the frame interval above zero.")
        if not Path(path).is_file():
            raise InputError(f"{name} is not a file that exists. Check its path.")
        self.name, self.stride = name, stride
        self._topology = topology
        self._notes: list[str] = []
        self._known_molecules: dict[bool, Molecules] = {}
        with naming(name):
            self._source = _open(Path(path).resolve())  # an absolute path never looks like a URL
            self.atoms = self._source.atoms
            self.frames = len(range(0, self._source.frames, stride))
            self.whole = self.atoms == len(topology.atoms)
            if not self.whole and self.atoms != len(topology.solute):
                solute = (
                    f", or {len(topology.solute):,} without solvent"
                    if 0 < len(topology.solute) < len(topology.atoms)
                    else ""
                )
                raise InputError(
                    f"has {self.atoms:,} atoms, but the topology has {len(topology.atoms):,}{solute}. "
                    "Give the topology or structure that holds exactly the trajectory's atoms."
                )
            if not self.frames:
                raise InputError("holds no frames. Leave it out.")
            self._clock = Clock(self._source, interval_ps, stride)
            self.interval_ps = self._clock.interval_ps
            self._judge_box()
            self._molecules(solute_only=len(topology.solute) > 0)  # so that a wrong topology is refused now

    @property
    def notes(self) -> list[str]:
        """What was assumed or ignored. Complete once every chunk has been read."""
        return [f"{self.name} {note}" for note in dict.fromkeys(self._clock.notes + self._notes)]

    def chunks(
        self, frames: int, *, solute_only: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Coordinates (frames, atoms, 3) and boxes (frames, 3, 3) or None; the last chunk may be shorter.

        `solute_only` leaves out the solvent, and so saves the work of making it whole.
        """
        latest = np.empty(0)
        for start in range(0, self.frames, frames):
            with naming(self.name):
                read = self._read(start, min(start + frames, self.frames), solute_only)
                if read.times_ps is not None:
                    self._clock.check(
                        np.concatenate([latest, read.times_ps]), (start - len(latest)) * self.stride
                    )
                    latest = read.times_ps[-1:]
                chunk = self._mend(read, start, solute_only)
            yield chunk

    def frame(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Coordinates (atoms, 3) and box of one frame, counted after the stride."""
        index = range(self.frames)[index]
        with naming(self.name):
            xyz, boxes = self._mend(self._read(index, index + 1), index, solute_only=False)
        return xyz[0], None if boxes is None else boxes[0]

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _judge_box(self) -> None:
        """Decide from the first frame whether the file's boxes are real."""
        xyz, boxes, _ = self._read(0, 1)
        self._periodic = boxes is not None and bool(boxes.any())
        if boxes is None or not self._periodic:
            return
        objection = why_dummy(boxes[0], self.atoms)
        if not objection and self.atoms == len(self._topology.solute):
            stored, molecules = xyz.copy(), self._molecules(solute_only=True)
            molecules.make_whole(xyz, boxes)
            if np.array_equal(xyz, stored):  # a box that mends a split molecule is real
                objection = why_stale(xyz[0], boxes[0], self.whole and bool(molecules.labels.any()))
        if objection:
            self._periodic, self._known_molecules = False, {}
            sides = " × ".join(f"{side:.3g}" for side in np.linalg.norm(boxes[0], axis=1))
            self._notes.append(f"has a box of {sides} nm, which is ignored because {objection}.")

    def _molecules(self, solute_only: bool) -> Molecules:
        """The molecules, by those bonds that the first frame bears out."""
        if solute_only not in self._known_molecules:
            topology = solute_topology(self._topology) if solute_only else self._topology
            xyz, boxes, _ = self._read(0, 1, solute_only)
            belied = false_bonds(topology, xyz[0], boxes[0] if self._periodic and boxes is not None else None)
            if belied.any():
                example = _describe_bond(topology, topology.bonds[belied.argmax()])
                if belied.sum() > max(2, _MOST_FALSE_BONDS * len(belied)):
                    raise InputError(
                        f"does not fit the topology: {belied.sum():,} bonds are far too long, such as "
                        f"{example}. Give the topology that has the trajectory's atoms in the same order."
                    )
                self._notes.append(
                    f"has atoms too far apart for {belied.sum()} of the topology's bonds, such as {example}. "
                    "They are taken as not bonded."
                )
            self._known_molecules[solute_only] = Molecules(without_bonds(topology, belied))
        return self._known_molecules[solute_only]

    def _read(self, start: int, stop: int, solute_only: bool = False) -> Frames:
        """Frames as stored, by their numbers after the stride."""
        if self.stride == 1:
            read = self._source.read(start, stop)
        else:
            atoms_per_stride = self.stride * self.atoms
            batch = _ATOMS_PER_READ // atoms_per_stride if atoms_per_stride < _CHEAP_TO_SKIP_ATOMS else 1
            pieces = []
            for first in range(start, stop, batch):
                span = self._source.read(
                    first * self.stride, (min(first + batch, stop) - 1) * self.stride + 1
                )
                pieces.append([None if part is None else part[:: self.stride].copy() for part in span])
            read = Frames._make(
                None if any(part is None for part in parts) else np.concatenate(parts)
                for parts in zip(*pieces, strict=True)
            )

        xyz = read.xyz
        # The sum of squares clears nearly every chunk, in one quick pass.
        if not (np.vdot(xyz, xyz) < LARGEST_COORDINATE_NM**2 or np.abs(xyz).max() < LARGEST_COORDINATE_NM):
            frame = start + (np.abs(xyz) < LARGEST_COORDINATE_NM).all(axis=(1, 2)).argmin()
            raise InputError(
                f"has NaN or enormous coordinates in frame {frame * self.stride:,}: the simulation blew up. "
                "Save the frames before that to a new file."
            )
        if self.atoms > 1:
            empty = [frame for frame in np.flatnonzero(xyz[:, 0, 0] == xyz[:, -1, 0]) if not xyz[frame].any()]
            if empty:
                raise InputError(
                    f"has only zeros in frame {(start + empty[0]) * self.stride:,}, which was never written. "
                    "Save the frames before that to a new file."
                )
        if solute_only and self.atoms > len(self._topology.solute):
            return read._replace(xyz=xyz.take(self._topology.solute, axis=1))
        return read

    def _mend(self, read: Frames, start: int, solute_only: bool) -> tuple[np.ndarray, np.ndarray | None]:
        xyz, boxes = read.xyz, read.boxes if self._periodic else None
        if self._periodic:
            has_box = np.zeros(1, bool) if boxes is None else usable(boxes)
            if not has_box.all():
                raise InputError(
                    f"starts with a periodic box, but has none in frame "
                    f"{(start + has_box.argmin()) * self.stride:,}. If it joins separate runs, give them as "
                    "separate files."
                )
        molecules = self._molecules(solute_only or self.atoms == len(self._topology.solute))
        broken = molecules.make_whole(xyz, boxes)
        if len(broken):
            frame, bond = broken[0, 0], _describe_bond(molecules.topology, broken[0, 1:])
            raise InputError(
                f"has a broken molecule in frame {(start + frame) * self.stride:,}, at "
                f"{bond}, and no box that mends it. Give the trajectory as "
                "it was before it was superposed or lost its box, and check that the topology is its own."
            )
        if boxes is not None:
            molecules.gather_solute(xyz, boxes)
        return xyz, boxes


def _describe_bond(topology: Topology, ends: np.ndarray) -> str:
    return "–".join(map(topology.atom_label, ends))


def _open(path: Path) -> Source:
    match trajectory_format(path):
        case "xtc":
            return XtcSource(path)
        case "trr":
            return TrrSource(path)
        case "dcd":
            return DcdSource(path)
        case "netcdf":
            from tsdar_worker.trajectories.netcdf import NetcdfSource

            return NetcdfSource(path)
        case "hdf5":
            from tsdar_worker.trajectories.hdf5 import Hdf5Source

            return Hdf5Source(path)
    raise InputError(
        "is not a trajectory in XTC, DCD, TRR, Amber NetCDF or mdtraj HDF5 format. If it is compressed, "
        "unpack it; otherwise convert it, for example with mdconvert."
    )
