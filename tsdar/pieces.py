"""Pieces of segments as the science sees them, and the names of their frames."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tsdar.records import Record

FrameId = tuple[int, int]  # segment, frame

# Pieces are sampled in windows of this many frames, so that a long lag still finds its pairs.
WINDOW_FRAMES = 10_000
NEIGHBOUR_FRAMES = 10  # frames of one segment that are closer than this are not distinct


class Piece(Record):
    """Consecutive frames of one segment. A short segment is one piece."""

    segment: int
    first_frame: int
    features: np.ndarray  # (frames, features)
    whole: np.ndarray  # (frames,) True where every atom is stored, so that the frame can be a seed
    spacing: int = 1  # between its frames, in the campaign's frame intervals; more in a coarser import
    walker: bool = False  # then the frames are places that were reached, not a trajectory
    balanced: np.ndarray | None = None  # (frames,) of a ridge walker: where it had just fallen both ways
    energies_kt: np.ndarray | None = None  # (frames,) potential; of a walker only
    # In a seeded segment's first piece: its seed.
    parent: FrameId | None = None
    parent_features: np.ndarray | None = None
    parent_energy_kt: float = math.nan  # potential
    follows_parent: bool = True  # by one frame interval. Of an import, that is not known.

    @property
    def key(self) -> FrameId:
        return self.segment, self.first_frame

    @property
    def refining(self) -> bool:
        return self.balanced is not None

    @property
    def start(self) -> np.ndarray:
        return self.features[0] if self.parent_features is None else self.parent_features


def batches(pieces: Iterable[Piece], frames: int) -> Iterator[list[Piece]]:
    """Lists of about so many frames."""
    batch: list[Piece] = []
    room = frames
    for piece in pieces:
        batch.append(piece)
        if (room := room - len(piece.features)) <= 0:
            yield batch
            batch, room = [], frames
    if batch:
        yield batch


def apart_in_time(ranked: Sequence[FrameId], taken: Sequence[FrameId] = ()) -> list[int]:
    """The places of those frames that are not neighbours of an earlier one, or of one that is `taken`."""
    ruled_out: dict[int, set[int]] = defaultdict(set)
    rows = []
    for row, (segment, frame) in enumerate([*taken, *ranked], -len(taken)):
        if row < 0 or frame not in ruled_out[segment]:
            ruled_out[segment].update(range(frame - NEIGHBOUR_FRAMES + 1, frame + NEIGHBOUR_FRAMES))
            rows.append(row)
    return rows[len(taken) :]
