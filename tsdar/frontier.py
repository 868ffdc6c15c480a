"""All that a policy needs, in bounded space: visits per microstate, and a pool of scored candidate seeds."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from tsdar.microstates import Microstates, tally
from tsdar.payoff import Payoff
from tsdar.pieces import Piece, batches
from tsdar.records import Record
from tsdar.trained_model import TrainedModel

KEPT_PER_CELL = 2  # of the newest frames, and as many of the most promising
KEPT_PER_PAIR = 500  # of the highest scores
REUSE_DISCOUNT = 0.7  # each segment seeded from a frame lowers its promise by this factor
BATCH_FRAMES = 10_000


class Candidates(Record):
    """Frames that could seed a segment, oldest first. Every array has one row per frame."""

    ids: np.ndarray  # (n, 2) segment, frame
    features: np.ndarray
    cells: np.ndarray
    ood: np.ndarray
    states: np.ndarray
    pairs: np.ndarray  # (n, 2) the two nearest states
    uses: np.ndarray  # segments seeded from it so far

    @property
    def promise(self) -> np.ndarray:
        return self.ood * REUSE_DISCOUNT**self.uses

    def between(self, pair: tuple[int, int]) -> np.ndarray:
        return np.flatnonzero((self.pairs == sorted(pair)).all(axis=1))

    def followed_by(self, newer: "Candidates") -> "Candidates":
        return Candidates(**{name: np.concatenate([old, getattr(newer, name)]) for name, old in self})

    def pruned(self) -> "Candidates":
        newest = rank_within(self.cells, np.arange(len(self.cells))) < KEPT_PER_CELL
        promising = rank_within(self.cells, self.promise) < KEPT_PER_CELL
        highest = rank_within(self.pairs @ np.array([1 << 16, 1]), self.ood) < KEPT_PER_PAIR
        keep = newest | ((promising | highest) & (self.ood > 0))
        return Candidates(**{name: column[keep] for name, column in self})


class Frontier(Record):
    microstates: Microstates
    saved_model: bytes | None  # None while there is too little data to train on
    candidates: Candidates | None = None
    walking: Payoff = Payoff()
    sampling: Payoff = Payoff()

    @cached_property
    def model(self) -> TrainedModel | None:
        return TrainedModel.from_bytes(self.saved_model) if self.saved_model else None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(self.model.pairs) if self.model else []

    def inherit(self, previous: "Frontier") -> "Frontier":
        """Carry an earlier round's visits and candidates over to this round's cells and model."""
        cells = previous.microstates
        microstates, _ = self.microstates.visited(cells.centres, cells.tallies)
        candidates = None
        if (old := previous.candidates) is not None:
            microstates, now_in = microstates.visited(old.features, np.zeros((len(old.ids), 4)))
            candidates = self._scored(old.ids, old.features, now_in, old.uses)
        payoffs = {"walking": previous.walking, "sampling": previous.sampling}
        return self.model_copy(update={"microstates": microstates, "candidates": candidates} | payoffs)

    def absorb(self, pieces: Iterable[Piece]) -> "Frontier":
        """Count and score new frames."""
        frontier = self
        for batch in batches(pieces, BATCH_FRAMES):
            frontier = frontier._absorb_batch(batch)
        return frontier

    def _absorb_batch(self, pieces: list[Piece]) -> "Frontier":
        # A seed counts as a visit: dynamics leaves a steep cell at once, which would otherwise stay rare.
        seeded = [piece for piece in pieces if piece.parent]
        features = np.concatenate(
            [piece.features for piece in pieces] + [piece.start[None] for piece in seeded]
        )
        energies = np.full(len(features), np.nan)
        energies[len(features) - len(seeded) :] = [piece.parent_energy_kt for piece in seeded]
        microstates, cells = self.microstates.visited(features, tally(energies))

        rows = np.flatnonzero(np.concatenate([piece.whole for piece in pieces]))
        candidates = self.candidates
        if len(rows):
            segments = np.repeat([piece.segment for piece in pieces], [len(piece.whole) for piece in pieces])
            frames = np.concatenate([piece.first_frame + np.arange(len(piece.whole)) for piece in pieces])
            ids = np.column_stack([segments, frames])[rows]
            new = self._scored(ids, features[rows], cells[rows], np.zeros(len(rows), np.int64))
            candidates = new if candidates is None else candidates.followed_by(new)
        if candidates is not None:
            used = Counter(piece.parent for piece in seeded)
            uses = candidates.uses + [used.get(tuple(frame), 0) for frame in candidates.ids.tolist()]
            candidates = candidates.model_copy(update={"uses": uses}).pruned()
        return self.model_copy(
            update={"microstates": microstates, "candidates": candidates} | self._payoffs(pieces, cells)
        )

    def _payoffs(self, pieces: list[Piece], cells: np.ndarray) -> dict[str, Payoff]:
        """A new cell is credited to the first frame that fell in it."""
        walked = np.repeat([piece.walker for piece in pieces], [len(piece.whole) for piece in pieces])
        visited, firsts = np.unique(cells[: len(walked)], return_index=True)
        finders = walked[firsts[visited >= len(self.microstates.visits)]]
        return {
            name: getattr(self, name).after(
                len(walked), int((walked == kind).sum()), int((finders == kind).sum())
            )
            for name, kind in (("walking", True), ("sampling", False))
        }

    def _scored(
        self, ids: np.ndarray, features: np.ndarray, cells: np.ndarray, uses: np.ndarray
    ) -> Candidates:
        if self.model:
            scores = self.model.score(features)
            ood, states, pairs = scores.ood, scores.states, scores.pairs
        else:
            ood, states, pairs = np.zeros(len(ids)), np.zeros(len(ids), int), np.zeros((len(ids), 2), int)
        return Candidates(
            ids=ids, features=features, cells=cells, ood=ood, states=states, pairs=pairs, uses=uses
        )


def rank_within(groups: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """Each row's place in its group: 0 for the highest merit."""
    order = np.lexsort((-merit, groups))
    ordered = groups[order]
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks
