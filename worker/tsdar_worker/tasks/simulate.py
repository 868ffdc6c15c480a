"""Run a bundle of segments."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import TYPE_CHECKING

import numpy as np

from tsdar.plan import Dynamics
from tsdar.trained_model import TrainedModel
from tsdar.walker import MOVES_PER_FRAME, Walker, WalkerMap
from tsdar_worker.engine import BlowUp, Engine
from tsdar_worker.messages import SegmentOrder, Simulated, SimulateOrder, Snapshot, StoredPiece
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
            pieces += list(
                simulate(engine, recorder, segment, order.steps_per_frame, job.pulse, order.walker_map)
            )
        except BlowUp as error:
            errors.append((segment.number, f"The simulation blew up: {error}."))
    return Simulated(pieces=pieces, errors=errors)


def simulate(
    engine: Engine,
    recorder: Recorder,
    segment: SegmentOrder,
    steps_per_frame: int,
    pulse: Callable[[], None],
    walker_map: WalkerMap | None = None,
) -> Iterator[StoredPiece]:
    engine.start(segment.start, segment.random_seed)
    seed = segment.parent and (segment.parent, segment.start, engine.potential_energy_kt())
    if segment.walker and walker_map:
        stream = _walk(engine, recorder, segment, walker_map, steps_per_frame, pulse)
    else:
        stream = (engine.advance(steps_per_frame, pulse) for _ in count())
    for first in range(0, segment.frames, recorder.frames_per_piece):
        frames = list(islice(stream, min(recorder.frames_per_piece, segment.frames - first)))
        xyz = np.array([frame.positions for frame in frames], np.float32)
        boxes = None if frames[0].box is None else np.array([frame.box for frame in frames], np.float32)
        engine.check_intact(xyz)
        yield recorder.record(
            (segment.number, first), xyz, boxes, None if first else seed, walker=segment.walker
        )


def _walk(
    engine: Engine,
    recorder: Recorder,
    segment: SegmentOrder,
    known: WalkerMap,
    steps_per_frame: int,
    pulse: Callable[[], None],
) -> Iterator[Snapshot]:
    """Where a walker stands after each frame's worth of steps, kept or not."""
    rng = np.random.default_rng([segment.random_seed, 1])
    moves = [
        steps for move in range(MOVES_PER_FRAME) if (steps := (steps_per_frame + move) // MOVES_PER_FRAME)
    ]
    here = engine.advance(0, pulse)
    walker = Walker(known, recorder.features_of(here), rng)
    while True:
        for steps in moves:
            there = engine.advance(steps, pulse)
            if walker.keeps(recorder.features_of(there)):
                here = there
            else:
                engine.place(here)
            engine.draw_velocities(int(rng.integers(1, 2**31)))
        yield here


def engine_for(job: "Job", system_id: str, dynamics: Dynamics) -> Engine:
    if (system_id, dynamics) not in _engine:
        _engine.clear()
        _engine[system_id, dynamics] = Engine(job.system(system_id), dynamics)
    return _engine[system_id, dynamics]
