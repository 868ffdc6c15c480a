"""One segment as it runs: frame by frame, into pieces."""

from collections.abc import Callable

import numpy as np

from tsdar.regions import Region
from tsdar.ridge import RidgeWalker
from tsdar.walker import Walker, WalkerMap
from tsdar_worker.engine import Engine
from tsdar_worker.messages import Motion, SegmentOrder, Snapshot, StoredPiece, stacked
from tsdar_worker.recorder import Recorder


class SegmentRun:
    def __init__(
        self,
        engine: Engine,
        recorder: Recorder,
        order: SegmentOrder,
        start: Snapshot | Motion,
        walker_map: WalkerMap | None = None,
        bounds: Region | None = None,
        will_continue: bool = False,
    ) -> None:
        self._engine, self._recorder, self._order, self._will_continue = (
            engine,
            recorder,
            order,
            will_continue,
        )
        self._bounds = bounds
        self._done = order.first_frame
        self._held: list[Snapshot] = []
        self._pieces: list[StoredPiece] = []
        self._rng = np.random.default_rng([order.random_seed, 1 + order.first_frame])

        snapshot = start.snapshot if isinstance(start, Motion) else start
        # A resumed segment must not meet the same noise a second time.
        engine.start(snapshot, self._new_random_seed() if order.first_frame else order.random_seed)
        if isinstance(start, Motion):
            engine.set_velocities(start.velocities)
        self._seed = order.parent and (order.parent, snapshot, engine.potential_energy_kt())
        self._here = engine.advance(0, lambda: None)
        self._energies: list[float] = []
        self._balanced: list[bool] = []
        self._walker: Walker | RidgeWalker | None = None
        if order.walker and walker_map:
            features = recorder.features_of(self._here)
            if order.ridge and recorder.model:
                self._walker = RidgeWalker(recorder.model, walker_map, order.ridge, features)
            else:
                self._walker = Walker(walker_map, features, self._rng)

    @property
    def ended(self) -> bool:
        return self._done == self._order.frames

    def advance(self, steps: int, pulse: Callable[[], None]) -> None:
        """Run one frame. If `pulse` raises, the frames before it can still be taken."""
        if self._walker:
            self._walk(self._walker, steps, pulse)
        else:
            self._here = self._engine.advance(steps, pulse)
        self._held.append(self._here)
        self._done += 1
        if self.ended or len(self._held) == self._recorder.frames_per_piece:
            self._close_piece()

    def motion(self) -> Motion:
        """Only between frames."""
        velocities = self._engine.velocities()
        return Motion(
            segment=self._order.number, frames=self._done, snapshot=self._here, velocities=velocities
        )

    def take_pieces(self) -> list[StoredPiece]:
        """The frames that have not been taken yet."""
        if self._held:
            self._close_piece()
        pieces, self._pieces = self._pieces, []
        return pieces

    def _walk(self, walker: Walker | RidgeWalker, steps: int, pulse: Callable[[], None]) -> None:
        """A frame's worth of steps, kept or not."""
        balanced = False
        if isinstance(walker, RidgeWalker) and walker.lets_go:
            self._go_back()  # for fresh velocities
            balanced = walker.fell_to(self._recorder.features_of(self._engine.advance(steps, pulse)))
            self._go_back()
        else:
            self._move(walker, steps, pulse)
        strained = isinstance(walker, RidgeWalker) and walker.climbing
        self._energies.append(np.nan if strained else self._engine.potential_energy_kt())
        self._balanced.append(balanced)

    def _move(self, walker: Walker | RidgeWalker, steps: int, pulse: Callable[[], None]) -> None:
        moves = walker.stride.moves_per_frame
        for move in filter(None, ((steps + turn) // moves for turn in range(moves))):
            there = self._engine.advance(move, pulse)
            features = self._recorder.features_of(there)
            kept = self._within_bounds(there, features) and walker.keeps(features)
            walker.stride.note(kept)
            if kept:
                self._here = there
            else:
                self._go_back()

    def _go_back(self) -> None:
        self._engine.place(self._here)
        self._engine.draw_velocities(self._new_random_seed())

    def _within_bounds(self, frame: Snapshot, features: np.ndarray) -> bool:
        if self._bounds is None:
            return True
        solute = frame.positions[None, self._recorder.topology.solute]
        return (
            self._bounds.gaps(features[None], solute, None if frame.box is None else frame.box[None])[0] == 0
        )

    def _close_piece(self) -> None:
        frames, energies, balanced = self._held, self._energies, np.array(self._balanced, bool)
        self._held, self._energies, self._balanced = [], [], []
        xyz, boxes = stacked(frames, np.float32)
        self._engine.check_intact(xyz)
        first = self._done - len(frames)
        self._pieces.append(
            self._recorder.record(
                (self._order.number, first),
                xyz,
                boxes,
                None if first else self._seed,
                will_continue=self._will_continue and self.ended,
                walker=self._order.walker,
                balanced=balanced if self._order.ridge else None,
                energies_kt=np.array(energies) if energies else None,
            )
        )

    def _new_random_seed(self) -> int:
        return int(self._rng.integers(1, 2**31))
