"""Run a bundle of segments. A long one uploads as it goes, so that any slot can resume it."""

import secrets
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from tsdar.plan import Dynamics
from tsdar.trained_model import TrainedModel
from tsdar_worker.engine import BlowUp, Engine
from tsdar_worker.link import Preempted
from tsdar_worker.messages import Checkpoint, Motion, SegmentOrder, Simulated, SimulateOrder, StoredPiece
from tsdar_worker.recorder import Recorder
from tsdar_worker.segment_run import SegmentRun

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

SAVE_EVERY_S = 600
# Less work than this is run again from its seed instead, which gives the very same frames.
WORTH_SAVING_S = 30

_engine: dict[tuple[str, Dynamics], Engine] = {}  # the latest only: a process holds one live Context


def run(job: "Job", packed_order: bytes) -> Simulated:
    return _Bundle(job, SimulateOrder.unpack(packed_order)).run()


def engine_for(job: "Job", system_id: str, dynamics: Dynamics) -> Engine:
    if (system_id, dynamics) not in _engine:
        _engine.clear()
        _engine[system_id, dynamics] = Engine(job.system(system_id), dynamics)
    return _engine[system_id, dynamics]


class _Bundle:
    def __init__(self, job: "Job", order: SimulateOrder) -> None:
        self._job, self._order = job, order
        self._engine = engine_for(job, order.system_id, order.dynamics)
        model = TrainedModel.from_bytes(order.saved_model) if order.saved_model else None
        self._recorder = Recorder(job.system(order.system_id).topology, order.features, model)
        self._checkpoint, self._saved_at = order.checkpoint, time.monotonic()
        # Since that checkpoint:
        self._pieces: list[StoredPiece] = []
        self._errors: list[tuple[int, str]] = []
        self._chain_end: Motion | None = None
        self._motion: Motion | None = None  # at the latest frame, once there is enough to be worth saving

    def run(self) -> Simulated:
        for segment in self._order.segments:
            try:
                self._simulate(segment)
            except BlowUp as error:
                self._errors.append((segment.number, f"The simulation blew up: {error}."))
                self._motion = None
                if self._order.chained:
                    break
        return self._unsaved()

    def _simulate(self, segment: SegmentOrder) -> None:
        order, start = self._order, segment.start or self._chain_end
        assert start is not None
        run = SegmentRun(
            self._engine, self._recorder, segment, start, order.walker_map, order.bounds, order.chained
        )
        try:
            while not run.ended:
                run.advance(order.steps_per_frame, self._job.pulse)
                if (unsaved_s := time.monotonic() - self._saved_at) >= WORTH_SAVING_S:
                    self._motion = run.motion()
                if unsaved_s >= SAVE_EVERY_S and not run.ended:
                    self._save(run)
        except Preempted:
            with suppress(BlowUp):
                self._save(run)
            raise
        self._pieces += run.take_pieces()
        if order.chained:
            self._chain_end = run.motion()

    def _save(self, run: SegmentRun) -> None:
        if self._motion is None:
            return
        self._pieces += run.take_pieces()
        checkpoint = Checkpoint(id=secrets.token_hex(8), done=self._unsaved(), motion=self._motion)
        self._job.link.save_progress(self._job.id, checkpoint.pack())
        self._checkpoint, self._saved_at = checkpoint.id, time.monotonic()
        self._pieces, self._errors, self._motion = [], [], None

    def _unsaved(self) -> Simulated:
        return Simulated(
            pieces=self._pieces, errors=self._errors, follows=self._checkpoint, end=self._chain_end
        )
