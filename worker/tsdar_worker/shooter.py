"""Shots: dynamics from a frame, with fresh velocities, until it reaches a core."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tsdar.survey import Cost
from tsdar_worker.engine import Engine
from tsdar_worker.messages import Snapshot, stacked
from tsdar_worker.probes import Probe


class OutOfSteps(Exception):
    """The task has spent all that the budget set aside for it."""


@dataclass(frozen=True)
class Flight:
    """One direction of a shot, without its starting frame."""

    end: int  # a core, or −1
    frames: list[Snapshot]  # of the solute
    features: list[np.ndarray]


class Shooter:
    """Runs all of a probe's dynamics, so that every step is counted."""

    def __init__(self, engine: Engine, probe: Probe, solute: np.ndarray, pulse: Callable[[], None]) -> None:
        self.engine, self.probe, self.steps = engine, probe, 0
        self.shooting = Cost()
        self._solute, self._pulse = solute, pulse
        self._compute = probe.features.kernel()

    def begin(self, starts: list[Snapshot], random_seed: int) -> list[Snapshot]:
        """Take up a random seed. Returns the frames with their constraints met, which XTC's rounding breaks."""
        self.engine.start(starts[0], random_seed)
        self.rng = np.random.default_rng([random_seed, 1])
        return [self.engine.constrained(start) for start in starts]

    def launch(self, start: Snapshot) -> None:
        self.engine.place(start)
        self.engine.draw_velocities(*self._random_seeds(1))

    def advance(self, steps: int) -> Snapshot:
        self._spend(steps)
        return self.engine.advance(steps, self._pulse)

    def try_moves(
        self, starts: np.ndarray, boxes: np.ndarray | None, steps: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        self._spend(steps * len(starts))
        return self.engine.try_moves(starts, boxes, self._random_seeds(len(starts)), steps, self._pulse)

    def _spend(self, steps: int) -> None:
        if self.steps + steps > self.probe.most_steps:
            raise OutOfSteps
        self.steps += steps

    def _random_seeds(self, count: int) -> list[int]:
        return [1 + int(luck * (2**31 - 2)) for luck in self.rng.random(count).tolist()]

    def features(self, frames: list[Snapshot]) -> np.ndarray:
        return self.features_at(*stacked([self.solute_of(frame) for frame in frames]))

    def features_at(self, xyz: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
        return self._compute(xyz if xyz.shape[1] == len(self._solute) else xyz[:, self._solute], boxes)

    def solute_of(self, frame: Snapshot) -> Snapshot:
        if len(frame.positions) == len(self._solute):
            return frame
        return Snapshot(positions=frame.positions[self._solute], box=frame.box)

    def shoot(self, start: Snapshot) -> Flight:
        self.launch(start)
        return self._fly()

    def shoot_both_ways(self, start: Snapshot) -> tuple[Flight, Flight]:
        self.launch(start)
        backwards = self.engine.reversed_velocities()
        future = self._fly()
        self.engine.place(start)
        self.engine.set_velocities(backwards)
        return self._fly(), future

    def _fly(self) -> Flight:
        frames: list[Snapshot] = []
        features, end = [], -1
        while end < 0 and len(frames) * self.probe.check_steps < self.probe.longest_shot:
            whole = self.advance(self.probe.check_steps)
            frames.append(self.solute_of(whole))
            boxes = None if whole.box is None else whole.box[None]
            features.append(self._compute(frames[-1].positions[None], boxes)[0])
            end = self.probe.chart.core_of(features[-1])
        self.engine.check_intact(whole.positions)
        self.shooting.add(1, len(frames) * self.probe.check_steps)
        return Flight(end, frames, features)
