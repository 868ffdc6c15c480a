"""All that a policy needs, in bounded space: visits per microstate, and a pool of scored candidate seeds."""

from collections.abc import Iterable
from functools import cached_property
from itertools import compress

import numpy as np
from pydantic import model_validator

from tsdar.microstates import TALLIES, Microstates, tally
from tsdar.payoff import Falls, Payoff
from tsdar.pieces import Piece, apart_in_time, batches
from tsdar.records import Record
from tsdar.trained_model import TrainedModel

KEPT_PER_CELL = 2  # of the newest frames, and as many of the most promising
KEPT_PER_PAIR = 500  # of the highest scores, and as many distinct frames spread along the ridge
REUSE_DISCOUNT = 0.7  # each segment seeded from a frame lowers its promise by this factor
BALANCED_MERIT = 2.5  # where the OOD threshold is 1, and the peak 2
BATCH_FRAMES = 10_000
LONGEST_FALL = 100  # frames


class Candidates(Record):
    """Frames that could seed a segment, oldest first. Every array has one row per frame."""

    ids: np.ndarray  # (n, 2) segment, frame
    features: np.ndarray
    cells: np.ndarray
    ood: np.ndarray
    states: np.ndarray
    pairs: np.ndarray  # (n, 2) the two nearest states
    uses: np.ndarray  # segments seeded from it so far
    balanced: np.ndarray  # a ridge walker fell both ways from it, whatever its score

    @model_validator(mode="before")
    @classmethod
    def _with_every_column(cls, given: dict) -> dict:
        return {"balanced": np.zeros(len(given["ids"]), bool)} | given  # an older round stored none

    @property
    def promise(self) -> np.ndarray:
        return self.ood * REUSE_DISCOUNT**self.uses

    def ridge_promise(self, ood_threshold: float) -> np.ndarray:
        """0 below the threshold of Eq. 8. A frame that was seen to fall both ways outranks any score."""
        merit = np.where(self.balanced, BALANCED_MERIT, self.ood / ood_threshold) * np.isfinite(ood_threshold)
        return merit * (merit >= 1) * REUSE_DISCOUNT**self.uses

    def between(self, pair: tuple[int, int]) -> np.ndarray:
        return np.flatnonzero((self.pairs == sorted(pair)).all(axis=1))

    def followed_by(self, newer: "Candidates") -> "Candidates":
        return Candidates(**{name: np.concatenate([old, getattr(newer, name)]) for name, old in self})

    def only(self, rows: np.ndarray) -> "Candidates":
        return Candidates(**{name: column[rows] for name, column in self})

    def distinct(self, merit: np.ndarray) -> np.ndarray:
        """The rows with any merit that are left when each, best first, rules out its neighbours in time."""
        rows = np.argsort(-merit, kind="stable")[: np.count_nonzero(merit)]
        return rows[apart_in_time(self.ids[rows].tolist())]

    def pruned(self, ood_threshold: float) -> "Candidates":
        pairs = self.pairs @ np.array([1 << 16, 1])
        newest = rank_within(self.cells, np.arange(len(self.cells))) < KEPT_PER_CELL
        promising = rank_within(self.cells, self.promise) < KEPT_PER_CELL
        highest = rank_within(pairs, self.ood) < KEPT_PER_PAIR
        keep = newest | ((promising | highest) & (self.ood > 0))
        ridge = self.distinct(merit := self.ridge_promise(ood_threshold))
        turns = rank_within(self.cells[ridge], merit[ridge])
        keep[ridge[rank_within(pairs[ridge], merit[ridge] / np.sqrt(1 + turns)) < KEPT_PER_PAIR]] = True
        return self.only(keep)


class Aims(Record):
    """What the user wants of the seeds. None leaves it to the policy."""

    refining_share: float | None = None
    pairs: list[tuple[int, int]] | None = None  # to refine
    goal_gaps: np.ndarray | None = None  # (candidates,) how far each is from the goal; 0 within it


