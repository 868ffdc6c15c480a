"""Pieces of segments as the science sees them, and the bounded sample of them that a round trains on."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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


@dataclass(frozen=True)
class Stretch:
    """Unbroken dynamics: consecutive pieces, after their seed. What a seed does next is training data too."""

    pieces: list[Piece]
    stride: int

    def features(self) -> np.ndarray:
        seed = self.pieces[0].parent_features if self.pieces[0].follows_parent else None
        parts = ([] if seed is None else [seed[None]]) + [piece.features for piece in self.pieces]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts))[:: self.stride]

    def frame(self, row: int) -> tuple[FrameId, bool]:
        """Which frame a row of `features()` is, and whether that frame is whole."""
        first, row = self.pieces[0], row * self.stride
        if first.parent is not None and first.follows_parent:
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
    """The spacing of frames, among those that divide `lag`, that leaves the most pairs to train on."""

    def pairs(spacing: int) -> int:
        usable = (piece for piece in pieces if spacing % piece.spacing == 0)
        return sum(piece.spacing * (len(piece.features) - 1) // spacing for piece in usable)

    spacings = sorted({piece.spacing for piece in pieces if not lag or lag % piece.spacing == 0})
    return max(spacings, key=pairs, default=1)


def stratified_sample(
    pieces: Iterable[Piece],
    max_frames: int,
    strata_of: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> list[Piece]:
    """About `max_frames` frames at most, spread evenly over the places where their dynamics started.

    Choosing by where a segment started, never by where it went, leaves the dynamics unbiased. No more than
    twice the sample is held at once.
    """
    luck: dict[FrameId, float] = defaultdict(rng.random)  # drawn once, so early pieces are not thinned twice

    def thinned(held: list[Piece]) -> list[Piece]:
        if _frames(held) <= max_frames:
            return held
        windows = defaultdict(list)
        for piece in sorted(held, key=lambda piece: piece.key):
            windows[piece.segment, piece.first_frame // WINDOW_FRAMES].append(piece)
        keys = sorted(windows, key=luck.__getitem__)
        by_stratum = defaultdict(list)
        for key, stratum in zip(
            keys, strata_of(np.stack([windows[key][0].start for key in keys])), strict=True
        ):
            by_stratum[stratum].append(windows[key])

        sample: list[Piece] = []
        room = max_frames
        for window in filter(None, chain.from_iterable(zip_longest(*by_stratum.values()))):
            if room <= 0:
                break
            sample += window
            room -= _frames(window)
        return sample

    held: list[Piece] = []
    for batch in batches(pieces, max_frames):
        held = thinned(held + batch)
    return held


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


def _frames(pieces: list[Piece]) -> int:
    return sum(len(piece.features) for piece in pieces)
