"""XTC and TRR files. Their frames vary in length, so opening one walks over every frame's header."""

import struct
from array import array
from pathlib import Path
from typing import IO

import numpy as np

from tsdar.errors import InputError
from tsdar_worker import xtc
from tsdar_worker.trajectories.formats import TRR_MAGIC
from tsdar_worker.trajectories.source import MAX_FRAMES, Frames, Source, check_limits, truncated

_BLOCK_BYTES = 1 << 17
_MOST_PACKED_BYTES_PER_ATOM = 13
_SEEK_FROM_ATOMS = 5_000  # skipping over a frame of so many is quicker than reading it

# After the version string: the bytes of box, virial, pressure, x, v and f; then the atom count.
_TRR_HEADER = struct.Struct(">4s28x3i8x4i8x")
_TRR_LAYOUT_BYTES = 68  # all that comes before the step


class XtcSource(Source):
    def __init__(self, path: Path) -> None:
        size, offset, offsets = path.stat().st_size, 0, array("q")
        with path.open("rb") as file:
            magic, self.atoms = struct.unpack(">2I", file.read(8))  # every frame starts with these
            check_limits(self.atoms, 0)
            while len(offsets) <= MAX_FRAMES:
                file.seek(offset)
                block = file.read(_BLOCK_BYTES if self.atoms < _SEEK_FROM_ATOMS else xtc.HEADER_BYTES)
                bounds = np.array(xtc.frame_bounds(block), np.int64)
                words, starts = np.frombuffer(block, ">u4", len(block) // 4), bounds[:-1] // 4
                alike = (words[starts] == magic) & (words[starts + 1] == self.atoms)
                # The decoder trusts a frame's length, and would overrun its buffer.
                fitting = np.diff(bounds) <= xtc.HEADER_BYTES + _MOST_PACKED_BYTES_PER_ATOM * self.atoms
                sound = np.logical_and.accumulate(fitting & alike).sum()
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
        size, offset, run = path.stat().st_size, 0, 1
        first: tuple[int, ...] = ()
        with path.open("rb") as file:
            while offset + _TRR_HEADER.size <= size and len(self._offsets) <= MAX_FRAMES:
                file.seek(offset)
                magic, *sizes, atoms = _TRR_HEADER.unpack(file.read(_TRR_HEADER.size))
                box, virial, pressure, x, v, f = sizes
                real = (x or v or f) // (3 * atoms) if atoms > 0 else 0
                if magic != TRR_MAGIC or real not in (4, 8) or min(sizes) < 0:
                    break
                length = _TRR_HEADER.size + 2 * real + sum(sizes)
                run = _run_of_like_frames(file, offset, length, most=2 * run)
                if x:
                    shape = (atoms, real, box, virial + pressure)
                    first = first or shape
                    if shape != first:
                        break
                    self._offsets.frombytes((offset + length * np.arange(run, dtype=np.int64)).tobytes())
                offset += run * length
            steps = []
            for start in self._offsets[:2]:
                file.seek(start + _TRR_LAYOUT_BYTES)
                steps.append(int.from_bytes(file.read(4)))
        self.counts_steps = len(steps) == 2 and steps[1] - steps[0] > 1
        self.frames = len(self._offsets)
        check_limits(first[0] if first else 1, self.frames)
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
                file.seek(offset + _TRR_HEADER.size)
                file.readinto(row.data)
        values = raw.view(self._real)
        xyz = values[:, -3 * self.atoms :].astype(np.float32).reshape(-1, self.atoms, 3)
        boxes = values[:, 2:11].astype(np.float32).reshape(-1, 3, 3) if self._has_box else None
        return Frames(xyz, boxes, values[:, 0].astype(float))


def _run_of_like_frames(file: IO[bytes], offset: int, length: int, most: int) -> int:
    """How many TRR frames from `offset` on have one layout. Small frames are too many to parse one by one."""
    most = min(most, _BLOCK_BYTES // length)
    if most < 2:
        return 1
    file.seek(offset)
    block = np.frombuffer(file.read(most * length), np.uint8)
    layouts = block[: len(block) // length * length].reshape(-1, length)[:, :_TRR_LAYOUT_BYTES]
    return max(1, int(np.logical_and.accumulate((layouts == layouts[:1]).all(axis=1)).sum()))