class Frontier(Record):
    microstates: Microstates
    saved_model: bytes | None  # None while there is too little data to train on
    candidates: Candidates | None = None
    walking: Payoff = Payoff()
    sampling: Payoff = Payoff()
    falls: Falls = Falls()
    aims: Aims = Aims()

    @cached_property
    def model(self) -> TrainedModel | None:
        return TrainedModel.from_bytes(self.saved_model) if self.saved_model else None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(self.model.pairs) if self.model else []

    def on_the_ridge(self, pair: tuple[int, int]) -> np.ndarray:
        """The rows of the candidates between two states that score above the threshold of Eq. 8."""
        if (pool := self.candidates) is None or self.model is None:
            return np.zeros(0, np.intp)
        rows = pool.between(pair)
        return rows[pool.ood[rows] >= self.model.ood_threshold]

    def low_lying(self, rows: np.ndarray) -> np.ndarray:
        """Those of these candidates whose microstates are about as low in energy as any of them."""
        assert self.candidates is not None
        return rows[self.microstates.low_lying(self.candidates.cells[rows])]

    def inherit(self, previous: "Frontier") -> "Frontier":
        """Carry an earlier round's visits and candidates over to this round's cells and model."""
        cells = previous.microstates
        microstates, _ = self.microstates.visited(cells.centres, cells.tallies)
        candidates = None
        if (old := previous.candidates) is not None:
            microstates, now_in = microstates.visited(old.features, np.zeros((len(old.ids), TALLIES)))
            candidates = self._scored(old.ids, old.features, now_in, old.uses, old.balanced)
        payoffs = {"walking": previous.walking, "sampling": previous.sampling, "falls": previous.falls}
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
        energies = np.concatenate(
            [
                np.full(len(piece.whole), np.nan) if piece.energies_kt is None else piece.energies_kt
                for piece in pieces
            ]
            + [[piece.parent_energy_kt for piece in seeded]]
        )
        counts = [len(piece.whole) for piece in pieces] + [1] * len(seeded)
        walked = np.repeat([piece.walker for piece in [*pieces, *seeded]], counts)
        microstates, cells = self.microstates.visited(features, tally(energies, walked))

        whole = np.concatenate([piece.whole for piece in pieces])
        balanced = np.concatenate(
            [np.zeros_like(p.whole) if p.balanced is None else p.balanced for p in pieces]
        )
        # A walker that stands still leaves the same structure under several frame numbers.
        moved = np.append(True, np.diff(features[: len(whole)], axis=0).any(axis=1))
        balanced = np.logical_or.reduceat(balanced, np.flatnonzero(moved))[moved.cumsum() - 1]
        kept = np.flatnonzero(whole)
        rows = kept[np.unique(moved.cumsum()[kept], return_index=True)[1]]
        candidates = self.candidates
        if len(rows):
            segments = np.repeat([piece.segment for piece in pieces], [len(piece.whole) for piece in pieces])
            frames = np.concatenate([piece.first_frame + np.arange(len(piece.whole)) for piece in pieces])
            ids = np.column_stack([segments, frames])[rows]
            new = self._scored(
                ids, features[rows], cells[rows], np.zeros(len(rows), np.int64), balanced[rows]
            )
            candidates = new if candidates is None else candidates.followed_by(new)
        if candidates is not None:
            parents = np.sort(_places(np.array([piece.parent for piece in seeded], np.int64).reshape(-1, 2)))
            places = _places(candidates.ids)
            uses = candidates.uses + parents.searchsorted(places, "right") - parents.searchsorted(places)
            threshold = self.model.ood_threshold if self.model else np.inf
            candidates = candidates.model_copy(update={"uses": uses}).pruned(threshold)
        return self.model_copy(
            update={"microstates": microstates, "candidates": candidates, "falls": self._falls(seeded)}
            | self._payoffs(pieces, cells)
        )

    def _falls(self, seeded: list[Piece]) -> Falls:
        seeded, falls = [piece for piece in seeded if not piece.walker and piece.follows_parent], self.falls
        if self.model and self.model.n_states > 1 and seeded:
            threshold = self.model.ood_threshold
            on_top = self.model.score(np.stack([piece.start for piece in seeded])).ood >= threshold
            for piece in compress(seeded, on_top):
                down = self.model.score(piece.features[:LONGEST_FALL]).ood < threshold / 2
                falls = falls.after(1 + int(down.argmax()) if down.any() else len(down), bool(down.any()))
        return falls

    def _payoffs(self, pieces: list[Piece], cells: np.ndarray) -> dict[str, Payoff]:
        """A new cell is credited to the first frame that fell in it."""
        ways = [
            "refining" if piece.refining else "walking" if piece.walker else "sampling" for piece in pieces
        ]
        way = np.repeat(ways, [len(piece.whole) for piece in pieces])
        visited, firsts = np.unique(cells[: len(way)], return_index=True)
        finders = way[firsts[visited >= len(self.microstates.visits)]]
        return {
            name: getattr(self, name).after(len(way), int((way == name).sum()), int((finders == name).sum()))
            for name in ("walking", "sampling")
        }

    def _scored(
        self, ids: np.ndarray, features: np.ndarray, cells: np.ndarray, uses: np.ndarray, balanced: np.ndarray
    ) -> Candidates:
        if self.model:
            scores = self.model.score(features)
            ood, states, pairs = scores.ood, scores.states, scores.pairs
        else:
            ood, states, pairs = np.zeros(len(ids)), np.zeros(len(ids), int), np.zeros((len(ids), 2), int)
        return Candidates(
            ids=ids,
            features=features,
            cells=cells,
            ood=ood,
            states=states,
            pairs=pairs,
            uses=uses,
            balanced=balanced,
        )


def _places(ids: np.ndarray) -> np.ndarray:
    """One number for each row of (segment, frame), consecutive within a segment."""
    return ids @ np.array([1 << 32, 1])


def rank_within(groups: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """Each row's place in its group: 0 for the highest merit."""
    order = np.lexsort((-merit, groups))
    ordered = groups[order]
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks
