"""The bounded sample of a campaign's dynamics that a round trains on."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from tsdar.findings import TrainingSettings
from tsdar.frontier import Frontier
from tsdar.pieces import WINDOW_FRAMES, FrameId, Piece, batches

LATEST_WALKS = 500  # whose frames help to size the microstates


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


@dataclass(frozen=True)
class Sample:
    pieces: list[Piece]
    spacing: int  # between the frames that are trained on, in the campaign's frame intervals
    stretches: list[Stretch]
    trajectories: list[np.ndarray]  # the features of each stretch
    walked: list[np.ndarray]  # those of the latest walkers, which are not dynamics

    @classmethod
    def draw(
        cls,
        new: Iterable[Piece],
        kept: Iterable[Piece],
        previous: Frontier | None,
        settings: TrainingSettings,
        rng: np.random.Generator,
    ) -> "Sample":
        walked: deque[np.ndarray] = deque(maxlen=LATEST_WALKS)

        def dynamics() -> Iterator[Piece]:
            yield from kept
            for piece in new:
                if piece.walker:
                    walked.append(piece.features)
                else:
                    yield piece

        strata_of = previous.microstates.assign if previous else lambda starts: np.zeros(len(starts))
        drawn = stratified_sample(dynamics(), settings.max_frames, strata_of, rng)
        spacing = best_spacing(drawn, settings.lag)
        joined = stretches(drawn, spacing)
        return cls(drawn, spacing, joined, [stretch.features() for stretch in joined], list(walked))

    @property
    def keys(self) -> list[FrameId]:
        return [piece.key for piece in self.pieces]

    @property
    def notes(self) -> list[str]:
        notes, spacing = [], self.spacing
        if spacing > 1:
            notes.append(f"To match imported frames, training counts {spacing} frame intervals as one frame.")
        if coarse := sorted({piece.segment for piece in self.pieces if spacing % piece.spacing}):
            listed = ", ".join(map(str, coarse[:20]))
            notes.append(
                f"Imported segments whose frames are too far apart were scored, but not trained on: {listed}."
            )
        return notes

    def features_at(self, rows: np.ndarray) -> np.ndarray:
        """For rows of (trajectory, frame)."""
        return np.stack([self.trajectories[trajectory][row] for trajectory, row in rows.tolist()])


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


def _frames(pieces: list[Piece]) -> int:
    return sum(len(piece.features) for piece in pieces)
