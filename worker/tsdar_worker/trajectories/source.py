"""What the reader of each format provides, and the limits that they share."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tsdar.errors import InputError

MAX_ATOMS = 10_000_000
MAX_FRAMES = 20_000_000

_FAULTS_OF_BAD_FILES = (
    OSError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    OverflowError,
    struct.error,
)


class Frames(NamedTuple):
    xyz: np.ndarray  # (frames, atoms, 3), nm, float32, contiguous and writable
    boxes: np.ndarray | None  # (frames, 3, 3), nm, float32
    times_ps: np.ndarray | None  # (frames,)


class Source(ABC):
    """A file's frames as they are stored. An InputError's text continues a sentence that names the file."""

    atoms: int
    frames: int
    header_interval_ps: float | None = None  # for a format without times, where the header can be believed
    counts_steps = False  # its step numbers show that the times came from a simulation

    @abstractmethod
    def read(self, start: int, stop: int) -> Frames: ...

    def close(self) -> None:  # noqa: B027
        """Release what is held open, if anything."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turn whatever reading a bad file raises into an InputError that starts with the file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name} {error}") from None
    except PermissionError:
        raise InputError(f"{name} may not be read. Check its permissions.") from None
    except _FAULTS_OF_BAD_FILES as error:
        raise InputError(f"{name} {truncated()}") from error


def check_limits(atoms: int, frames: int) -> None:
    if not 0 < atoms <= MAX_ATOMS:
        raise InputError(f"claims {atoms:,} atoms, and the limit is {MAX_ATOMS:,}. Strip the solvent.")
    if frames > MAX_FRAMES:
        raise InputError(f"has more than the limit of {MAX_FRAMES:,} frames. Split it, or thin it.")


def truncated(whole_frames: int | None = None) -> InputError:
    where = "" if whole_frames is None else f" after {whole_frames:,} whole frames"
    return InputError(
        f"is truncated or damaged{where}. If it is still being written or copied, wait for that to end; "
        "otherwise save its whole frames to a new file."
    )


def boxes_from_cells(lengths: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Boxes (frames, 3, 3) from lengths (frames, 3) and the cosines of α, β and γ. NaN where impossible."""
    alpha, beta, gamma = np.where(np.abs(cosines) < 1e-6, 0, cosines).T
    boxes = np.zeros((len(lengths), 3, 3), np.float32)
    with np.errstate(all="ignore"):
        sine = np.sqrt(1 - gamma * gamma)
        tilt = (alpha - beta * gamma) / sine
        rows = [[1], [gamma, sine], [beta, tilt, np.sqrt(1 - beta * beta - tilt * tilt)]]
        for vector, row in enumerate(rows):
            for axis, direction in enumerate(row):
                boxes[:, vector, axis] = lengths[:, vector] * direction
    return boxes
