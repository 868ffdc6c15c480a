"""Move a team of flat walkers for a while, shooting from those that stand near the top of a barrier."""

import time
from collections import Counter
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from tsdar.features import minimum_image
from tsdar.flat_walkers import SCREEN, Guide, Stint, count_moves
from tsdar.state_links import Pair
from tsdar_worker.link import Preempted
from tsdar_worker.messages import Snapshot, StoredPiece, stacked
from tsdar_worker.prepared import Topology
from tsdar_worker.probes import Team, Walked, WalkOrder
from tsdar_worker.recorder import Recorder
from tsdar_worker.shooter import OutOfSteps, Shooter
from tsdar_worker.tasks import simulate

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

SCREENS_PER_SHOT = 0.5
SHOTS_PER_SCREEN = 8  # about
SHAPE_DISTANCES = 64
MOVE_LENGTHS = (0.3, 1.5)
KEPT_SWEEPS = 24  # of a task's, whose frames are stored
RENEWAL_GROWTH, LONGEST_UNRENEWED = 0.2, 200  # how soon the guide follows the counts: by share, and in sweeps


def run(job: "Job", packed_order: bytes) -> Walked:
    order = WalkOrder.unpack(packed_order)
    probe, topology = order.probe, job.system(order.probe.system_id).topology
    walk = _Walk(
        order,
        Shooter(simulate.engine_for(job, probe.system_id, probe.dynamics), probe, topology.solute, job.pulse),
    )
    began = time.monotonic()
    try:
        with suppress(OutOfSteps):
            walk.run()
    except Preempted:  # a shorter stint is as good, and the team goes on from there
        if not walk.kept or time.monotonic() - began < simulate.WORTH_SAVING_S:
            raise
    return walk.result(Recorder(topology, probe.features))


