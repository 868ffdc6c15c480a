"""DCD files, read and written as NumPy records.

mdtraj's DCD code hides the header's time step, writes a false one, passes over a truncated frame, and prints.
"""

import re
import struct
from pathlib import Path

import numpy as np

from tsdar.errors import InputError
from tsdar_worker.trajectories.source import Frames, Source, boxes_from_cells, check_limits, truncated

_AKMA_PS = 0.04888821
_TITLE = b"Created by tsdar"
# Simulation engines record their true step. Converters (VMD, catdcd, mdtraj, cpptraj) make one up.
_ENGINES = re.compile(rb"created by (openmm|namd|user:|tsdar)", re.IGNORECASE)
_NAMD_VERSION = 24  # what every program but CHARMM claims; later versions store the cell as a matrix
_LONGEST_TITLE = 1 << 20

# Places among the header's twenty numbers, and among the cell's six.
_FRAMES, _STEPS_PER_FRAME, _FIXED, _TIMESTEP, _HAS_CELL, _HAS_FOURTH, _VERSION = 0, 2, 8, 9, 10, 11, 19
_LENGTHS, _ANGLES = [0, 2, 5], [4, 3, 1]


def _frame_layout(atoms: int, has_cell: bool, marker: str = "<i4", axes: int = 3) -> np.dtype:
    """Fortran records, each between two markers that give its length."""

    def record(kind: str, count: int) -> list[tuple]:
        return [("opening", marker), ("values", marker[0] + kind, (count,)), ("closing", marker)]

    cell: list[tuple] = [("cell", record("f8", 6))] if has_cell else []
    return np.dtype([*cell, ("axes", record("f4", atoms), (axes,))])


class DcdSource(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            opening = file.read(8)
            width = 4 if opening.endswith(b"CORD") else 8
            order = "<" if opening[0] else ">"
            marker = f"{order}i{width}"

            def record() -> bytes:
                length = int(np.frombuffer(file.read(width), marker)[0])
                if not 0 <= length <= _LONGEST_TITLE:
                    raise truncated()
                return file.read(length + width)[:length]

            file.seek(0)
            header, title = struct.unpack(f"{order}4x9if10i", record()), record()
            (self.atoms,) = struct.unpack(f"{order}i", record())
            self._start = file.tell()

        check_limits(self.atoms, 0)
        if header[_FIXED]:
            raise InputError("leaves its fixed atoms out of its frames. Convert it with mdconvert or catdcd.")
        self._version = header[_VERSION]  # zero for X-PLOR, whose header has no flags
        self._has_cell = bool(self._version and header[_HAS_CELL])
        axes = 4 if self._version and header[_HAS_FOURTH] else 3
        self._layout = _frame_layout(self.atoms, self._has_cell, marker, axes)
        # The header's count is often stale, so the size decides.
        self.frames, rest = divmod(path.stat().st_size - self._start, self._layout.itemsize)
        check_limits(self.atoms, self.frames)
        if rest:
            raise truncated(self.frames)
        if (
            self._version
            and header[_STEPS_PER_FRAME] > 1
            and header[_TIMESTEP] > 0
            and _ENGINES.search(title)
        ):
            self.header_interval_ps = header[_STEPS_PER_FRAME] * header[_TIMESTEP] * _AKMA_PS

    def read(self, start: int, stop: int) -> Frames:
        offset = self._start + start * self._layout.itemsize
        records = np.fromfile(self._path, self._layout, stop - start, offset=offset)
        damaged = records["axes"]["closing"][:, -1] != 4 * self.atoms
        if damaged.any():
            raise truncated(start + int(damaged.argmax()))
        xyz = np.empty((len(records), self.atoms, 3), np.float32)
        for axis in range(3):
            np.multiply(records["axes"]["values"][:, axis], np.float32(0.1), out=xyz[:, :, axis])
        if not self._has_cell:
            return Frames(xyz, None, None)

        cells = records["cell"]["values"]
        lengths, angles = cells[:, _LENGTHS] / 10, cells[:, _ANGLES]
        if self._version > _NAMD_VERSION and angles.any() and not (angles > 45).all():
            return _upright(xyz, cells[:, [[0, 1, 3], [1, 2, 4], [3, 4, 5]]] / 10)
        cosines = angles if (np.abs(angles) <= 1).all() else np.cos(np.radians(angles))
        return Frames(xyz, boxes_from_cells(lengths, cosines), None)


def _upright(xyz: np.ndarray, symmetric_boxes: np.ndarray) -> Frames:
    """Turn CHARMM's frames so that the first box vector lies along x, and the second in the xy plane."""
    boxes = np.linalg.cholesky(symmetric_boxes @ symmetric_boxes.mT)
    rotations = np.linalg.solve(symmetric_boxes, boxes)
    return Frames(xyz @ rotations.astype(np.float32), boxes.astype(np.float32), None)


def encode_header(atoms: int, has_cell: bool, frames: int, interval_ps: float, steps_per_frame: int) -> bytes:
    numbers: list[float] = [0] * 20
    numbers[_FRAMES], numbers[_HAS_CELL], numbers[_VERSION] = frames, has_cell, _NAMD_VERSION
    numbers[_STEPS_PER_FRAME], numbers[_TIMESTEP] = steps_per_frame, interval_ps / steps_per_frame / _AKMA_PS
    records = [
        struct.pack("<4s9if10i", b"CORD", *numbers),
        struct.pack("<i160s", 2, _TITLE.ljust(160)),
        struct.pack("<i", atoms),
    ]
    return b"".join(struct.pack(f"<i{len(data)}si", len(data), data, len(data)) for data in records)


def encode_frames(xyz: np.ndarray, boxes: np.ndarray | None) -> bytes:
    records = np.empty(len(xyz), _frame_layout(xyz.shape[1], boxes is not None))
    records["axes"]["opening"] = records["axes"]["closing"] = 4 * xyz.shape[1]
    records["axes"]["values"] = 10 * xyz.mT
    if boxes is not None:
        lengths = np.linalg.norm(boxes, axis=2)
        directions = boxes / lengths[:, :, None]
        records["cell"]["opening"] = records["cell"]["closing"] = 48
        records["cell"]["values"][:, _LENGTHS] = 10 * lengths
        records["cell"]["values"][:, _ANGLES] = (directions[:, [1, 0, 0]] * directions[:, [2, 2, 1]]).sum(
            axis=2
        )
    return records.tobytes()
