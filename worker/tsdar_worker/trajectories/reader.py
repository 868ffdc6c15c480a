"""A trajectory file of any format as a stream of checked frames, with its molecules whole."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from tsdar.errors import InputError
from tsdar_worker.molecules import Molecules, false_bonds, solute_topology, without_bonds
from tsdar_worker.prepared import Topology
from tsdar_worker.trajectories.boxes import overlaps_own_image, usable, why_dummy
from tsdar_worker.trajectories.dcd import DcdSource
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
        self._notes: list[str] = []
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
            self._study_first_frame(topology)

    @property
    def notes(self) -> list[str]:
        """What was assumed or ignored. Complete once every chunk has been read."""
        return [f"{self.name} {note}" for note in self._clock.notes + self._notes]

    def chunks(self, frames: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Coordinates (frames, atoms, 3) and boxes (frames, 3, 3) or None; the last chunk may be shorter."""
        latest = np.empty(0)
        for start in range(0, self.frames, frames):
            with naming(self.name):
                read = self._read(start, min(start + frames, self.frames))
                if read.times_ps is not None:
                    self._clock.check(
                        np.concatenate([latest, read.times_ps]), (start - len(latest)) * self.stride
                    )
                    latest = read.times_ps[-1:]
                chunk = self._mend(read, start)
            yield chunk

    def frame(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Coordinates (atoms, 3) and box of one frame, counted after the stride."""
        index = range(self.frames)[index]
        with naming(self.name):
            xyz, boxes = self._mend(self._read(index, index + 1), index)
        return xyz[0], None if boxes is None else boxes[0]

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _study_first_frame(self, system: Topology) -> None:
        """Decide whether the box is real, and which bonds are."""
        self._topology = system if self.whole else solute_topology(system)
        has_solvent = len(system.solute) < len(system.atoms)
        xyz, boxes, _ = self._read(0, 1)
        box = boxes[0] if boxes is not None and boxes.any() else None
        objection = None if box is None else why_dummy(box, self.atoms, has_solvent)
        self._periodic = box is not None and not objection

        belied = false_bonds(self._topology, xyz[0], box if self._periodic else None)
        if belied.any():
            example = self._describe_bond(*self._topology.bonds[belied.argmax()])
            if belied.sum() > max(2, _MOST_FALSE_BONDS * len(belied)):
                raise InputError(
                    f"does not fit the topology: {belied.sum():,} bonds are far too long, such as {example}. "
                    "Give the topology that has the trajectory's atoms in the same order."
                )
            self._notes.append(
                f"belies {belied.sum()} of the topology's bonds, such as {example}: they are ignored."
            )
        self._molecules = Molecules(without_bonds(self._topology, belied))

        if self._periodic and boxes is not None and len(self._topology.solute) == self.atoms:
            stored = xyz.copy()
            self._molecules.make_whole(xyz, boxes)
            # A box that mends a split molecule is real.
            if np.array_equal(xyz, stored) and overlaps_own_image(xyz[0], boxes[0]):
                self._periodic, objection = False, "the atoms would overlap their own periodic images"
        if objection and box is not None:
            sides = " × ".join(f"{side:.3g}" for side in np.linalg.norm(box, axis=1))
            self._notes.append(f"has a box of {sides} nm, which is ignored because {objection}.")

    def _read(self, start: int, stop: int) -> Frames:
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
        if not -LARGEST_COORDINATE_NM < xyz.min() <= xyz.max() < LARGEST_COORDINATE_NM:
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
        return read

    def _mend(self, read: Frames, start: int) -> tuple[np.ndarray, np.ndarray | None]:
        xyz, boxes = read.xyz, read.boxes if self._periodic else None
        if self._periodic:
            has_box = np.zeros(1, bool) if boxes is None else usable(boxes)
            if not has_box.all():
                raise InputError(
                    f"starts with a periodic box, but has none in frame "
                    f"{(start + has_box.argmin()) * self.stride:,}. If it joins separate runs, give them as separate files."
                )
        broken = self._molecules.make_whole(xyz, boxes)
        if len(broken):
            frame, first, second = broken[0]
            raise InputError(
                f"has a broken molecule in frame {(start + frame) * self.stride:,}, at "
                f"{self._describe_bond(first, second)}, and no box that mends it. Give the trajectory as "
                "it was before it was superposed or lost its box, and check that the topology is its own."
            )
        if boxes is not None:
            self._molecules.gather_solute(xyz, boxes)
        return xyz, boxes

    def _describe_bond(self, *atoms: int) -> str:
        ends = []
        for atom in atoms:
            residue, name, _ = self._topology.atoms[atom]
            ends.append("{1}{2}:".format(*self._topology.residues[residue]) + name)
        return "–".join(ends)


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
