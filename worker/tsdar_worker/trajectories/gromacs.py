"""XTC and TRR files. Their frames vary in length, so opening one walks over every frame's header."""

import struct
from array import array
from pathlib import Path

import numpy as np

from tsdar.errors import InputError
from tsdar_worker import xtc
from tsdar_worker.trajectories.formats import TRR_MAGIC
from tsdar_worker.trajectories.source import MAX_FRAMES, Frames, Source, check_limits, truncated

_BLOCK_BYTES = 1 << 16
_MOST_PACKED_BYTES_PER_ATOM = 13
_SEEK_FROM_ATOMS = 5_000  # skipping over a frame of so many is quicker than reading it

# After the version string: the bytes of box, virial, pressure, x, v and f; then atoms and step.
_TRR_HEADER = struct.Struct(">4s28x3i8x5i4x")


class XtcSource(Source):
    def __init__(self, path: Path) -> None:
        size, offset, offsets = path.stat().st_size, 0, array("q")
        with path.open("rb") as file:
            signature = file.read(8)  # the magic number and the atom count, which start every frame
            self.atoms = int.from_bytes(signature[4:])
            check_limits(self.atoms, 0)
            while len(offsets) <= MAX_FRAMES:
                file.seek(offset)
                block = file.read(_BLOCK_BYTES if self.atoms < _SEEK_FROM_ATOMS else xtc.HEADER_BYTES)
                bounds = np.array(xtc.frame_bounds(block), np.int64)
                openings = np.frombuffer(block, np.uint8)[bounds[:-1, None] + np.arange(8)].view("V8")[:, 0]
                # The decoder trusts a frame's length, and would overrun its buffer.
                fitting = np.diff(bounds) <= xtc.HEADER_BYTES + _MOST_PACKED_BYTES_PER_ATOM * self.atoms
                sound = np.logical_and.accumulate(fitting & (openings == np.void(signature))).sum()
                if not sound:
                    break
                offsets.frombytes((offset + bounds[:sound]).tobytes())
                offset += int(bounds[sound])
        self.frames = len(offsets)
        check_limits(self.atoms, self.frames)
        if offset != size:
            raise truncated(self.frames - (offset > size))
        with path.open("rb") as file:
            self._file = xtc.reopen(file)
        self._file.offsets = np.frombuffer(offsets, np.int64)
        self.counts_steps = bool(np.ptp(self._file.read(2)[2]) > 1)

    def read(self, start: int, stop: int) -> Frames:
        self._file.seek(start)
        xyz, times, _, boxes = self._file.read(stop - start)
        return Frames(xyz, boxes, times)

    def close(self) -> None:
        self._file.close()


class TrrSource(Source):
    """Leaves out frames that hold only velocities or forces, for which mdtraj makes up coordinates."""

    def __init__(self, path: Path) -> None:
        self._path, self._offsets = path, array("q")
        size, offset = path.stat().st_size, 0
        first: tuple[int, ...] = ()
        with path.open("rb", buffering=65_536) as file:
            while offset + _TRR_HEADER.size <= size and len(self._offsets) <= MAX_FRAMES:
                file.seek(offset)
                magic, box, virial, pressure, x, v, f, atoms, step = _TRR_HEADER.unpack(
                    file.read(_TRR_HEADER.size)
                )
                real = (x or v or f) // (3 * atoms) if atoms > 0 else 0
                if magic != TRR_MAGIC or real not in (4, 8) or min(box, virial, pressure, x, v, f) < 0:
                    break
                if x:
                    shape = (atoms, real, box, virial + pressure)
                    if not first:
                        check_limits(atoms, 0)
                        first, first_step = shape, step
                    if shape != first:
                        break
                    self._offsets.append(offset + _TRR_HEADER.size)
                    if len(self._offsets) == 2:
                        self.counts_steps = step - first_step > 1
                offset += _TRR_HEADER.size + 2 * real + box + virial + pressure + x + v + f
        self.frames = len(self._offsets)
        check_limits(1, self.frames)
        if offset != size:
            raise truncated(max(0, self.frames - (offset > size)))
        if not first:
            raise InputError("holds only velocities or forces. Give a trajectory with coordinates.")
        self.atoms, real, box, skipped = first
        self._real, self._has_box = f">f{real}", bool(box)
        self._bytes = 2 * real + box + skipped + 3 * self.atoms * real  # time, λ, box, tensors, coordinates

    def read(self, start: int, stop: int) -> Frames:
        raw = np.empty((stop - start, self._bytes), np.uint8)
        with self._path.open("rb") as file:
            for row, offset in zip(raw, self._offsets[start:stop], strict=True):
                file.seek(offset)
                file.readinto(row.data)
        values = raw.view(self._real)
        xyz = values[:, -3 * self.atoms :].astype(np.float32).reshape(-1, self.atoms, 3)
        boxes = values[:, 2:11].astype(np.float32).reshape(-1, 3, 3) if self._has_box else None
        return Frames(xyz, boxes, values[:, 0].astype(float))