class _Walk:
    def __init__(self, order: WalkOrder, shooter: Shooter) -> None:
        self.order, self.shooter, self.chart = order, shooter, order.probe.chart
        self.xyz, self.boxes = stacked(shooter.begin(order.team.positions, order.random_seed))
        self.walkers = np.arange(len(self.xyz))
        self.rng = shooter.rng
        self.bins = self.chart.locate(shooter.features_at(self.xyz, self.boxes))
        self.cores = self.chart.cores()
        self.last_cores, self.passages_made = list(order.team.last_cores), list(order.team.passages)
        self.sweeps: list[tuple[np.ndarray, np.ndarray]] = []  # the bins that moves began and ended in
        self.passages: list[tuple[int, int, int]] = []
        self.shots: list[tuple[int, int, int, bool]] = []
        self.paths: list[int] = []
        self.screens: list[tuple[int, int, int, int, int]] = []
        self.kept: list[tuple[int, int, int, bool]] = []
        self.kept_frames: list[Snapshot] = []
        self.examples: dict[Pair, tuple[float, list[Snapshot]]] = {}

    def run(self) -> None:
        order, sweep, renewal = self.order, 0, 0.0
        stride = max(1, order.steps // (len(self.walkers) * order.move_steps * KEPT_SWEEPS))
        while self.shooter.steps < order.steps:
            if sweep >= renewal:
                self._renew_guide()
                renewal = sweep + np.clip(
                    RENEWAL_GROWTH * self.counts.sum() / len(self.walkers), 5, LONGEST_UNRENEWED
                )
            self._sweep()
            if sweep % stride == 0:
                for walker in self.walkers.tolist():
                    self._keep(walker, sample=True)
            for walker in self.walkers[
                self.rng.random(len(self.walkers)) < self.shooting[self.bins]
            ].tolist():
                self._shoot_both_ways(walker)
                if self.rng.random() < SCREENS_PER_SHOT:
                    self._screen(walker)
            sweep += 1

    def _renew_guide(self) -> None:
        experience = self.order.experience
        self.counts = experience.counts + count_moves(self._moves(), self.chart.n_bins)
        self.guide = Guide.of(self.chart, self.counts, experience.passages, experience.scouting)
        rates, visits, share = self.guide.shooting, self.guide.visits, self.order.shooting_share
        shots_per_move = (share / (1 - share) * self.order.move_steps) / (
            self.order.shot_steps * (2 + SCREENS_PER_SHOT * SHOTS_PER_SCREEN)
        )
        # Twice as often from one place tells less than from two, so a walker is shot from at most every other move.
        self.shooting = rates * min(shots_per_move * visits.sum() / max(visits @ rates, 1e-300), 0.5)

    def _sweep(self) -> None:
        shooter, weights = self.shooter, self.guide.weights
        # A frame at the end of a fast vibration would never keep a long move, so the length varies.
        steps = round(self.order.move_steps * self.rng.uniform(*MOVE_LENGTHS))
        xyz, boxes = shooter.try_moves(self.xyz, self.boxes, steps)
        ends = self.chart.locate(shooter.features_at(xyz, boxes))
        self.sweeps.append((self.bins, ends))
        kept = self.rng.random(len(ends)) * weights[self.bins] < weights[ends]
        self.bins = np.where(kept, ends, self.bins)
        np.copyto(self.xyz, xyz, where=kept[:, None, None])
        if self.boxes is not None and boxes is not None:
            self.boxes[kept] = boxes[kept]
        for walker, core in enumerate(self.cores[self.bins].tolist()):
            if core not in (-1, self.last_cores[walker]):
                if self.last_cores[walker] >= 0:
                    self.passages.append((walker, self.last_cores[walker], core))
                    self.passages_made[walker] += 1
                self.last_cores[walker] = core

    def _moves(self) -> np.ndarray:
        """Rows of (walker, from bin, to bin, attempts)."""
        starts, ends = np.reshape(self.sweeps, (-1, 2, len(self.walkers))).astype(int).swapaxes(0, 1)
        shape = (len(self.walkers), self.chart.n_bins, self.chart.n_bins)
        moves, attempts = np.unique(
            np.ravel_multi_index((self.walkers, starts, ends), shape), return_counts=True
        )
        return np.column_stack([*np.unravel_index(moves, shape), attempts])

    def _frame(self, walker: int) -> Snapshot:
        box = None if self.boxes is None else self.boxes[walker].copy()
        return Snapshot(positions=self.xyz[walker].copy(), box=box)

    def _keep(self, walker: int, sample: bool) -> int:
        """A mere sample of its bin does without its solvent."""
        self.kept.append((walker, self.bins[walker], self.passages_made[walker], sample))
        self.kept_frames.append(
            self.shooter.solute_of(self._frame(walker)) if sample else self._frame(walker)
        )
        return len(self.kept) - 1

    def _shoot_both_ways(self, walker: int) -> None:
        past, future = self.shooter.shoot_both_ways(self._frame(walker))
        bins = self.chart.locate(np.array(past.features[::-1] + future.features))
        bins = np.insert(bins, len(past.features), self.bins[walker])
        self.shots.append((walker, self.bins[walker], len(bins), min(past.end, future.end) < 0))
        self.paths += bins.tolist()
        if past.end != future.end and min(past.end, future.end) >= 0:
            # Drawn by its share of the flux: a path that offered many frames to shoot from is over-represented.
            luck = self.rng.gumbel() - np.log((self.shooting * self.guide.weights)[bins].sum())
            pair = (min(past.end, future.end), max(past.end, future.end))
            if pair not in self.examples or luck > self.examples[pair][0]:
                frames = [*past.frames[::-1], self.shooter.solute_of(self._frame(walker)), *future.frames]
                self.examples[pair] = luck, frames if past.end < future.end else frames[::-1]

    def _screen(self, walker: int) -> None:
        ends: Counter[int] = Counter()
        for shots, fewest in SCREEN:
            ends.update(self.shooter.shoot(self._frame(walker)).end for _ in range(shots - ends.total()))
            leading = [(core, count) for core, count in ends.most_common() if core >= 0]
            if len(leading) < 2 or leading[1][1] < fewest:
                self.screens.append((walker, self.bins[walker], -1, -1, -1))
                return
        first, second = sorted(core for core, _ in leading[:2])
        self.screens.append((walker, self.bins[walker], first, second, self._keep(walker, sample=False)))

    def result(self, recorder: Recorder) -> Walked:
        order = self.order
        self.shooter.engine.check_intact(self.xyz)

        def table(rows: list | np.ndarray, width: int) -> np.ndarray:
            array = np.array(rows, np.int32).reshape(-1, width)
            array[:, 0] += order.first_walker
            return array

        pieces, path = _record(recorder, order.segment, self.kept_frames), None
        if self.examples:
            path = sorted(self.examples)[self.rng.integers(len(self.examples))]
            pieces += _record(recorder, order.segment + 1, self.examples[path][1])
        stint = Stint(
            moves=table(self._moves(), 4),
            passages=table(self.passages, 3),
            shots=table(self.shots, 4),
            paths=np.array(self.paths, np.int16),
            screens=table(self.screens, 5),
            segment=order.segment,
            kept=table(self.kept, 4),
            features=self.shooter.features(self.kept_frames),
            shapes=_shapes(recorder.topology, [self.shooter.solute_of(frame) for frame in self.kept_frames]),
        )
        return Walked(
            team=Team(
                positions=[self._frame(walker) for walker in self.walkers.tolist()],
                last_cores=self.last_cores,
                passages=self.passages_made,
            ),
            stint=stint,
            pieces=pieces,
            path=path,
            steps=self.shooter.steps,
            shooting=self.shooter.shooting,
        )


def _shapes(topology: Topology, frames: list[Snapshot]) -> np.ndarray:
    """Distances between heavy atoms of the solute: the same pairs in every task."""
    heavy = np.flatnonzero([topology.atoms[atom][2] != "H" for atom in topology.solute])
    first, second = np.random.default_rng(0).choice(heavy if len(heavy) else 1, (2, SHAPE_DISTANCES))
    xyz, boxes = stacked(frames, np.float32)
    offsets = xyz[:, first] - xyz[:, second]
    if boxes is not None:
        offsets = minimum_image(offsets, boxes)
    return np.linalg.norm(offsets, axis=2)


def _record(recorder: Recorder, segment: int, frames: list[Snapshot]) -> list[StoredPiece]:
    """Frames with their solvent and frames without it cannot share a piece."""
    pieces, first = [], 0
    for atoms, alike in groupby(frames, lambda frame: len(frame.positions)):
        run = list(alike)
        xyz, boxes = stacked(run, np.float32)
        whole, every = atoms == len(recorder.topology.atoms), np.ones(len(run), bool)
        pieces.append(
            recorder.record((segment, first), xyz, boxes, can_seed=whole, keep_solvent=every, walker=True)
        )
        first += len(run)
    return pieces
