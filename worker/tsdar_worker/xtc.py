"""Frames as XTC bytes, the form in which they are stored: coordinates to 0.001 nm, and boxes in full."""

import os
import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from mdtraj.formats import XTCTrajectoryFile

HEADER_BYTES = 92
_LARGEST_UNCOMPRESSED = 9
LARGEST_COORDINATE_NM = 1e6  # thousandths of a nm, and their differences, must fit 32 bits


def frame_bounds(data: bytes) -> list[int]:
    """Where each frame starts whose header is within `data`, and then where the last of them ends."""
    atoms = int.from_bytes(data[4:8])
    if atoms <= _LARGEST_UNCOMPRESSED:
        length = 56 + 12 * atoms
        return list(range(0, len(data) + length - 55, length))
    bounds, start, last, packed_bytes = [0], 0, len(data) - HEADER_BYTES, struct.Struct(">88xI").unpack_from
    while start <= last:
        start += (packed_bytes(data, start)[0] + 95) & -4  # the header, and padding to four bytes
        bounds.append(start)
    return bounds


def reopen(file: IO[bytes]) -> XTCTrajectoryFile:
    """mdtraj's reader on an open file. By its descriptor, since mdtraj takes only names in ASCII."""
    file.flush()
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return XTCTrajectoryFile(f"/dev/fd/{file.fileno()}")


def encode(
    xyz: np.ndarray,
    boxes: np.ndarray | None,
    times_ps: np.ndarray | None = None,
    steps: np.ndarray | None = None,
) -> bytes:
    """Pack coordinates (frames, atoms, 3) and boxes (frames, 3, 3). Results can be joined end to end."""
    if not np.abs(xyz).max() < LARGEST_COORDINATE_NM:
        raise ValueError("coordinates that are not finite, or beyond a millimetre, cannot be stored as XTC")
    with tempfile.TemporaryDirectory() as folder:  # mdtraj writes only to a file that it makes itself
        scratch = Path(folder, "frames.xtc")
        with XTCTrajectoryFile(str(scratch), "w") as file:
            file.write(
                np.asarray(xyz, np.float32),
                time=None if times_ps is None else np.asarray(times_ps, np.float32),
                step=None if steps is None else np.asarray(steps, np.int32),
                box=None if boxes is None else np.asarray(boxes, np.float32),
            )
        return scratch.read_bytes()


def decode(data: bytes, frames: Sequence[int] | None = None) -> tuple[np.ndarray, np.ndarray | None]:
    """Coordinates and boxes (None if there are none) of all the frames, or of `frames` in the order given."""
    starts = frame_bounds(data)
    if starts[-1] != len(data):
        raise ValueError("the XTC data ends within a frame")
    count = len(starts) - 1
    if frames is not None:
        chosen = [range(count)[frame] for frame in frames]
        if not chosen:
            xyz, boxes = decode(data, [0])
            return xyz[:0], None if boxes is None else boxes[:0]
        data, count = b"".join(data[starts[frame] : starts[frame + 1]] for frame in chosen), len(chosen)
    with tempfile.TemporaryFile() as scratch:
        scratch.write(data)
        with reopen(scratch) as file:
            xyz, _, _, boxes = file.read(count)
    return xyz, boxes if boxes is not None and boxes.any() else None
