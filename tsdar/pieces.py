"""Pieces of segments as the science sees them, and the bounded sample of them that a round trains on."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from tsdar.records import Record

FrameId = tuple[int, int]  # segment, frame

# Pieces are sampled in windows of this many frames, so that a long lag still finds its pairs.
WINDOW_FRAMES = 10_000


class Piece(Record):
    """Consecutive frames of one segment. A short segment is one piece."""

    segment: int
    first_frame: int
    features: np.ndarray  # (frames, features)
    whole: np.ndarray  # (frames,) True where every atom is stored, so that the frame can be a seed
    spacing: int = 1  # between its frames, in the campaign's frame intervals; more in a coarser import
    walker: bool = False  # then the frames are places that were reached, not a trajectory
    # In a seeded segment's first piece: its seed, one frame interval before frame 0.
    parent: FrameId | None = None
    parent_features: np.ndarray | None = None
    parent_energy_kt: float = math.nan  # potential

    @property
    def key(self) -> FrameId:
        return self.segment, self.first_frame

    @property
    def start(self) -> np.ndarray:
        return self.features[0] if self.parent_features is None else self.parent_features


@dataclass(frozen=True)
class Stretch:
    """Unbroken dynamics: consecutive pieces, after their seed. What a seed does next is training data too."""

    pieces: list[Piece]
    stride: int

    def features(self) -> np.ndarray:
        seed = self.pieces[0].parent_features
        parts = ([] if seed is None else [seed[None]]) + [piece.features for piece in self.pieces]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts))[:: self.stride]

    def frame(self, row: int) -> tuple[FrameId, bool]:
        """Which frame a row of `features()` is, and whether that frame is whole."""
        first, row = self.pieces[0], row * self.stride
        if first.parent is not None:
            if row == 0:
                return first.parent, True
            row -= 1
        whole = np.concatenate([piece.whole for piece in self.pieces])
        return (first.segment, first.first_frame + row), bool(whole[row])


def stretches(pieces: Sequence[Piece], spacing: int) -> list[Stretch]:
    """The stretches that can be thinned to frames `spacing` intervals apart."""
    joined: list[Stretch] = []
    end = None
    for piece in sorted((p for p in pieces if spacing % p.spacing == 0), key=lambda piece: piece.key):
        if piece.key != end:
            joined.append(Stretch([], spacing // piece.spacing))
        joined[-1].pieces.append(piece)
        end = (piece.segment, piece.first_frame + len(piece.features))
    return joined


def best_spacing(pieces: Sequence[Piece], lag: int | None) -> int:
    """The spacing of frames, among those that divide `lag`, at which the most dynamics can be trained on."""

    def usable_time(spacing: int) -> int:
        times = (
            piece.spacing * (len(piece.features) - 1) for piece in pieces if spacing % piece.spacing == 0
        )
        return sum(time // spacing * spacing for time in times)

    spacings = {piece.spacing for piece in pieces}
    return max(
        sorted(spacing for spacing in spacings if not lag or lag % spacing == 0), key=usable_time, default=1
    )


def stratified_sample(
    pieces: Sequence[Piece],
    max_frames: int,
    strata_of: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> list[Piece]:
    """About `max_frames` frames at most, spread evenly over the places where their dynamics started.

    Choosing by where a segment started, never by where it went, leaves the dynamics unbiased.
    """
    if sum(len(piece.features) for piece in pieces) <= max_frames:
        return list(pieces)
    by_window = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: piece.key):
        by_window[piece.segment, piece.first_frame // WINDOW_FRAMES].append(piece)
    windows = list(by_window.values())
    strata = strata_of(np.stack([window[0].start for window in windows]))
    by_stratum = defaultdict(list)
    for index in rng.permutation(len(windows)):
        by_stratum[strata[index]].append(windows[index])

    sample: list[Piece] = []
    frames = 0
    for window in filter(None, chain.from_iterable(zip_longest(*by_stratum.values()))):
        if frames >= max_frames:
            break
        sample += window
        frames += sum(len(piece.features) for piece in window)
    return sample
