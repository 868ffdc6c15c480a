"""Run a bundle of segments."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from tsdar.plan import Dynamics
from tsdar.trained_model import TrainedModel
from tsdar_worker.engine import BlowUp, Engine
from tsdar_worker.messages import SegmentOrder, Simulated, SimulateOrder, StoredPiece
from tsdar_worker.recorder import Recorder

if TYPE_CHECKING:
    from tsdar_worker.slot import Job

_engine: dict[tuple[str, Dynamics], Engine] = {}  # the latest only: a process holds one live Context


def run(job: "Job", packed_order: bytes) -> Simulated:
    order = SimulateOrder.unpack(packed_order)
    engine = engine_for(job, order.system_id, order.dynamics)
    model = TrainedModel.from_bytes(order.saved_model) if order.saved_model else None
    recorder = Recorder(job.system(order.system_id).topology, order.features, model)
    pieces: list[StoredPiece] = []
    errors = []
    for segment in order.segments:
        try:
            pieces += list(simulate(engine, recorder, segment, order.steps_per_frame, job.pulse))
        except BlowUp as error:
            errors.append((segment.number, f"The simulation blew up: {error}."))
    return Simulated(pieces=pieces, errors=errors)


def simulate(
    engine: Engine, recorder: Recorder, segment: SegmentOrder, steps_per_frame: int, pulse: Callable[[], None]
) -> Iterator[StoredPiece]:
    engine.start(segment.start, segment.random_seed)
    for first in range(0, segment.frames, recorder.frames_per_piece):
        count = min(recorder.frames_per_piece, segment.frames - first)
        frames = [engine.advance(steps_per_frame, pulse) for _ in range(count)]
        xyz = np.array([frame.positions for frame in frames], np.float32)
        boxes = None if frames[0].box is None else np.array([frame.box for frame in frames], np.float32)
        engine.check_intact(xyz)
        seed = (segment.parent, segment.start) if segment.parent and first == 0 else None
        yield recorder.record((segment.number, first), xyz, boxes, seed)


def engine_for(job: "Job", system_id: str, dynamics: Dynamics) -> Engine:
    if (system_id, dynamics) not in _engine:
        _engine.clear()
        _engine[system_id, dynamics] = Engine(job.system(system_id), dynamics)
    return _engine[system_id, dynamics]
