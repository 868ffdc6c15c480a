"""Frames as XTC bytes, the form in which they are stored: coordinates to 0.001 nm, and boxes in full."""

import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mdtraj.formats import XTCTrajectoryFile

HEADER_BYTES = 92
_LARGEST_UNCOMPRESSED = 9
LARGEST_COORDINATE_NM = 1e6  # thousandths of a nm, and their differences, must fit 32 bits


def frame_bytes(data: bytes, start: int = 0) -> int:
    """The length of the frame whose header begins at `start`."""
    (atoms,) = struct.unpack_from(">i", data, start + 4)
    if atoms <= _LARGEST_UNCOMPRESSED:
        return 56 + 12 * atoms
    (packed,) = struct.unpack_from(">I", data, start + HEADER_BYTES - 4)
    return HEADER_BYTES + packed + -packed % 4


def encode(
    xyz: np.ndarray,
    boxes: np.ndarray | None,
    times_ps: np.ndarray | None = None,
    steps: np.ndarray | None = None,
) -> bytes:
    """Pack coordinates (frames, atoms, 3) and boxes (frames, 3, 3). Results can be joined end to end."""
    if not np.abs(xyz).max() < LARGEST_COORDINATE_NM:
        raise ValueError("coordinates that are not finite, or beyond a millimetre, cannot be stored as XTC")
    # mdtraj's codec works only on named files.
    with tempfile.NamedTemporaryFile() as scratch:
        with XTCTrajectoryFile(scratch.name, "w") as file:
            file.write(
                np.asarray(xyz, np.float32),
                time=None if times_ps is None else np.asarray(times_ps, np.float32),
                step=None if steps is None else np.asarray(steps, np.int32),
                box=None if boxes is None else np.asarray(boxes, np.float32),
            )
        return Path(scratch.name).read_bytes()


def decode(data: bytes, frames: Sequence[int] | None = None) -> tuple[np.ndarray, np.ndarray | None]:
    """Coordinates and boxes (None if there are none) of all the frames, or of `frames` in the order given."""
    starts = [0]
    while starts[-1] < len(data):
        starts.append(starts[-1] + frame_bytes(data, starts[-1]))
    if starts[-1] != len(data):
        raise ValueError("the XTC data ends within a frame")
    count = len(starts) - 1
    if frames is not None:
        chosen = [range(count)[frame] for frame in frames]
        if not chosen:
            xyz, boxes = decode(data, [0])
            return xyz[:0], None if boxes is None else boxes[:0]
        data, count = b"".join(data[starts[frame] : starts[frame + 1]] for frame in chosen), len(chosen)
    with tempfile.NamedTemporaryFile() as scratch:
        scratch.write(data)
        scratch.flush()
        with XTCTrajectoryFile(scratch.name) as file:
            xyz, _, _, boxes = file.read(count)
    return xyz, boxes if boxes is not None and boxes.any() else None
